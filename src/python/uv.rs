//! Running uv: the files that it is given, and the flags that say which system it solves for.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};

use mlstore_store::files;
use toml::{Table, Value};

use super::provided::Installed;
use crate::error::Result;
use crate::model::{Arch, Distribution, Os, PythonIndex, Recipe};

/// A place where uv can run. It must be a sandbox, because uv may run an sdist's code.
pub trait Uv {
    /// The folder that each run starts in, and its path as the run sees it.
    fn folder(&self) -> Result<(PathBuf, PathBuf)>;
    /// The inner error holds what a run that failed has printed.
    fn run(&self, run: UvRun) -> Result<Result<(), String>>;
}

#[derive(Clone, Default)]
pub struct UvRun {
    /// Bash, which gets `arguments` as its own.
    pub script: &'static str,
    pub arguments: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// Files and folders of this machine that it must be able to read.
    pub readable: Vec<PathBuf>,
    pub needs_git: bool,
    pub needs_rust: bool,
    /// It also gets the packages that `[python.sdist.NAME]` tables name.
    pub needs_build_deps: bool,
}

/// What one run of uv is to solve.
#[derive(Clone, Default)]
pub struct Question<'a> {
    pub wanted: Vec<String>,
    /// Limits on versions.
    pub constraints: Vec<String>,
    /// These are there already, and may have no other version.
    pub installed: &'a [Installed],
    /// Requirements that stand in for any others of their names.
    pub replaced: Vec<String>,
    /// These keep their versions if they can.
    pub preferred: Vec<(Distribution, String)>,
    pub flags: Vec<String>,
}

impl Question<'_> {
    /// Writes its files into `folder`, which uv sees as `seen`, and gives the flags that name them.
    pub fn write_to(&self, folder: &Path, seen: &Path) -> Result<Vec<String>> {
        let mut constraints = self.constraints.clone();
        for distribution in self.installed {
            let file = seen.join(write_stand_in(distribution, folder)?);
            constraints.push(format!("{} @ file://{}", distribution.name, file.display()));
        }
        // uv prefers the versions that its output file has already.
        let entry =
            |(name, version): &(_, _)| format!("{{ name = '{name}', version = {version:?} }},");
        let packages: String = self.preferred.iter().map(entry).collect();
        let pylock =
            format!("lock-version = '1.0'\ncreated-by = 'mlstore'\npackages = [{packages}]");
        let mut flags = Vec::new();
        for (flag, name, text) in [
            ("", "wanted.txt", self.wanted.join("\n")),
            ("--constraints=", "constraints.txt", constraints.join("\n")),
            ("--overrides=", "replaced.txt", self.replaced.join("\n")),
            ("--output-file=", ANSWER, pylock),
        ] {
            fs_err::write(folder.join(name), text)?;
            flags.push(format!("{flag}{}", seen.join(name).display()));
        }
        Ok([flags, self.flags.clone()].concat())
    }
}

pub const ANSWER: &str = "pylock.toml";

/// A wheel with only metadata. The index may lack that version, and its wheel may need other things
/// than the conda package does. Returns its name.
fn write_stand_in(distribution: &Installed, folder: &Path) -> Result<String> {
    let Installed { name, version, extras, .. } = distribution;
    let stem = format!("{}-{}", name.to_string().replace('-', "_"), version.replace('-', "_"));
    let file = format!("{stem}-py3-none-any.whl");
    let mut wheel = zip::ZipWriter::new(files::writable().open(folder.join(&file))?);
    for name in ["RECORD", "METADATA"] {
        wheel.start_file(
            format!("{stem}.dist-info/{name}"),
            zip::write::SimpleFileOptions::default(),
        )?;
    }
    writeln!(wheel, "Metadata-Version: 2.1\nName: {name}\nVersion: {version}")?;
    extras.iter().try_for_each(|line| writeln!(wheel, "{line}"))?;
    wheel.finish()?;
    Ok(file)
}

pub fn target_flags(recipe: &Recipe, python_version: &str) -> Vec<String> {
    let target = recipe.target();
    let processor = if target.platform.arch == Arch::Arm64 { "aarch64" } else { "x86_64" };
    let system = match target.platform.os {
        Os::Darwin => "apple-darwin".into(),
        Os::Linux => format!("manylinux_{}", nearest_manylinux(&target.min_os)),
    };
    let mut flags = vec![
        format!("--python-platform={processor}-{system}"),
        format!("--python-version={python_version}"),
    ];
    if let Some(day) = recipe.manifest.python.exclude_newer.clone() {
        // With a day alone, uv would go by this machine's time zone.
        flags.push(format!("--exclude-newer={}T23:59:59Z", String::from(day)));
    }
    flags
}

/// uv has names for only some versions of glibc.
fn nearest_manylinux(glibc: &str) -> String {
    match crate::model::system_version(glibc)[1] {
        ..28 => "2_17".into(),
        28..31 => "2_28".into(),
        minor => format!("2_{}", minor.min(40)),
    }
}

/// An index as uv's settings have it.
pub fn index_table(index: &PythonIndex) -> Value {
    let mut table = Table::new();
    table.extend((!index.name.is_empty()).then(|| ("name".into(), index.name.clone().into())));
    table.insert("url".into(), index.url.clone().into());
    table.insert("default".into(), index.default.into());
    table.insert("explicit".into(), index.explicit.into());
    table.extend(index.format.clone().map(|format| ("format".into(), format.into())));
    table.into()
}

/// Adds to uv's settings what `[python.sdist.NAME]` tables give the builds of metadata.
pub fn add_sdist_settings(config: &mut Table, recipe: &Recipe) -> Result<()> {
    let mut requirements = Table::new();
    let mut variables = Table::new();
    for (name, sdist) in &recipe.manifest.python.sdist {
        requirements.insert(name.to_string(), Value::try_from(&sdist.requirements)?);
        variables.insert(name.to_string(), Value::try_from(&sdist.env)?);
    }
    config.insert("extra-build-dependencies".into(), requirements.into());
    config.insert("extra-build-variables".into(), variables.into());
    Ok(())
}
