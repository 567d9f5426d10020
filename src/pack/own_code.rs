//! What is shipped of the project's own files, and what must not be.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use mlstore_store::relocate::PLACEHOLDER;
use mlstore_store::{Entry, Record, RelPath, Staging, Store, Tree, files};

use crate::cache;
use crate::catalogue::local_files;
use crate::context::Context;
use crate::error::{Result, WithContext, bail};
use crate::paths::without_dots;
use crate::plan::Plan;
use crate::project::{Project, ProjectFile, Sources, file_kinds, is_link_to_build};

pub struct OwnFiles<'a> {
    pub context: &'a Context<'a>,
    pub file: &'a ProjectFile,
    pub command: &'a [String],
    /// The packages that are made from the project's files.
    pub built: &'a [&'a Record],
    pub staging: &'a Staging<'a>,
}

impl OwnFiles<'_> {
    /// The project's files that are shipped as they lie. Each folder of them must pass `check`.
    pub fn loose(
        &self,
        project: &Project,
        check: &dyn Fn(&Sources) -> Result<()>,
    ) -> Result<Option<Tree>> {
        let Self { context, file, command, built, staging } = *self;
        let mut shipped = trees_of(built, &context.store)?;
        let all = match &file.image.files[..] {
            [] => {
                Vec::from_iter(loose_files(project, file, command, &shipped)?.map(|it| (None, it)))
            }
            paths => listed_files(project, paths)?,
        };
        let mut tree = Tree::default();
        for (place, sources) in &all {
            check(sources)?;
            if !sources.data.is_empty() {
                let names = sources.names(&sources.data);
                context.reporter.note(&format!("packing the project's files without {names}"));
            }
            for (path, entry) in sources.stage(staging)? {
                let path = place.as_ref().map_or(Ok(path.clone()), |it| it.join(path.as_str()))?;
                tree.insert(path, entry)?;
            }
        }
        if !file.image.files.is_empty() {
            refuse_unlisted(project, file, command, &tree)?;
        }
        cache::refuse_secret_keys_in("the project", &tree, |blob| Ok(staging.open(blob)?))?;
        let whole = tree.clone();
        link_installed(&mut tree, built, &shipped)?;
        shipped.extend((!all.is_empty()).then_some(whole));
        if !shipped.is_empty() {
            refuse_ignored_modules(&Sources::at(&project.folder)?, &shipped)?;
        }
        Ok((!all.is_empty()).then_some(tree))
    }
}

/// The project's files, if the image needs them as they lie: it is an application that is no
/// package, or its variables or command name them. `packages` are made from its files.
fn loose_files(
    project: &Project,
    file: &ProjectFile,
    command: &[String],
    packages: &[Tree],
) -> Result<Option<Sources>> {
    let names_own = |word: &String| {
        // A path, or a module as in `app.main:server`.
        let module = word.split(['.', ':']).next().unwrap_or_default();
        let is_installed = packages.iter().any(|tree| {
            ["", ".py"].iter().any(|ending| tree.get(&format!("wheel/{module}{ending}")).is_some())
        });
        let has = |name: &str| Path::new(name).is_relative() && project.folder.join(name).exists();
        has(word) && word.contains(['.', '/'])
            || !module.is_empty() && !is_installed && (has(module) || has(&format!("{module}.py")))
    };
    let is_needed = project.pyproject(file)?.is_some_and(|it| !it.is_package())
        || file.env.names_project()
        || command.iter().skip(1).any(names_own)
        || command.first().is_some_and(|program| program.starts_with("./"));
    let sources = is_needed.then(|| Sources::at(&project.folder)).transpose()?;
    let Some(sources) = sources else { return Ok(None) };
    sources.refuse_untracked()?;
    let is_left_out = |word: &&String| {
        let path = without_dots(&sources.top.join(word));
        Path::new(word).is_relative() && path.is_file() && !sources.files.contains(&path)
    };
    if let Some(word) = command.iter().find(is_left_out) {
        bail!(
            "the command names `{word}`, which git does not track, and so is not packed";
            "`git add --force` it, or give the path at which the container gets it"
        );
    }
    Ok(Some(sources))
}

