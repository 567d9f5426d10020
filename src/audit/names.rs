//! C++ symbol names, as people read them.

use std::fmt;

/// A crafted name can expand without end.
const MAX_BYTES: usize = 4096;

struct Capped(String);

impl fmt::Write for Capped {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() > MAX_BYTES { Err(fmt::Error) } else { Ok(()) }
    }
}

pub fn demangle(symbol: &str) -> String {
    let mut text = Capped(String::new());
    let parsed = Some(symbol)
        .filter(|name| name.starts_with("_Z") && name.len() < MAX_BYTES)
        .and_then(|name| cpp_demangle::Symbol::new(name).ok());
    match parsed
        .map(|parsed| parsed.structured_demangle(&mut text, &cpp_demangle::DemangleOptions::new()))
    {
        Some(Ok(())) => text.0,
        _ => symbol.into(),
    }
}

/// Gives a name that is the same for a function under either of libstdc++'s string ABIs.
fn without_abi(symbol: &str) -> String {
    let text =
        demangle(symbol).replace("__cxx11::", "").replace("[abi:cxx11]", "").replace(' ', "");
    text.replace(
        "std::basic_string<char,std::char_traits<char>,std::allocator<char>>",
        "std::string",
    )
}

pub fn uses_new_abi(symbol: &str) -> bool {
    symbol.contains("cxx11")
}

/// Whether one of `exports` is `symbol` under the other string ABI.
pub fn is_exported_under_other_abi(symbol: &str, exports: &[&str]) -> bool {
    let plain = without_abi(symbol);
    let function = plain
        .split(['(', '<'])
        .next()
        .and_then(|name| name.rsplit("::").next())
        .unwrap_or_default();
    let mangled = format!("{}{function}", function.len());
    let mut likely = exports
        .iter()
        .filter(|other| uses_new_abi(other) != uses_new_abi(symbol) && other.contains(&mangled));
    symbol.starts_with("_Z") && likely.any(|other| without_abi(other) == plain)
}

/// Whether the system's C or C++ library could be what defines it.
pub fn may_be_in_system_library(symbol: &str) -> bool {
    let Some(rest) = symbol.strip_prefix("_Z") else { return true };
    let rest = ["TV", "TI", "TS", "TT", "GV"]
        .into_iter()
        .find_map(|table| rest.strip_prefix(table))
        .unwrap_or(rest);
    let rest = rest.trim_start_matches(['N', 'K', 'P']);
    rest.starts_with(|c: char| c == 'S' || c.is_ascii_lowercase())
        || rest.starts_with("10__cxxabiv1")
}
