use super::output;
use crate::error::Result;
use crate::workspace::Workspace;
use crate::{lock, plan};

/// Say which inputs differ between two builds of a package
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mlstore diff bazel@4.2.1 bazel@4.2.2")]
pub struct Diff {
    /// A spec, a prefix, or the start of a key
    a: String,
    /// The same
    b: String,
}

impl Diff {
    pub fn run(&self, workspace: &Workspace) -> Result<()> {
        let a = lock::key_of(workspace, &self.a)?;
        let b = lock::key_of(workspace, &self.b)?;
        if a == b {
            return output::line(format!("both have the key {a}"));
        }
        let lookup = plan::Lookup {
            inputs: &|key| workspace.store.inputs(key).ok().flatten(),
            recipe: &|key| plan::load_recipe(&workspace.store, key),
        };
        plan::explain(&a, &b, &lookup).iter().try_for_each(output::line)
    }
}
