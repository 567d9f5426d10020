//! Reads that cannot go out of bounds, whatever a file claims.
//!
//! The macros here read one field of a C struct, such as goblin's, straight from a mapped file.
//! The struct gives the field's offset and width, and nothing else of the file is touched.

use crate::error::{Result, WithContext};

/// The offset of a field in a `#[repr(C)]` struct: `offset!(Header64.ncmds)`.
macro_rules! offset {
    ($layout:ident . $field:ident) => {
        std::mem::offset_of!($layout, $field) as u64
    };
}

/// Reads a little-endian field of the struct that `bytes` starts with, in the field's own type.
macro_rules! field {
    ($bytes:expr, $layout:ident . $field:ident) => {
        $bytes.field(std::mem::offset_of!($layout, $field) as u64, |layout: $layout| layout.$field)
    };
}

/// As `field!`, but widens the value to `u64`, for an offset, a size or a count.
macro_rules! wide_field {
    ($bytes:expr, $layout:ident . $field:ident) => {
        $crate::binary::bytes::field!($bytes, $layout.$field).map(u64::from)
    };
}

pub(super) use {field, offset, wide_field};

/// An integer that a file stores in little-endian order.
pub trait Integer: Sized {
    fn read(bytes: Bytes, offset: u64) -> Result<Self>;
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Integer for $type {
            fn read(bytes: Bytes, offset: u64) -> Result<Self> {
                bytes.array(offset).map(Self::from_le_bytes)
            }
        }
    )*};
}
integers!(u8, u16, u32, u64);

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

    /// The element at `index` of an array whose elements have `size` bytes each.
    pub fn element(self, index: u64, size: usize) -> Result<Self> {
        self.part(index * size as u64, size as u64)
    }

    /// The elements of an array whose elements have `size` bytes each.
    pub fn elements(self, size: usize) -> impl Iterator<Item = Self> {
        self.0.chunks_exact(size).map(Self)
    }

    pub fn read<T: Integer>(self, offset: u64) -> Result<T> {
        T::read(self, offset)
    }

    /// The reader behind `field!`. The getter is never called: it only tells the field's type.
    pub fn field<S, T: Integer>(self, offset: u64, _getter: fn(S) -> T) -> Result<T> {
        self.read(offset)
    }

    /// Reads a big-endian 32-bit value, as fat headers and code signatures store them.
    pub fn be_u32(self, offset: u64) -> Result<u64> {
        self.array(offset).map(u32::from_be_bytes).map(u64::from)
    }

    pub fn string(self, offset: u64) -> Result<&'a str> {
        let rest = self.from(offset)?.0;
        let searched = &rest[..rest.len().min(MAX_STRING_BYTES)];
        let end = memchr::memchr(0, searched).context(|| "a name has no end")?;
        str::from_utf8(&rest[..end]).ok().context(|| "a name is not UTF-8")
    }
}
