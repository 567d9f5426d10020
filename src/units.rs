//! Amounts as people write them: `30d`, `200GB`.

use crate::error::{Result, WithContext};
use crate::words::quoted;

fn amount(text: &str, units: &[(&str, u64)]) -> Result<u64> {
    let (number, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let factor = units
        .iter()
        .find(|(name, _)| name.eq_ignore_ascii_case(unit.trim()))
        .map(|(_, factor)| *factor as f64);
    let value =
        number.parse::<f64>().ok().zip(factor).map(|(number, factor)| (number * factor) as u64);
    value.context(|| {
        format!("write a number and one of {}", quoted(units.iter().map(|(name, _)| name)))
    })
}

pub fn parse_seconds(text: &str) -> Result<u64> {
    amount(text, &[("s", 1), ("min", 60), ("h", 3600), ("d", 86_400), ("w", 7 * 86_400)])
}

pub fn parse_size(text: &str) -> Result<u64> {
    amount(
        text,
        &[
            ("B", 1),
            ("kB", 1000),
            ("MB", 1000_u64.pow(2)),
            ("GB", 1000_u64.pow(3)),
            ("TB", 1000_u64.pow(4)),
        ],
    )
}
