//! Locking a `[python]` table with uv. It runs in the sandbox, because it may run an sdist's code.

use std::collections::BTreeMap;

use mlstore_store::{Entry, Scratch, files};

use super::Workshop;
use super::confine::Setting;
use crate::error::{Context, Result, bail};
use crate::fetch::{self, Solved, Target};
use crate::manifest::{Arch, Distribution, Os, PythonPin, PythonPins, Recipe, Script, SdistPins};
use crate::plan::{self, Edge, Given};
use crate::sandbox::{self, Mount};

const SCRIPT: &str = r#"exec uv pip compile wanted.txt --constraints fixed.txt --overrides replaced.txt \
    --output-file pylock.toml --python python3 --no-config --no-progress --color never "$@""#;

struct Solver<'a> {
    workshop: &'a Workshop<'a>,
    recipe: &'a Recipe,
    given: &'a Given,
    target: Target<'a>,
    /// It holds uv's cache, which an sdist could write, so it lasts for one table only.
    top: Scratch,
}

/// One run of uv.
#[derive(Default)]
struct Question {
    wanted: Vec<String>,
    fixed: BTreeMap<Distribution, String>,
    replaced: Vec<String>,
    preferred: Vec<PythonPin>,
    flags: Vec<String>,
}

impl Workshop<'_> {
    /// The plan's roots are uv, then a Python of the given version, both for this machine.
    pub fn solve_python(
        &self,
        recipe: &Recipe,
        given: &Given,
        earlier: Option<&PythonPins>,
    ) -> Result<PythonPins> {
        let base = self.plan.nodes[self.plan.roots[0]].needs(&[Edge::Base]);
        self.realise(&[self.plan.roots.clone(), base].concat())?;
        let _task = self
            .reporter
            .start(&format!("solving the Python requirements of {}", recipe.spec), None);
        let platform = recipe.spec.platform;
        let minor = given
            .version
            .split('.')
            .nth(1)
            .and_then(|minor| minor.parse().ok())
            .unwrap_or_default();
        let target = Target {
            platform,
            minor,
            min_os: recipe.manifest.host.min_os.as_deref().unwrap_or(platform.os.baseline()),
        };
        Solver { workshop: self, recipe, given, target, top: self.store.scratch()? }
            .solve(&earlier.cloned().unwrap_or_default())
    }
}

