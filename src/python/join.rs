//! One Python for an environment: its wheels and the packages' own code, joined in one prefix.
//!
//! The prefix is links to what the store has already, so it is made here and never pushed. Each
//! file of a wheel has a hard link of its own. `docs/performance.md` says why no folder is linked.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt::Display;
use std::path::PathBuf;

use mlstore_store::relocate::PLACEHOLDER;
use mlstore_store::{Digest, Entry, Hold, Mark, PrefixName, Record, RelPath, Staging, Store, Tree};
use rayon::prelude::*;

use super::bytecode;
use super::editable::Editable;
use super::overlay::Base;
use super::precompiled::Precompiled;
use super::wheel::{Files, Scheme, Wheel};
use crate::clashes::Clashes;
use crate::derived::{Derived, Kind};
use crate::error::{Error, Result, WithContext};
use crate::model::Distribution;
use crate::report::Reporter;
use crate::words;

const START: &str = include_str!("mlstore_start.py");
const PIP: &str = include_str!("mlstore_pip.py");
/// The file in a joined prefix that says what is amiss in it.
const WARNINGS: &str = "mlstore-warnings.txt";
/// Wheels count on the system for these. The interpreter's own are pinned, and new enough for all.
pub const SYSTEM_LIBRARIES: [&str; 3] = ["libgcc_s.so.1", "libstdc++.so.6", "libz.so.1"];

#[derive(Clone, Copy)]
pub enum Purpose<'a> {
    /// A manifest's script gets a plain virtual environment. Its name and files can reach a built
    /// tree, so they must not change.
    Script,
    /// A user gets all of the interpreter's prefix too.
    User(&'a Origins),
}

/// Where the packages with these keys come from.
#[derive(Default, serde::Serialize)]
pub struct Origins {
    /// Their code is read from these folders.
    pub editable: BTreeMap<Digest, PathBuf>,
    /// The text of each `direct_url.json`.
    pub direct: BTreeMap<Digest, String>,
}

/// The Python parts of an environment.
struct Joining<'a> {
    purpose: Purpose<'a>,
    interpreter: &'a Record,
    version: &'a str,
    wheels: Vec<&'a Record>,
    /// Folders of the packages' own code, from the store's top.
    code: Vec<String>,
}

/// A joined prefix in the making.
struct Draft<'a> {
    prefix: &'a PrefixName,
    staging: &'a Staging<'a>,
    base: Base<'a>,
    scheme: Scheme,
    tree: Tree,
    /// The distribution, and the package, that each file of a wheel comes from.
    owners: HashMap<RelPath, (Distribution, &'a PrefixName)>,
    warnings: Vec<String>,
}

/// One wheel, with its files under their paths in the joined prefix.
struct Placed {
    name: Distribution,
    version: String,
    /// An error counts only if the wheel is used.
    files: Result<Files>,
}

struct Drafted {
    tree: Tree,
    site_packages: String,
    /// The package that each file of a wheel comes from.
    owners: Vec<(RelPath, PrefixName)>,
}

/// Puts their joined Python before `records`, if they need one. The hold keeps it from `gc`.
pub fn join(
    records: &mut Vec<Record>,
    purpose: Purpose,
    store: &Store,
    reporter: &dyn Reporter,
) -> Result<Option<Hold>> {
    let Some(joining) = Joining::of(records, purpose)? else { return Ok(None) };
    let members: Vec<_> = [joining.interpreter].into_iter().chain(joining.wheels.clone()).collect();
    let key = joining.key(&members)?;
    let version = joining.version;
    let derived =
        Derived { kind: Kind::Python, version, key, members, search: Some(("PATH", "bin")) };
    let (record, hold) = derived.realise(store, |prefix, staging| {
        let wheels = words::count(joining.wheels.len(), "wheel");
        let label = format!("joining {wheels} for Python {version}");
        let _task = (!joining.wheels.is_empty()).then(|| reporter.start(&label, None));
        Ok(joining.draft(prefix, staging)?.tree)
    })?;
    records.insert(0, record);
    Ok(Some(hold))
}

/// A joined prefix, taken apart by wheel.
pub struct Joined {
    pub prefix: PrefixName,
    pub site_packages: String,
    /// Each wheel's package → its files.
    pub wheels: HashMap<PrefixName, Tree>,
    pub rest: Tree,
}

