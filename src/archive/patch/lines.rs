//! A cursor over the lines of a patch.

pub struct Lines<'a> {
    all: Vec<&'a [u8]>,
    taken: usize,
}

impl<'a> Lines<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        Self { all: split(text), taken: 0 }
    }

    /// The lines that are not yet taken, each with its line ending.
    pub fn rest(&self) -> &[&'a [u8]] {
        &self.all[self.taken..]
    }

    /// A coming line, which is empty past the end of the patch.
    pub fn peek(&self, ahead: usize) -> &'a [u8] {
        self.rest().get(ahead).copied().unwrap_or_default()
    }

    pub fn take(&mut self) -> &'a [u8] {
        let line = self.peek(0);
        self.taken = self.all.len().min(self.taken + 1);
        line
    }

    /// The number of the coming line, as an editor shows it.
    pub fn number(&self) -> usize {
        self.taken + 1
    }
}

pub fn split(text: &[u8]) -> Vec<&[u8]> {
    text.split_inclusive(|byte| *byte == b'\n').collect()
}

pub fn without_ending(line: &[u8]) -> &[u8] {
    let line = line.strip_suffix(b"\n").unwrap_or(line);
    line.strip_suffix(b"\r").unwrap_or(line)
}
