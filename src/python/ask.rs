//! One question to uv: it locks a copy of the project, and lists what the project gets of that.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use mlstore_store::{Digest, files};
use toml::Table;

use super::additions::{self, Additions, GROUP};
use super::places::{self, Places};
use super::pylock::Solved;
use super::question::{Answer, Question};
use super::solve::{Problem, Solver};
use super::uv::{self, Builds, UV_BUILDS, UvRun};
use super::uv_lock::UvLock;
use crate::error::{Result, bail};
use crate::paths::without_dots;
use crate::project::Workspace;
use crate::words;

/// Takes the folders of the project and of its `uv.lock`, flags for `lock`, `--`, and those for
/// `export`.
const LOCK: &str = r#"top=$PWD root=$2 flags=()
cd "$1" && shift 2
while [ "$1" != -- ]; do flags+=("$1"); shift; done
shift
export UV_PYTHON=$(command -v python3)
# A setting such as `no-cache` moves the builds, and with them what stops them in a kept cache.
if [ -n "$blocker" ] && [ "$(uv cache dir 2> /dev/null)" != "$UV_CACHE_DIR" ]; then
  echo "uv would pass by $blocker"
  exit 1
fi
# Unless it is told so, git takes no branch from a shallow clone. And it copies only the branches
# of one, while uv keeps its commits under other names.
if git=$(command -v git); then
  mkdir -p ~/bin
  printf '#!/bin/sh\n[ "$1" != fetch ] || { shift; set -- fetch --update-shallow "$@"; }
    [ "$1" != clone ] || { shift; set -- clone -c "remote.origin.fetch=+refs/*:refs/all/*" "$@"; }
    exec "%s" "$@"' "$git" > ~/bin/git
  chmod +x ~/bin/git
  PATH=~/bin:$PATH
fi
if [ -s "$top/folders.txt" ]; then
  uv add --quiet --frozen --no-workspace --group mlstore --requirements "$top/folders.txt"
fi
uv lock "${flags[@]}"
cp "$root/uv.lock" "$top/locked"
# The export would download each file that has no hash, for all platforms. A blank one stops that.
sed -E '/^(sdist = | +)\{ (url|path) = /{/hash = /!s/ \}(,?)$/, hash = "md5:00000000000000000000000000000000" }\1/;}' \
  "$top/locked" > "$root/uv.lock"
exec uv export --quiet --frozen --format pylock.toml --output-file "$top/pylock.toml" "$@""#;

/// uv says this of the projects that mlstore makes up.
const OWN_WARNING: &str = "No `requires-python` value found";
/// And this of the settings that mlstore adds, where a `uv.toml` lies beside them.
const OF_OUR_TABLE: &str = "fields from `[tool.uv]` will be ignored";

