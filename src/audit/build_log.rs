//! Known causes in the output of a script that failed.

use super::names;

use crate::words;

/// The text before and after a name in a message, and how `provides` spells that name.
const LACKS: [(&str, &str, &str); 11] = [
    ("library not found for -l", "", "-l{}"),
    ("unable to find library -l", "", "-l{}"),
    ("cannot find -l", ":", "-l{}"),
    ("ld: library '", "' not found", "-l{}"),
    ("error: '", "' file not found", "{}"),
    ("fatal error: ", ": No such file", "{}"),
    ("No package '", "' found", "{}.pc"),
    ("Package ", " was not found in the pkg-config", "{}.pc"),
    ("Package '", "', required by", "{}.pc"),
    (": ", ": command not found", "{}"),
    ("env: '", "': No such file", "{}"),
];

const NO_NETWORK: &str =
    "scripts have no network: pin the file as a `[[source]]`, or get it in `[fetch]`";

const CAUSES: [(&str, &str); 8] = [
    ("Read-only file system", "a script writes only to `$out`, its own folder and `$TMPDIR`"),
    (
        "built for newer macOS version",
        "a dependency is for a newer macOS than this package: raise `host.min-os`, \
         or use another build of it",
    ),
    ("Could not resolve host", NO_NETWORK),
    ("Temporary failure in name resolution", NO_NETWORK),
    ("Unknown host", NO_NETWORK),
    (
        "No space left on device",
        "free some space (`mlstore gc`), or point `MLSTORE_HOME` at a larger disk",
    ),
    ("Illegal instruction", "a program is for a newer processor than this one"),
    ("Killed signal terminated", "the compiler ran out of memory: lower `MLSTORE_JOBS`"),
];

fn between<'a>(line: &'a str, before: &str, after: &str) -> Option<&'a str> {
    let line = if after.is_empty() { line } else { &line[..line.rfind(after)?] };
    line[line.rfind(before)? + before.len()..]
        .split([' ', ':'])
        .next()
        .filter(|name| !name.is_empty())
}

/// `providers` names the packages that have a file or program. `list` is where in `[deps]` a
/// program for this script would go.
pub fn advise(log: &str, providers: &dyn Fn(&str) -> Vec<String>, list: &str) -> Vec<String> {
    let mut lacking = Vec::new();
    let mut hints = Vec::new();
    for line in log.lines() {
        lacking.extend(LACKS.iter().filter_map(|(before, after, form)| {
            Some(form.replace("{}", between(line, before, after)?))
        }));
        hints.extend(
            CAUSES.iter().filter(|(sign, _)| line.contains(sign)).map(|(_, hint)| hint.to_string()),
        );
        let symbol = between(line, "undefined symbol: ", "")
            .or(between(line, "Symbol not found: _", ""))
            .filter(|name| name.starts_with("_Z"));
        hints.extend(
            symbol.map(|name| format!("the undefined symbol is `{}`", names::demangle(name))),
        );
    }
    // The last are the likeliest: a `configure` script looks for much that it can do without.
    for name in lacking.iter().rev().take(5) {
        let list = if name.contains('.') || name.starts_with("-l") { "run" } else { list };
        hints.push(match &providers(name)[..] {
            [] => format!(
                "`{name}` is in no declared dependency, and scripts see nothing else: \
                 add the package that has it to `[deps]`"
            ),
            providers => {
                let which = if providers.len() == 1 { "it" } else { "one" };
                format!("`{name}` is in {}: add {which} to `deps.{list}`", words::quoted(providers))
            }
        });
    }
    let mut seen = std::collections::HashSet::new();
    hints.into_iter().filter(|hint| seen.insert(hint.clone())).take(6).collect()
}
