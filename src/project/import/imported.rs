//! What is taken over, whichever format it came in.

use std::collections::BTreeMap;

use super::address::without_login;
use crate::model::{Platform, PythonIndex};
use crate::words;

#[derive(Debug, Default)]
pub struct Imported {
    pub items: Vec<Item>,
    /// In order of priority. Empty if conda-forge is the only one.
    pub channels: Vec<String>,
    pub indexes: Vec<PythonIndex>,
    pub env: BTreeMap<String, String>,
    /// Those of a `platforms:` key.
    pub platforms: Vec<Platform>,
    /// What could not be carried over, each with the reason.
    pub left: Vec<String>,
}

/// An entry for one of the lists in `mlstore.toml`.
#[derive(Clone, Debug, PartialEq)]
pub struct Item {
    pub kind: ItemKind,
    pub text: String,
    /// Empty if it is for all platforms.
    pub platforms: Vec<Platform>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ItemKind {
    Conda,
    Requirement,
    Constraint,
    NoBinary,
}

impl Imported {
    /// Adds an item for exactly these platforms, so not at all if there are none.
    pub(super) fn add(&mut self, kind: ItemKind, text: &str, platforms: &[Platform]) {
        let is_for_all = Platform::ALL.iter().all(|platform| platforms.contains(platform));
        let listed = if is_for_all { Vec::new() } else { platforms.to_vec() };
        let item = Item { kind, text: text.into(), platforms: listed };
        if !platforms.is_empty() && !self.items.contains(&item) {
            self.items.push(item);
        }
    }

    pub(super) fn leave(&mut self, line: String) {
        let line = words::printable(&words::hide_passwords(&line));
        if !self.left.contains(&line) {
            self.left.push(line);
        }
    }

    /// One line for all the `names` that share a reason, and none if there are no names.
    pub(super) fn leave_all(&mut self, what: &str, names: &[String], reason: &str) {
        if !names.is_empty() {
            self.leave(format!("{what} {}: {reason}", words::quoted(names)));
        }
    }

    /// `address` as it may be written into a project, which others will read.
    pub(super) fn public_address(&mut self, address: &str) -> String {
        let public = without_login(address);
        if public != address {
            self.leave(format!("the login or token of `{public}`: it goes in `~/.netrc`"));
        }
        public
    }
}
