//! Trying out all that mlstore needs of this machine. The report is meant for pasting into a public
//! bug report, so it names no login, token or user.

use std::path::Path;

use super::servers;
use crate::audit::{Finding, FindingKind, Severity};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::lock::{self, Request};
use crate::model::{HostTool, Os, Spec};
use crate::realise::{self, Options};
use crate::sandbox::Backend;
use crate::{host, settings, words};

/// The package whose build and check show that the compiler works.
const COMPILER_TEST: &str = "compiler-test";

const LOW_DISK_BYTES: u64 = 5_000_000_000;

const INTERFERING_VARIABLES: [(&str, &str); 10] = [
    ("LD_PRELOAD", "loads a library into every program"),
    ("DYLD_INSERT_LIBRARIES", "loads a library into every program"),
    ("LD_LIBRARY_PATH", "goes before the run paths of programs from the store"),
    ("DYLD_LIBRARY_PATH", "goes before the run paths of programs from the store"),
    ("PYTHONPATH", "puts other modules before the environment's"),
    ("PYTHONHOME", "makes the environment's Python use another's library"),
    (
        "CONDA_PREFIX",
        "means that a conda environment is active, with its own compilers and libraries",
    ),
    ("CPATH", "puts other headers before the environment's"),
    ("LIBRARY_PATH", "offers the linker other libraries"),
    ("PKG_CONFIG_SYSROOT_DIR", "is put in front of every path that pkg-config prints"),
];

/// What is well comes as notes.
pub fn examine_machine(context: &Context) -> Vec<Finding> {
    let machine = context.settings.machine;
    let system = host::system_version_here(machine.os).unwrap_or("of unknown version".into());
    let version = env!("CARGO_PKG_VERSION");
    let name = machine.os.system_name();
    let mut findings = vec![well("mlstore", format!("{version} on {machine}, {name} {system}"))];
    findings.extend(disk(context.store.home()));
    findings.extend(variables(context.store.home()));
    if machine.os == Os::Darwin {
        findings.extend(apples_tools());
    }
    let sandbox = sandbox(context);
    let can_build = sandbox.severity != Severity::Error;
    findings.push(sandbox);
    findings.extend(can_build.then(|| compiler(context)));
    for (server, outcome) in servers::ask_each(context) {
        findings.push(match outcome {
            Ok(answer) => well(&server, answer),
            Err(error) => failed(&server, &error),
        });
    }
    for Finding { file, problem, remedy, .. } in &mut findings {
        [file, problem, remedy].into_iter().for_each(|text| *text = fit_to_share(text));
    }
    findings
}

/// The report for a machine on which mlstore cannot even open its home.
pub fn cannot_start(error: &Error) -> Vec<Finding> {
    let Finding { problem, remedy, .. } = failed("mlstore", error);
    let finding = Finding::error(FindingKind::Machine, "mlstore", fit_to_share(&problem));
    vec![finding.remedy(fit_to_share(&remedy))]
}

/// `text` without the user's name, the paths of addresses, and any line that it quotes from a file
/// of settings.
fn fit_to_share(text: &str) -> String {
    let is_quoted = |line: &&str| {
        line.split_once(" | ").is_some_and(|(number, _)| number.trim().parse::<u32>().is_ok())
            || line.ends_with('^')
    };
    let lines = Vec::from_iter(text.lines().filter(|line| !is_quoted(line)));
    let mut text = without_paths_of_addresses(&lines.join("\n"));
    if let Some(home) = settings::user_home().filter(|home| home.parent().is_some()) {
        text = text.replace(&format!("{}/", home.display()).replace("//", "/"), "~/");
    }
    for name in ["USER", "LOGNAME"].into_iter().filter_map(settings::variable) {
        text = text.replace(&format!("/{name}/"), "/USER/");
    }
    text
}

fn well(subject: &str, text: impl ToString) -> Finding {
    Finding::error(FindingKind::Machine, subject, text).at_most(Severity::Note)
}

fn warning(subject: &str, text: impl ToString) -> Finding {
    Finding::error(FindingKind::Machine, subject, text).at_most(Severity::Warning)
}

fn failed(subject: &str, error: &Error) -> Finding {
    Finding::error(FindingKind::Machine, subject, error).remedy(error.hints().join("; "))
}

