//! What a package's sources say, or leave unsaid, about its Rust crates.

use mlstore_store::{Digest, Tree};

const MANIFEST: &str = "Cargo.toml";
const LOCK: &str = "Cargo.lock";

/// The path of each `Cargo.lock` that Cargo would write for the outermost manifests, and that the
/// tree lacks. A tree that has any is taken to have all that its build reads.
pub fn missing_locks(tree: &Tree) -> Vec<String> {
    if tree.files().any(|(path, _)| path.file_name() == LOCK) {
        return Vec::new();
    }
    let manifests = tree.files().filter(|(path, _)| path.file_name() == MANIFEST);
    let folders =
        Vec::from_iter(manifests.filter_map(|(it, _)| it.as_str().strip_suffix(MANIFEST)));
    let is_outermost =
        |folder: &&&str| folders.iter().all(|other| other == *folder || !folder.starts_with(other));
    folders.iter().filter(is_outermost).map(|folder| format!("{folder}{LOCK}")).collect()
}

/// The hash of all that decides which crates it needs, unless it pins them itself.
pub fn digest_of_cargo_files(tree: &Tree) -> Option<Digest> {
    let files = tree.files().filter(|(path, _)| path.file_name() == MANIFEST);
    let listing = String::from_iter(files.map(|(path, blob)| format!("{path} {}\n", blob.digest)));
    (!missing_locks(tree).is_empty()).then(|| Digest::of(listing))
}

#[test]
fn only_the_outermost_manifests_of_a_tree_with_no_lock_get_one() {
    let missing = |paths: &[&str]| {
        let mut tree = Tree::default();
        let blob = mlstore_store::relocate::Inspector::default().finish(false);
        for path in paths {
            tree.insert(path.parse().unwrap(), mlstore_store::Entry::File(blob)).unwrap();
        }
        missing_locks(&tree)
    };
    assert_eq!(missing(&["Cargo.toml", "member/Cargo.toml"]), ["Cargo.lock"]);
    assert_eq!(missing(&["a/Cargo.toml", "ab/Cargo.toml"]), ["a/Cargo.lock", "ab/Cargo.lock"]);
    assert!(missing(&["Cargo.toml", "Cargo.lock", "example/Cargo.toml"]).is_empty());
}
