//! Results, which go to standard output.

use std::io::{self, ErrorKind, Write};

use crate::error::{Error, Result};
use crate::words;

/// A reader that has seen enough and gone is no failure. The command goes on, so that its work is
/// finished and its exit status is true.
pub fn bytes(content: &[u8]) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(content).and_then(|()| stdout.flush()) {
        Err(cause) if cause.kind() != ErrorKind::BrokenPipe => {
            // As text, so that no hint blames the home's disk.
            let error = Error::new(format!("cannot write to standard output: {cause}"));
            Err(error.hint("check the file or device that it goes to"))
        }
        _ => Ok(()),
    }
}

pub fn line(text: impl std::fmt::Display) -> Result<()> {
    bytes(words::printable(&format!("{text}\n")).as_bytes())
}

pub fn json(value: &impl serde::Serialize) -> Result<()> {
    bytes((serde_json::to_string_pretty(value)? + "\n").as_bytes())
}

pub fn table<const N: usize>(rows: &[[String; N]]) -> Result<()> {
    let widths: [usize; N] = std::array::from_fn(|at| {
        rows.iter().map(|row| row[at].chars().count()).max().unwrap_or_default()
    });
    rows.iter().try_for_each(|row| {
        let cells: Vec<_> =
            row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        line(cells.join("  ").trim_end())
    })
}
