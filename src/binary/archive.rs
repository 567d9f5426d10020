//! The members of a static library, in GNU's form or BSD's.

use super::bytes::Bytes;
use crate::error::{Context, Result};

pub const MAGIC: &[u8] = b"!<arch>\n";
const HEADER_BYTES: u64 = 60;

pub fn members(data: &[u8]) -> Result<Vec<&[u8]>> {
    let number = |field: &[u8]| str::from_utf8(field).ok()?.trim().parse::<u64>().ok();
    let (bytes, mut at, mut members) = (Bytes(data), MAGIC.len() as u64, Vec::new());
    while at < bytes.len() {
        let header = bytes.part(at, HEADER_BYTES)?.0;
        let size = number(&header[48..58]).context(|| "a member has no size")?;
        // BSD puts a long name in front of the content.
        let name = header[..16].strip_prefix(b"#1/").and_then(number).unwrap_or_default();
        members.push(bytes.part(at + HEADER_BYTES, size)?.from(name)?.0);
        at += HEADER_BYTES + size.next_multiple_of(2);
    }
    Ok(members)
}