/// As `join`, but it is not put in the store. Its name depends on Python's version alone, so that a
/// change of one wheel moves no file of another.
pub fn join_for_shipping(
    records: &[Record],
    origins: &Origins,
    staging: &Staging,
) -> Result<Option<Joined>> {
    let Some(joining) = Joining::of(records, Purpose::User(origins))? else {
        return Ok(None);
    };
    let key = Digest::of(joining.version);
    let prefix = PrefixName::new(&key, Kind::Python.name(), joining.version)?;
    let Drafted { tree: mut rest, site_packages, owners } = joining.draft(&prefix, staging)?;
    let mut wheels = HashMap::<_, Tree>::new();
    for (path, package) in owners {
        // A folder may be shared.
        if !matches!(rest.get(path.as_str()), Some(Entry::Folder)) {
            for (path, entry) in rest.remove(&path) {
                wheels.entry(package.clone()).or_default().insert(path, entry)?;
            }
        }
    }
    Ok(Some(Joined { prefix, site_packages, wheels, rest }))
}

/// What is amiss in the joined Python that `record` may be.
pub fn warnings(record: &Record, store: &Store) -> Vec<String> {
    let text = std::fs::read_to_string(store.prefix(&record.prefix).join(WARNINGS));
    text.unwrap_or_default().lines().map(String::from).collect()
}

pub fn two_pythons(one: impl Display, other: impl Display) -> Error {
    Error::new(format!("`{one}` and `{other}` each bring a Python, and an environment has one"))
        .hint("keep one; a `[conda]` table brings its own if any of its packages needs Python")
}