/// What `image.files` lists, each with its path in the project.
fn listed_files(project: &Project, paths: &[String]) -> Result<Vec<(Option<RelPath>, Sources)>> {
    let of_path = |path: &String| -> Result<_> {
        let inner = RelPath::normalise(path).ok().filter(|_| !path.starts_with('/'));
        let inner = inner.context(|| "it does not lie in the project")?;
        let mut sources = Sources::in_project(&project.folder, path)?;
        sources.refuse_untracked()?;
        sources.data.extend(sources.ignored()?);
        if sources.repository.is_none() && sources.top.is_dir() {
            // Git has no word on these.
            sources.data.extend(sources.files.extract_if(.., |it| file_kinds::is_secret(it)));
        }
        // The tree of a single file has that file's name already.
        Ok((if sources.top.is_dir() { inner } else { inner.and_then(|it| it.parent()) }, sources))
    };
    paths
        .iter()
        .map(|path| of_path(path).context(|| format!("`image.files` lists `{path}`")))
        .collect()
}

/// Fails if the command, a variable or a link names a file of the project that `tree` lacks.
fn refuse_unlisted(
    project: &Project,
    file: &ProjectFile,
    command: &[String],
    tree: &Tree,
) -> Result<()> {
    let links = tree.iter().filter(|it| matches!(it.1, Entry::Link(_))).map(|it| it.0.as_str());
    for name in command.iter().map(String::as_str).chain(file.env.project_paths()).chain(links) {
        let inner = RelPath::normalise(name).ok().flatten().filter(|_| !name.starts_with('/'));
        if inner.is_some_and(|inner| tree.resolve(inner.as_str()).is_none())
            && project.folder.join(name).is_file()
        {
            bail!(
                "the image needs `{name}`, and `image.files` leaves that file out";
                "name the file itself there, or give the path at which the container gets it"
            );
        }
    }
    Ok(())
}

/// Python looks first in the folder that it starts in, where a package lacks its built files. So
/// each package there gives way to a link to the installed one.
fn link_installed(loose: &mut Tree, records: &[&Record], trees: &[Tree]) -> Result<()> {
    for (record, tree) in records.iter().zip(trees) {
        for (path, _) in tree.under("wheel") {
            let Some(name) = path.below("wheel").filter(|it| !it.contains('/')) else { continue };
            if !loose.remove(&name.parse()?).is_empty() {
                let target = format!("{PLACEHOLDER}/{}/{path}", record.prefix);
                loose.insert(name.parse()?, Entry::Link(target))?;
            }
        }
    }
    Ok(())
}

/// Fails if the file `to` would be among the sources of the next image.
pub fn refuse_own_output(plan: &Plan, loose: Option<&Sources>, to: &Path) -> Result<()> {
    let is_new = !to.exists() && std::fs::File::create_new(to).is_ok();
    let path = to.canonicalize().unwrap_or_default();
    let of_packages = plan.nodes().iter().map(|node| local_files::folders(&node.recipe));
    let all = of_packages.chain(loose.map(|it| Ok(vec![Sources::at(&it.top)?])));
    let all = all.collect::<Result<Vec<_>>>();
    if is_new {
        files::remove(to)?;
    }
    if all?.iter().flatten().any(|sources| sources.files.contains(&path)) {
        bail!(
            "`{}` would lie among the sources of what is packed", to.display();
            "write it to another folder, or list it in `.gitignore`"
        );
    }
    Ok(())
}

/// Fails if a package that is shipped has a module here that it would lack there.
pub fn refuse_ignored_modules(sources: &Sources, shipped: &[Tree]) -> Result<()> {
    let mut by_folder = BTreeMap::<_, Vec<_>>::new();
    for (path, _) in shipped.iter().flat_map(Tree::files) {
        let mut names = path.as_str().rsplit('/');
        let name = names.next();
        by_folder.entry(names.next().unwrap_or_default()).or_default().extend(name);
    }
    let mut missing: Vec<PathBuf> = Vec::new();
    for folder in
        sources.files.iter().filter(|it| it.ends_with("__init__.py")).flat_map(|it| it.parent())
    {
        let Some(names) = by_folder.get(files::name(folder)) else { continue };
        let is_missing = |path: &PathBuf| {
            file_kinds::is_python(path)
                && !sources.files.contains(path)
                && !is_link_to_build(path)
                && !names.contains(&files::name(path))
        };
        let is_missing_package = |path: &PathBuf| {
            let start = path.join("__init__.py");
            start.exists()
                && !sources.files.contains(&start)
                && !by_folder.contains_key(files::name(path))
        };
        let paths = files::list(folder)?.into_iter();
        missing.extend(paths.filter(|path| is_missing(path) || is_missing_package(path)));
    }
    if !missing.is_empty() {
        bail!(
            "git ignores {}, so what is packed would lack code that runs here",
            sources.names(&missing);
            "`git add --force` those modules, or have the package's build make them"
        );
    }
    Ok(())
}

pub fn trees_of(records: &[&Record], store: &Store) -> Result<Vec<Tree>> {
    records.iter().map(|record| Ok(store.tree(&record.tree)?)).collect()
}
