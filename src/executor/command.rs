//! Reading a compiler's command: what it writes, and whether it can run elsewhere.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// With these a compiler writes further files, or reads some that it does not list.
const LOCAL_FLAGS: [&str; 22] = [
    "--coverage",
    "--serialize-diagnostics",
    "-MJ",
    "-fcs-profile",
    "-fmodule",
    "-fplugin",
    "-fpass-plugin",
    "-foptimization-record",
    "-fprofile-arcs",
    "-fprofile-instr-use",
    "-fprofile-sample-use",
    "-fprofile-use",
    "-fsave-optimization-record",
    "-fstack-usage",
    "-ftest-coverage",
    "-ftime-trace",
    "-gsplit-dwarf",
    "-include-pch",
    "-save-stats",
    "-save-temps",
    "-fno-integrated-as",
    "-no-integrated-as",
];

/// Its paths are as the sandbox sees them.
pub struct Compile {
    pub folder: PathBuf,
    pub words: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// What the preprocessor has read.
    pub inputs: Vec<String>,
}

impl Compile {
    /// From the three files that `compile/launcher/compile` writes. `None` if it must run here.
    pub fn parse(command: &str, env: &str, rule: &str) -> Option<Self> {
        let mut words = command.split_terminator('\0').map(String::from);
        let folder = words.next()?.strip_suffix('\n')?.into();
        let pairs = env.split('\0').filter_map(|pair| pair.split_once('='));
        let is_launchers = |name: &str| name.starts_with("CCACHE_") || name.starts_with("MLSTORE_");
        let env = pairs.filter(|it| !is_launchers(it.0)).map(|it| (it.0.into(), it.1.into()));
        let compile = Self {
            folder,
            words: words.collect(),
            env: env.collect(),
            inputs: prerequisites(rule),
        };
        let is_local = |word: &String| LOCAL_FLAGS.iter().any(|flag| word.starts_with(flag));
        let is_clang =
            Path::new(compile.words.first()?).file_name()?.to_str()?.starts_with("clang");
        let is_portable = is_clang && !compile.words.iter().any(is_local);
        (is_portable && !compile.inputs.is_empty()).then_some(compile)
    }

    /// The last value of an option, whether it is a word of its own or joined to the option.
    fn value_of(&self, option: &str) -> Option<&str> {
        self.words.iter().enumerate().rev().find_map(|(at, word)| {
            match word.strip_prefix(option)? {
                "" => self.words.get(at + 1).map(String::as_str),
                joined => Some(joined),
            }
        })
    }

    /// The object, and the list of headers if one is asked for.
    pub fn outputs(&self) -> Option<Vec<PathBuf>> {
        let at = self.words.iter().rposition(|word| word == "-o")?;
        let object = PathBuf::from(self.words.get(at + 1)?);
        let wants_list = self.words.iter().any(|word| word == "-MD" || word == "-MMD");
        let named = ["-MF", "-Wp,-MD,", "-Wp,-MMD,"].iter().find_map(|it| self.value_of(it));
        let list = named.map(PathBuf::from).or(wants_list.then(|| object.with_extension("d")));
        Some([object].into_iter().chain(list).collect())
    }

    /// The compiler, and the folders in which it looks for its target's system.
    pub fn toolchain(&self) -> impl Iterator<Item = &str> {
        let systems = ["--sysroot=", "-isysroot"].into_iter().filter_map(|it| self.value_of(it));
        self.words.first().map(String::as_str).into_iter().chain(systems)
    }
}

/// The files of a Make rule for the target `x`, as Clang writes one.
fn prerequisites(rule: &str) -> Vec<String> {
    let text = rule.strip_prefix("x:").unwrap_or_default().replace("\\\n", " ");
    let text = text.replace("\\ ", "\0").replace("\\#", "#").replace("$$", "$");
    text.split_ascii_whitespace().map(|word| word.replace('\0', " ")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(command: &str) -> Option<Compile> {
        let command = format!("/w\n\0{}\0", command.replace(' ', "\0"));
        Compile::parse(&command, "TZ=UTC\0CCACHE_DIR=/c\0", "x: a.c \\\n  my\\ dir/b$$.h\n")
    }

    #[test]
    fn a_compile_knows_what_it_reads_and_writes() {
        let compile = parse("/t/bin/clang-21 --sysroot=/s -MD -MF a.o.d -c -o a.o a.c").unwrap();
        assert_eq!(compile.inputs, ["a.c", "my dir/b$.h"]);
        assert_eq!(compile.outputs().unwrap(), ["a.o", "a.o.d"].map(PathBuf::from));
        assert_eq!(Vec::from_iter(compile.toolchain()), ["/t/bin/clang-21", "/s"]);
        assert_eq!(Vec::from_iter(compile.env.keys()), ["TZ"]);
        let outputs = |command| parse(command).unwrap().outputs().unwrap();
        assert_eq!(outputs("clang -MMD -c -o b/a.o a.c"), ["b/a.o", "b/a.d"].map(PathBuf::from));
        assert_eq!(outputs("clang -Wp,-MD,l -c -o a.o a.c"), ["a.o", "l"].map(PathBuf::from));
    }

    #[test]
    fn other_compilers_and_further_outputs_stay_here() {
        assert!(parse("/t/bin/nvcc -c -o a.o a.cu").is_none());
        assert!(parse("/t/bin/clang-21 -gsplit-dwarf -c -o a.o a.c").is_none());
    }
}
