//! The members of a static library, in GNU's form or BSD's.

use super::bytes::Bytes;
use crate::error::{Context, Result};

pub const MAGIC: &[u8] = b"!<arch>\n";
/// A member's time, user and group, all zero.
pub const NO_STAMP: &[u8] = b"0           0     0     ";
const STAMP_AT: usize = 16;
const HEADER_BYTES: u64 = 60;

struct Member<'a> {
    at: u64,
    header: &'a [u8],
    content: &'a [u8],
}

fn read(data: &[u8]) -> Result<Vec<Member<'_>>> {
    let number = |field: &[u8]| str::from_utf8(field).ok()?.trim().parse::<u64>().ok();
    let bytes = Bytes(data);
    let mut at = MAGIC.len() as u64;
    let mut members = Vec::new();
    while at < bytes.len() {
        let header = bytes.part(at, HEADER_BYTES)?.0;
        let size = number(&header[48..58]).context(|| "a member has no size")?;
        // BSD puts a long name in front of the content.
        let name = header[..16].strip_prefix(b"#1/").and_then(number).unwrap_or_default();
        members.push(Member {
            at,
            header,
            content: bytes.part(at + HEADER_BYTES, size)?.from(name)?.0,
        });
        at += HEADER_BYTES + size.next_multiple_of(2);
    }
    Ok(members)
}

pub fn members(data: &[u8]) -> Result<Vec<&[u8]>> {
    Ok(read(data)?.iter().map(|member| member.content).collect())
}

/// Where members have a time or an owner. Nothing, for a file that is no whole archive.
pub fn stamps(data: &[u8]) -> Vec<u64> {
    let members = data.starts_with(MAGIC).then(|| read(data).ok()).flatten().unwrap_or_default();
    let is_stamped = |member: &&Member| {
        member.header[STAMP_AT..][..NO_STAMP.len()].iter().any(|byte| !b"0 ".contains(byte))
    };
    members.iter().filter(is_stamped).map(|member| member.at + STAMP_AT as u64).collect()
}
