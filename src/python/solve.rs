//! A `[python]` table → pins, by asking uv.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use mlstore_store::{Entry, Staging, Store, Tree, files};

use super::failure::explain_failure;
use super::indexes::Indexes;
use super::packages::sdist_template;
use super::provided::Provided;
use super::pylock::Solved;
use super::wheel_name::Interpreter;
use crate::archive;
use crate::catalogue::Catalogue;
use crate::error::{Context, Result, bail};
use crate::model::{Arch, Distribution, Os, PythonPin, PythonPins, Recipe, SdistPins};
use crate::net::Downloader;
use crate::text::Text;

const SCRIPT: &str = r#"XDG_CONFIG_HOME=$PWD/config exec uv pip compile wanted.txt --constraints fixed.txt \
    --overrides replaced.txt --output-file pylock.toml --python python3 \
    --no-python-downloads --no-progress --color never "$@""#;

/// A place where uv can run. It must be a sandbox, because uv may run an sdist's code.
pub trait Uv {
    /// The folder that each run starts in.
    fn folder(&self) -> PathBuf;

    /// The inner error holds what a run that failed has printed.
    fn run(&self, run: UvRun) -> Result<Result<(), String>>;
}

pub struct UvRun {
    /// Bash, which gets `arguments` as its own.
    pub script: &'static str,
    pub arguments: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// Indexes on this machine, which it must be able to read.
    pub local_indexes: Vec<PathBuf>,
}

/// What one run of uv is to solve.
#[derive(Default)]
struct Question {
    wanted: Vec<String>,
    /// These may have no other version.
    fixed: BTreeMap<Distribution, String>,
    /// Requirements that stand in for any others of their names.
    replaced: Vec<String>,
    /// These keep their versions if they can.
    preferred: Vec<PythonPin>,
    flags: Vec<String>,
}

pub struct Solver<'a> {
    pub recipe: &'a Recipe,
    pub provided: &'a Provided,
    pub uv: &'a dyn Uv,
    pub indexes: &'a Indexes<'a>,
    pub downloader: &'a Downloader<'a>,
    pub store: &'a Store,
    pub catalogue: &'a Catalogue,
}

