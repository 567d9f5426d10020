//! Pieces of messages.

use std::fmt::Display;

/// "`a`, `b`, `c`".
pub fn quoted<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| format!("`{item}`")).collect::<Vec<_>>().join(", ")
}

/// The few `known` words that `word` may be a typo for, likeliest first.
pub fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
    let word = word.to_lowercase();
    let score = |other: &str| match strsim::jaro_winkler(&word, other) {
        score if other.contains(&word) || word.contains(other) => score.max(0.85),
        score => score,
    };
    let mut scored: Vec<_> = known.into_iter().map(|other| (score(other), other)).collect();
    scored.sort_by(|a, b| b.0.total_cmp(&a.0));
    scored.into_iter().filter(|(score, _)| *score > 0.8).map(|(_, other)| other).take(4).collect()
}

pub fn size(bytes: u64) -> String {
    match bytes {
        0..1_000 => format!("{bytes} B"),
        1_000..1_000_000 => format!("{:.1} kB", bytes as f64 / 1e3),
        1_000_000..1_000_000_000 => format!("{:.1} MB", bytes as f64 / 1e6),
        _ => format!("{:.2} GB", bytes as f64 / 1e9),
    }
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// `seconds` since 1970 as a UTC date and time.
pub fn date(seconds: u64) -> String {
    let time = i64::try_from(seconds).ok().and_then(|s| jiff::Timestamp::from_second(s).ok());
    time.unwrap_or_default().strftime("%Y-%m-%d %H:%M").to_string()
}

/// `text` without the control characters that could steer a terminal.
pub fn printable(text: &str) -> String {
    text.chars().filter(|c| !c.is_control() || matches!(c, '\n' | '\t')).collect()
}

pub fn duration(time: std::time::Duration) -> String {
    match time.as_secs() {
        seconds @ 0..60 => format!("{seconds} s"),
        seconds @ 60..3600 => format!("{} min {} s", seconds / 60, seconds % 60),
        seconds => format!("{} h {} min", seconds / 3600, seconds / 60 % 60),
    }
}

/// Whether an address's query may hold a login. Many public files have a `?download=1`.
pub fn has_token(query: &str) -> bool {
    let signs = ["token", "sig", "key", "secret", "pass", "pwd", "auth", "cred", "jwt", "access"];
    let mut names =
        query.split('&').map(|pair| pair.split('=').next().unwrap_or(pair).to_lowercase());
    names.any(|name| signs.iter().any(|sign| name.contains(sign)))
}

/// Masks the login, and a query with a token, after each `://` in a message.
pub fn hide_passwords(message: &str) -> String {
    let hide = |word: &str| {
        let (scheme, mut rest) = word.split_once("://")?;
        let mut shown = format!("{scheme}://");
        // A password may have a slash. A user alone may be a token, unless it is for ssh.
        let with_password = rest.rsplit_once('@').filter(|(login, _)| login.contains(':'));
        let alone = rest.split_once('@').filter(|(user, _)| !user.contains('/'));
        if let Some((_, place)) = with_password.or(alone.filter(|_| !scheme.ends_with("ssh"))) {
            shown += "***@";
            rest = place;
        }
        Some(match rest.split_once('?').filter(|(_, query)| has_token(query)) {
            Some((place, query)) => {
                let end = query.find(['`', '"', '\'', ' ', '\n']).unwrap_or(query.len());
                format!("{shown}{place}?***{}", &query[end..])
            }
            None => shown + rest,
        })
    };
    let words = message.split_inclusive(char::is_whitespace);
    words.map(|word| hide(word).unwrap_or_else(|| word.into())).collect()
}
