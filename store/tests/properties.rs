//! Seeded property tests of trees and relocation.

use std::io::Read;
use std::path::Path;

use mlstore_store::relocate::{Inspector, PLACEHOLDER, Replace};
use mlstore_store::{Digest, Entry, Mark, RelPath, Store, Tree};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, contextualize_config};
use rayon::prelude::*;

fn file(content: &[u8], executable: bool) -> Entry {
    let mut inspector = Inspector::default();
    inspector.update(content);
    Entry::File(inspector.finish(executable))
}

fn entry() -> impl Strategy<Value = Entry> {
    prop_oneof![
        Just(Entry::Folder),
        "[ab./ \n]{1,6}".prop_map(Entry::Link),
        any::<(Vec<u8>, bool)>().prop_map(|(content, runs)| file(&content, runs))
    ]
}

/// Mostly a path that stays inside, though it may have empty and `.` parts.
fn listed_path() -> impl Strategy<Value = String> {
    prop_oneof![
        5 => r"[ab](/(a|b|\.|)){0,3}",
        1 => r"(/|\.\./|[ab]/\.\./)[ab]|[ab]/\.\.",
    ]
}

/// Whole and broken copies of the placeholder, at any distance from the edge of a read.
fn text() -> impl Strategy<Value = String> {
    let part = prop_oneof![
        Just(PLACEHOLDER.to_string()),
        (0..128_usize).prop_map(|length| PLACEHOLDER[..length].to_string()),
        (65_300..65_700_usize).prop_map(|length| "x".repeat(length)),
        "[a/\n\0]{0,4}",
    ];
    prop::collection::vec(part, 0..8).prop_map(|parts| parts.concat())
}

fn config() -> Config {
    let rng_seed = RngSeed::Fixed(1);
    contextualize_config(Config { rng_seed, failure_persistence: None, ..Config::default() })
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn a_tree_survives_its_encoding(
        entries in prop::collection::vec(("[ab. é\n]{1,2}(/[ab.]{1,2}){0,3}", entry()), 0..20),
    ) {
        let mut tree = Tree::default();
        for (path, entry) in entries {
            let _ = path.parse().and_then(|path| tree.insert(path, entry));
        }
        for parent in tree.iter().filter_map(|(path, _)| path.parent()) {
            prop_assert_eq!(tree.get(parent.as_str()), Some(&Entry::Folder));
        }
        tree.iter().for_each(|(path, _)| _ = tree.resolve(path.as_str()));
        prop_assert_eq!(Tree::decode(&tree.encode(), &tree.digest()).unwrap(), tree);
    }

    #[test]
    fn a_listing_is_refused_exactly_if_it_leads_outside(
        entries in prop::collection::vec((listed_path(), any::<bool>()), 1..4),
    ) {
        let mut bytes = String::from("mlstore-tree 1\n");
        for (path, is_link) in &entries {
            bytes += &format!("{path}\0{}\0", if *is_link { "l .." } else { "d" });
        }
        let decoded = Tree::decode(bytes.as_bytes(), &Digest::of(&bytes));
        let paths: Vec<_> = entries.iter().map(|(path, _)| Path::new(path)).collect();
        let leaves = |path: &&Path| path.is_absolute() || path.iter().any(|part| part == "..");
        let is_behind_link = |at: usize| {
            let is_above = |other: usize| other != at && paths[at].starts_with(paths[other]);
            (0..paths.len()).any(|other| entries[other].1 && is_above(other))
        };
        // A folder is added with its first child, so listing it later names it twice.
        let is_repeated = |at: usize| paths[..at].iter().any(|other| other.starts_with(paths[at]));
        let is_bad = paths.iter().any(leaves)
            || (0..paths.len()).any(|at| is_behind_link(at) || is_repeated(at));
        prop_assert_eq!(decoded.is_err(), is_bad, "{:?}", decoded);
        if let Ok(tree) = decoded {
            let is_name = |part: &str| part == "a" || part == "b";
            let is_plain = |path: &RelPath| path.as_str().split('/').all(is_name);
            prop_assert!(tree.len() >= entries.len());
            prop_assert!(tree.iter().all(|(path, _)| is_plain(path)));
        }
    }

    #[test]
    fn replacing_in_a_stream_is_replacing_in_the_whole(text in text(), to in "/[a-z/]{0,130}") {
        let mut replaced = String::new();
        Replace::new(text.as_bytes(), PLACEHOLDER, &to).read_to_string(&mut replaced).unwrap();
        prop_assert!(replaced == text.replace(PLACEHOLDER, &to));
    }

    #[test]
    fn parts_in_any_order_give_the_blob_of_the_whole(
        text in text(),
        step in 200..70_000_usize,
        order in any::<u64>(),
    ) {
        let home = tempfile::tempdir().unwrap();
        let store = Store::open(home.path(), |_| Ok(())).unwrap();
        let staging = store.stage().unwrap();
        let bytes = format!("{text}.").into_bytes();
        let assembly = staging.assemble(bytes.len() as u64, false).unwrap();
        let mut parts: Vec<_> = bytes.chunks(step).zip((0..).step_by(step)).collect();
        parts.sort_by_cached_key(|(_, offset)| Digest::of(format!("{order} {offset}")));
        let added = parts.par_iter().map(|(part, offset)| assembly.add(part, *offset).unwrap());
        let blobs: Vec<_> = added.flatten().collect();
        prop_assert!(blobs.len() == 1 && staging.read(&blobs[0]).unwrap() == bytes);
        prop_assert_eq!(Entry::File(blobs[0]), file(&bytes, false));
        let again = assembly.add(b"again", order % bytes.len() as u64);
        prop_assert!(again.is_err_and(|error| error.to_string().contains("overlap")));
    }

    #[test]
    fn a_file_is_marked_however_it_arrives(text in text(), step in 1..300_usize) {
        let mut inspector = Inspector::default();
        text.as_bytes().chunks(step).for_each(|part| inspector.update(part));
        let blob = inspector.finish(false);
        prop_assert_eq!(blob.mark != Mark::Plain, text.contains(PLACEHOLDER));
        prop_assert_eq!(Entry::File(blob), file(text.as_bytes(), false));
    }
}
