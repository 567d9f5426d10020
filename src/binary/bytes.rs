//! Reads that cannot go out of bounds, whatever a file claims.

use crate::error::{Context, Result};

#[derive(Clone, Copy, Default)]
pub struct Bytes<'a>(pub &'a [u8]);

const CUT_SHORT: &str = "it points past its own end";
/// No real name is longer, and without a limit a garbled table costs quadratic time.
const MAX_STRING_BYTES: usize = 1 << 16;

impl<'a> Bytes<'a> {
    pub fn len(self) -> u64 {
        self.0.len() as u64
    }

    pub fn from(self, offset: u64) -> Result<Self> {
        let rest = usize::try_from(offset).ok().and_then(|offset| self.0.get(offset..));
        rest.map(Self).context(|| CUT_SHORT)
    }

    pub fn part(self, offset: u64, length: u64) -> Result<Self> {
        let rest = self.from(offset)?.0;
        usize::try_from(length)
            .ok()
            .and_then(|length| rest.get(..length))
            .map(Self)
            .context(|| CUT_SHORT)
    }

    fn array<const N: usize>(self, offset: u64) -> Result<[u8; N]> {
        self.from(offset)?.0.first_chunk().copied().context(|| CUT_SHORT)
    }

    pub fn u8(self, offset: u64) -> Result<u8> {
        self.array(offset).map(u8::from_le_bytes)
    }

    pub fn u16(self, offset: u64) -> Result<u16> {
        self.array(offset).map(u16::from_le_bytes)
    }

    pub fn u32(self, offset: u64) -> Result<u32> {
        self.array(offset).map(u32::from_le_bytes)
    }

    /// A 32-bit offset or size.
    pub fn size(self, offset: u64) -> Result<u64> {
        self.u32(offset).map(u64::from)
    }

    pub fn u64(self, offset: u64) -> Result<u64> {
        self.array(offset).map(u64::from_le_bytes)
    }

    /// A big-endian 32-bit value.
    pub fn big(self, offset: u64) -> Result<u64> {
        self.array(offset).map(u32::from_be_bytes).map(u64::from)
    }

    pub fn string(self, offset: u64) -> Result<&'a str> {
        let rest = self.from(offset)?.0;
        let end = memchr::memchr(0, &rest[..rest.len().min(MAX_STRING_BYTES)]);
        str::from_utf8(&rest[..end.context(|| "a name has no end")?])
            .ok()
            .context(|| "a name is not UTF-8")
    }
}
