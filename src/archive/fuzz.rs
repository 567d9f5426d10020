use std::io::Read;

use mlstore_store::{Digest, Entry, Store, Tree};

use super::*;
use crate::testing::{fixture, fuzz, fuzz_text};

#[test]
fn declared_hashes() {
    let declaration =
        format!("pin(urls = ['https://example.org/a'], sha256 = '{}')\n", Digest::of(""));
    fuzz_text(&[&declaration], |text| Declared::default().read_text(text));
}

#[test]
fn archives_and_patches() {
    let mut tar = tar::Builder::new(Vec::new());
    let mut header = tar::Header::new_gnu();
    header.set_size(4);
    header.set_mode(0o644);
    tar.append_data(&mut header, "long/".repeat(30), &b"one\n"[..]).unwrap();
    let tar = tar.into_inner().unwrap();
    let mut bzip2 = Vec::new();
    bzip2::read::BzEncoder::new(&tar[..], bzip2::Compression::fast())
        .read_to_end(&mut bzip2)
        .unwrap();
    let mut zip = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    zip.add_symlink("a/b", "../c", zip::write::SimpleFileOptions::default()).unwrap();
    let patches = [
        "From 0\n---\n--- \"a/\\146\"\t1970-01-01\r\n+++ b/f\r\n@@ -0,0 +1 @@\r\n+a\r\n\
         @@ -1,2 +2,3 @@\n one\n+b\n two\n@@ -2 +3,0 @@\n-two\n-- \n",
        "--- a/f\n+++ b/f\n@@ -1,2 +1,2 @@\n one\n-two\n+three\n\\ No newline at end of file\n",
        "diff --git a/f b/g\nold mode 100644\nnew mode 100755\nrename from f\nrename to g\n",
    ];

    let home = tempfile::tempdir().unwrap();
    let store = Store::open(home.path(), |_| Ok(())).unwrap();
    let path = home.path().join("input");
    let staging = store.stage().unwrap();
    fuzz(
        &[
            &tar,
            &bzip2,
            &zip.finish().unwrap().into_inner(),
            patches[0].as_bytes(),
            patches[1].as_bytes(),
            patches[2].as_bytes(),
        ],
        |bytes| {
            std::fs::write(&path, bytes).unwrap();
            let mut tree = Tree::default();
            tree.insert(
                "f".parse().unwrap(),
                Entry::File(staging.add_bytes(b"one\ntwo\n", false).unwrap()),
            )
            .unwrap();
            let _ = (unpack(&path, &staging), patch::apply(bytes, &mut tree, &staging));
        },
    );
}

#[test]
fn bzip2_blocks() {
    let contents =
        [include_bytes!("fuzz.rs").to_vec(), fixture("elf"), b"ab".repeat(3000), vec![7; 9000]];
    let packed = contents.each_ref().map(|content| {
        let mut packed = Vec::new();
        bzip2::read::BzEncoder::new(&content[..], bzip2::Compression::fast())
            .read_to_end(&mut packed)
            .unwrap();
        packed
    });
    // A stream has 80 bits before its first block's checksum, and as many and some padding after
    // the block.
    let decode = |bytes: &[u8]| {
        (80..88).find_map(|after| {
            mlstore_bzip2::decode_block(bytes, 80, (bytes.len() * 8).saturating_sub(after))
        })
    };
    assert!(
        packed
            .iter()
            .zip(&contents)
            .all(|(packed, content)| decode(packed).as_ref() == Some(content))
    );
    fuzz(&packed.each_ref().map(Vec::as_slice), |bytes| {
        assert!(decode(bytes).is_none_or(|content| contents.contains(&content)))
    });
}