impl Solver<'_> {
    fn solve(&self, earlier: &PythonPins) -> Result<PythonPins> {
        let python = &self.recipe.manifest.python;
        let mut question = Question {
            wanted: python.requirements.iter().map(ToString::to_string).collect(),
            fixed: self.given.brought.clone(),
            preferred: earlier.files.clone(),
            flags: python.no_binary.iter().map(|name| format!("--no-binary={name}")).collect(),
            ..Question::default()
        };
        for (name, other) in python.replace.get(&self.target.platform).into_iter().flatten() {
            // A marker that never holds is how uv is told to drop a requirement.
            question.replaced.push(if other.name == *name {
                other.to_string()
            } else {
                format!("{name}; python_version < '0'")
            });
            question.wanted.push(other.to_string());
        }
        let mut pins = PythonPins::default();
        for solved in self.ask(&question)?.iter().filter(|solved| !self.is_brought(solved)) {
            pins.files.push(solved.pin(
                &self.target,
                !python.no_binary.contains(&solved.name),
                self.workshop.fetcher,
            )?);
        }
        for pin in pins.files.iter().filter(|pin| !pin.is_wheel()) {
            let before =
                earlier.sdist.get(&pin.name).map_or(Vec::new(), |pins| pins.requirements.clone());
            let tools = self
                .tools(pin, &pins.files, before)
                .context(|| format!("the build requirements of `{}`", pin.file))?;
            pins.sdist.insert(pin.name.clone(), tools);
        }
        Ok(pins)
    }

    fn is_brought(&self, solved: &Solved) -> bool {
        self.given.brought.contains_key(&solved.name)
    }

    fn tools(
        &self,
        pin: &PythonPin,
        solution: &[PythonPin],
        preferred: Vec<PythonPin>,
    ) -> Result<SdistPins> {
        let (Workshop { fetcher, store, catalogue, .. }, platform) =
            (self.workshop, self.target.platform);
        let staging = store.stage()?;
        let tree = fetch::unpack(&fetcher.fetch(&pin.download(), None)?, &staging)?
            .context(|| "it is no archive")?;
        let crates = tree.files().any(|(path, _)| path.file_name() == "Cargo.toml");
        let mut wanted: Vec<_> = plan::sdist_template(catalogue, platform, crates)?
            .python
            .requirements
            .iter()
            .map(ToString::to_string)
            .collect();
        let extra = self
            .recipe
            .manifest
            .python
            .sdist
            .get(&pin.name)
            .into_iter()
            .flat_map(|sdist| &sdist.requirements);
        wanted.extend(extra.map(ToString::to_string));
        let project = tree.iter().find(|(path, _)| {
            path.as_str().split_once('/').is_some_and(|(_, rest)| rest == "pyproject.toml")
        });
        if let Some((_, Entry::File(blob))) = project {
            let table: toml::Table =
                crate::text::Text::new("pyproject.toml".into(), &staging.read(blob)?)?.toml()?;
            let listed =
                table.get("build-system").and_then(|system| system.get("requires")?.as_array());
            wanted.extend(
                listed.into_iter().flatten().filter_map(|value| value.as_str().map(String::from)),
            );
        }
        // It is compiled against the versions that it will run with, if it accepts them.
        let mut fixed = self.given.brought.clone();
        fixed.extend(solution.iter().map(|pin| (pin.name.clone(), pin.version.clone())));
        let question = Question {
            wanted,
            fixed,
            preferred,
            flags: vec!["--only-binary=:all:".into()],
            ..Question::default()
        };
        let solved = self
            .ask(&question)
            .or_else(|_| self.ask(&Question { fixed: BTreeMap::new(), ..question }))?;
        let requirements = solved
            .iter()
            .map(|solved| solved.pin(&self.target, true, fetcher))
            .collect::<Result<_>>()?;
        Ok(SdistPins { requirements, crates })
    }

    fn ask(&self, question: &Question) -> Result<Vec<Solved>> {
        let (workshop, folder) = (self.workshop, self.top.path().join("source"));
        let fixed = question.fixed.iter().map(|(name, version)| format!("{name}=={version}\n"));
        let preferred = question
            .preferred
            .iter()
            .map(|pin| format!("{{ name = \"{}\", version = {:?} }},", pin.name, pin.version));
        let pylock = format!(
            "lock-version = \"1.0\"\ncreated-by = \"mlstore\"\npackages = [{}]",
            preferred.collect::<String>()
        );
        files::remove(&folder)?;
        files::create_folder(&folder)?;
        let texts = [
            ("wanted.txt", question.wanted.join("\n")),
            ("fixed.txt", fixed.collect()),
            ("replaced.txt", question.replaced.join("\n")),
            ("pylock.toml", pylock),
        ];
        texts.into_iter().try_for_each(|(name, text)| fs_err::write(folder.join(name), text))?;

        let (plan, store) = (workshop.plan, workshop.store);
        let node = &plan.nodes[plan.roots[0]];
        let records =
            store.closure(&plan.keys(&[plan.roots.clone(), node.needs(&[Edge::Base])].concat()))?;
        let packages = workshop.where_they_lie(records.context(|| "uv has left the store")?);
        let script = Script { script: SCRIPT.into(), env: BTreeMap::new() };
        let mut job = workshop.job(
            node,
            Setting {
                script: &script,
                packages,
                store: store.path(),
                top: self.top.path(),
                out: String::new(),
            },
        )?;
        sandbox::open_network(&mut job);
        let mut indexes = fetch::indexes_with_logins(workshop.fetcher.settings)?;
        for index in &indexes {
            match index.to_file_path() {
                Ok(path) if index.scheme() == "file" => {
                    job.mounts.push(Mount { source: path.clone(), target: path, writable: false })
                }
                _ if workshop.fetcher.settings.offline => {
                    bail!("they are not locked yet, and mlstore is offline"; "run `mlstore lock` with a network")
                }
                _ => {}
            }
        }
        job.env.extend(indexes.pop().map(|main| ("UV_DEFAULT_INDEX".into(), main.into())));
        job.env.insert(
            "UV_INDEX".into(),
            indexes.iter().map(url::Url::as_str).collect::<Vec<_>>().join(" "),
        );
        job.env.insert("MACOSX_DEPLOYMENT_TARGET".into(), self.target.min_os.into());
        job.command.extend(
            self.target_flags().into_iter().chain(question.flags.clone()).chain(["--quiet".into()]),
        );

        let mut output = Vec::new();
        if !job.run(store.scratch()?.path(), &mut output, &|_| ())?.success() {
            return Err(fetch::explain_failure(
                &String::from_utf8_lossy(&output),
                self.target.platform,
            ));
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

    fn target_flags(&self) -> Vec<String> {
        let Target { platform, min_os, .. } = self.target;
        let processor = if platform.arch == Arch::Arm64 { "aarch64" } else { "x86_64" };
        let system = match platform.os {
            Os::Darwin => "apple-darwin".into(),
            Os::Linux => format!("manylinux_{}", min_os.replace('.', "_")),
        };
        // With a day alone, uv would go by this machine's time zone.
        let day = self
            .recipe
            .manifest
            .python
            .exclude_newer
            .clone()
            .map(|day| format!("--exclude-newer={}T23:59:59Z", String::from(day)));
        [
            format!("--python-platform={processor}-{system}"),
            format!("--python-version={}", self.given.version),
        ]
        .into_iter()
        .chain(day)
        .collect()
    }
}
