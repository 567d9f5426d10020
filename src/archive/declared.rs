//! The SHA-256 values that a source tree spells out, and the addresses written beside them.

use std::collections::HashMap;

use mlstore_store::{Digest, Staging, Tree};

use crate::error::Result;

/// Lists of pins are text of modest size.
const MAX_FILE_BYTES: u64 = 8 << 20;

#[derive(Default)]
pub struct Declared(HashMap<Digest, Vec<String>>);

impl Declared {
    pub fn read_tree(&mut self, tree: &Tree, staging: &Staging) -> Result<()> {
        for (_, blob) in tree.files().filter(|(_, blob)| (64..MAX_FILE_BYTES).contains(&blob.size))
        {
            let bytes = staging.read(blob)?;
            if !bytes.contains(&0) {
                self.read_text(&String::from_utf8_lossy(&bytes));
            }
        }
        Ok(())
    }

    pub fn read_text(&mut self, text: &str) {
        // A call's closing bracket, or an empty line, ends one declaration.
        for declaration in text.split("\n\n").flat_map(|paragraph| paragraph.split(")\n")) {
            let words = declaration
                .split(|c: char| !c.is_ascii_alphanumeric())
                .filter(|word| word.len() == 64);
            let hashes: Vec<Digest> = words.filter_map(|word| word.parse().ok()).collect();
            let is_address = |word: &&str| {
                let is_plain = !word.contains(['{', '%', '@', ' ', '\n']);
                hashes.len() == 1
                    && is_plain
                    && (word.starts_with("https://") || word.starts_with("http://"))
            };
            for hash in &hashes {
                let addresses = self.0.entry(*hash).or_default();
                if addresses.is_empty() {
                    addresses.extend(
                        declaration.split(['"', '\'']).filter(is_address).map(String::from),
                    );
                }
            }
        }
    }

    pub fn has(&self, sha256: &Digest) -> bool {
        self.0.contains_key(sha256)
    }

    pub fn addresses(&self, sha256: &Digest) -> Vec<String> {
        self.0.get(sha256).cloned().unwrap_or_default()
    }
}