impl Solver<'_> {
    pub(super) fn warn_once(&self, text: &str) {
        if self.problem.memory.warnings.borrow_mut().insert(text.into()) {
            self.downloader.reporter.warn(text);
        }
    }

    /// Empties uv's folder, where an sdist's code may have left anything, and gives a run that
    /// reaches the indexes.
    pub(super) fn start_run(&self, script: &'static str) -> Result<(UvRun, PathBuf, PathBuf)> {
        self.start_run_with(script, self.indexes.named())
    }

    /// `named` are the indexes that uv finds in no `pyproject.toml`.
    fn start_run_with<'i>(
        &self,
        script: &'static str,
        named: impl Iterator<Item = &'i crate::model::PythonIndex>,
    ) -> Result<(UvRun, PathBuf, PathBuf)> {
        let (folder, seen) = self.uv.folder()?;
        files::remove(&folder)?;
        let mut access = self.indexes.for_uv()?;
        additions::list_at(&mut access.config, "index")
            .splice(..0, named.map(additions::index_table));
        uv::add_sdist_settings(&mut access.config, self.problem.recipe)?;
        let config = places::without_logins(&access.config);
        files::write_unflushed(&folder.join("config/uv/uv.toml"), config.as_bytes())?;
        let settings = [
            ("XDG_CONFIG_HOME", seen.join("config").display().to_string()),
            ("MACOSX_DEPLOYMENT_TARGET", self.problem.recipe.target().min_os),
            ("UV_PYTHON_DOWNLOADS", "never".into()),
            ("UV_NO_PROGRESS", "1".into()),
            ("UV_NO_WRAP", "1".into()),
            ("NO_COLOR", "1".into()),
        ];
        let env = BTreeMap::from(settings.map(|(name, value)| (name.into(), value)));
        let (indexes, readable) = (access.indexes, access.readable);
        Ok((UvRun { script, env, indexes, readable, ..UvRun::default() }, folder, seen))
    }

    /// The inner error is what uv has printed in failing.
    pub(super) fn ask(&self, question: &Question) -> Result<Result<Answer, String>> {
        let Problem { recipe, pyproject, memory, .. } = self.problem;
        let python = &recipe.manifest.python;
        let own = pyproject.filter(|_| !question.is_for_build).map(|file| &file.folder);
        let whole = self.workspace.filter(|_| question.additions.is_none());
        let whole = whole.map(|workspace| &workspace.root.folder);
        // A lock for every platform serves each of them, whichever has asked first.
        let narrow = whole.is_none().then(|| (question, self.markers.only_here(), &recipe.folder));
        let about = own.map(|own| (own, &python.groups, &python.extras));
        let indexes = Vec::from_iter(self.indexes.named());
        let key = Digest::of(serde_json::to_vec(&(narrow, about, indexes, &python.sdist))?);
        if let Some(known) = memory.answers.borrow().get(&key) {
            return Ok(known.clone());
        }
        let locked = whole.and_then(|root| memory.locks.borrow().get(root).cloned());
        let mut question = locked.unwrap_or(question.clone());
        let mut outcome = self.ask_each_way(&question)?;

        // A version that is made up will not do if another package has a say in it.
        let made_up = self.places.with_dynamic_versions();
        let is_in_doubt = match &outcome {
            _ if question.has_real_versions || question.is_for_build => false,
            Ok(answer) => UvLock::of_answer(&answer.lock)?.has_foreign_user_of(&made_up),
            Err(output) => made_up.iter().any(|name| output.contains(&name.to_string())),
        };
        if is_in_doubt {
            question.has_real_versions = true;
            outcome = self.ask_each_way(&question)?.or_else(|output| outcome.and(Err(output)));
        }
        if let (Some(root), Ok(answer)) = (whole, &outcome) {
            question.start = Some(answer.lock.clone());
            memory.locks.borrow_mut().insert(root.clone(), question);
        }
        memory.answers.borrow_mut().insert(key, outcome.clone());
        Ok(outcome)
    }

    /// Tries the quickest way first. What `[python.sdist.NAME]` tables name can be large, so it
    /// comes only for a build that fails without it.
    fn ask_each_way(&self, question: &Question) -> Result<Result<Answer, String>> {
        match self.ask_once(question, Builds::Refused)? {
            Err(output) if output.contains(UV_BUILDS) => {}
            outcome => return Ok(outcome),
        }
        let mut tables = self.problem.recipe.manifest.python.sdist.values();
        let has_tools = tables.any(|sdist| sdist.deps != Default::default());
        match self.ask_once(question, Builds::Allowed)? {
            Err(output) if has_tools && output.contains("Failed to build") => {
                self.ask_once(question, Builds::WithTools)
            }
            outcome => Ok(outcome),
        }
    }

    fn ask_once(&self, question: &Question, builds: Builds) -> Result<Result<Answer, String>> {
        let Problem { recipe, pyproject, earlier, upgraded, .. } = self.problem;
        let python = &recipe.manifest.python;
        let project = pyproject.zip(self.workspace).filter(|_| !question.is_for_build);
        let own_indexes = question.additions.iter().flat_map(|additions| &additions.indexes);
        let (mut run, folder, seen) = match project {
            Some(_) => self.start_run_with(LOCK, own_indexes)?,
            None => self.start_run(LOCK)?,
        };
        run.builds = builds;
        let mut kept = earlier.files.clone();
        kept.retain(|pin| !upgraded.contains(&pin.name));
        let wanted = question.additions.iter().flat_map(|additions| &additions.wanted);
        let places = if question.is_for_build { &Places::default() } else { self.places };
        places.hand_over(
            (&folder, &seen),
            &kept,
            self.downloader,
            question.has_real_versions,
            &mut run,
        )?;

        let own = recipe.folder.clone().unwrap_or_default();
        let of_folder = |line: &String| {
            let path = additions::folder_in(line)?;
            let copy = places::copy_of(&without_dots(&own.join(&path)), &seen);
            Some(line.replacen(&path, url::Url::from_file_path(copy).ok()?.as_str(), 1) + "\n")
        };
        let mut folders = String::from_iter(wanted.filter_map(of_folder));
        // Only its build can tell the name of such a project.
        if let Some((file, _)) =
            project.filter(|(file, all)| !all.is_for_uv() && file.name().is_none())
        {
            let url = url::Url::from_file_path(places::copy_of(&file.folder, &seen)).ok();
            folders.extend(url.map(|url| format!("-e {url}[{}]\n", python.extras.join(","))));
        }
        fs_err::write(folder.join("folders.txt"), folders)?;
        let inside = |real: Option<&PathBuf>, top: &Path| {
            real.map_or(top.join("own"), |real| places::copy_of(real, top))
        };
        let root = project.map(|(_, workspace)| &workspace.root.folder);
        let start = project.map(|(file, _)| &file.folder);
        run.arguments.extend([start, root].map(|real| inside(real, &seen).display().to_string()));
        if let Some(additions) = &question.additions {
            additions.installed.iter().try_for_each(|it| it.write_stand_in(&folder))?;
            let workspace = project.map(|(_, workspace)| workspace);
            self.write_additions(
                additions,
                workspace,
                question.has_real_versions,
                (&folder, &seen),
            )?;
            run.arguments.extend(additions.flags.iter().cloned());
        }
        let lock = inside(root, &folder).join("uv.lock");
        files::remove(&lock)?;
        question.start.iter().try_for_each(|text| fs_err::write(&lock, text))?;
        run.arguments.push("--".into());
        run.arguments.extend(question.additions.as_ref().map(|_| format!("--group={GROUP}")));
        if let Some((_, workspace)) = project {
            run.arguments.extend(python.groups.as_ref().map(|_| "--no-default-groups".into()));
            run.arguments.extend(python.groups.iter().flatten().map(|it| format!("--group={it}")));
            let extras = python.extras.iter().filter(|_| workspace.is_for_uv());
            run.arguments.extend(extras.map(|name| format!("--extra={name}")));
        }

        let copies = places::copy_of("/".as_ref(), &seen).display().to_string();
        let with_real_paths = |output: String| output.replace(copies.trim_end_matches('/'), "");
        let output = match self.uv.run(run)? {
            Ok(output) => with_real_paths(output),
            Err(output) => {
                let output = with_real_paths(output);
                let lines = output.lines().filter(|line| {
                    !line.starts_with("Using CPython") && !line.contains(OWN_WARNING)
                });
                return Ok(Err(Vec::from_iter(lines).join("\n")));
            }
        };
        let is_about_ours = |text: &str| {
            text.starts_with(OWN_WARNING)
                || question.additions.is_some() && text.contains(OF_OUR_TABLE)
        };
        for warning in warnings_in(&output).iter().filter(|warning| !is_about_ours(warning)) {
            self.warn_once(&format!("uv: {}", words::hide_passwords(&words::printable(warning))));
        }
        let packages = Solved::all(&read_answer(&folder, "pylock.toml")?, &seen)?;
        Ok(Ok(Answer { lock: read_answer(&folder, "locked")?, packages }))
    }

    /// With no workspace, it makes up a project that has nothing else.
    fn write_additions(
        &self,
        additions: &Additions,
        workspace: Option<&Workspace>,
        has_real_versions: bool,
        (folder, seen): (&Path, &Path),
    ) -> Result<()> {
        let marker = self.markers.only_here();
        let Some((own, workspace)) = self.problem.pyproject.zip(workspace) else {
            let mut file = Table::new();
            additions::table_at(&mut file, &["tool", "uv", "workspace"]);
            additions.write_to_root(&mut file, &marker, seen);
            additions.write_to_any(&mut file);
            additions.write_to_own(&mut file);
            return places::write_pyproject(file, &folder.join("own"));
        };
        let python = &self.problem.recipe.manifest.python;
        for project in workspace.projects() {
            let mut file = places::table_of(project, has_real_versions);
            if project.folder == workspace.root.folder {
                additions.write_to_root(&mut file, &marker, seen);
            }
            additions.write_to_any(&mut file);
            if project.folder == own.folder {
                let groups = python.groups.clone().unwrap_or_else(|| own.default_groups());
                let chosen = (&groups[..], &python.extras[..]);
                for tracer in additions.silence_unused(&mut file, chosen, seen) {
                    tracer.write_stand_in(folder)?;
                }
                additions.write_to_own(&mut file);
            }
            // To uv it is then only a list of groups, so one of them asks for the package.
            if let Some(name) = project.name().filter(|_| !workspace.is_for_uv()) {
                let groups = additions::table_at(&mut file, &["dependency-groups"]);
                additions::list_at(groups, GROUP)
                    .push(format!("{name}[{}]", python.extras.join(",")).into());
                let source =
                    additions::table_at(&mut file, &["tool", "uv", "sources", &name.to_string()]);
                source.extend([("path".into(), ".".into()), ("editable".into(), true.into())]);
            }
            places::write_pyproject(file, &places::copy_of(&project.folder, folder))?;
        }
        Ok(())
    }
}

/// Each with the lines of its list, if it has one.
fn warnings_in(output: &str) -> Vec<String> {
    let goes_on = |line: &&str| line.starts_with(['-', ' ']);
    let lines = Vec::from_iter(output.lines());
    let warning = |(at, line): (usize, &&str)| {
        let rest = lines[at + 1..].iter().copied().take_while(goes_on);
        Some(Vec::from_iter([line.strip_prefix("warning: ")?].into_iter().chain(rest)).join("\n"))
    };
    lines.iter().enumerate().filter_map(warning).collect()
}

/// An sdist's code has run in `folder`, and may have left a link.
pub(super) fn read_answer(folder: &Path, name: &str) -> Result<String> {
    let answer = folder.join(name);
    if !fs_err::symlink_metadata(folder)?.is_dir() || !fs_err::symlink_metadata(&answer)?.is_file()
    {
        bail!("uv's answer is no plain file");
    }
    Ok(fs_err::read_to_string(answer)?)
}
