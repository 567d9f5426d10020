//! Known causes in the output of a script that failed.

use super::names;

use crate::words;

/// The text before and after a name in a message, and how `provides` spells that name.
const LACKS: [(&str, &str, &str); 13] = [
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
    // CMake indents an error. What it can do without comes after `--`.
    ("  Could NOT find ", " (missing", "{}"),
    ("package configuration file provided by \"", "\"", "{}"),
    ("env: '", "': No such file", "{}"),
];

const NO_NETWORK: &str =
    "scripts have no network: pin the file as a `[[source]]`, or get it in `[fetch]`";
const NO_NETWORK_FOR_SDIST: &str = "builds have no network: list a package that has what this one \
                                    downloads in `deps.run`, and have the build use that";

const NEEDS_A_MAC: &str = "Apple's frameworks are only on a Mac: build it there, or hand it to one \
                           with `--builder ssh://HOST`";

/// Messages that mean that a program is missing, and that program.
const PROGRAMS: [(&str, &str); 7] = [
    ("No CMAKE_C_COMPILER could be found", "cc"),
    ("No CMAKE_CXX_COMPILER could be found", "c++"),
    ("no acceptable C compiler found", "cc"),
    ("Unknown compiler(s)", "cc"),
    ("linker `cc` not found", "cc"),
    ("Could NOT find PkgConfig", "pkg-config"),
    ("possibly undefined macro", "autoreconf"),
];

/// The causes whose remedy depends on where the package's settings are.
const WITH_MANIFEST: [(&str, &str); 6] = [
    ("Could not resolve host", NO_NETWORK),
    ("Temporary failure in name resolution", NO_NETWORK),
    ("Unknown host", NO_NETWORK),
    (
        "version script assignment of",
        "lld refuses a version script that names a missing symbol: build with `cc`, \
         or link with `-Wl,--undefined-version`",
    ),
    ("CMAKE_CXX_COMPILER_CLANG_SCAN_DEPS-NOTFOUND", "this compiler is too old: build with `cc`"),
    ("error: 'format' file not found", "this compiler is too old: build with `cc`"),
];
const WITHOUT_MANIFEST: [(&str, &str); 4] = [
    ("Could not resolve host", NO_NETWORK_FOR_SDIST),
    ("Temporary failure in name resolution", NO_NETWORK_FOR_SDIST),
    ("Unknown host", NO_NETWORK_FOR_SDIST),
    (
        "version script assignment of",
        "lld refuses a version script that names a missing symbol: \
         set `env.LDFLAGS = \"-Wl,--undefined-version\"`",
    ),
];

const CAUSES: [(&str, &str); 9] = [
    ("framework not found for -framework", NEEDS_A_MAC),
    (
        "location searched: directory source",
        "`Cargo.lock` lacks a crate that `Cargo.toml` asks for: run `cargo update --workspace`",
    ),
    (
        "Unmet dependencies",
        "the build needs these Python packages, and the lock lacks them: \
         run `mlstore update`, which locks what the build back end asks for",
    ),
    (
        "Exec format error",
        "the build ran a program that is for another platform: compile such a one with \
         `$CC_FOR_BUILD`, or take it from `deps.build`",
    ),
    ("Read-only file system", "a script writes only to `$out`, its own folder and `$TMPDIR`"),
    (
        "built for newer macOS version",
        "a dependency is for a newer macOS than this package: raise `host.min-os`, \
         or use another build of it",
    ),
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

/// A framework's main header has its name, as in `Metal/Metal.h`.
fn is_framework_header(name: &str) -> bool {
    name.split_once('/').is_some_and(|(folder, file)| {
        folder.starts_with(char::is_uppercase) && file.strip_suffix(".h") == Some(folder)
    })
}

/// CMake words what it can do without as it words an error, in the indented lines of a warning.
fn without_cmake_warnings(log: &str) -> impl Iterator<Item = &str> {
    let mut is_in_warning = false;
    log.lines().filter(move |line| {
        if !line.is_empty() && !line.starts_with(' ') {
            is_in_warning = line.starts_with("CMake Warning");
        }
        !is_in_warning
    })
}

/// `providers` names the packages that have a file or program. `list` is where in `[deps]` a
/// program for this script would go. An sdist has no manifest.
pub fn advise(
    log: &str,
    providers: &dyn Fn(&str) -> Vec<String>,
    list: &str,
    has_manifest: bool,
) -> Vec<String> {
    let own = if has_manifest { &WITH_MANIFEST[..] } else { &WITHOUT_MANIFEST };
    let mut lacking = Vec::new();
    let mut hints = Vec::new();
    for line in without_cmake_warnings(log) {
        match PROGRAMS.iter().find(|(sign, _)| line.contains(sign)) {
            Some((_, program)) => lacking.push(program.to_string()),
            None => lacking.extend(LACKS.iter().filter_map(|(before, after, form)| {
                Some(form.replace("{}", between(line, before, after)?))
            })),
        }
        hints.extend(
            (CAUSES.iter().chain(own))
                .filter(|(sign, _)| line.contains(sign))
                .map(|(_, hint)| hint.to_string()),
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
        if is_framework_header(name) {
            hints.push(NEEDS_A_MAC.into());
            continue;
        }
        let list = if name.contains('.') || name.starts_with("-l") { "run" } else { list };
        hints.push(match &providers(name)[..] {
            [] => format!(
                "`{name}` is in no declared dependency, and scripts see nothing else: \
                 add the package that has it to `deps.{list}`, perhaps as `conda:NAME`"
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

#[test]
fn only_what_cmake_cannot_do_without_is_named() {
    let log = "-- Could NOT find Doxygen (missing: DOXYGEN_EXECUTABLE)
CMake Warning at CMakeLists.txt:2 (find_package):

  Could not find a package configuration file provided by \"Optional\" with any of
CMake Error at CMakeLists.txt:3 (find_package):
  Could NOT find PkgConfig (missing: PKG_CONFIG_EXECUTABLE)
  Could not find a package configuration file provided by \"Foo\" with any of";
    let hints = advise(log, &|_| Vec::new(), "build", true);
    let names = Vec::from_iter(hints.iter().filter_map(|hint| hint.split('`').nth(1)));
    assert_eq!(names, ["Foo", "pkg-config"]);
}
