//! Which of a set's conda packages, or of a table's distributions, need one of them. A lock does
//! not say, so this reads their own metadata.

use std::collections::BTreeMap;

use crate::context::Context;
use crate::error::Result;
use crate::lock::Name;
use crate::model::{CondaPin, Recipe, Requirement};
use crate::net::CONNECTIONS;
use crate::project::PyProject;
use crate::python::Metadata;
use crate::{conda, parallel};

/// One line for each step from `name` up to something that the recipe asks for itself.
pub fn needed_by(context: &Context, recipe: &Recipe, name: &Name) -> Result<Vec<String>> {
    let (mut name, asked, needs) = match name {
        Name::Conda(name) => {
            let asked =
                recipe.manifest.conda.packages.iter().map(|it| CondaPin::name_in(it).to_string());
            (name.clone(), Vec::from_iter(asked), conda_needs(context, recipe)?)
        }
        Name::Pypi(name) => {
            (name.to_string(), python_asked(context, recipe)?, python_needs(context, recipe)?)
        }
        Name::Package(_) => return Ok(Vec::new()),
    };
    let is_listed = recipe.is_own() && asked.contains(&name);
    let mut lines = Vec::from_iter(is_listed.then(|| format!("  {name} is listed by the project")));
    let mut seen = vec![name.clone()];
    loop {
        let users = |of_extra: bool| {
            let wanted = (name.clone(), of_extra);
            let users = needs
                .iter()
                .filter(|(user, needed)| needed.contains(&wanted) && !seen.contains(user));
            users.map(|(user, _)| user.clone()).collect::<Vec<_>>()
        };
        let is_asked = asked.contains(&name);
        // Whether an extra was asked for is not known, so it counts only if nothing else explains.
        let users = Some(users(false))
            .filter(|it| is_asked || !it.is_empty())
            .unwrap_or_else(|| users(true));
        let Some(next) = users.iter().find(|user| asked.contains(user)).or(users.first()) else {
            return Ok(lines);
        };
        lines.push(format!("  {name} is required by {}", users.join(", ")));
        if is_asked || asked.contains(next) {
            return Ok(lines);
        }
        name = next.clone();
        seen.push(next.clone());
    }
}

fn python_asked(context: &Context, recipe: &Recipe) -> Result<Vec<String>> {
    let python = &recipe.manifest.python;
    let mut names = Vec::from_iter(python.requirements.iter().map(|it| it.name.clone()));
    if let Some(path) = &python.project {
        let file = PyProject::read(&context.project()?.folder.join(path))?;
        let groups = python.groups.clone().unwrap_or_else(|| file.default_groups());
        names.extend(file.listed(&python.extras, &groups));
    }
    Ok(names.into_iter().map(String::from).collect())
}

/// A name → those that it needs, each with whether only an extra does.
type Needs = BTreeMap<String, Vec<(String, bool)>>;

fn conda_needs(context: &Context, recipe: &Recipe) -> Result<Needs> {
    let lists = parallel::map(recipe.conda_pins(), CONNECTIONS, |pin| {
        let file = context.downloader.fetch(&pin.download(), None)?;
        let names = conda::dependencies_of(&file, pin.path.file_name(), &context.store.stage()?)?;
        Ok((pin.package().0.into(), names.into_iter().map(|name| (name, false)).collect()))
    });
    Ok(lists?.into_iter().collect())
}

fn python_needs(context: &Context, recipe: &Recipe) -> Result<Needs> {
    let lists = parallel::map(recipe.python_pins(), CONNECTIONS, |pin| {
        let Some(download) = pin.download() else { return Ok((pin.name.to_string(), Vec::new())) };
        let file = context.downloader.fetch(&download, None)?;
        let metadata = Metadata::of_archive(&file, &download.name, &context.store.stage()?)?;
        let needs =
            metadata.iter().flat_map(Metadata::requirements).filter_map(|(line, of_extra)| {
                Some((
                    line.split(';').next()?.parse::<Requirement>().ok()?.name.to_string(),
                    of_extra,
                ))
            });
        Ok((pin.name.to_string(), needs.collect()))
    });
    Ok(lists?.into_iter().collect())
}
