//! Packages that follow from others in the store. They are made where they are needed, are in no
//! plan, and are never pushed.

use mlstore_store::{
    Digest, Exports, Hold, Origin, PrefixName, Provenance, Record, Staging, Store, Tree,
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
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Python => "python-environment",
            Self::Activation => "conda-activation",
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
        }
    }
}

pub fn is_derived(record: &Record) -> bool {
    [Kind::Python, Kind::Activation].iter().any(|kind| kind.describes(record))
}

pub struct Derived<'a> {
    pub kind: Kind,
    pub version: &'a str,
    /// The hash of all that it follows from.
    pub key: Digest,
    /// The packages that it needs. There is at least one.
    pub members: Vec<&'a Record>,
    /// A search path, and the folder of its own that goes on it.
    pub search: (&'a str, &'a str),
}

impl Derived<'_> {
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
        let platform = self.members[0].spec.parse::<Id>()?.platform;
        let (variable, folder) = self.search;
        let search = tree.get(folder).map(|_| (variable.into(), vec![folder.into()]));
        let record = Record {
            version: Record::VERSION,
            key: self.key,
            spec: format!("{name}-{platform}@{}", self.version),
            prefix,
            tree: tree.digest(),
            size: tree.size(),
            description: self.kind.description().into(),
            references: self.members.iter().map(|member| member.reference()).collect(),
            exports: Exports { search: search.into_iter().collect(), ..Exports::default() },
            made: Provenance::new(Origin::Unpack, settings::now()),
        };
        staging.lay_out_as(tree, &record)?.admit(&record)?;
        Ok((record, hold))
    }
}
