//! Applies a unified diff to a tree, as `patch -p1 --fuzz=0` would to a folder.

use diffy::patch_set::{FileMode, FileOperation, FilePatch, ParseOptions, PatchSet};
use mlstore_store::{Entry, RelPath, Staging, Tree};

use crate::error::{Context, Error, Result, bail};

pub fn apply(patch: &[u8], tree: &mut Tree, staging: &Staging) -> Result<()> {
    let is_git = patch.split(|byte| *byte == b'\n').any(|line| line.starts_with(b"diff --git "));
    let options = if is_git { ParseOptions::gitdiff() } else { ParseOptions::unidiff() };
    let parts = PatchSet::parse_bytes(patch, options).collect::<Result<Vec<_>, _>>()?;
    if parts.is_empty() {
        bail!("it changes no file"; "write it with `git diff` or `diff -u`");
    }
    parts.iter().try_for_each(|part| apply_to_file(part, tree, staging))
}

fn apply_to_file(part: &FilePatch<[u8]>, tree: &mut Tree, staging: &Staging) -> Result<()> {
    let path = |name: &[u8]| -> Result<RelPath> { Ok(str::from_utf8(name)?.parse()?) };
    // git writes renames and copies without `a/` and `b/`.
    let (from, to, keeps_original) = match (part.operation(), part.operation().strip_prefix(1)) {
        (FileOperation::Rename { from, to }, _) => (Some(path(from)?), Some(path(to)?), false),
        (FileOperation::Copy { from, to }, _) => (Some(path(from)?), Some(path(to)?), true),
        (_, FileOperation::Create(name)) => (None, Some(path(&name)?), false),
        (_, FileOperation::Delete(name)) => (Some(path(&name)?), None, false),
        (_, FileOperation::Modify { original, modified }) => {
            let (original, modified) = (path(&original)?, path(&modified)?);
            let name = if tree.get(modified.as_str()).is_some() { modified } else { original };
            (Some(name.clone()), Some(name), false)
        }
        _ => bail!("it holds an operation that is not supported"),
    };
    let name = to.as_ref().or(from.as_ref()).map(RelPath::to_string).unwrap_or_default();
    let changes =
        part.patch().as_text().context(|| format!("it changes `{name}` with a binary patch"))?;
    let only_adds = changes.hunks().iter().all(|hunk| hunk.old_range().is_empty());
    let (old, mut executable) =
        match (&from, tree.get(from.as_ref().map_or(&name, RelPath::as_str))) {
            (Some(_), Some(Entry::File(blob))) => (staging.read(blob)?, blob.executable),
            // `diff -N` marks a new file only by its date.
            (_, None) if only_adds && !changes.hunks().is_empty() || from.is_none() => {
                (Vec::new(), false)
            }
            (None, _) => bail!("it creates `{name}`, which exists"),
            (Some(from), _) => bail!(
                "it changes `{from}`, which is no file of the source";
                "paths in a patch start with one extra folder, such as `a/`; also check `strip`"
            ),
        };
    let new = diffy::apply_bytes(&old, changes).map_err(|error| {
        let number =
            error.to_string().rsplit('#').next().and_then(|n| n.parse::<usize>().ok()).unwrap_or(1);
        let line = changes
            .hunks()
            .get(number.saturating_sub(1))
            .map_or(0, |hunk| hunk.old_range().start());
        Error::new(format!("hunk #{number} does not match `{name}` near line {line}"))
            .hint("make the patch again from this version of the source")
    })?;
    match part.new_mode() {
        Some(FileMode::Executable) => executable = true,
        Some(FileMode::Regular) => executable = false,
        Some(_) => {
            bail!("it makes `{name}` a link or submodule"; "do that in the script or with `layout.link`")
        }
        None => {}
    }
    if let Some(from) = from.filter(|_| !keeps_original) {
        tree.remove(&from);
    }
    if let Some(to) = to {
        tree.insert(to, Entry::File(staging.add_bytes(&new, executable)?))?;
    }
    Ok(())
}
