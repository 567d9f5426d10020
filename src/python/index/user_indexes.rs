//! The user's Python indexes: those of `config.toml`, uv and pip, as one list.

use std::path::Path;

use super::listing::Index;
use crate::error::{Result, bail};

#[derive(Clone, Default)]
pub struct UserIndexes {
    /// The mirrors of PyPI. There are none if the user has set none.
    pub main: Vec<Index>,
    /// These come before the main one.
    pub extra: Vec<Index>,
    /// Nothing is looked for in these, but a project may name one and so need its login.
    pub explicit: Vec<Index>,
    pub find_links: Vec<Index>,
    /// Only `find_links` are used.
    pub no_index: bool,
    /// uv's `index-strategy`.
    pub strategy: Option<String>,
}

impl UserIndexes {
    /// Both, with these taking priority.
    pub(super) fn before(mut self, mut others: Self) -> Self {
        match self.main.is_empty() {
            true => self.main = others.main,
            false => self.explicit.append(&mut others.main),
        }
        self.extra.append(&mut others.extra);
        self.explicit.append(&mut others.explicit);
        self.find_links.append(&mut others.find_links);
        self.no_index |= others.no_index;
        self.strategy = self.strategy.or(others.strategy);
        self
    }

    /// `main`, else the index that pip and uv use by default.
    pub fn main_or_default(&self) -> Result<Vec<Index>> {
        if !self.main.is_empty() {
            return Ok(self.main.clone());
        }
        Ok(vec![Index::new("", uv_distribution_types::PYPI_URL.as_str(), Path::new("."))?])
    }

    /// Where to look for a file whose pin names no index.
    pub(super) fn all(&self) -> Result<Vec<Index>> {
        match (self.no_index, self.find_links.is_empty()) {
            (true, true) => bail!(
                "pip's or uv's setting `no-index` is on, and `find-links` names nothing";
                "turn `no-index` off, or name a folder of wheels in `PIP_FIND_LINKS`"
            ),
            (true, false) => Ok(self.find_links.clone()),
            _ => Ok([&self.extra[..], &self.main_or_default()?, &self.find_links].concat()),
        }
    }

    /// An index that a project or a lock names, with the secrets that the user has set for the
    /// same address.
    pub fn complete(&self, index: Index) -> Index {
        let lists = [&self.main, &self.extra, &self.explicit, &self.find_links];
        let same = lists.into_iter().flatten().filter(|known| known.is_same_as(&index));
        match same.min_by_key(|known| known.login().is_none()) {
            Some(known) => Index { url: known.with_login(known.url.clone()), ..index },
            None => index,
        }
    }
}
