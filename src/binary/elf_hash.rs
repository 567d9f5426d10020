//! ELF's two hash tables, which lead from a name to its index in the dynamic symbol table.
//!
//! Both are arrays of 32-bit words: a header, the buckets, and then a chain word for each symbol.

use goblin::elf64::gnu_hash;

use super::bytes::Bytes;
use crate::error::Result;

/// Linkers write far shorter chains. The limit keeps a garbled table from costing much time.
const MAX_CHAIN: u64 = 4096;

fn word(table: Bytes, index: u64) -> Result<u64> {
    table.read::<u32>(index * 4).map(u64::from)
}

/// The table that `DT_GNU_HASH` points to.
pub struct GnuHash<'a> {
    table: Bytes<'a>,
    bucket_count: u64,
    /// The symbols before this one are not in the table.
    first_symbol: u64,
    /// The index of the first bucket's word.
    buckets: u64,
}

impl<'a> GnuHash<'a> {
    const HEADER_WORDS: u64 = 4;
    /// A chain word is its symbol's hash, except that this bit marks the end of a chain.
    const LAST: u64 = 1;

    pub fn parse(table: Bytes<'a>) -> Result<Self> {
        let bucket_count = word(table, 0)?;
        let first_symbol = word(table, 1)?;
        // A Bloom filter of 64-bit elements lies between the header and the buckets.
        let filter_words = word(table, 2)? * 2;
        Ok(Self { table, bucket_count, first_symbol, buckets: Self::HEADER_WORDS + filter_words })
    }

    fn bucket(&self, index: u64) -> Result<u64> {
        word(self.table, self.buckets + index)
    }

    fn chain(&self, symbol: u64) -> Result<u64> {
        word(self.table, self.buckets + self.bucket_count + symbol - self.first_symbol)
    }

    /// Whether `fits` accepts the index of any symbol that has the hash of `name`.
    pub fn any(&self, name: &str, fits: impl Fn(u64) -> Result<bool>) -> Result<bool> {
        let hash = u64::from(gnu_hash::hash(name));
        let start = self.bucket(hash.checked_rem(self.bucket_count).unwrap_or_default())?;
        if start < self.first_symbol.max(1) {
            return Ok(false);
        }
        for symbol in start..start + MAX_CHAIN {
            let link = self.chain(symbol)?;
            if link | Self::LAST == hash | Self::LAST && fits(symbol)? {
                return Ok(true);
            } else if link & Self::LAST != 0 {
                break;
            }
        }
        Ok(false)
    }

    /// The table does not store this count, so it is found at the end of the last chain.
    pub fn symbol_count(&self) -> Result<u64> {
        let mut last = self.first_symbol;
        for index in 0..self.bucket_count {
            last = last.max(self.bucket(index)?);
        }
        while self.chain(last)? & Self::LAST == 0 {
            last += 1;
        }
        Ok(last + 1)
    }
}

/// The older table, from System V, that `DT_HASH` points to.
pub struct SysvHash<'a>(pub Bytes<'a>);

impl SysvHash<'_> {
    const HEADER_WORDS: u64 = 2;

    /// Whether `fits` accepts the index of any symbol in the bucket of `name`.
    pub fn any(&self, name: &str, fits: impl Fn(u64) -> Result<bool>) -> Result<bool> {
        let bucket_count = word(self.0, 0)?;
        let bucket = u64::from(sysv_hash(name)).checked_rem(bucket_count).unwrap_or_default();
        let mut symbol = word(self.0, Self::HEADER_WORDS + bucket)?;
        for _ in 0..MAX_CHAIN {
            if symbol == 0 {
                break;
            } else if fits(symbol)? {
                return Ok(true);
            }
            symbol = word(self.0, Self::HEADER_WORDS + bucket_count + symbol)?;
        }
        Ok(false)
    }

    pub fn symbol_count(&self) -> Result<u64> {
        word(self.0, 1)
    }
}

fn sysv_hash(name: &str) -> u32 {
    name.bytes().fold(0, |hash: u32, byte| {
        let sum = (hash << 4).wrapping_add(byte.into());
        (sum ^ (sum >> 24 & 0xf0)) & 0x0fff_ffff
    })
}
