//! An address in a recipe or a lock → the places to ask for that file.

use url::Url;

use super::download::{Downloader, Place, Places};
use super::mirrors;
use super::redacted::Redacted;
use crate::error::{Result, bail};

impl Place for Redacted {
    fn is_local(&self) -> bool {
        self.is_file()
    }

    fn url(&self, _: &Downloader) -> Result<Url> {
        Ok(Redacted::url(self)?)
    }
}

pub fn places_under(bases: &[Redacted], rest: &str) -> Places {
    bases.iter().map(|base| Box::new(base.join(rest)) as _).collect()
}

impl Downloader<'_> {
    pub(super) fn places(&self, address: &str) -> Result<Places> {
        if let Some(found) = self.locators.iter().find_map(|ask| ask(self, address).transpose()) {
            return found;
        }
        Ok(match address.strip_prefix("mirror://").and_then(|rest| rest.split_once('/')) {
            Some((name, rest)) => {
                places_under(&mirrors::bases(name, self.settings)?, &format!("/{rest}"))
            }
            None => vec![Box::new(Redacted::new(address))],
        })
    }

    pub(super) fn url(&self, place: &dyn Place) -> Result<Url> {
        if self.settings.offline && !place.is_local() {
            bail!(
                "it is not downloaded yet, and mlstore is offline";
                "run this once without `--offline` or `MLSTORE_OFFLINE`"
            );
        }
        place.url(self)
    }
}
