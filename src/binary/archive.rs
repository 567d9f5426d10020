//! The members of a static library, in GNU's form or BSD's.

use std::ops::Range;

use super::bytes::Bytes;
use crate::error::{Result, WithContext};

pub const MAGIC: &[u8] = b"!<arch>\n";
/// A member's time, user and group, all zero.
pub const NO_STAMP: &[u8] = b"0           0     0     ";
/// These are the places of a member's name, time and size in its header.
const NAME: Range<usize> = 0..16;
const STAMP_AT: usize = 16;
const SIZE: Range<usize> = 48..58;
const HEADER_BYTES: u64 = goblin::archive::SIZEOF_HEADER as u64;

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
        let size = number(&header[SIZE]).context(|| "a member has no size")?;
        // BSD puts a long name in front of the content.
        let name_size = header[NAME].strip_prefix(b"#1/").and_then(number).unwrap_or_default();
        members.push(Member {
            at,
            header,
            content: bytes.part(at + HEADER_BYTES, size)?.from(name_size)?.0,
        });
        at += HEADER_BYTES + size.next_multiple_of(2);
    }
    Ok(members)
}

pub fn members(data: &[u8]) -> Result<Vec<&[u8]>> {
    Ok(read(data)?.iter().map(|member| member.content).collect())
}

/// The offsets of the members' times and owners that are not zero. A file that is not a whole
/// archive has none.
pub fn stamps(data: &[u8]) -> Vec<u64> {
    let members = data.starts_with(MAGIC).then(|| read(data).ok()).flatten().unwrap_or_default();
    let is_stamped = |member: &&Member| {
        member.header[STAMP_AT..][..NO_STAMP.len()].iter().any(|byte| !b"0 ".contains(byte))
    };
    members.iter().filter(is_stamped).map(|member| member.at + STAMP_AT as u64).collect()
}
