//! The wheels that an sdist, a commit or a folder is built with.

use std::collections::BTreeMap;

use mlstore_store::relocate::PLACEHOLDER;
use mlstore_store::{Digest, Entry, Staging, Tree};

use super::ask::read_answer;
use super::build_settings::BuildSettings;
use super::build_tools::Needs;
use super::folders::outer_top;
use super::packages::sdist_template;
use super::solve::{Problem, Solver};
use crate::archive::Unpacker;
use crate::error::{Result, WithContext};
use crate::model::{
    Distribution, PinOrigin, PythonPin, Requirement, Revision, Script, SdistPins, python_series,
};
use crate::paths::relative;
use crate::project::{BuildFiles, PyProject, Sources, Workspace, file_kinds};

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
        let Problem { recipe, provided, memory, .. } = self.problem;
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
        let of_uv = self.workspace.map(Workspace::settings).transpose()?.unwrap_or_default();
        let of_uv = BuildSettings::of(&sdist.name, &of_uv)?;
        pins.env = of_uv.env.clone();
        wanted.extend(declared.iter().chain(&of_uv.requirements).cloned());
        let beside = self.versions_beside(solution);
        wanted.extend(beside.keys().filter(|_| of_uv.is_unisolated).map(ToString::to_string));

        let mut script = template.build.unwrap_or_default();
        script.env.extend(
            pins.env.clone().into_iter().chain(settings.into_iter().flat_map(|it| it.env.clone())),
        );
        let series = python_series(&provided.version);
        let key =
            Digest::of(serde_json::to_vec(&(tree.digest(), &inner, &wanted, &script, series))?);
        let known = memory.asked.borrow().get(&key).cloned();
        let ask = || self.asked(sdist, (&tree, &inner), &staging, script, &wanted, &beside);
        let asked = known.map_or_else(ask, Ok)?;
        wanted.extend(asked.iter().cloned());
        // What a published sdist's back end asks for may write the code that it then compiles.
        if !is_own_code(sdist) && !self.compile_nothing(&asked)? {
            pins.pure = settings.is_some_and(|it| it.pure);
        }
        memory.asked.borrow_mut().insert(key, asked);
        self.pin_tools(&Needs { sdist, solution, wanted, settings: &of_uv }, &mut pins)?;
        Ok(pins)
    }

    /// Whether none of these build requirements is known to compile.
    fn compile_nothing(&self, requirements: &[String]) -> Result<bool> {
        let pure = SdistPins { pure: true, ..SdistPins::default() };
        let platform = self.problem.recipe.spec.platform;
        let listed =
            sdist_template(self.catalogue, platform, &pure, Revision::NEWEST)?.python.constraints;
        let is_listed = |it: Requirement| listed.iter().any(|other| other.name == it.name);
        Ok(requirements.iter().all(|text| text.parse().is_ok_and(is_listed)))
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
        let paths = || tree.files().map(|(path, _)| path);
        let has_code = paths().any(|path| file_kinds::is_compiled(path.as_ref()));
        let has_compiling_tools = !self.compile_nothing(declared)?;
        let may_compile = match is_own_code(sdist) {
            // A repository often has native code that is no part of its Python package.
            true => has_code && (build_files.has_own_steps() || has_compiling_tools),
            false => has_code || has_compiling_tools,
        };
        if !may_compile || recipe.manifest.python.sdist.get(&sdist.name).is_some_and(|it| it.pure) {
            return Ok(SdistPins { pure: true, ..SdistPins::default() });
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

    /// What its back end asks for once it has what is `wanted`, and what it imports of the
    /// distributions `beside` it without asking.
    fn asked(
        &self,
        sdist: &PythonPin,
        (tree, inner): (&Tree, &str),
        staging: &Staging,
        mut script: Script,
        wanted: &[String],
        beside: &BTreeMap<Distribution, String>,
    ) -> Result<Vec<String>> {
        script.pretend_version(&sdist.version)?;
        let day = self.problem.recipe.manifest.python.exclude_newer.clone().map(String::from);
        let mut imported = Vec::new();
        let output = loop {
            let (mut run, folder, _) = self.start_run(ASK_BACK_END)?;
            staging.check_out(tree, &folder.join("sdist"), PLACEHOLDER)?;
            fs_err::write(folder.join("wanted.txt"), [wanted, &imported].concat().join("\n"))?;
            run.env
                .extend(script.env.iter().map(|(name, value)| (name.to_string(), value.clone())));
            run.env.extend(
                day.iter().map(|it| ("UV_EXCLUDE_NEWER".into(), format!("{it}T23:59:59Z"))),
            );
            run.arguments.push(format!("sdist/{inner}"));
            let Err(output) = self.uv.run(run)? else {
                imported.extend(read_answer(&folder, "asked.txt")?.lines().map(String::from));
                return Ok(imported);
            };
            let missing = output
                .rsplit_once("No module named '")
                .and_then(|(_, rest)| rest.split(['\'', '.']).next());
            let missing = missing.and_then(|module| beside.get_key_value(&module.parse().ok()?));
            match missing.map(|(name, _)| name.to_string()).filter(|name| !imported.contains(name))
            {
                Some(name) => imported.push(name),
                None => break output,
            }
        };
        self.downloader.reporter.warn(&format!(
            "the build back end of {} could not say what it needs, so only what is declared is \
             locked\n  | {}\nhint: it may be too old for this Python; if it only lacks a \
             package, add that to `[python.sdist.{}] requirements`",
            sdist.description(),
            last_error(&output),
            sdist.name,
        ));
        Ok(imported)
    }
}

fn last_error(output: &str) -> &str {
    let mut lines = output.trim().lines();
    lines.clone().rfind(|line| line.contains("Error")).or(lines.next_back()).unwrap_or_default()
}