impl Solver<'_> {
    /// Stays with the `earlier` versions where it can.
    pub fn solve(&self, earlier: &PythonPins) -> Result<PythonPins> {
        let python = &self.recipe.manifest.python;
        let mut question = Question {
            wanted: python.requirements.iter().map(ToString::to_string).collect(),
            fixed: self.provided.distributions.clone(),
            preferred: earlier.files.clone(),
            flags: python.no_binary.iter().map(|name| format!("--no-binary={name}")).collect(),
            ..Question::default()
        };
        for (name, other) in python.replace.get(&self.recipe.spec.platform).into_iter().flatten() {
            // A marker that never holds is how uv is told to drop a requirement.
            question.replaced.push(match other.name == *name {
                true => other.to_string(),
                false => format!("{name}; python_version < '0'"),
            });
            question.wanted.push(other.to_string());
        }
        let mut pins = PythonPins::default();
        for solved in self.ask(&question)? {
            if !self.provided.distributions.contains_key(&solved.name) {
                let may_be_wheel = !python.no_binary.contains(&solved.name);
                pins.files.push(solved.pin(&self.interpreter(), may_be_wheel, self.indexes)?);
            }
        }
        for pin in pins.files.iter().filter(|pin| !pin.is_wheel()) {
            let before = earlier.sdist.get(&pin.name).cloned().unwrap_or_default();
            let tools = self
                .build_requirements(pin, &pins.files, before.requirements)
                .context(|| format!("the build requirements of `{}`", pin.file))?;
            pins.sdist.insert(pin.name.clone(), tools);
        }
        Ok(pins)
    }

    fn interpreter(&self) -> Interpreter {
        let minor = self.provided.version.split('.').nth(1).and_then(|minor| minor.parse().ok());
        Interpreter {
            minor: minor.unwrap_or_default(),
            free_threaded: false,
            target: self.recipe.target(),
        }
    }

    fn build_requirements(
        &self,
        sdist: &PythonPin,
        solution: &[PythonPin],
        preferred: Vec<PythonPin>,
    ) -> Result<SdistPins> {
        let staging = self.store.stage()?;
        let file = self.downloader.fetch(&sdist.download().unwrap(), None)?;
        let tree = archive::unpack(&file, &staging)?.context(|| "it is no archive")?;
        let crates = tree.files().any(|(path, _)| path.file_name() == "Cargo.toml");

        let template = sdist_template(self.catalogue, self.recipe.spec.platform, crates)?;
        let settings = self.recipe.manifest.python.sdist.get(&sdist.name);
        let extra = settings.into_iter().flat_map(|settings| &settings.requirements);
        let ours = template.python.requirements.iter().chain(extra);
        let mut wanted: Vec<_> = ours.map(ToString::to_string).collect();
        wanted.extend(declared_build_requirements(&tree, &staging)?);

        // It is compiled against the versions that it will run with, if it accepts them.
        let mut fixed = self.provided.distributions.clone();
        fixed.extend(solution.iter().map(|pin| (pin.name.clone(), pin.version.clone())));
        let flags = vec!["--only-binary=:all:".into()];
        let question = Question { wanted, fixed, preferred, flags, ..Question::default() };
        let solved = match self.ask(&question) {
            Ok(solved) => solved,
            Err(_) => self.ask(&Question { fixed: BTreeMap::new(), ..question })?,
        };
        let pin = |solved: &Solved| solved.pin(&self.interpreter(), true, self.indexes);
        Ok(SdistPins {
            requirements: solved.iter().map(pin).collect::<Result<_>>()?,
            crates,
            pure: false,
        })
    }

    fn ask(&self, question: &Question) -> Result<Vec<Solved>> {
        let folder = self.uv.folder();
        question.write_to(&folder)?;
        if let Err(output) = self.uv.run(self.command(question)?)? {
            return Err(explain_failure(&output, self.recipe.spec.platform));
        }
        let answer = folder.join("pylock.toml");
        // An sdist's code has run here, and may have left a link.
        if !fs_err::symlink_metadata(&folder)?.is_dir()
            || !fs_err::symlink_metadata(&answer)?.is_file()
        {
            bail!("uv's answer is no plain file");
        }
        Solved::all(&fs_err::read_to_string(answer)?)
    }

    fn command(&self, question: &Question) -> Result<UvRun> {
        let access = self.indexes.for_uv()?;
        let local_indexes = access.readable;
        let mut env = access.env;
        let config = self.uv.folder().join("config");
        files::write_unflushed(&config.join("uv/uv.toml"), access.config.to_string().as_bytes())?;
        env.insert("MACOSX_DEPLOYMENT_TARGET".into(), self.recipe.target().min_os);
        let arguments =
            [self.target_flags(), question.flags.clone(), vec!["--quiet".into()]].concat();
        Ok(UvRun { script: SCRIPT, arguments, env, local_indexes })
    }

    fn target_flags(&self) -> Vec<String> {
        let target = self.recipe.target();
        let processor = if target.platform.arch == Arch::Arm64 { "aarch64" } else { "x86_64" };
        let system = match target.platform.os {
            Os::Darwin => "apple-darwin".into(),
            Os::Linux => format!("manylinux_{}", target.min_os.replace('.', "_")),
        };
        let mut flags = vec![
            format!("--python-platform={processor}-{system}"),
            format!("--python-version={}", self.provided.version),
        ];
        if let Some(day) = self.recipe.manifest.python.exclude_newer.clone() {
            // With a day alone, uv would go by this machine's time zone.
            flags.push(format!("--exclude-newer={}T23:59:59Z", String::from(day)));
        }
        flags
    }
}

impl Question {
    /// Makes `folder` hold the files that `SCRIPT` names, and nothing else.
    fn write_to(&self, folder: &Path) -> Result<()> {
        let fixed = self.fixed.iter().map(|(name, version)| format!("{name}=={version}\n"));
        // uv prefers the versions that its output file has already.
        let entry = |pin: &PythonPin| {
            format!("{{ name = \"{}\", version = {:?} }},", pin.name, pin.version)
        };
        let packages: String = self.preferred.iter().map(entry).collect();
        let pylock =
            format!("lock-version = \"1.0\"\ncreated-by = \"mlstore\"\npackages = [{packages}]");
        files::remove(folder)?;
        files::create_folder(folder)?;
        fs_err::write(folder.join("wanted.txt"), self.wanted.join("\n"))?;
        fs_err::write(folder.join("fixed.txt"), fixed.collect::<String>())?;
        fs_err::write(folder.join("replaced.txt"), self.replaced.join("\n"))?;
        Ok(fs_err::write(folder.join("pylock.toml"), pylock)?)
    }
}

/// `build-system.requires` of the `pyproject.toml` at the top of an sdist.
fn declared_build_requirements(sdist: &Tree, staging: &Staging) -> Result<Vec<String>> {
    let is_project =
        |path: &str| path.split_once('/').is_some_and(|(_, rest)| rest == "pyproject.toml");
    let Some((_, Entry::File(blob))) = sdist.iter().find(|(path, _)| is_project(path.as_str()))
    else {
        return Ok(Vec::new());
    };
    let table: toml::Table = Text::new("pyproject.toml".into(), &staging.read(blob)?)?.toml()?;
    let listed = table.get("build-system").and_then(|system| system.get("requires")?.as_array());
    Ok(listed.into_iter().flatten().filter_map(|value| value.as_str().map(String::from)).collect())
}
