//! A cache's record: a format line, a key and its signature, then what they vouch for.

use mlstore_store::{Digest, Record};
use serde::{Deserialize, Serialize};

use super::format;
use super::keys::{PublicKey, SecretKey};
use crate::error::{Result, WithContext, bail};
use crate::model::{Id, Variable};

const FORMAT: &str = "mlstore-signed-record 1";

#[derive(Clone, Serialize, Deserialize)]
pub struct Statement {
    pub record: Record,
    /// The hash of the file that lists the tree and where its chunks lie.
    pub index: Digest,
    /// The compressed size of all its chunks.
    pub download: u64,
}

#[derive(Clone)]
pub struct Signed {
    pub statement: Statement,
    pub signer: PublicKey,
}

fn message(body: &str) -> Vec<u8> {
    format!("{FORMAT}\n{body}").into_bytes()
}

/// A newer record may have any other fields, but it has this one.
fn record_version(body: &str) -> Option<u32> {
    let body: serde_json::Value = serde_json::from_str(body).ok()?;
    body.pointer("/record/version")?.as_u64()?.try_into().ok()
}

impl Statement {
    pub fn sign(&self, key: &SecretKey) -> Result<Vec<u8>> {
        Ok(sign_body(&(serde_json::to_string(self)? + "\n"), key))
    }
}

pub(super) fn sign_body(body: &str, key: &SecretKey) -> Vec<u8> {
    format!("{FORMAT}\n{} {}\n{body}", key.public(), key.sign(&message(body))).into_bytes()
}

impl Signed {
    /// Checks that the signature holds and that the record is `key`'s, but not who signed.
    pub fn decode(bytes: &[u8], key: &Digest) -> Result<Self> {
        format::refuse_newer(bytes, "mlstore-signed-record ", "its record")?;
        let mut lines = str::from_utf8(bytes)
            .ok()
            .context(|| "its record is damaged: it is not text")?
            .splitn(3, '\n');
        let [format, signature, body] = [(); 3].map(|()| lines.next().unwrap_or_default());
        if format != FORMAT {
            bail!("its record is damaged, or has no signature: it does not start with `{FORMAT}`");
        }
        let parts = signature
            .split_once(' ')
            .and_then(|(signer, signature)| Some((signer.parse::<PublicKey>().ok()?, signature)));
        let (signer, signature) =
            parts.context(|| "its record's signature is missing or damaged")?;
        if !signer.has_signed(&message(body), signature) {
            bail!("its record does not match its signature");
        }
        let statement = serde_json::from_str::<Statement>(body);
        if statement.is_err()
            && let Some(version) = record_version(body)
        {
            format::refuse_newer_version(version, "its record")?;
        }
        let statement = statement.context(|| "its record cannot be read")?;
        let record = Record::decode(&statement.record.encode()?, "its record")?;
        if record.key != *key {
            bail!(
                "its record was signed for another key: that of `{}`, {}",
                record.spec,
                record.key
            );
        }
        // These names go into shell code.
        for name in record.exports.search.keys().chain(record.exports.env.keys()) {
            name.parse::<Variable>()?;
        }
        record.spec.parse::<Id>()?;
        Ok(Self { statement, signer })
    }

    pub fn record(&self) -> &Record {
        &self.statement.record
    }
}
