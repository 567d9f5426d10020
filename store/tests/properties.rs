//! Seeded property tests of trees and relocation.

use std::io::Read;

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

proptest! {
    #![proptest_config(contextualize_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }))]

    #[test]
    fn a_tree_survives_its_encoding(entries in prop::collection::vec(("[ab. é\n]{1,2}(/[ab.]{1,2}){0,3}", entry()), 0..20)) {
        let mut tree = Tree::default();
        for (path, entry) in entries {
            let _ = path.parse().and_then(|path| tree.insert(path, entry));
        }
        prop_assert!(tree.iter().filter_map(|(path, _)| path.parent()).all(|parent| tree.get(parent.as_str()) == Some(&Entry::Folder)));
        tree.iter().for_each(|(path, _)| _ = tree.resolve(path.as_str()));
        prop_assert_eq!(Tree::decode(&tree.encode(), &tree.digest()).unwrap(), tree);
    }

    #[test]
    fn no_listing_leads_outside(body in "([a./]{1,5}\0(d|l [a./]{0,3}|f - 0 00)\0){0,5}") {
        let bytes = format!("mlstore-tree 1\n{body}");
        let is_inside = |path: &RelPath| path.as_str().split('/').all(|part| !matches!(part, "" | "." | ".."));
        prop_assert!(Tree::decode(bytes.as_bytes(), &Digest::of(&bytes)).unwrap_or_default().iter().all(|(path, _)| is_inside(path)));
    }

    #[test]
    fn replacing_in_a_stream_is_replacing_in_the_whole(text in text(), to in "/[a-z/]{0,130}") {
        let mut replaced = String::new();
        Replace::new(text.as_bytes(), PLACEHOLDER, &to).read_to_string(&mut replaced).unwrap();
        prop_assert!(replaced == text.replace(PLACEHOLDER, &to));
    }

    #[test]
    fn parts_in_any_order_give_the_blob_of_the_whole(text in text(), step in 200..70_000_usize, order in any::<u64>()) {
        let home = tempfile::tempdir().unwrap();
        let store = Store::open(home.path(), |_| Ok(())).unwrap();
        let (staging, bytes) = (store.stage().unwrap(), format!("{text}.").into_bytes());
        let assembly = staging.assemble(bytes.len() as u64, false).unwrap();
        let mut parts: Vec<_> = bytes.chunks(step).zip((0..).step_by(step)).collect();
        parts.sort_by_cached_key(|(_, offset)| Digest::of(format!("{order} {offset}")));
        let blobs: Vec<_> = parts.par_iter().filter_map(|(part, offset)| assembly.add(part, *offset).unwrap()).collect();
        prop_assert!(blobs.len() == 1 && staging.read(&blobs[0]).unwrap() == bytes);
        prop_assert_eq!(Entry::File(blobs[0]), file(&bytes, false));
        prop_assert!(assembly.add(b"again", order % bytes.len() as u64).is_err_and(|error| error.to_string().contains("overlap")));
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
