//! Gives a built library's own `.pc` files a run path, so that a program which any compiler links
//! with their flags starts outside the environment.

use mlstore_store::relocate::PLACEHOLDER;
use mlstore_store::{Entry, Staging, Tree};

use crate::conda::link_flags::with_run_paths;
use crate::error::Result;
use crate::plan::Node;

pub fn add_run_paths(node: &Node, tree: &mut Tree, staging: &Staging) -> Result<()> {
    let usual_folder = format!("{PLACEHOLDER}/{}/lib", node.prefix);
    let mut changed = Vec::new();
    for (path, blob) in tree.files().filter(|(path, _)| path.as_str().ends_with(".pc")) {
        if let Ok(text) = String::from_utf8(staging.read(blob)?)
            && let Some(text) = with_run_paths(&text, &usual_folder)
        {
            changed.push((path.clone(), staging.add_bytes(text.as_bytes(), blob.executable)?));
        }
    }
    for (path, blob) in changed {
        tree.insert(path, Entry::File(blob))?;
    }
    Ok(())
}
