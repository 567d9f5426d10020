//! Reading the user's Python indexes from `config.toml`, and from the settings of uv and pip.

use std::path::Path;
use std::sync::OnceLock;

use super::listing::Index;
use super::user_indexes::UserIndexes;
use super::{pip_settings, uv_settings};
use crate::error::Result;
use crate::net::Downloader;
use crate::report::Reporter;
use crate::settings::Settings;

impl UserIndexes {
    /// They are read when they are first needed.
    pub fn get(downloader: &Downloader) -> Result<&'static Self> {
        static READ: OnceLock<Result<UserIndexes>> = OnceLock::new();
        let read = || Self::read(downloader.settings, downloader.reporter);
        READ.get_or_init(read).as_ref().map_err(Clone::clone)
    }

    fn read(settings: &Settings, reporter: &dyn Reporter) -> Result<Self> {
        let mirrors = settings.mirrors.get("pypi").into_iter().flatten();
        let main = mirrors.map(|address| Index::new("", address, Path::new(".")));
        let ours = Self { main: main.collect::<Result<_>>()?, ..Self::default() };
        let pip = pip_settings::read(reporter)?;
        let mut uv_files = uv_settings::in_files()?;
        if pip_settings::main_in_variables() {
            // A variable overrides a file, whichever tool each belongs to.
            uv_files.explicit.append(&mut uv_files.main);
        }
        let mut all = ours.before(uv_settings::in_variables()?).before(uv_files).before(pip);

        // The main index is often listed among the others too, and must not get into locks so.
        let is_main = |index: &Index| all.main.iter().any(|main| main.is_same_as(index));
        all.extra.retain(|index| !is_main(index));
        all.find_links.retain(|index| {
            let missing = index.local_path().filter(|path| !path.exists());
            if let Some(path) = &missing {
                let path = path.display();
                reporter.warn(&format!("`find-links` names `{path}`, which does not exist"));
            }
            missing.is_none()
        });
        Ok(all)
    }
}
