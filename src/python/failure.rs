//! What uv prints when it fails → an error that leads with the cause.

use crate::error::Error;
use crate::words;

/// Of a long text, this many lines are shown from each end.
const LINES_AT_EACH_END: usize = 25;

/// A kind of failure. uv has one exit code for most, so its words tell them apart.
struct Cause {
    /// In lower case.
    signs: &'static [&'static str],
    heading: &'static str,
    hint: &'static str,
}

/// The first that fits is taken: a build's output may have any words, and a refused login is
/// reported as a package that was not found.
const CAUSES: [Cause; 7] = [
    Cause {
        signs: &["the build backend returned an error", "build failures usually indicate"],
        heading: "an sdist failed to build when uv asked for its dependencies",
        hint: "ask for a version that has a wheel, or mend what the build reports",
    },
    Cause {
        signs: &[
            "failed to find branch",
            "failed to fetch branch",
            "failed to fetch tag",
            "failed to fetch commit",
        ],
        heading: "uv cannot fetch a branch, tag or commit from a git repository",
        hint: "check the repository's address, and that the revision has been pushed",
    },
    Cause {
        signs: &["git operation failed", "git executable not found"],
        heading: "uv cannot fetch from a git repository",
        hint: "check its address and revision, and your access, with `git ls-remote`",
    },
    Cause {
        signs: &["401 unauthorized", "403 forbidden", "missing credentials"],
        heading: "an index refused the login, or needs one",
        hint: "check the login: in `UV_INDEX_<NAME>_USERNAME` and `UV_INDEX_<NAME>_PASSWORD`, in \
               the index's address in pip's or uv's settings, or in `~/.netrc`",
    },
    Cause {
        signs: &["invalid peer certificate"],
        heading: "uv does not trust a server's certificate",
        hint: "if a private CA signs for this server, name its PEM file in `SSL_CERT_FILE`",
    },
    Cause {
        signs: &["error sending request", "failed to fetch", "timed out", "http status"],
        heading: "uv cannot get an answer from an index",
        hint: "check the network, `HTTPS_PROXY` and the index's address, and try again",
    },
    Cause {
        signs: &["failed to build", "failed to download and build"],
        heading: "uv cannot build a distribution to learn its dependencies",
        hint: "ask for a version that has a wheel, or mend what the build reports",
    },
];

fn cause_of(output: &str) -> Option<&'static Cause> {
    let lower = Vec::from_iter(output.split_whitespace()).join(" ").to_lowercase();
    CAUSES.iter().find(|cause| cause.signs.iter().any(|sign| lower.contains(sign)))
}

/// Whether an index could not be reached, so that no other question would go better.
pub fn is_of_network(output: &str) -> bool {
    ["error sending request", "502 Bad Gateway", "invalid peer certificate"]
        .iter()
        .any(|it| output.contains(it))
        && !output.contains("The build backend returned an error")
}

pub fn explain_failure(output: &str) -> Error {
    let text = words::hide_passwords(&words::printable(output));
    let (heading, hint) = match cause_of(&text) {
        Some(cause) => (cause.heading, cause.hint),
        None if text.contains("No solution found") => {
            ("uv found no solution", "correct or loosen the requirements that it names")
        }
        None => ("uv failed", "correct what it names, and try again"),
    };
    Error::new(heading.to_string() + &quoted(&text)).hint(hint)
}

pub(super) fn quoted(text: &str) -> String {
    let mut lines: Vec<_> = text.lines().filter(|line| !line.trim().is_empty()).collect();
    if lines.len() > 2 * LINES_AT_EACH_END {
        lines.splice(LINES_AT_EACH_END..lines.len() - LINES_AT_EACH_END, ["…"]);
    }
    lines.iter().map(|line| format!("\n  | {line}")).collect()
}

/// A failure that a higher `host.min-os` ends.
#[derive(Debug)]
pub struct NeedsNewerSystem {
    pub version: String,
    pub(super) message: String,
}

impl std::fmt::Display for NeedsNewerSystem {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for NeedsNewerSystem {}

#[test]
fn each_kind_of_failure_has_its_own_heading() {
    let long = format!("first\n{}The build backend returned an error", "line\n".repeat(99));
    for (output, start) in [
        ("No solution found\nhint: http://me:secret@a (401\n Unauthorized)", "an index refused"),
        ("Failed to download and build `a`\nGit operation failed", "uv cannot fetch from a git"),
        ("Git operation failed\nfailed to find branch, tag, or commit", "uv cannot fetch a branch"),
        ("Failed to fetch: `http://a`\nerror sending request", "uv cannot get an answer"),
        ("No solution found when resolving", "uv found no solution"),
        (&long, "an sdist failed to build when uv asked for its dependencies\n  | first"),
        ("something new", "uv failed"),
    ] {
        let message = explain_failure(output).to_string();
        assert!(message.starts_with(start) && !message.contains("secret"), "{message}");
    }
}