impl<'a> Joining<'a> {
    /// `None` if there is nothing to join.
    fn of(records: &'a [Record], purpose: Purpose<'a>) -> Result<Option<Self>> {
        let mut pythons = records
            .iter()
            .filter_map(|record| Some((record, record.exports.python.interpreter.as_deref()?)));
        let first = pythons.next();
        if let Some(((one, _), (other, _))) = first.zip(pythons.next()) {
            return Err(two_pythons(&one.spec, &other.spec));
        }
        let wheels: Vec<_> =
            records.iter().filter(|record| record.exports.python.wheel.is_some()).collect();
        let folders = |record: &'a Record| {
            let folders = record.exports.python.path.iter();
            folders.map(move |folder| format!("{}/{folder}", record.prefix))
        };
        let code: Vec<_> = records.iter().flat_map(folders).collect();
        let is_needed =
            matches!(purpose, Purpose::User(_)) || !wheels.is_empty() || !code.is_empty();
        let Some((interpreter, version)) = first.filter(|_| is_needed) else { return Ok(None) };
        Ok(Some(Self { purpose, interpreter, version, wheels, code }))
    }

    fn key(&self, members: &[&Record]) -> Result<Digest> {
        let members: Vec<_> =
            members.iter().map(|record| (record.key, record.installed())).collect();
        let name = Kind::Python.name();
        // The number is raised whenever joining gives another result.
        Ok(Digest::of(match self.purpose {
            Purpose::Script => serde_json::to_vec(&(name, 1, members, &self.code))?,
            Purpose::User(origins) => {
                serde_json::to_vec(&(name, 2, members, &self.code, origins, START, PIP))?
            }
        }))
    }

    fn draft(&self, prefix: &PrefixName, staging: &Staging) -> Result<Drafted> {
        let own = staging.store().tree(self.interpreter.installed())?;
        let free_threaded = format!("lib/python{}t", self.version);
        let series = match own.get(&format!("{free_threaded}/os.py")) {
            Some(_) => format!("python{}t", self.version),
            None => format!("python{}", self.version),
        };
        let site_packages = format!("lib/{series}/site-packages");
        let path = format!("{PLACEHOLDER}/{}", self.interpreter.prefix);
        let headers = match self.purpose {
            Purpose::Script => "include".into(),
            Purpose::User(_) => format!("include/{series}"),
        };
        let python = format!("{PLACEHOLDER}/{prefix}/bin/python");
        let mut draft = Draft {
            prefix,
            staging,
            base: Base { tree: &own, path: &path, site_packages: &site_packages },
            scheme: Scheme { site_packages: site_packages.clone(), headers, python },
            tree: Tree::default(),
            owners: HashMap::new(),
            warnings: Vec::new(),
        };
        self.add_interpreter(&mut draft)?;
        let installed = self.add_wheels(&mut draft)?;
        bytecode::settle(&mut draft.tree, &site_packages, staging)?;
        match self.purpose {
            Purpose::Script => draft.copy_programs()?,
            Purpose::User(_) => draft.add_base(&installed, self)?,
        }
        let owners = draft.owners.into_iter().map(|(path, (_, package))| (path, package.clone()));
        Ok(Drafted {
            tree: draft.tree,
            site_packages: site_packages.clone(),
            owners: owners.collect(),
        })
    }

    fn add_interpreter(&self, draft: &mut Draft) -> Result<()> {
        let Base { path: base, site_packages, tree } = draft.base;
        let version = self.version;
        for name in ["python", "python3", &format!("python{version}")] {
            let link = Entry::Link(format!("{base}/bin/python{version}"));
            draft.tree.insert(format!("bin/{name}").parse()?, link)?;
        }
        let mut paths = String::new();
        for name in
            SYSTEM_LIBRARIES.iter().filter(|name| tree.resolve(&format!("lib/{name}")).is_some())
        {
            paths += &format!("import _ctypes; _ctypes.dlopen(\"{base}/lib/{name}\", 0)\n");
        }
        paths.extend(self.code.iter().map(|folder| format!("{PLACEHOLDER}/{folder}\n")));
        if let Purpose::Script = self.purpose {
            paths += &format!("import site; site.addsitedir(\"{base}/{site_packages}\")\n");
        }
        draft.write(&format!("{site_packages}/01-mlstore.pth"), &paths)?;
        // The usual way to the base's packages would let the user's own `~/.local` in too.
        let settings = format!("home = {base}/bin\ninclude-system-site-packages = false\n");
        draft.write("pyvenv.cfg", &settings)
    }

    /// Returns the version of each distribution.
    fn add_wheels(&self, draft: &mut Draft<'a>) -> Result<BTreeMap<Distribution, String>> {
        let mut installed = BTreeMap::new();
        let mut clashes = Clashes::default();
        let placed = self.wheels.par_iter().map(|record| self.place(record, draft));
        let placed = placed.collect::<Result<Vec<_>>>()?;
        draft.owners.reserve(placed.iter().flat_map(|it| &it.files).map(Files::len).sum());
        for (record, placed) in self.wheels.iter().zip(placed) {
            let Placed { name, version, files } = placed;
            if let Some(first) = installed.get(&name) {
                draft.warnings.extend((*first != version).then(|| {
                    format!(
                        "the packages bring {name} in versions {first} and {version}; the first is \
                         used, so list first the package that needs its own"
                    )
                }));
                continue;
            }
            for (path, entry) in files? {
                let Some(first) = draft.tree.get(path.as_str()) else {
                    draft.tree.insert(path.clone(), entry)?;
                    draft.owners.insert(path, (name.clone(), &record.prefix));
                    continue;
                };
                if let Some((winner, _)) = draft.owners.get(&path).filter(|_| *first != entry) {
                    clashes.add(&winner.to_string(), &name.to_string(), path.as_str());
                }
            }
            installed.insert(name, version);
        }
        draft.warnings.extend(clashes.warnings());
        Ok(installed)
    }

    fn place(&self, record: &Record, draft: &Draft) -> Result<Placed> {
        let wheel = Wheel {
            tree: draft.staging.store().tree(record.installed())?,
            folder: record.exports.python.wheel.as_deref().unwrap_or_default(),
        };
        let (name, version) =
            wheel.identity().context(|| format!("`{}` is no wheel", record.spec))?;
        let files = self
            .files_of(&wheel, &name, record, draft)
            .context(|| format!("cannot install `{}`", record.spec));
        Ok(Placed { name, version: version.into(), files })
    }

    fn files_of(
        &self,
        wheel: &Wheel,
        name: &Distribution,
        record: &Record,
        draft: &Draft,
    ) -> Result<Files> {
        let mut files = wheel.files(&draft.scheme, draft.staging)?;
        let Purpose::User(origins) = self.purpose else { return Ok(files) };
        if let Some(folder) = origins.editable.get(&record.key) {
            let editable = Editable::open(record, folder, draft.staging.store())?;
            editable.redirect(name, &mut files, draft.base.site_packages, draft.staging)?;
        }
        let origin = origins.direct.get(&record.key).cloned();
        wheel.add_record(&mut files, &draft.scheme, origin, draft.staging)?;
        Ok(files)
    }
}

