//! Asking each index, channel and cache that a command here could use.

use std::collections::BTreeSet;

use crate::context::Context;
use crate::error::Result;
use crate::model::{Conda, PythonIndex};
use crate::project::Workspace;
use crate::python::index::Index;
use crate::{conda, parallel, python, words};

/// Any real name will do: an index that lacks it has still answered.
const ASKED_FOR: &str = "uv";

enum Server {
    Index(Box<Index>),
    Channel(String),
}

/// Each server's name, and what it answers.
pub fn ask_each(context: &Context) -> Vec<(String, Result<String>)> {
    let Context { downloader, caches, settings, .. } = context;
    let ask = |server: &Server| {
        let (name, outcome) = match server {
            Server::Index(index) if settings.offline => (name_of(index), None),
            Server::Index(index) => {
                (name_of(index), Some(index.ask(downloader, ASKED_FOR).map(drop)))
            }
            Server::Channel(name) => {
                let outcome =
                    (!settings.offline).then(|| crate::conda::channel::ask(downloader, name));
                (format!("channel {name}"), outcome)
            }
        };
        let answer = match outcome {
            Some(outcome) => outcome.map(|()| "it answers".into()),
            None => Ok("not asked, because mlstore is offline".into()),
        };
        Ok((name, answer))
    };
    let asked = servers(context).and_then(|all| parallel::map(&all, all.len(), ask));
    let mut answers = asked.unwrap_or_else(|error| vec![("settings".into(), Err(error))]);
    for (address, health) in caches.health() {
        let answer = |keys| format!("it answers, with {} trusted", words::count(keys, "key"));
        answers.push((format!("cache {address}"), health.map(answer)));
    }
    answers
}

fn name_of(index: &Index) -> String {
    format!("index {}", index.public_address())
}

/// The user's, and those of each of the project's environments.
fn servers(context: &Context) -> Result<Vec<Server>> {
    let mut named = Vec::<PythonIndex>::new();
    let mut channels = BTreeSet::new();
    if let Some(project) = context.project_if_any()? {
        for environment in project.environments() {
            for platform in project.platforms(environment, context.settings.machine) {
                let file = project.resolve(environment, platform)?;
                let workspace =
                    project.pyproject(&file)?.as_ref().map(Workspace::around).transpose()?;
                let places = python::Places::of(&file.python, &project.folder, workspace.as_ref())?;
                named.extend(places.indexes(&file.python, &project.folder));
                channels.extend(conda::channels(&file.conda));
            }
        }
    }
    // The catalogue's packages come from there.
    channels.extend(conda::channels(&Conda::default()));
    let mut indexes = python::Indexes::new(&context.downloader, named)?.all()?;
    indexes.sort_by_cached_key(Index::public_address);
    indexes.dedup_by(|a, b| a.is_same_as(b));
    let indexes = indexes.into_iter().map(|index| Server::Index(index.into()));
    Ok(indexes.chain(channels.into_iter().map(Server::Channel)).collect())
}
