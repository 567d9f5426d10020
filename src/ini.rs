//! INI files, as pip and AWS's tools read them.

use std::collections::BTreeMap;

use crate::error::{Result, WithContext};

/// (section, key) → value. Keys are in lower case, with `-` for `_`.
pub type Values = BTreeMap<(String, String), String>;

/// As Python's `configparser` does it: a line continues a value only if it is indented further
/// than that value's key. `rust-ini` takes every indented line for a continuation.
pub fn parse(text: &str) -> Result<Values> {
    let mut sections: BTreeMap<&str, BTreeMap<String, String>> = BTreeMap::new();
    let mut section = None;
    // The last key, and its indentation.
    let mut open: Option<(String, usize)> = None;
    for (number, whole) in (1..).zip(text.lines()) {
        let line = whole.trim();
        if line.is_empty() || line.starts_with(['#', ';']) {
            continue;
        }
        let indentation = whole.chars().take_while(|c| c.is_whitespace()).count();
        let continued = open.as_ref().filter(|(_, depth)| indentation > *depth);
        let header = line.strip_prefix('[').and_then(|rest| rest.rsplit_once(']'));
        if let (Some((name, _)), None) = (header, continued) {
            sections.entry(name).or_default();
            section = Some(name);
            open = None;
            continue;
        }
        let name = section.context(|| format!("line {number} comes before any `[section]`"))?;
        let values = sections.entry(name).or_default();
        if let Some((key, _)) = continued {
            values.entry(key.clone()).or_default().extend(["\n", line]);
            continue;
        }
        let (key, value) =
            line.split_once(['=', ':']).context(|| format!("line {number} has no `=`"))?;
        let key = key.trim().to_lowercase().replace('_', "-").trim_start_matches("--").to_string();
        values.insert(key.clone(), value.trim().into());
        open = Some((key, indentation));
    }
    let defaults = sections.remove("DEFAULT").unwrap_or_default();
    let mut all = Values::new();
    for (name, values) in sections {
        for (key, value) in defaults.clone().into_iter().chain(values) {
            all.insert((name.into(), key), value.trim().into());
        }
    }
    Ok(all)
}

#[test]
fn pip_conf_is_read_as_pip_reads_it() {
    let text = "[global]\n  # a note\n  timeout = 1\n  Index_URL: https://me:a#b;c@main/simple\n\
                ; index-url = https://old\n\n\
                [install]\nextra-index-url =\n  https://one\n\n\thttps://two?a=b\nx = y";
    let values = parse(text).unwrap();
    let get = |section: &str, key: &str| &values[&(section.into(), key.into())];
    assert_eq!(get("global", "index-url"), "https://me:a#b;c@main/simple");
    assert_eq!(get("install", "extra-index-url"), "https://one\nhttps://two?a=b");
    crate::testing::fuzz_text(&[text], |text| drop(parse(text)));
}
