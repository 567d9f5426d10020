//! A Python script with a PEP 723 block, as a project of its own.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use mlstore_store::{Digest, Folder, files};
use serde::Deserialize;
use toml::{Table, Value};

use super::file::ProjectFile;
use super::import::source_table;
use super::open::{LOCK_NAME, Project};
use crate::error::{Result, WithContext, bail};
use crate::model::{Distribution, PythonIndex, Requirement};
use crate::text::{self, Text};

const START: &str = "# /// script";
const END: &str = "# ///";

pub struct Script {
    pub path: PathBuf,
    /// The block's TOML. Each line has the number that it has in the script.
    pub block: Text,
}

/// Gives the package with the Python of a script, unless the listed ones have one. It is told the
/// range that the script asks for.
pub type ScriptPython<'a> = dyn Fn(&ProjectFile, &str) -> Result<Option<String>> + 'a;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
struct Block {
    dependencies: Vec<Requirement>,
    requires_python: String,
    tool: Tools,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Tools {
    mlstore: ProjectFile,
    uv: UvSettings,
}

/// Any other of uv's settings could change what is installed, and so is refused.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
struct UvSettings {
    sources: BTreeMap<Distribution, Table>,
    index: Vec<PythonIndex>,
    exclude_newer: Option<Value>,
    constraint_dependencies: Vec<Requirement>,
}

impl Script {
    /// `None` unless `path` is a Python file with a block. One whose first line starts mlstore
    /// needs neither the ending nor a block.
    pub fn read(path: &Path) -> Result<Option<Self>> {
        let starts_mlstore = || {
            let mut start = Vec::new();
            let read =
                std::fs::File::open(path).and_then(|it| it.take(256).read_to_end(&mut start));
            read.is_ok() && is_our_shebang(&String::from_utf8_lossy(&start))
        };
        if !path.is_file() || !Self::has_ending(path) && !starts_mlstore() {
            return Ok(None);
        }
        let name = path.display().to_string();
        // The code may be in any encoding, which is for Python to judge.
        let block = block_in(&text::decode(&fs_err::read(path)?)).context(|| &name)?;
        let Some(block) = block.or_else(|| starts_mlstore().then(String::new)) else {
            return Ok(None);
        };
        Ok(Some(Self {
            path: fs_err::canonicalize(path)?,
            block: Text::new(name, block.as_bytes())?,
        }))
    }

    pub fn has_ending(path: &Path) -> bool {
        path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("py"))
    }

    pub fn has_environments(&self) -> bool {
        self.block.toml::<Block>().is_ok_and(|block| !block.tool.mlstore.environment.is_empty())
    }

    /// The lock that `mlstore lock` writes.
    pub fn own_lock(&self) -> PathBuf {
        self.path.with_file_name(format!("{}.{LOCK_NAME}", files::name(&self.path)))
    }

    /// Its own if that is there, else one in the home.
    pub fn lock_path(&self, home: &Path) -> PathBuf {
        let name = Digest::of(self.path.as_os_str().as_bytes()).short();
        let in_home = || home.join(Folder::Pins.name()).join(format!("script-{name}.lock"));
        Some(self.own_lock()).filter(|path| path.exists()).unwrap_or_else(in_home)
    }

    pub fn project(&self, lock: PathBuf, python: &ScriptPython) -> Result<Project> {
        let Block { dependencies, requires_python, tool: Tools { mlstore: mut file, mut uv } } =
            self.block.toml()?;
        let in_script = || &self.block.name;
        for requirement in dependencies {
            let Some(source) = uv.sources.get(&requirement.name) else {
                file.python.requirements.push(requirement);
                continue;
            };
            let placed = placed(&requirement, source).context(in_script)?;
            if let Some(name) = source.get("index").and_then(Value::as_str) {
                let index = uv.index.iter_mut().find(|index| index.name == name);
                let index = index.context(|| format!("`[[tool.uv.index]]` has no `{name}`"));
                index.context(in_script)?.packages.push(requirement.name.clone());
            }
            file.python.requirements.push(placed.unwrap_or(requirement));
        }
        file.python.index.extend(uv.index);
        file.python.constraints.extend(uv.constraint_dependencies);
        if let Some(time) = uv.exclude_newer {
            let text = time.as_str().map_or_else(|| time.to_string(), String::from);
            let day = Value::from(text.get(..10).unwrap_or(&text)).try_into();
            file.python.exclude_newer = Some(day.context(in_script)?);
        }
        let python = python(&file, &requires_python).context(in_script)?;
        match python.as_deref().map(|it| it.strip_prefix("conda:").ok_or(it)) {
            Some(Ok(conda)) => file.conda.packages.push(conda.into()),
            Some(Err(spec)) => file.packages.push(spec.parse()?),
            None => {}
        }
        let text = Text::new(self.block.name.clone(), toml::to_string(&file)?.as_bytes())?;
        let project = Project::of_text(self.path.parent().unwrap_or(&self.path), text)?;
        Ok(Project { lock_of_script: Some(lock), ..project })
    }
}

