//! Decoding one bzip2 block, without waiting for memory at every byte as the `bzip2` crate does.
//!
//! Every failure is a plain `None`, because that crate then reads the file and reports the fault.

use std::cell::RefCell;

const MAX_BYTES: usize = 900_000;
const MAX_CODE_BITS: usize = 20;
/// A code up to this long is found with one look.
const QUICK_BITS: usize = 11;
const SYMBOLS_A_CODE: usize = 50;
/// A power of two, so that masking an index replaces checking it.
const ROWS: usize = 1 << 20;
/// Following one link waits for memory, so this many stretches of a block are followed at once.
const LANES: usize = 16;
/// A stretch starts at one row in this many.
const SPACING: usize = 1024;

/// Kept from block to block: fresh memory costs a page fault every 4 kB.
#[derive(Default)]
struct Buffers {
    bytes: Vec<u8>,
    links: Vec<u32>,
    steps: Vec<[u8; LANES]>,
}

/// The content of the block that lies in the bits `start..end`, which begin after its mark.
pub fn decode(input: &[u8], start: usize, end: usize) -> Option<Vec<u8>> {
    thread_local!(static BUFFERS: RefCell<Buffers> = RefCell::default());
    let mut bits = Bits::at(input, start);
    let stated = bits.take(32);
    let is_randomised = bits.take(1);
    let first_row = bits.take(24);
    BUFFERS.with_borrow_mut(|buffers| {
        buffers.bytes.resize(ROWS, 0);
        buffers.links.resize(ROWS, 0);
        let (length, counts) = last_column(&mut bits, &mut buffers.bytes)?;
        if is_randomised == 1 || first_row >= length || bits.next * 8 - bits.count != end {
            return None;
        }
        link_rows(&buffers.bytes[..length], counts, &mut buffers.links);
        follow_links(first_row, length, buffers)?;
        expand_runs(&buffers.bytes, length).filter(|content| checksum(content) as usize == stated)
    })
}

/// The checksum that follows a mark which ends at the bit `start`.
pub fn stated_checksum(input: &[u8], start: usize) -> u32 {
    Bits::at(input, start).take(32) as u32
}

#[derive(Clone, Copy)]
struct Bits<'a> {
    input: &'a [u8],
    next: usize,
    /// The coming bits, from the highest down; `count` of them are accounted for.
    held: u64,
    count: usize,
}

impl<'a> Bits<'a> {
    fn at(input: &'a [u8], start: usize) -> Self {
        let mut bits = Self { input, next: start / 8, held: 0, count: 0 };
        bits.take(start % 8);
        bits
    }

    /// Past the end come zeros.
    #[inline(always)]
    fn refill(&mut self) {
        let rest = self.input.get(self.next..).unwrap_or_default();
        let word = rest
            .first_chunk()
            .copied()
            .unwrap_or_else(|| std::array::from_fn(|at| rest.get(at).copied().unwrap_or_default()));
        self.held |= u64::from_be_bytes(word) >> self.count;
        self.next += (63 - self.count) / 8;
        self.count |= 56;
    }

    #[inline(always)]
    fn peek(&self, count: usize) -> usize {
        (self.held >> 1 >> (63 - count)) as usize
    }

    #[inline(always)]
    fn skip(&mut self, count: usize) {
        self.held <<= count;
        self.count -= count;
    }

    fn take(&mut self, count: usize) -> usize {
        self.refill();
        let value = self.peek(count);
        self.skip(count);
        value
    }
}

/// A canonical Huffman code.
struct Code {
    /// A symbol and its length, for each value of the coming bits. The length of a long code is 0.
    quick: [(u16, u8); 1 << QUICK_BITS],
    /// For each length: its first code, and its symbols.
    by_length: [(usize, Vec<u16>); MAX_CODE_BITS + 1],
}

impl Code {
    fn read(bits: &mut Bits, symbols: usize) -> Option<Self> {
        let mut code = Self { quick: [(0, 0); _], by_length: Default::default() };
        let mut length = bits.take(5);
        for symbol in 0..symbols as u16 {
            while (1..=MAX_CODE_BITS).contains(&length).then(|| bits.take(1))? == 1 {
                length = length + 1 - 2 * bits.take(1);
            }
            code.by_length[length].1.push(symbol);
        }
        let mut next = 0;
        for (length, (first, symbols)) in code.by_length.iter_mut().enumerate() {
            *first = next;
            next = (next + symbols.len()) * 2;
            let Some(spare) = QUICK_BITS.checked_sub(length) else { continue };
            for (value, symbol) in (*first..).zip(symbols) {
                code.quick
                    .get_mut(value << spare..(value + 1) << spare)?
                    .fill((*symbol, length as u8));
            }
        }
        Some(code)
    }

