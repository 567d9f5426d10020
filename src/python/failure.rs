//! What uv prints when it fails → an error that leads with the cause.

use std::collections::BTreeSet;

use super::wheel_name::WheelTag;
use crate::error::Error;
use crate::model::{Platform, system_version};
use crate::words;

/// Of a long text, this many lines are shown from each end.
const LINES_AT_EACH_END: usize = 25;

const NO_WHEEL_FOR_PYTHON: &str = "a distribution has no wheel for this Python";

/// A kind of failure. uv has one exit code for most, so its words tell them apart.
struct Cause {
    /// In lower case.
    signs: &'static [&'static str],
    heading: &'static str,
    hint: &'static str,
}

/// The first that fits is taken: a build's output may have any words, and a refused login is
/// reported as a package that was not found.
const CAUSES: [Cause; 8] = [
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
    Cause {
        signs: &[
            "a matching python abi tag",
            "a matching python version tag",
            "a matching python implementation tag",
        ],
        heading: NO_WHEEL_FOR_PYTHON,
        hint: "ask for another version of it, or choose another Python with \
               `mlstore add python@VERSION`; `cp311` stands for 3.11",
    },
];

pub fn explain_failure(output: &str, platform: Platform) -> Error {
    let text = words::hide_passwords(&words::printable(output));
    // uv wraps its lines, and draws a tree beside them.
    let flat = text.split_whitespace().filter(|word| *word != "│").collect::<Vec<_>>().join(" ");
    let lower = flat.to_lowercase();
    let cause = CAUSES.iter().find(|cause| cause.signs.iter().any(|sign| lower.contains(sign)));
    let offered = Offered::in_output(&flat);
    // uv also tells of the older versions that it has tried, which may lack this Python.
    let is_unsolvable = cause.is_none_or(|cause| cause.heading == NO_WHEEL_FOR_PYTHON);
    let newer = offered.iter().filter_map(|offered| offered.newer_system(platform, &text));
    if let Some(newer) =
        newer.max_by_key(|it| system_version(&it.version)).filter(|_| is_unsolvable)
    {
        let hint =
            format!("set `host.min-os = \"{}\"` under `[platform.{platform}]`", newer.version);
        return Error::from(newer).hint(hint);
    }
    let (heading, hint) = match (cause, offered.first()) {
        (Some(cause), _) => (cause.heading.into(), cause.hint.into()),
        (None, Some(offered)) => offered.lack_of(platform),
        (None, None) if lower.contains("no solution found") => (
            "uv found no solution".into(),
            "correct or loosen the requirements that it names".into(),
        ),
        (None, None) => ("uv failed".into(), "correct what it names, and try again".into()),
    };
    Error::new(heading + &quoted(&text)).hint(hint)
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
    message: String,
}

impl std::fmt::Display for NeedsNewerSystem {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for NeedsNewerSystem {}

/// The wheels of a distribution that has none for the target. uv lists them last, after the chain
/// that led there.
struct Offered<'a> {
    name: &'a str,
    version: &'a str,
    tags: Vec<WheelTag>,
}

impl<'a> Offered<'a> {
    fn in_output(text: &'a str) -> Vec<Self> {
        let parse = |rest: &'a str| {
            let (name, rest) = rest.split_once("` (v")?;
            let (version, rest) = rest.split_once(") on the following platform")?;
            let tags = rest.split("hint:").next()?.split('`').skip(1).step_by(2);
            let tags = tags.flat_map(|tag| WheelTag::all(&format!("-{tag}.whl"))).collect();
            Some(Self { name, version, tags })
        };
        text.split("Wheels are available for `").skip(1).filter_map(parse).collect()
    }

    fn newer_system(&self, platform: Platform, output: &str) -> Option<NeedsNewerSystem> {
        let Self { name, version, tags } = self;
        let ours = tags.iter().filter(|tag| tag.platform == Some(platform));
        let oldest =
            ours.filter_map(|tag| tag.min_os.clone()).min_by_key(|it| system_version(it))?;
        let message = format!(
            "the wheels of {name} {version} for {platform} need {} {oldest} or later{}",
            platform.os.system_name(),
            quoted(output)
        );
        Some(NeedsNewerSystem { version: oldest, message })
    }

    /// A heading and a hint.
    fn lack_of(&self, platform: Platform) -> (String, String) {
        let Self { name, version, tags } = self;
        let others = tags.iter().filter_map(|tag| tag.platform).filter(|other| *other != platform);
        let others: BTreeSet<_> = others.map(|other| other.to_string()).collect();
        let elsewhere = match others.is_empty() {
            true => "no platform of mlstore's".into(),
            false => Vec::from_iter(others).join(", "),
        };
        (
            format!("{name} {version} has no wheel for {platform}; it has one for {elsewhere}"),
            format!(
                "ask for another version, or name a stand-in under `[python.replace.{platform}]`: \
                 `{name} = \"OTHER==VERSION\"`"
            ),
        )
    }
}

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
        (
            "No solution found\nhas no wheels with a matching Python\n ABI tag",
            "a distribution has no",
        ),
        ("something new", "uv failed"),
    ] {
        let message = explain_failure(output, crate::testing::MAC).to_string();
        assert!(message.starts_with(start) && !message.contains("secret"), "{message}");
    }
}
