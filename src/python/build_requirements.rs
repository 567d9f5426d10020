//! The wheels that an sdist, a commit or a folder is built with.

use mlstore_store::relocate::PLACEHOLDER;
use mlstore_store::{Entry, Staging, Tree};

use super::packages::sdist_template;
use super::places::{Places, outer_top};
use super::solve::{Problem, Solver, read_answer};
use super::uv::Question;
use crate::archive::Unpacker;
use crate::error::{Result, WithContext};
use crate::model::{Manifest, PinOrigin, PythonPin, Requirement, Revision, SdistPins};
use crate::paths::relative;
use crate::project::{BuildFiles, PyProject, Sources, file_kinds};

/// Asks the build back end what it needs beyond what the sdist declares.
const ASK_BACK_END: &str = r#"uv venv --quiet --python "$(command -v python3)" tools
uv pip install --quiet --python tools --requirements wanted.txt
exec tools/bin/python -c 'import build, sys
asked = build.ProjectBuilder(sys.argv[1]).get_requires_for_build("wheel")
open("asked.txt", "w").write("\n".join(sorted(asked)))' "$@""#;

/// The sources of a distribution that is built.
struct Unpacked {
    tree: Tree,
    /// The folder in `tree` that it is built in.
    inner: String,
    /// Where `tree` lies, from the project, if that is above the distribution's folder.
    top: Option<String>,
}

fn is_own_code(pin: &PythonPin) -> bool {
    matches!(pin.origin, PinOrigin::Folder { .. } | PinOrigin::Git(_))
}

