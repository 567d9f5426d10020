//! The listings of archives that were unpacked before, so that sets which share one unpack it once.

use std::cell::RefCell;

use mlstore_store::{Digest, Entry, Folder, RelPath, Staging, Store, Tree, files};

use crate::error::Result;

type Keep<'a> = &'a dyn Fn(&RelPath) -> bool;

/// What `unpack` gives for the archive, or other input, with this hash. It is called only if that
/// is not known yet.
pub fn remembered(
    sha256: &Digest,
    staging: &Staging,
    keep: Keep,
    unpack: impl FnOnce(Keep) -> Result<Tree>,
) -> Result<Tree> {
    let path = staging.store().file(Folder::Unpacked, sha256);
    if let Some(tree) =
        std::fs::read(&path).ok().and_then(|note| recall(&note, staging.store(), keep))
    {
        return Ok(tree);
    }
    let listed = RefCell::new(Vec::new());
    let tree = unpack(&|path| {
        listed.borrow_mut().push(path.clone());
        keep(path)
    })?;
    // What was skipped, and the folders that are not there only for their content.
    let mut others = listed.into_inner();
    others.retain(|path| tree.get(path.as_str()).is_none_or(|entry| *entry == Entry::Folder));
    staging.retain(&tree);
    let body = [serde_json::to_vec(&others)?, tree.encode()].join(&b'\n');
    // Not flushed: a note counts only if it has its own hash, and all its blobs are in the store.
    files::write_unflushed(&path, &[&Digest::of(&body).0[..], &body].concat())?;
    Ok(tree)
}

fn recall(note: &[u8], store: &Store, keep: Keep) -> Option<Tree> {
    let (_, body) =
        note.split_first_chunk().filter(|(hash, body)| Digest(**hash) == Digest::of(body))?;
    let (others, listing) = body.split_at(memchr::memchr(b'\n', body)? + 1);
    let all = Tree::decode(listing, &Digest::of(listing)).ok()?;
    let mut tree = Tree::default();
    for path in serde_json::from_slice::<Vec<RelPath>>(others).ok()?.into_iter().filter(keep) {
        let folder = all.get(path.as_str())?.clone();
        tree.insert(path, folder).ok()?;
    }
    for (path, entry) in
        all.into_iter().filter(|(path, entry)| *entry != Entry::Folder && keep(path))
    {
        tree.insert(path, entry).ok()?;
    }
    let is_whole = tree.files().all(|(_, blob)| store.can_open_blob(blob));
    is_whole.then_some(tree)
}
