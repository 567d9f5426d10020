//! A manifest's `[layout]`: remove, then move, then link.

use mlstore_store::{Entry, Tree};

use crate::error::{Result, bail};
use crate::model::Layout;

pub fn apply(layout: &Layout, all: Tree) -> Result<Tree> {
    let mut tree = Tree::default();
    for (path, entry) in all.into_iter().filter(|(path, _)| layout.keeps(path.as_str())) {
        tree.insert(path, entry)?;
    }
    let mut moved = Vec::new();
    // The moves are taken backwards, so that a file leaves before the folder that holds it.
    for (from, to) in layout.moves.iter().rev() {
        let entries = tree.remove(from);
        if entries.is_empty() {
            bail!("`layout.move` names `{from}`, which is not in the package"; "correct the path");
        }
        for (path, entry) in entries {
            moved.push((to.join(path.below(from.as_str()).unwrap_or_default())?, entry));
        }
        let mut parent = from.parent();
        while let Some(empty) = parent.filter(|folder| tree.under(folder.as_str()).next().is_none())
        {
            tree.remove(&empty);
            parent = empty.parent();
        }
    }
    for (path, entry) in moved {
        if matches!(tree.insert(path.clone(), entry)?, Some(Entry::File(_) | Entry::Link(_))) {
            bail!("`layout.move` would overwrite `{path}`"; "drop it first with `layout.remove`");
        }
    }
    for (path, target) in &layout.link {
        tree.insert(path.clone(), Entry::Link(target.clone()))?;
    }
    if let Some((path, target)) =
        layout.link.iter().find(|(path, _)| tree.resolve(path.as_str()).is_none())
    {
        bail!(
            "`layout.link` points `{path}` at `{target}`, which is not in the package";
            "a target starts from the link's own folder"
        );
    }
    Ok(tree)
}

/// A Mac's disk usually ignores case, and a Linux host would not notice.
pub fn check_case(tree: &Tree) -> Result<()> {
    match tree.case_twins().next() {
        Some((one, other)) => bail!(
            "`{one}` and `{other}` differ only in case, and a Mac cannot hold both";
            "drop one with `layout.remove`"
        ),
        None => Ok(()),
    }
}