impl Solver<'_> {
    pub(super) fn build_requirements(
        &self,
        sdist: &PythonPin,
        solution: &[PythonPin],
    ) -> Result<SdistPins> {
        let Problem { recipe, provided, earlier, .. } = self.problem;
        let staging = self.store.stage()?;
        let Unpacked { tree, inner, top } = self.sources_of(sdist, &staging)?;
        let read = |name: &str| match tree.resolve(&format!("{inner}/{name}")) {
            Some((_, Entry::File(blob))) => staging.read(blob).ok(),
            _ => None,
        };
        let declared = read("pyproject.toml").map(|text| PyProject::build_requirements(&text));
        let declared = declared.transpose()?.unwrap_or_default();
        let build_files = BuildFiles::of(read);
        let mut pins =
            SdistPins { top, ..self.compilers_for(sdist, &tree, &build_files, &declared)? };
        // A published sdist has its version and its files settled.
        pins.git = is_own_code(sdist) && build_files.asks_git();
        if pins.rust {
            self.pin_crates(sdist, &tree, &staging, &mut pins)?;
        }
        let template =
            sdist_template(self.catalogue, recipe.spec.platform, &pins, Revision::NEWEST)?;
        let settings = recipe.manifest.python.sdist.get(&sdist.name);
        let extra = settings.into_iter().flat_map(|settings| &settings.requirements);
        let ours = template.python.requirements.iter().chain(extra);
        let mut wanted: Vec<_> = ours.map(ToString::to_string).collect();
        wanted.extend(declared);
        wanted.extend(self.asked(sdist, (&tree, &inner), &staging, &template, &wanted)?);

        // It is compiled against the versions that it will run with, if it accepts them.
        let is_from_index = |pin: &&PythonPin| pin.is_wheel() && pin.is_from_index();
        let beside = solution.iter().filter(is_from_index).map(|pin| (&pin.name, &pin.version));
        let beside = provided.distributions.iter().chain(beside);
        let before = earlier.sdist.get(&sdist.name).map_or(&[][..], |pins| &pins.requirements);
        let free = Question {
            wanted,
            preferred: before.iter().map(|pin| (pin.name.clone(), pin.version.clone())).collect(),
            flags: vec!["--only-binary=:all:".into()],
            ..Question::default()
        };
        let constraints = beside.map(|(name, version)| format!("{name}=={version}")).collect();
        let fixed = Question { constraints, installed: self.installed, ..free.clone() };
        let solved = match self.ask(&fixed, &Places::default(), None) {
            Ok(solved) => solved.into_iter().filter(|it| !self.is_installed(&it.name)).collect(),
            Err(_) => self.ask(&free, &Places::default(), None)?,
        };
        for tool in solved {
            pins.requirements.push(tool.pin(&self.interpreter(), true, self.indexes, before)?);
        }
        Ok(pins)
    }

    /// Pins with no requirements yet, which say what compilers its build gets.
    fn compilers_for(
        &self,
        sdist: &PythonPin,
        tree: &Tree,
        build_files: &BuildFiles,
        declared: &[String],
    ) -> Result<SdistPins> {
        let recipe = self.problem.recipe;
        let pure = SdistPins { pure: true, ..SdistPins::default() };
        let template =
            sdist_template(self.catalogue, recipe.spec.platform, &pure, Revision::NEWEST)?;
        let compiles_nothing = |text: &String| {
            let listed = &template.python.constraints;
            text.parse()
                .is_ok_and(|it: Requirement| listed.iter().any(|other| other.name == it.name))
        };
        let paths = || tree.files().map(|(path, _)| path);
        // A repository often has native code that is no part of its Python package.
        let may_compile = paths().any(|path| file_kinds::is_compiled(path.as_ref()))
            && (build_files.has_own_steps() || !declared.iter().all(compiles_nothing));
        let is_set = recipe.manifest.python.sdist.get(&sdist.name).is_some_and(|it| it.pure);
        if is_set || is_own_code(sdist) && !may_compile {
            return Ok(pure);
        }
        let rust = paths().any(|path| path.file_name() == "Cargo.toml");
        Ok(SdistPins { rust, ..SdistPins::default() })
    }

    fn sources_of(&self, pin: &PythonPin, staging: &Staging) -> Result<Unpacked> {
        let mut inner = ".".to_string();
        if let PinOrigin::Folder { path, .. } = &pin.origin {
            let project = self.problem.recipe.folder.clone().unwrap_or_default();
            let mut sources = Sources::in_project(&project, path)?;
            let outer = outer_top(&sources, BuildFiles::in_folder(&sources.top).asks_git());
            if let Some(outer) = &outer {
                inner = relative(outer, &sources.top);
                sources = Sources::at(outer)?;
            }
            let project = fs_err::canonicalize(project)?;
            let top = outer.map(|outer| relative(&project, &outer));
            return Ok(Unpacked { tree: sources.stage(staging)?, inner, top });
        } else if let PinOrigin::Git(git) = &pin.origin {
            inner = git.folder.clone();
        }
        let download = pin.download().context(|| "it has no address")?;
        let file = self.downloader.fetch(&download, None)?;
        let tree = Unpacker::unpack(&file, &download.name, staging, 1, &|_| true)?;
        Ok(Unpacked { tree: tree.context(|| "it is no archive")?, inner, top: None })
    }

    /// What its back end asks for, once it has what is `wanted`.
    fn asked(
        &self,
        sdist: &PythonPin,
        (tree, inner): (&Tree, &str),
        staging: &Staging,
        template: &Manifest,
        wanted: &[String],
    ) -> Result<Vec<String>> {
        let (mut run, folder, _) = self.start_run(ASK_BACK_END)?;
        staging.check_out(tree, &folder.join("sdist"), PLACEHOLDER)?;
        fs_err::write(folder.join("wanted.txt"), wanted.join("\n"))?;
        let python = &self.problem.recipe.manifest.python;
        let mut script = template.build.clone().unwrap_or_default();
        if let Some(settings) = python.sdist.get(&sdist.name) {
            script.env.extend(settings.env.clone());
        }
        script.pretend_version(&sdist.version)?;
        run.env.extend(script.env.into_iter().map(|(name, value)| (name.into(), value)));
        let day = python.exclude_newer.clone().map(String::from);
        run.env.extend(day.map(|day| ("UV_EXCLUDE_NEWER".into(), format!("{day}T23:59:59Z"))));
        run.arguments.push(format!("sdist/{inner}"));
        match self.uv.run(run)? {
            Ok(()) => {
                return Ok(read_answer(&folder, "asked.txt")?.lines().map(String::from).collect());
            }
            Err(output) => self.downloader.reporter.warn(&format!(
                "the build back end of {} could not say what it needs, so only what is declared is \
                 locked\n  | {}\nhint: it may be too old for this Python; if it only lacks a \
                 package, add that to `[python.sdist.{}] requirements`",
                sdist.description(),
                last_error(&output),
                sdist.name,
            )),
        }
        Ok(Vec::new())
    }
}

fn last_error(output: &str) -> &str {
    let mut lines = output.trim().lines();
    lines.clone().rfind(|line| line.contains("Error")).or(lines.next_back()).unwrap_or_default()
}
