use super::output;
use crate::context::Context;
use crate::error::Result;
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
    pub fn run(&self, context: &Context) -> Result<()> {
        let a = lock::key_of(context, &self.a)?;
        let b = lock::key_of(context, &self.b)?;
        if a == b {
            return output::line(format!("both have the key {a}"));
        }
        let lookup = plan::Lookup {
            inputs: &|key| context.store.inputs(key).ok().flatten(),
            recipe: &|key| plan::load_recipe(&context.store, key),
        };
        plan::explain(&a, &b, &lookup).iter().try_for_each(output::line)
    }
}
