//! Ed25519 keys, and their one-line forms.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};
use mlstore_store::files;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, WithContext, bail};

const PUBLIC: &str = "mlstore-ed25519:";
const SECRET: &str = "mlstore-secret-ed25519:";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct PublicKey([u8; 32]);

/// It has no `Debug` or `Display`, so that it cannot reach a log by accident.
pub struct SecretKey(SigningKey);

fn decode<const N: usize>(text: &str, label: &str) -> Option<[u8; N]> {
    BASE64.decode(text.strip_prefix(label)?).ok()?.try_into().ok()
}

pub(super) fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    ring::rand::SecureRandom::fill(&ring::rand::SystemRandom::new(), &mut bytes)
        .ok()
        .context(|| "the system gives no random bytes")?;
    Ok(bytes)
}

impl PublicKey {
    pub(super) fn has_signed(&self, message: &[u8], signature: &str) -> bool {
        let check = || {
            VerifyingKey::from_bytes(&self.0)
                .ok()?
                .verify_strict(message, &Signature::from_bytes(&decode(signature, "")?))
                .ok()
        };
        check().is_some()
    }
}

impl FromStr for PublicKey {
    type Err = Error;

    /// The text is never repeated in an error: it may be a secret pasted by mistake.
    fn from_str(text: &str) -> Result<Self> {
        if text.trim().starts_with(SECRET) {
            bail!("that is a secret key; give the public one, which was printed as this was made");
        }
        decode(text.trim(), PUBLIC)
            .map(Self)
            .context(|| format!("that is no public key: one is `{PUBLIC}` and 43 characters"))
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PUBLIC}{}", BASE64.encode(self.0))
    }
}

mlstore_store::string_conversions!(PublicKey, Error);

impl SecretKey {
    pub fn generate() -> Result<Self> {
        Ok(Self(SigningKey::from_bytes(&random()?)))
    }

    /// `source` names where the text came from.
    pub fn parse(text: &str, source: &str) -> Result<Self> {
        match decode(text.trim(), SECRET) {
            Some(seed) => Ok(Self(SigningKey::from_bytes(&seed))),
            None => {
                bail!(
                    "{source} holds no secret key";
                    "use the file that `mlstore cache keygen FILE` wrote, not the line that it \
                     printed"
                )
            }
        }
    }

    pub fn read(path: &Path) -> Result<Self> {
        if path.to_string_lossy().contains(SECRET) {
            bail!(
                "a secret key was given in place of its file";
                "name the file, or put the key in `MLSTORE_SECRET_KEY`"
            );
        }
        Self::parse(&crate::text::decode(&fs_err::read(path)?), &format!("`{}`", path.display()))
    }

    /// Whether a key stands anywhere in `bytes`.
    pub(super) fn is_in(bytes: &[u8]) -> bool {
        memchr::memmem::find_iter(bytes, SECRET).any(|at| {
            let encoded = bytes[at + SECRET.len()..].first_chunk::<43>();
            encoded.is_some_and(|encoded| BASE64.decode(encoded).is_ok())
        })
    }

    pub fn reveal(&self) -> String {
        format!("{SECRET}{}\n", BASE64.encode(self.0.to_bytes()))
    }

    pub fn write_new(&self, path: &Path) -> Result<()> {
        if path.exists() {
            bail!(
                "`{}` exists, and a key is never overwritten", path.display();
                "name another file"
            );
        }
        let path = std::path::absolute(path)?;
        Ok(files::draft(&path, self.reveal().as_bytes(), 0o600)?
            .persist_noclobber(&path)
            .map(drop)?)
    }

    pub fn public(&self) -> PublicKey {
        PublicKey(self.0.verifying_key().to_bytes())
    }

    pub(super) fn sign(&self, message: &[u8]) -> String {
        BASE64.encode(self.0.sign(message).to_bytes())
    }
}
