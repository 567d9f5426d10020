//! Packages that follow from others in the store. They are in no plan. They are made where they are
//! needed, and only bytecode is ever pushed.

use mlstore_store::{
    Digest, Exports, Hold, Origin, PrefixName, Provenance, Record, Reference, Staging, Store, Tree,
};

use crate::error::Result;
use crate::model::Id;
use crate::settings;

#[derive(Clone, Copy)]
pub enum Kind {
    /// An interpreter and its wheels as one prefix.
    Python,
    /// What a conda set adds to an environment.
    Activation,
    /// The modules of a wheel, compiled.
    Bytecode,
    /// What CMake's `find_package` reads of a library that brings none.
    Cmake,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Python => "python-environment",
            Self::Activation => "conda-activation",
            Self::Bytecode => "python-bytecode",
            Self::Cmake => "cmake-config",
        }
    }

    pub fn describes(self, record: &Record) -> bool {
        let rest = record.spec.strip_prefix(self.name());
        rest.is_some() && record.spec.parse::<Id>().is_ok_and(|id| id.name == self.name())
    }

    fn description(self) -> &'static str {
        match self {
            Self::Python => "The Python packages of one environment, joined",
            Self::Activation => "The variables and link flags of a conda set",
            Self::Bytecode => "The bytecode of a wheel",
            Self::Cmake => "What CMake needs to find a library",
        }
    }
}

pub fn is_derived(record: &Record) -> bool {
    let kinds = [Kind::Python, Kind::Activation, Kind::Bytecode, Kind::Cmake];
    kinds.iter().any(|kind| kind.describes(record))
}

pub struct Derived<'a> {
    pub kind: Kind,
    pub version: &'a str,
    /// The hash of all that it follows from.
    pub key: Digest,
    /// The packages that it needs. There is at least one.
    pub members: Vec<&'a Record>,
    /// A search path, and the folder of its own that goes on it.
    pub search: Option<(&'a str, &'a str)>,
}

impl Derived<'_> {
    pub fn id(&self) -> Result<Id> {
        let first: Id = self.members[0].spec.parse()?;
        // A store has many of these, so each names its wheel.
        let variants =
            matches!(self.kind, Kind::Bytecode).then_some(first.name).into_iter().collect();
        Ok(Id {
            name: self.kind.name().into(),
            platform: first.platform,
            version: self.version.into(),
            variants,
        })
    }

    pub fn references(&self) -> Vec<Reference> {
        self.members.iter().map(|member| member.reference()).collect()
    }

    /// Calls `make` unless the store has the package. The hold keeps it from `gc`.
    pub fn realise(
        &self,
        store: &Store,
        make: impl FnOnce(&PrefixName, &Staging) -> Result<Tree>,
    ) -> Result<(Record, Hold)> {
        let hold = store.hold(&[self.key])?;
        if let Some(record) = store.present(&self.key)? {
            return Ok((record, hold));
        }
        let _lock = store.lock_key(&self.key, || ())?;
        if let Some(record) = store.present(&self.key)? {
            return Ok((record, hold));
        }
        let name = self.kind.name();
        let prefix = PrefixName::new(&self.key, name, self.version)?;
        let staging = store.stage()?;
        let tree = make(&prefix, &staging)?;
        let search = self.search.filter(|(_, folder)| tree.get(folder).is_some());
        let search = search.map(|(variable, folder)| (variable.into(), vec![folder.into()]));
        let record = Record {
            version: Record::VERSION,
            key: self.key,
            spec: self.id()?.to_string(),
            prefix,
            tree: tree.digest(),
            size: tree.size(),
            description: self.kind.description().into(),
            references: self.references(),
            exports: Exports { search: search.into_iter().collect(), ..Exports::default() },
            made: Provenance::new(Origin::Unpack, settings::now()),
        };
        staging.lay_out_as(tree, &record)?.admit(&record)?;
        Ok((record, hold))
    }
}
