//! What an audit is asked: the files to examine, and where they may find their libraries.

use std::path::PathBuf;

use super::finding::{Finding, FindingKind, Severity};
use super::loader::Search;

/// These folders hold software that one machine has and the next may lack.
const HOST_FOLDERS: [&str; 6] =
    ["/usr/local/", "/opt/homebrew/", "/opt/local/", "/home/", "/Users/", "/tmp/"];

/// What may be in the process before a library is loaded.
#[derive(Clone, Copy, PartialEq)]
pub enum Hosts {
    /// One of the examined programs.
    Programs,
    /// Any examined file may supply symbols.
    Any,
    /// It is a plugin: its host may also have loaded the libraries that it needs.
    Plugin,
}

pub struct Subject {
    pub path: PathBuf,
    /// What findings call it.
    pub name: String,
    pub hosts: Hosts,
    /// The oldest macOS or glibc that it is meant for.
    pub target: Option<String>,
}

pub struct Audit {
    pub search: Search,
    /// More files that a plugin's host may have loaded.
    pub neighbours: Vec<PathBuf>,
    /// If given, an absolute path outside it and the system is an error.
    pub store: Option<String>,
}

impl Audit {
    /// Gives a finding if `path`, which `subject` names as its `role`, exists on one machine only.
    pub(super) fn host_reference(
        &self,
        subject: &Subject,
        role: &str,
        path: &str,
    ) -> Option<Finding> {
        let is_system_path = ["/lib", "/usr/lib", "/System/", "/bin/", "/usr/bin/", "/usr/include"]
            .iter()
            .any(|start| path.starts_with(start));
        let is_foreign = match &self.store {
            Some(store) => path.starts_with('/') && !path.starts_with(store) && !is_system_path,
            None => {
                HOST_FOLDERS.iter().any(|start| path.starts_with(start))
                    && !path.contains("/store/")
            }
        };
        let severity = if self.store.is_some() { Severity::Error } else { Severity::Warning };
        is_foreign.then(|| {
            let problem = format!("its {role} is `{path}`, a place on one machine");
            Finding::error(FindingKind::HostReference, &subject.name, problem)
                .seen_as("it works here, and fails or takes another library on the next machine")
                .remedy("take that from a package in `deps.run`, and drop the path")
                .at_most(severity)
        })
    }
}
