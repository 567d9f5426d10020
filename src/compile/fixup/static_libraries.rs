//! `ar` notes the time and the user in a static library, unless every call tells it not to.

use std::os::unix::fs::FileExt;

use mlstore_store::{Entry, Staging, Tree};

use crate::binary::{self, archive};
use crate::error::Result;

pub fn drop_times_and_owners(tree: &mut Tree, staging: &Staging) -> Result<()> {
    let libraries: Vec<_> = tree
        .files()
        .filter(|(path, blob)| path.as_str().ends_with(".a") && blob.size > 0)
        .map(|(path, blob)| (path.clone(), *blob))
        .collect();
    for (path, blob) in libraries {
        let stamps = archive::stamps(&binary::map(&staging.file_of(&blob)?)?);
        if !stamps.is_empty() {
            let draft = staging.draft_from(&blob)?;
            for offset in stamps {
                draft.file().write_all_at(archive::NO_STAMP, offset)?;
            }
            tree.insert(path, Entry::File(staging.add_draft(draft, blob.executable)?))?;
        }
    }
    Ok(())
}