    #[inline(always)]
    fn next_symbol(&self, bits: &mut Bits) -> Option<usize> {
        bits.refill();
        let (symbol, length) = match self.quick[bits.peek(QUICK_BITS)] {
            (_, 0) => self.long(bits.held)?,
            found => found,
        };
        bits.skip(length.into());
        Some(symbol.into())
    }

    fn long(&self, held: u64) -> Option<(u16, u8)> {
        (QUICK_BITS + 1..=MAX_CODE_BITS).find_map(|length| {
            let (first, symbols) = &self.by_length[length];
            Some((
                *symbols.get(((held >> (64 - length)) as usize).wrapping_sub(*first))?,
                length as u8,
            ))
        })
    }
}

/// The bytes in use, the most recent first. The first 16 are in a register.
struct Recent<'a> {
    near: u128,
    far: &'a mut [u8; 256],
}

impl Recent<'_> {
    #[inline(always)]
    fn move_to_front(&mut self, place: usize) -> u8 {
        const UP_TO: [u128; 16] = {
            let mut masks = [0; 16];
            let mut place = 0;
            while place < 16 {
                masks[place] = u128::MAX >> (120 - 8 * place);
                place += 1;
            }
            masks
        };
        let (byte, moved) = if place < 16 {
            ((self.near >> (8 * place)) as u8, UP_TO[place])
        } else {
            let byte = self.far[place];
            self.far.copy_within(16..place, 17);
            self.far[16] = (self.near >> 120) as u8;
            (byte, u128::MAX)
        };
        self.near = self.near & !moved | self.near << 8 & moved | u128::from(byte);
        byte
    }
}

/// Fills `column` with the last bytes of the sorted rotations. Gives their number, and how often
/// each byte occurs.
fn last_column(source: &mut Bits, column: &mut [u8]) -> Option<(usize, [u32; 256])> {
    let mut far = [0; 256];
    let mut used = 0;
    let rows = source.take(16);
    for row in (0..16).filter(|row| rows << row & 0x8000 != 0) {
        let present = source.take(16);
        for bit in (0..16).filter(|bit| present << bit & 0x8000 != 0) {
            far[used] = row * 16 + bit;
            used += 1;
        }
    }
    let mut order: Vec<_> = (0..source.take(3)).collect();
    let mut choose = |bits: &mut Bits| {
        let place = (0..order.len()).find(|_| bits.take(1) == 0)?;
        order[..=place].rotate_right(1);
        Some(order[0])
    };
    let choices: Vec<_> = (0..source.take(15)).map(|_| choose(source)).collect::<Option<_>>()?;
    let codes: Vec<_> =
        order.iter().map(|_| Code::read(source, used + 2)).collect::<Option<_>>()?;

    let mut recent = Recent { near: u128::from_le_bytes(*far.first_chunk()?), far: &mut far };
    let mut bits = *source;
    let mut counts = [0; 256];
    let mut length = 0;
    let mut digit = 0;
    for code in choices.into_iter().map(|choice| &codes[choice]) {
        for _ in 0..SYMBOLS_A_CODE {
            let symbol = code.next_symbol(&mut bits)?;
            if symbol > used {
                *source = bits;
                return Some((length, counts));
            }
            // Symbols 0 and 1 are the digits of a run's length. They come at random, so a branch
            // would often be mispredicted.
            let is_run = symbol < 2;
            let count = std::hint::select_unpredictable(is_run, (symbol + 1) << digit, 1);
            digit = std::hint::select_unpredictable(is_run, digit + 1, 0);
            let byte = recent.move_to_front(symbol.saturating_sub(1));
            if length + count > MAX_BYTES {
                return None;
            } else if count <= 16 {
                column[length..length + 16].fill(byte);
            } else {
                column[length..length + count].fill(byte);
            }
            counts[usize::from(byte)] += count as u32;
            length += count;
        }
    }
    None
}

