//! Results, which go to standard output.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::error::Result;
use crate::words;

static CLOSED: AtomicBool = AtomicBool::new(false);

pub fn is_closed() -> bool {
    CLOSED.load(Relaxed)
}

pub fn bytes(content: &[u8]) -> Result<()> {
    let mut stdout = io::stdout().lock();
    Ok(stdout
        .write_all(content)
        .and_then(|()| stdout.flush())
        .inspect_err(|_| CLOSED.store(true, Relaxed))?)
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
