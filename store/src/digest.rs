use std::fmt;
use std::io::{self, BufReader, Write};
use std::path::Path;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use sha2::Digest as _;

use crate::Error;

/// A SHA-256 value.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Digest(pub [u8; 32]);

impl Digest {
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        let mut hasher = Hasher::default();
        hasher.update(bytes.as_ref());
        hasher.finish()
    }

    pub fn of_file(path: &Path) -> io::Result<Self> {
        let mut hasher = Hasher::default();
        let mut file = BufReader::with_capacity(1 << 17, fs_err::File::open(path)?.into_file());
        io::copy(&mut file, &mut hasher)?;
        Ok(hasher.finish())
    }

    /// The 32 characters that name a prefix.
    pub fn short(&self) -> String {
        hex::encode(&self.0[..16])
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(hex::Buffer::<32>::new().format(&self.0))
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Digest {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        // The library would also take the digits after a `0x`.
        let bytes = hex::decode_to_array(text).ok().filter(|_| text.len() == 64);
        bytes.map(Self).ok_or_else(|| Error::BadDigest(text.into()))
    }
}

crate::string_conversions!(Digest, Error);

/// Incremental SHA-256.
pub struct Hasher(Engine);

enum Engine {
    Instructions(sha2::Sha256),
    /// On an x86 processor without SHA instructions, ring has vector code and sha2 has none.
    Vectors(ring::digest::Context),
}

impl Default for Hasher {
    fn default() -> Self {
        #[cfg(target_arch = "x86_64")]
        let has_instructions = is_x86_feature_detected!("sha");
        #[cfg(not(target_arch = "x86_64"))]
        let has_instructions = true;
        Self(if has_instructions {
            Engine::Instructions(sha2::Sha256::default())
        } else {
            Engine::Vectors(ring::digest::Context::new(&ring::digest::SHA256))
        })
    }
}

impl Hasher {
    pub fn update(&mut self, bytes: &[u8]) {
        match &mut self.0 {
            Engine::Instructions(state) => state.update(bytes),
            Engine::Vectors(state) => state.update(bytes),
        }
    }

    pub fn finish(self) -> Digest {
        let mut bytes = [0; 32];
        match self.0 {
            Engine::Instructions(state) => bytes.copy_from_slice(&state.finalize()),
            Engine::Vectors(state) => bytes.copy_from_slice(state.finish().as_ref()),
        }
        Digest(bytes)
    }
}

impl Write for Hasher {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn a_digest_is_64_digits_and_nothing_else() {
    let digest = Digest::of("");
    let text = digest.to_string();
    assert_eq!(text.parse::<Digest>().unwrap(), digest);
    for wrong in [format!("0x{text}"), format!("0x{}", &text[2..]), text[1..].into()] {
        assert!(wrong.parse::<Digest>().is_err(), "{wrong}");
    }
}