fn sandbox(context: &Context) -> Finding {
    let choose = || Backend::choose(context.settings, context.store.scratch()?.path());
    match choose() {
        Ok(Backend::Landlock) => {
            let probe = || Backend::Namespaces.probe(context.store.scratch()?.path());
            let why = probe().err().map(|error| format!("; `namespaces` {error}"));
            let text = "landlock, which uses the host's loader and shell";
            warning("sandbox", text.to_string() + &why.unwrap_or_default())
                .seen_as("`cache push` refuses what is built here")
                .remedy("allow those namespaces, or push with `--allow-landlock`")
        }
        Ok(backend) => well("sandbox", backend.name()),
        Err(error) => failed("sandbox", &error)
            .seen_as("prebuilt packages install, but no build or check runs, and nor does uv"),
    }
}

fn compiler(context: &Context) -> Finding {
    let settings = context.settings;
    let spec = Spec::named(COMPILER_TEST);
    let manifest = context.catalogue.find(&spec).and_then(|file| file.written());
    if manifest.is_ok_and(|manifest| !manifest.platforms.contains(&settings.machine)) {
        return warning("compiler", format!("there is no `cc` for {}", settings.machine))
            .remedy("compile on a linux-x86_64 machine, and pull the result from a cache");
    }
    let build = || -> Result<()> {
        let plan = lock::plan(context, Request::read_only(&[spec]))?;
        // Whatever worked the last time, it is made again.
        let damaged = plan.keys(&plan.roots).into_iter().collect();
        realise::realise(context, &plan, Options { damaged, ..Options::default() }).map(drop)
    };
    match build() {
        Ok(()) => well("compiler", "`cc` compiles and links C and C++, and the result runs"),
        Err(error) if settings.offline => failed("compiler", &error).at_most(Severity::Warning),
        Err(error) => failed("compiler", &error).seen_as("nothing can be compiled here"),
    }
}

fn disk(home: &Path) -> Option<Finding> {
    let free = host::free_bytes(home).ok()?;
    let text = format!("{} free for {}", words::size(free), home.display());
    Some(match free < LOW_DISK_BYTES {
        true => warning("disk", text)
            .seen_as("No space left on device")
            .remedy("run `mlstore gc`, or move `MLSTORE_HOME`"),
        false => well("disk", text),
    })
}

fn variables(home: &Path) -> impl Iterator<Item = Finding> {
    let is_ours = move |value: &str| value.split(':').all(|part| Path::new(part).starts_with(home));
    let is_set = move |name: &str| settings::variable(name).is_some_and(|value| !is_ours(&value));
    INTERFERING_VARIABLES.into_iter().filter(move |(name, _)| is_set(name)).map(|(name, effect)| {
        warning(name, format!("it is set, and {effect}"))
            .seen_as("another version than the pinned one is used")
            .remedy("unset it, or use `--pure`")
    })
}

fn apples_tools() -> [Finding; 3] {
    let translated = host::ask("/usr/sbin/sysctl", &["-n", "sysctl.proc_translated"]);
    let rosetta = match translated.as_deref() {
        Some("1") => Finding::error(
            FindingKind::Machine,
            "Rosetta",
            "this mlstore is for x86-64, not Apple Silicon",
        )
        .seen_as("`illegal hardware instruction`, from x86-64 packages")
        .remedy("install the arm64 mlstore, from a terminal that does not use Rosetta"),
        _ => well("Rosetta", "not in use"),
    };
    let version = |tool| host::find_tool(tool, "*").map(|found| found.version);
    let clang = match version(HostTool::AppleClang) {
        Ok(version) => well("Apple's Clang", version),
        Err(error) => failed("Apple's Clang", &error).at_most(Severity::Warning),
    };
    let xcode = version(HostTool::Xcode).unwrap_or("none; only builds with Bazel need it".into());
    [rosetta, clang, well("Xcode", xcode)]
}

/// Some hosts of private packages have the token in the path, so a web address keeps only its host.
fn without_paths_of_addresses(text: &str) -> String {
    let shorten = |word: &str| {
        let start = ["https://", "http://"].iter().find_map(|scheme| word.find(scheme))?;
        let end =
            word.trim_end_matches(|c: char| c.is_whitespace() || "`'\":;,.)".contains(c)).len();
        let url = url::Url::parse(word.get(start..end)?).ok();
        let shown = url.map_or("…".into(), |url| {
            url.origin().ascii_serialization() + if url.path() == "/" { "" } else { "/…" }
        });
        Some(format!("{}{shown}{}", &word[..start], &word[end..]))
    };
    let words = text.split_inclusive(char::is_whitespace);
    words.map(|word| shorten(word).unwrap_or_else(|| word.into())).collect()
}

#[test]
fn an_address_keeps_only_its_host() {
    assert_eq!(
        without_paths_of_addresses(
            "`https://me@a.example:8/key/simple?key`: http://b.example s3://c/d"
        ),
        "`https://a.example:8/…`: http://b.example s3://c/d"
    );
}
