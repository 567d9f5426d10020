//! What about this machine will get in the way.

use std::path::Path;

use super::finding::{Finding, Kind, Severity};
use crate::host;
use crate::model::Os;
use crate::sandbox::Backend;
use crate::settings::{self, Settings};
use crate::words;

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
pub fn check_machine(
    settings: &Settings,
    home: &Path,
    scratch: crate::error::Result<&Path>,
) -> Vec<Finding> {
    let finding = |subject: &str, text: String| Finding::error(Kind::Machine, subject, text);
    let mut findings = vec![match scratch.and_then(|folder| Backend::choose(settings, folder)) {
        Ok(Backend::Landlock) => {
            (finding("sandbox", "landlock, which uses the host's loader and shell".into())
                .at_most(Severity::Warning))
            .seen_as("`cache push` refuses what is built here")
            .remedy("allow user namespaces, or push with `--allow-landlock`")
        }
        Ok(backend) => finding("sandbox", backend.name().into()).at_most(Severity::Note),
        Err(error) => finding("sandbox", error.to_string())
            .seen_as("no build or check runs")
            .remedy(error.hints().join("; ")),
    }];
    if let Ok(free) = host::free_bytes(home) {
        let disk = finding("disk", format!("{} free for {}", words::size(free), home.display()));
        findings.push(match free < LOW_DISK_BYTES {
            true => disk
                .seen_as("No space left on device")
                .remedy("run `mlstore gc`, or move `MLSTORE_HOME`")
                .at_most(Severity::Warning),
            false => disk.at_most(Severity::Note),
        });
    }
    for (name, effect) in INTERFERING_VARIABLES {
        let is_ours =
            |value: &String| value.split(':').all(|part| Path::new(part).starts_with(home));
        if settings::variable(name).is_some_and(|value| !is_ours(&value)) {
            let variable = finding(name, format!("it is set, and {effect}"))
                .seen_as("another version than the pinned one is used");
            findings.push(variable.remedy("unset it, or use `--pure`").at_most(Severity::Warning));
        }
    }
    if settings.machine.os == Os::Darwin {
        let translated = host::ask("/usr/sbin/sysctl", &["-n", "sysctl.proc_translated"]);
        findings.push(match translated.as_deref() {
            Some("1") => (finding(
                "Rosetta",
                "this mlstore is an x86-64 program on Apple Silicon".into(),
            ))
            .seen_as("`illegal hardware instruction`, from x86-64 packages")
            .remedy(
                "install the arm64 mlstore, from a terminal that is not set to open with Rosetta",
            ),
            _ => finding("Rosetta", "not in use".into()).at_most(Severity::Note),
        });
        findings.push(match host::find_tool(crate::model::HostTool::Xcode, "*") {
            Ok(xcode) => finding("Xcode", xcode.version).at_most(Severity::Note),
            Err(error) => finding("Xcode", error.to_string())
                .seen_as("source builds are refused")
                .remedy(error.hints().join("; "))
                .at_most(Severity::Warning),
        });
    }
    findings
}

pub fn missing_cpu_features(package: &str, features: &[String]) -> Option<Finding> {
    let missing = host::lacking_cpu_features(features);
    let finding = Finding::error(
        Kind::CpuLevel,
        package,
        format!("it needs a processor with {}, which this one lacks", words::quoted(&missing)),
    );
    (!missing.is_empty()).then(|| {
        finding
            .seen_as("illegal hardware instruction")
            .remedy("use the package without the variant that asks for it")
    })
}
