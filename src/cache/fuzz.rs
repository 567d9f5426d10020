use mlstore_store::relocate::Inspector;
use mlstore_store::{Digest, Entry};

use super::index::{Index, Piece};
use super::signed::Signed;
use super::*;
use crate::testing::{fuzz, fuzz_text};

#[test]
fn indexes() {
    let (blob, mut index) = (Inspector::default().finish(false), Index::default());
    index.tree.insert("a/b".parse().unwrap(), Entry::File(blob)).unwrap();
    index.packs.push(blob.digest);
    index.blobs.insert(
        blob.digest,
        vec![Piece { pack: 0, offset: 1, length: 9, checksum: 7, size: 0, digest: blob.digest }],
    );
    Index::decode(&index.encode().unwrap(), &index.tree.digest()).unwrap();
    fuzz(&[&zstd::decode_all(&index.encode().unwrap()[..]).unwrap()], |bytes| {
        let _ = Index::decode(&zstd::bulk::compress(bytes, 1).unwrap(), &index.tree.digest());
    });
}

#[test]
fn records_keys_and_addresses() {
    let key = SecretKey::generate().unwrap();
    let record = format!("mlstore-signed-record 1\n{} {}\n{{}}\n", key.public(), key.sign(b""));
    fuzz_text(
        &[
            &record,
            &key.public().to_string(),
            "s3://a/b?endpoint=c",
            "https://a:b@example.org/t/c/d",
        ],
        |text| {
            assert!(Signed::decode(text.as_bytes(), &Digest::of("")).is_err());
            let _ = (
                text.parse::<PublicKey>(),
                text.parse::<Address>().map(|address| address.to_string()),
            );
        },
    );
}
