use super::{App, output};
use crate::error::Result;
use crate::plan;

/// Say why two keys differ, down to the input
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mlstore diff bazel@4.2.1 bazel@4.2.2")]
pub struct Diff {
    /// A spec, a prefix, or the start of a key
    a: String,
    /// The same
    b: String,
}

impl Diff {
    pub fn run(&self, app: &App) -> Result<()> {
        let (a, b) = (app.key_of(&self.a)?, app.key_of(&self.b)?);
        if a == b {
            return output::line(format!("both have the key {a}"));
        }
        plan::explain(&a, &b, &|key| app.store.inputs(key).ok().flatten())
            .iter()
            .try_for_each(output::line)
    }
}
