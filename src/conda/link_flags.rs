//! Copies of a conda set's `.pc` files with a run path, so that a program which is linked with
//! their flags starts outside the environment.

use mlstore_store::relocate::PLACEHOLDER;
use mlstore_store::{Entry, Record, Staging, Tree};

use crate::error::Result;

pub const VARIABLE: &str = "PKG_CONFIG_PATH";
/// Where the copies lie. From a folder named `pkgconfig`, conda's pkg-config would guess a prefix.
pub const FOLDER: &str = "pc";

pub fn copy_into(tree: &mut Tree, set: &Record, staging: &Staging) -> Result<()> {
    let own = staging.store().tree(set.installed())?;
    let prefix = format!("{PLACEHOLDER}/{}", set.prefix);
    // Backwards, so that the first folder's file wins.
    for folder in set.exports.search.get(VARIABLE).into_iter().flatten().rev() {
        for (path, _) in own.under(folder).filter(|(path, _)| path.as_str().ends_with(".pc")) {
            if let Some((_, Entry::File(blob))) = own.resolve(path.as_str())
                && let Ok(text) = String::from_utf8(staging.read(blob)?)
                && let Some(text) = with_run_paths(&text, &format!("{prefix}/lib"))
            {
                let text = text.replace("${pcfiledir}", &format!("{prefix}/{folder}"));
                let copy = Entry::File(staging.add_bytes(text.as_bytes(), false)?);
                tree.insert(format!("{FOLDER}/{}", path.file_name()).parse()?, copy)?;
            }
        }
    }
    Ok(())
}

/// `None` if it links nothing, or has a run path already.
pub fn with_run_paths(text: &str, usual_folder: &str) -> Option<String> {
    let is_unmended = |line: &&str| line.starts_with("Libs:") && !line.contains("-rpath");
    let libs = text.lines().find(is_unmended).filter(|line| line.contains("-l"))?;
    let mut folders: Vec<_> =
        libs[5..].split_whitespace().filter_map(|word| word.strip_prefix("-L")).collect();
    folders.retain(|folder| !folder.is_empty());
    if folders.is_empty() {
        folders.push(usual_folder);
    }
    let flags: String = folders.iter().map(|folder| format!(" -Wl,-rpath,{folder}")).collect();
    Some(text.replacen(libs, &format!("Libs:{flags} {}", libs[5..].trim_start()), 1))
}

#[test]
fn each_folder_that_is_linked_from_becomes_a_run_path() {
    let mended =
        |libs| with_run_paths(&format!("Name: a\nLibs:{libs}\nLibs.private: -lm\n"), "/lib");
    assert!(
        mended(" -L${libdir} -la")
            .unwrap()
            .contains("Libs: -Wl,-rpath,${libdir} -L${libdir} -la\n")
    );
    assert!(mended("-la").unwrap().contains("Libs: -Wl,-rpath,/lib -la\n"));
    assert_eq!(mended(""), None);
    assert_eq!(mended(" -Wl,-rpath,/a -la"), None);
}
