//! The wheels that an sdist, a commit or a folder is built with.

use mlstore_store::relocate::PLACEHOLDER;
use mlstore_store::{Entry, Staging, Tree};

use super::packages::sdist_template;
use super::places::Places;
use super::solve::{Problem, Solver, read_answer};
use super::uv::Question;
use crate::archive::Unpacker;
use crate::error::{Result, WithContext};
use crate::model::{Manifest, PinOrigin, PythonPin, Revision, SdistPins};
use crate::project::{PyProject, sources as project_sources};

/// Asks the build back end what it needs beyond what the sdist declares.
const ASK_BACK_END: &str = r#"uv venv --quiet --python "$(command -v python3)" tools
uv pip install --quiet --python tools --requirements wanted.txt
exec tools/bin/python -c 'import build, sys
asked = build.ProjectBuilder(sys.argv[1]).get_requires_for_build("wheel")
open("asked.txt", "w").write("\n".join(sorted(asked)))' "$@""#;

impl Solver<'_> {
    pub(super) fn build_requirements(
        &self,
        sdist: &PythonPin,
        solution: &[PythonPin],
    ) -> Result<SdistPins> {
        let Problem { recipe, provided, earlier, .. } = self.problem;
        let staging = self.store.stage()?;
        let tree = self.sources_of(sdist, &staging)?;
        let mut pins = self.compilers_for(sdist, &tree);
        if pins.rust {
            self.pin_crates(sdist, &tree, &staging, &mut pins)?;
        }
        let template =
            sdist_template(self.catalogue, recipe.spec.platform, &pins, Revision::NEWEST)?;
        let settings = recipe.manifest.python.sdist.get(&sdist.name);
        let extra = settings.into_iter().flat_map(|settings| &settings.requirements);
        let ours = template.python.requirements.iter().chain(extra);
        let mut wanted: Vec<_> = ours.map(ToString::to_string).collect();
        wanted.extend(self.declared_and_asked(sdist, &tree, &staging, &template, &wanted)?);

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
    fn compilers_for(&self, sdist: &PythonPin, tree: &Tree) -> SdistPins {
        let Problem { recipe, earlier, .. } = self.problem;
        let name = &sdist.name;
        if recipe.manifest.python.sdist.get(name).is_some_and(|settings| settings.pure) {
            return SdistPins { pure: true, ..SdistPins::default() };
        }
        let paths = || tree.files().map(|(path, _)| path);
        let code = paths().find(|path| project_sources::is_compiled(path.as_ref()));
        let is_folder = matches!(sdist.origin, PinOrigin::Folder { .. });
        let had_compiler = earlier.sdist.get(name).is_some_and(|pins| !pins.pure);
        // A repository often has native code that is no part of its Python package.
        if let Some(path) = code.filter(|_| is_folder && !had_compiler) {
            self.downloader.reporter.note(&format!(
                "the build of {name} gets a compiler for {}, because of `{path}`; if it compiles \
                 nothing, set `pure = true` under `[python.sdist.{name}]`",
                recipe.spec.platform
            ));
        }
        let is_published = !is_folder && !matches!(sdist.origin, PinOrigin::Git(_));
        SdistPins {
            rust: paths().any(|path| path.file_name() == "Cargo.toml"),
            pure: !is_published && code.is_none(),
            ..SdistPins::default()
        }
    }

    fn sources_of(&self, pin: &PythonPin, staging: &Staging) -> Result<Tree> {
        if let PinOrigin::Folder { path, .. } = &pin.origin {
            let project = self.problem.recipe.folder.clone().unwrap_or_default();
            return project_sources::stage_all(&project_sources::locate(&project, path)?, staging);
        }
        let download = pin.download().context(|| "it has no address")?;
        let file = self.downloader.fetch(&download, None)?;
        Unpacker::unpack(&file, &download.name, staging, 1, &|_| true)?
            .context(|| "it is no archive")
    }

    /// What its `pyproject.toml` declares, and what its back end then asks for.
    fn declared_and_asked(
        &self,
        sdist: &PythonPin,
        tree: &Tree,
        staging: &Staging,
        template: &Manifest,
        ours: &[String],
    ) -> Result<Vec<String>> {
        let inner = match &sdist.origin {
            PinOrigin::Git(git) => git.folder.as_str(),
            _ => ".",
        };
        let mut declared = match tree.resolve(&format!("{inner}/pyproject.toml")) {
            Some((_, Entry::File(blob))) => PyProject::build_requirements(&staging.read(blob)?)?,
            _ => Vec::new(),
        };
        let (mut run, folder, _) = self.start_run(ASK_BACK_END)?;
        staging.check_out(tree, &folder.join("sdist"), PLACEHOLDER)?;
        fs_err::write(folder.join("wanted.txt"), [ours, &declared].concat().join("\n"))?;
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
            Ok(()) => declared.extend(read_answer(&folder, "asked.txt")?.lines().map(String::from)),
            Err(output) => self.downloader.reporter.warn(&format!(
                "the build back end of {} could not say what it needs, so only what is declared is \
                 locked\n  | {}\nhint: it may be too old for this Python; if it only lacks a \
                 package, add that to `[python.sdist.{}] requirements`",
                sdist.description(),
                last_error(&output),
                sdist.name,
            )),
        }
        Ok(declared)
    }
}

fn last_error(output: &str) -> &str {
    let mut lines = output.trim().lines();
    lines.clone().rfind(|line| line.contains("Error")).or(lines.next_back()).unwrap_or_default()
}
