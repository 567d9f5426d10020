//! Garbled indexes, records and addresses may be refused, but must cause no panic.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use mlstore_store::relocate::Inspector;
use mlstore_store::{Digest, Entry, Origin, Provenance};

use super::index::{Chunk, Index};
use super::signed::Signed;
use super::*;
use crate::testing::{fuzz, fuzz_text};

#[test]
fn indexes() {
    let blob = Inspector::default().finish(false);
    let mut index = Index::default();
    index.tree.insert("a/b".parse().unwrap(), Entry::File(blob)).unwrap();
    index.packs.push(blob.digest);
    index.blobs.insert(
        blob.digest,
        vec![Chunk { pack: 0, offset: 1, length: 9, checksum: 7, size: 0, digest: blob.digest }],
    );
    Index::decode(&index.encode().unwrap(), &index.tree.digest()).unwrap();
    fuzz(&[&zstd::decode_all(&index.encode().unwrap()[..]).unwrap()], |bytes| {
        let _ = Index::decode(&zstd::bulk::compress(bytes, 1).unwrap(), &index.tree.digest());
    });
}

/// Each case is signed after it is garbled, as a trusted signer with a bug would sign it.
#[test]
fn records_behind_a_valid_signature() {
    let signer = SecretKey::generate().unwrap();
    let key = Digest::of("key");
    let record = serde_json::json!({
        "version": 1,
        "key": key,
        "spec": "a-linux-x86_64@1.0",
        "prefix": format!("{}-a-1.0", &key.to_string()[..32]),
        "tree": key,
        "size": 1,
        "description": "Some words",
        "references": [{ "spec": "b-linux-x86_64@2+c", "key": key, "tree": key }],
        "exports": { "search": { "PATH": ["bin"] }, "env": { "A_HOME": "{out}" } },
        "made": Provenance::new(Origin::Build, 1),
    });
    let body = serde_json::json!({ "record": record, "index": key, "download": 1 }).to_string();
    let decode = |body: &str| Signed::decode(&signed::sign_body(body, &signer), &key);
    decode(&body).unwrap();
    static ACCEPTED: AtomicU32 = AtomicU32::new(0);
    fuzz_text(&[&body], |garbled| {
        let Ok(signed) = decode(garbled) else { return };
        ACCEPTED.fetch_add(u32::from(garbled != body), Relaxed);
        let record = signed.record();
        assert!(record.key == key && record.prefix.belongs_to(&key));
        for name in record.exports.env.keys().chain(record.exports.search.keys()) {
            assert!(name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'), "{name}");
        }
    });
    assert!(ACCEPTED.load(Relaxed) > 0, "no garbled record got to the end of the parser");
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