/// Gives each rotation its first byte, and above that the row of the rotation that follows it.
fn link_rows(column: &[u8], mut rows: [u32; 256], links: &mut [u32]) {
    let links = &mut links[..ROWS];
    let mut total = 0;
    rows.iter_mut().for_each(|row| total += std::mem::replace(row, total));
    for (follower, byte) in (0..).zip(column) {
        let row = &mut rows[usize::from(*byte)];
        links[*row as usize % ROWS] = follower << 8 | u32::from(*byte);
        *row += 1;
    }
}

#[derive(Clone, Default)]
struct Stretch {
    lane: usize,
    steps: std::ops::Range<usize>,
    next: usize,
}

/// Undoes the sorting, into `buffers.bytes`.
fn follow_links(first_row: usize, length: usize, buffers: &mut Buffers) -> Option<()> {
    let links = &mut buffers.links[..ROWS];
    let steps = &mut buffers.steps;
    let phase = first_row % SPACING;
    // A lane with nothing left to do circles here.
    let idle = ROWS - SPACING + (phase + 1) % SPACING;
    links[idle] = (idle << 8) as u32;
    let mut starts = (phase..length).step_by(SPACING);
    let mut stretches = vec![Stretch::default(); starts.len()];
    let mut rows = [(); LANES].map(|()| starts.next().unwrap_or(idle));
    let mut begun = rows.map(|row| (row / SPACING, 0));
    let mut left = stretches.len();
    steps.clear();
    while left > 0 {
        steps.push([0; LANES]);
        let step = steps.len();
        let bytes = steps.last_mut()?;
        for lane in 0..LANES {
            let link = links[rows[lane] % ROWS];
            bytes[lane] = link as u8;
            rows[lane] = link as usize >> 8;
            if rows[lane] % SPACING == phase {
                let (stretch, since) = begun[lane];
                stretches[stretch] =
                    Stretch { lane, steps: since..step, next: rows[lane] / SPACING };
                rows[lane] = starts.next().unwrap_or(idle);
                begun[lane] = (rows[lane] / SPACING, step);
                left -= 1;
            }
        }
    }
    let mut rest = &mut buffers.bytes[..length];
    let mut stretch = &stretches[first_row / SPACING];
    while !rest.is_empty() {
        let part = rest.split_off_mut(..stretch.steps.len())?;
        part.iter_mut()
            .zip(&steps[stretch.steps.clone()])
            .for_each(|(byte, step)| *byte = step[stretch.lane]);
        stretch = &stretches[stretch.next];
    }
    Some(())
}

/// Four equal bytes are followed by the number of further ones. `bytes` goes on past `length`.
fn expand_runs(bytes: &[u8], length: usize) -> Option<Vec<u8>> {
    const ONES: u64 = u64::MAX / 255;
    let mut content = Vec::with_capacity(length + length / 2);
    let mut copied = 0;
    let mut at = 0;
    while at + 4 <= length {
        let window: &[u8; 11] = bytes[at..].first_chunk()?;
        let word = |from: usize| u64::from_le_bytes(std::array::from_fn(|at| window[from + at]));
        let changes = (word(0) ^ word(1)) | (word(0) ^ word(2)) | (word(0) ^ word(3));
        let zero_bytes = changes.wrapping_sub(ONES) & !changes & ONES << 7;
        if zero_bytes == 0 {
            at += 8;
            continue;
        }
        at += zero_bytes.trailing_zeros() as usize / 8 + 4;
        if at < length {
            content.extend_from_slice(&bytes[copied..at]);
            content.resize(content.len() + usize::from(bytes[at]), bytes[at - 1]);
            at += 1;
            copied = at;
        }
    }
    content.extend_from_slice(&bytes[copied..length]);
    Some(content)
}

/// bzip2's CRC is gzip's with the bits of every byte reversed, and gzip's has vector code.
fn checksum(content: &[u8]) -> u32 {
    let mut crc = flate2::Crc::new();
    let mut reversed = [0; 4096];
    for chunk in content.chunks(reversed.len()) {
        reversed.iter_mut().zip(chunk).for_each(|(to, from)| *to = from.reverse_bits());
        crc.update(&reversed[..chunk.len()]);
    }
    crc.sum().reverse_bits()
}