/// Whether its first line has the file itself be the first word that `mlstore run` gets.
fn is_our_shebang(code: &str) -> bool {
    let line = code.lines().next().and_then(|line| line.strip_prefix("#!")).unwrap_or_default();
    let words = line.split_whitespace().skip_while(|word| !word.ends_with("mlstore")).skip(1);
    let words = Vec::from_iter(words);
    let run = next_word(&words, 0).filter(|&at| words[at] == "run");
    run.is_some_and(|at| next_word(&words, at + 1).is_none()) && !words.contains(&"--")
}

/// The place of the next word of a `run` that is no flag and no flag's value, before any `--`.
pub fn next_word(line: &[impl AsRef<OsStr>], mut at: usize) -> Option<usize> {
    loop {
        match line.get(at)?.as_ref().as_bytes() {
            b"--" => return None,
            b"-e" | b"--environment" | b"--cache" | b"--builder" => at += 2,
            [b'-', _, ..] => at += 1,
            _ => return Some(at),
        }
    }
}

/// The requirement with the place that its source gives, if that is no index.
fn placed(requirement: &Requirement, source: &Table) -> Result<Option<Requirement>> {
    let text = requirement.to_string();
    let extras = text.find('[').zip(text.find(']')).and_then(|(start, end)| text.get(start..=end));
    let marker =
        text.split_once(';').map(|(_, it)| format!(" ; {}", it.trim())).unwrap_or_default();
    let place = |path: &str| Path::new(".").join(path).display().to_string();
    let name = requirement.name.to_string();
    let line = source_table::requirement(&name, extras.unwrap_or_default(), source, place)?;
    line.map(|line| (line + &marker).parse()).transpose()
}

fn block_in(code: &str) -> Result<Option<String>> {
    // To Python each of the three line ends counts.
    let code = code.replace("\r\n", "\n").replace('\r', "\n");
    let lines = Vec::from_iter(code.lines().map(str::trim_end));
    let Some(start) = lines.iter().position(|line| *line == START) else { return Ok(None) };
    let comments =
        lines[start + 1..].iter().take_while(|line| **line == "#" || line.starts_with("# "));
    let comments = Vec::from_iter(comments.copied());
    let Some(length) = comments.iter().rposition(|line| *line == END) else {
        bail!(
            "the block that starts in line {} has no end before line {}",
            start + 1, start + comments.len() + 2;
            "start each of its lines with `# `, and end it with `{END}`"
        );
    };
    if let Some(more) = lines[start + 1..].iter().position(|line| *line == START) {
        bail!("line {} starts a second block", start + more + 2; "join the two");
    }
    let content =
        comments[..length].iter().map(|line| format!("{}\n", line.get(2..).unwrap_or("")));
    Ok(Some("\n".repeat(start + 1) + &String::from_iter(content)))
}

#[test]
fn a_block_keeps_its_line_numbers_and_ends_at_its_last_mark() {
    let block = |code: &str| block_in(code).map_err(|error| error.to_string());
    let code = "#!x\r\n# /// script \r\n# a\r#\n# ///\r\n# b\r\n# ///\r\n# note\r\nc\r\n# ///";
    assert_eq!(block(code).unwrap().unwrap(), "\n\na\n\n///\nb\n");
    assert_eq!(block("# /// other\n# ///\n"), Ok(None));
    assert!(block("# /// script\n#a = 1\n# ///").unwrap_err().contains("no end before line 2"));
    assert!(block("# /// script\n# ///\n\n# /// script\n# ///").unwrap_err().contains("line 4"));
}

#[test]
fn a_first_line_may_give_flags_and_no_other_program() {
    let starts = |words: &str| is_our_shebang(&format!("#!/usr/bin/env -S {words}\nrun"));
    assert!(starts("mlstore run") && starts("/bin/mlstore -v run --locked -e x"));
    assert!(!starts("mlstore run bash") && !starts("mlstore run -- sh") && !starts("uv run"));
}