impl Draft<'_> {
    /// A text that starts with `#!` becomes a program.
    fn write(&mut self, path: &str, text: &str) -> Result<()> {
        let blob = self.staging.add_bytes(text.as_bytes(), text.starts_with("#!"))?;
        Ok(self.tree.insert(path.parse()?, Entry::File(blob)).map(drop)?)
    }

    /// Copies of the base's Python programs, which start the joined Python.
    fn copy_programs(&mut self) -> Result<()> {
        let shebang = format!("#!{}/bin/python", self.base.path);
        for (path, _) in self.base.tree.under("bin") {
            if let Some((_, Entry::File(blob))) = self.base.tree.resolve(path.as_str())
                && blob.mark == Mark::Text
                && self.tree.get(path.as_str()).is_none()
                && let Some(rest) = self.staging.read(blob)?.strip_prefix(shebang.as_bytes())
            {
                let script = [b"#!", self.scheme.python.as_bytes(), rest].concat();
                self.tree
                    .insert(path.clone(), Entry::File(self.staging.add_bytes(&script, true)?))?;
            }
        }
        Ok(())
    }

    /// Lays the base's prefix under the wheels, and adds mlstore's own files.
    fn add_base(
        &mut self,
        installed: &BTreeMap<Distribution, String>,
        joining: &Joining,
    ) -> Result<()> {
        let hidden = self.settle_clashes(installed, &joining.interpreter.spec)?;
        let site_packages = self.base.site_packages;
        let series =
            site_packages.split('/').nth(1).unwrap_or_default().trim_start_matches("python");
        // A free-threaded Python answers to its version both with and without the `t`.
        let version = series.trim_end_matches('t');
        for name in ["pip", "pip3", &format!("pip{version}"), &format!("pip{series}")] {
            self.write(&format!("bin/{name}"), &format!("#!{}\n{PIP}", self.scheme.python))?;
        }
        let main = format!("{site_packages}/pip/__main__.py");
        if self.tree.get(&main).or(self.base.tree.get(&main)).is_some() {
            self.write(&main, PIP)?;
        }
        self.base.copy_scripts(&mut self.tree, &self.scheme.python, self.staging)?;
        self.write_start(joining)?;
        if !self.warnings.is_empty() {
            self.write(WARNINGS, &self.warnings.join("\n"))?;
        }
        self.base.link_into(&mut self.tree, &hidden)
    }

    /// Warns of what both a wheel and the base bring. Returns the base's paths that must not show.
    fn settle_clashes(
        &mut self,
        installed: &BTreeMap<Distribution, String>,
        base: &str,
    ) -> Result<BTreeSet<RelPath>> {
        let site_packages = self.base.site_packages;
        // pip's `__main__.py` is replaced, so its bytecode must not be found.
        let mut hidden = BTreeSet::from([format!("{site_packages}/pip/__pycache__").parse()?]);
        let mut doubled = BTreeSet::new();
        for (name, version, metadata) in self.base.distributions() {
            let Some(wheel) = installed.get(&name) else { continue };
            self.warnings.push(format!(
                "the wheel {name} {wheel} hides {name} {version} of `{base}`, whose packages may \
                 then fail; `mlstore update pypi:{name}` drops the wheel"
            ));
            hidden.insert(metadata.clone());
            doubled.insert(name);
        }
        let mut clashes = Clashes::default();
        for (path, entry) in self.base.tree.iter() {
            let Some((owner, _)) = self.owners.get(path) else { continue };
            if !doubled.contains(owner) {
                if self.tree.get(path.as_str()) != Some(entry) {
                    clashes.add(&owner.to_string(), base, path.as_str());
                }
            } else if path.file_name() == "__init__.py" {
                // Two versions of a package cannot be mixed file by file.
                hidden.extend(path.parent());
            }
        }
        self.warnings.extend(clashes.warnings());
        Ok(hidden)
    }

    /// The code that runs first. It is told which package each top-level name comes from.
    fn write_start(&mut self, joining: &Joining) -> Result<()> {
        let base = &joining.interpreter.prefix;
        let site_packages = self.base.site_packages;
        let of_wheels = self.owners.iter().map(|(path, (_, package))| (path, *package));
        let of_base = self.base.tree.under(site_packages).map(|(path, _)| (path, base));
        let mut owners = BTreeMap::<_, BTreeSet<_>>::new();
        for (path, package) in
            of_wheels.chain(of_base).filter(|(path, _)| path.as_str().ends_with(".py"))
        {
            let top = path.below(site_packages).and_then(|inner| inner.split('/').next());
            let is_plain =
                |top: &&str| top.chars().all(|c| c.is_ascii_alphanumeric() || "_.".contains(c));
            top.filter(is_plain).map(|top| owners.entry(top).or_default().insert(package.as_str()));
        }
        // `pip` has a file of ours in it.
        owners.retain(|top, packages| packages.len() == 1 && *top != "pip");
        let pair = |(top, packages): (&str, BTreeSet<_>)| {
            format!("{top}/{} ", String::from_iter(packages))
        };
        let precompiled = joining.wheels.iter().filter_map(|wheel| {
            let key = Precompiled::of(wheel, joining.version)?.package.key;
            Some(format!("{}/{key} ", wheel.prefix))
        });
        let code = START
            .replace("@PRECOMPILED@", &precompiled.collect::<String>())
            .replace("@PRECOMPILED_FILE@", &Precompiled::path_after_key(joining.version))
            .replace("@STORE@", PLACEHOLDER)
            .replace("@PREFIX@", self.prefix.as_str())
            .replace("@SITE_PACKAGES@", site_packages)
            .replace("@OWNERS@", &owners.into_iter().map(pair).collect::<String>());
        let line = format!("import sys; exec({}, {{}})\n", serde_json::to_string(&code)?);
        self.write(&format!("{site_packages}/00-mlstore.pth"), &line)
    }
}
