//! One Python for an environment: its wheels and the packages' own code, joined in one prefix.
//!
//! The prefix is links to blobs that the store has already, so it is made here and never pushed.

use std::collections::BTreeMap;
use std::fmt::Display;

use mlstore_store::relocate::PLACEHOLDER;
use mlstore_store::{
    Digest, Entry, Exports, Hold, Mark, Origin, PrefixName, Provenance, Record, Staging, Store,
    Tree,
};

use super::bytecode;
use super::wheel::Wheel;
use crate::error::{Context, Error, Result};
use crate::model::Id;
use crate::report::Reporter;
use crate::{settings, words};

const NAME: &str = "python-environment";
/// Raised whenever joining gives another result.
const EPOCH: u32 = 1;
/// Wheels count on the system for these. The interpreter's own are pinned, and new enough for all.
const PRELOADED: [&str; 3] = ["libgcc_s.so.1", "libstdc++.so.6", "libz.so.1"];

/// The Python parts of an environment.
struct Joining<'a> {
    interpreter: &'a Record,
    version: &'a str,
    wheels: Vec<&'a Record>,
    /// Folders of the packages' own code, from the store's top.
    code: Vec<String>,
    key: Digest,
}

impl<'a> Joining<'a> {
    /// `None` if there is nothing to join.
    fn of(records: &'a [Record]) -> Result<Option<Self>> {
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
        let Some((interpreter, version)) = first.filter(|_| !wheels.is_empty() || !code.is_empty())
        else {
            return Ok(None);
        };
        let members: Vec<_> =
            [interpreter].iter().chain(&wheels).map(|record| (record.key, record.tree)).collect();
        let key = Digest::of(serde_json::to_vec(&(NAME, EPOCH, members, &code))?);
        Ok(Some(Self { interpreter, version, wheels, code, key }))
    }

    /// The caller holds the key against `gc`.
    fn realise(&self, store: &Store, reporter: &dyn Reporter) -> Result<Record> {
        if let Some(record) = store.present(&self.key)? {
            return Ok(record);
        }
        let _lock = store.lock_key(&self.key, || ())?;
        if let Some(record) = store.present(&self.key)? {
            return Ok(record);
        }

        let wheels = words::count(self.wheels.len(), "wheel");
        let _task = reporter.start(&format!("joining {wheels} for Python {}", self.version), None);
        let prefix = PrefixName::new(&self.key, NAME, self.version)?;
        let staging = store.stage()?;
        let tree = self.tree(&prefix, store, &staging, reporter)?;
        let platform = self.interpreter.spec.parse::<Id>()?.platform;
        let members = [self.interpreter].into_iter().chain(self.wheels.iter().copied());
        let record = Record {
            version: Record::VERSION,
            key: self.key,
            spec: format!("{NAME}-{platform}@{}", self.version),
            prefix: prefix.clone(),
            tree: tree.digest(),
            size: tree.size(),
            description: "The Python packages of one environment, joined".into(),
            references: members.map(Record::reference).collect(),
            exports: Exports {
                search: [("PATH".into(), vec!["bin".into()])].into(),
                ..Exports::default()
            },
            made: Provenance::new(Origin::Unpack, settings::now()),
        };
        staging.lay_out_as(tree, &record)?.admit(&record)?;
        Ok(record)
    }

    fn tree(
        &self,
        prefix: &PrefixName,
        store: &Store,
        staging: &Staging,
        reporter: &dyn Reporter,
    ) -> Result<Tree> {
        let version = self.version;
        let base = format!("{PLACEHOLDER}/{}", self.interpreter.prefix);
        let mut tree = Tree::default();
        let site_packages = format!("lib/python{version}/site-packages");
        for name in ["python", "python3", &format!("python{version}")] {
            tree.insert(
                format!("bin/{name}").parse()?,
                Entry::Link(format!("{base}/bin/python{version}")),
            )?;
        }
        let libraries = store.prefix(&self.interpreter.prefix).join("lib");
        let preloads = PRELOADED.into_iter().filter(|name| libraries.join(name).exists());
        let preloads: String = preloads
            .map(|name| format!("import _ctypes; _ctypes.dlopen(\"{base}/lib/{name}\", 0)\n"))
            .collect();
        let code: String =
            self.code.iter().map(|folder| format!("{PLACEHOLDER}/{folder}\n")).collect();
        // The usual way to the base's packages would let the user's own `~/.local` in too.
        let paths =
            format!("{preloads}{code}import site; site.addsitedir(\"{base}/{site_packages}\")\n");
        let settings = format!("home = {base}/bin\ninclude-system-site-packages = false\n");
        for (path, text) in
            [("pyvenv.cfg".into(), settings), (format!("{site_packages}/01-mlstore.pth"), paths)]
        {
            tree.insert(path.parse()?, Entry::File(staging.add_bytes(text.as_bytes(), false)?))?;
        }
        let python = format!("{PLACEHOLDER}/{prefix}/bin/python");
        let mut installed = BTreeMap::new();
        for record in &self.wheels {
            let wheel = Wheel {
                tree: store.tree(&record.tree)?,
                folder: record.exports.python.wheel.as_deref().unwrap_or_default(),
            };
            let (name, version) =
                wheel.identity().context(|| format!("`{}` is no wheel", record.spec))?;
            match installed.get(&name) {
                Some(first) if first != version => reporter.warn(&format!(
                    "the packages bring {name} in versions {first} and {version}; the first is \
                     used, so list first the package that needs its own"
                )),
                Some(_) => {}
                None => {
                    installed.insert(name, version.to_string());
                    wheel
                        .install(&mut tree, &site_packages, &python, staging)
                        .context(|| format!("cannot install `{}`", record.spec))?;
                }
            }
        }
        self.copy_scripts(&mut tree, &python, store, staging)?;
        bytecode::settle(&mut tree, &site_packages, staging)?;
        Ok(tree)
    }

    /// The scripts that come with the interpreter would start it without the wheels. So `tree` gets
    /// copies that start `python`.
    fn copy_scripts(
        &self,
        tree: &mut Tree,
        python: &str,
        store: &Store,
        staging: &Staging,
    ) -> Result<()> {
        let own = store.tree(&self.interpreter.tree)?;
        let shebang = format!("#!{PLACEHOLDER}/{}/bin/python", self.interpreter.prefix);
        for (path, _) in own.under("bin") {
            if let Some((_, Entry::File(blob))) = own.resolve(path.as_str())
                && blob.mark == Mark::Text
                && tree.get(path.as_str()).is_none()
                && let Some(rest) = staging.read(blob)?.strip_prefix(shebang.as_bytes())
            {
                let script = [b"#!", python.as_bytes(), rest].concat();
                tree.insert(path.clone(), Entry::File(staging.add_bytes(&script, true)?))?;
            }
        }
        Ok(())
    }
}

/// Puts their joined Python before `records`, if they need one. The hold keeps it from `gc`.
pub fn join(
    records: &mut Vec<Record>,
    store: &Store,
    reporter: &dyn Reporter,
) -> Result<Option<Hold>> {
    let Some(joining) = Joining::of(records)? else { return Ok(None) };
    let hold = store.hold(&[joining.key])?;
    records.insert(0, joining.realise(store, reporter)?);
    Ok(Some(hold))
}

pub fn two_pythons(one: impl Display, other: impl Display) -> Error {
    Error::new(format!("`{one}` and `{other}` each bring a Python, and an environment has one"))
        .hint("keep one; a `[conda]` table brings its own if any of its packages needs Python")
}

pub fn is_joined(record: &Record) -> bool {
    record.spec.parse::<Id>().is_ok_and(|id| id.name == NAME)
}
