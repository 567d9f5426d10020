//! The indexes of one solve: those that the project names, and then the user's.

use std::path::{Path, PathBuf};

use mlstore_store::Digest;
use reqwest::StatusCode;
use url::Url;
use uv_distribution_types::PYPI_URL;

use super::index::{Index, Link, UserIndexes};
use super::wheel_name::{WheelTag, version_of};
use crate::error::{Result, WithContext, bail};
use crate::model::{Distribution, PinOrigin, PythonIndex, PythonPin, Target};
use crate::net::{Downloader, http};

pub struct Indexes<'a> {
    downloader: &'a Downloader<'a>,
    /// The project's, in order of priority. uv reads these from the project's files.
    named: Vec<(PythonIndex, Index)>,
    user: &'a UserIndexes,
    /// The project's folder, if these are for its own packages.
    pub project: Option<PathBuf>,
}

/// What uv needs, in a sandbox, to reach the indexes as the user would.
#[derive(Default)]
pub struct UvAccess {
    /// It becomes the user's `uv.toml` there.
    pub config: toml::Table,
    /// The addresses of the indexes with their logins, which stay outside the sandbox.
    pub indexes: Vec<Url>,
    /// Files and folders of this machine that it must be able to read.
    pub readable: Vec<PathBuf>,
}

impl<'a> Indexes<'a> {
    pub fn new(downloader: &'a Downloader<'a>, named: Vec<PythonIndex>) -> Result<Self> {
        let user = UserIndexes::get(downloader)?;
        let open = |table: PythonIndex| {
            let is_flat = table.format.as_deref() == Some("flat");
            let index = Index { is_flat, ..Index::new(&table.name, &table.url, Path::new("."))? };
            Ok((table, user.complete(index)))
        };
        Ok(Self {
            downloader,
            named: named.into_iter().map(open).collect::<Result<_>>()?,
            user,
            project: None,
        })
    }

    /// Each that a solve may ask.
    pub fn all(&self) -> Result<Vec<Index>> {
        let mut all = self.user.find_links.clone();
        if !self.user.no_index {
            all.extend(self.named.iter().map(|(_, index)| index).chain(&self.user.extra).cloned());
            if self.project_default().is_none() {
                all.extend(self.user.main_or_default()?);
            }
        }
        Ok(all)
    }

    pub fn for_uv(&self) -> Result<UvAccess> {
        let mut access = UvAccess::default();
        let mut used: Vec<_> = self.user.find_links.iter().collect();
        let mut needs_public_index = false;
        if self.user.no_index {
            access.config.insert("no-index".into(), true.into());
        } else {
            used.extend(self.named.iter().map(|(_, index)| index));
            let main = if self.project_default().is_some() { &[][..] } else { &self.user.main };
            needs_public_index = main.is_empty() && self.project_default().is_none();
            for index in self.user.extra.iter().chain(main) {
                let is_default = main.last().is_some_and(|last| std::ptr::eq(last, index));
                access.add_index(index, is_default.then_some("default"));
                used.push(index);
            }
        }
        let is_remote = |index: &&Index| index.local_path().is_none();
        if self.downloader.settings.offline && (needs_public_index || used.iter().any(is_remote)) {
            bail!(
                "they are not locked yet, and mlstore is offline";
                "run this once with a network"
            );
        }
        for index in used {
            let Some(path) = index.local_path() else {
                access.indexes.push(index.with_login(index.url.clone()));
                continue;
            };
            let found = fs_err::metadata(&path).context(|| "an index cannot be read")?;
            // A page's links lead to the files beside it.
            let folder = path.parent().filter(|_| found.is_file()).unwrap_or(&path).to_path_buf();
            if !access.readable.contains(&folder) {
                access.readable.push(folder);
            }
        }
        let find_links: Vec<_> = self.user.find_links.iter().map(Index::public_address).collect();
        access.config.insert("find-links".into(), find_links.into());
        if let Some(strategy) = &self.user.strategy {
            access.config.insert("index-strategy".into(), strategy.as_str().into());
        }
        Ok(access)
    }

    fn project_default(&self) -> Option<&Index> {
        self.named.iter().find(|(table, _)| table.default).map(|(_, index)| index)
    }

    /// The project's, each with a whole address.
    pub fn named(&self) -> impl Iterator<Item = &PythonIndex> {
        self.named.iter().map(|(table, _)| table)
    }

    pub fn is_users_find_links(&self, address: Option<&str>) -> bool {
        address.is_some_and(|address| self.user.find_links.iter().any(|index| index.is_at(address)))
    }

    /// What a pin says of the index that uv knows by `address`.
    pub fn origin_of(&self, address: &str) -> PinOrigin {
        let is_public = address.trim_end_matches('/') == PYPI_URL.as_str();
        let named = self.named.iter().map(|(_, index)| index).find(|index| index.is_at(address));
        let is_main = self.user.main.iter().any(|index| index.is_at(address));
        let mut users = self.user.extra.iter().chain(&self.user.find_links);
        match named.or(users.find(|index| index.is_at(address))) {
            _ if is_public || is_main && named.is_none() => PinOrigin::MainIndex,
            Some(index) => self.origin(index),
            // The project of a git dependency has named it.
            None => {
                PinOrigin::Index { name: String::new(), url: address.trim_end_matches('/').into() }
            }
        }
    }

    /// As `origin_of`. A local copy of what the main index has counts as that.
    pub fn origin_of_file(&self, address: &str, project: &Distribution, file: &str) -> PinOrigin {
        let is_copy = |index: &Index| -> Result<bool> {
            let link = self.listed(index, project)?.into_iter().find(|link| link.file == file);
            link.map_or(Ok(false), |link| self.is_copy_from_main_index(project, &link))
        };
        let mut local =
            self.user.find_links.iter().filter(|it| it.is_at(address) && it.local_path().is_some());
        // If the main index cannot be asked, the folder is still a true origin.
        match local.any(|index| is_copy(index).unwrap_or(false)) {
            true => PinOrigin::MainIndex,
            false => self.origin_of(address),
        }
    }

    /// A folder in the project is named from there, so that it is found in every clone.
    fn origin(&self, index: &Index) -> PinOrigin {
        let inner = index
            .local_path()
            .zip(self.project.as_ref())
            .and_then(|(path, top)| Some(format!("./{}", path.strip_prefix(top).ok()?.to_str()?)));
        let (name, url) = (index.name.clone(), inner.unwrap_or_else(|| index.public_address()));
        if index.is_flat {
            PinOrigin::FlatIndex { name, url }
        } else {
            PinOrigin::Index { name, url }
        }
    }

    /// The address by which uv knows the index.
    pub fn address_of(&self, origin: &PinOrigin) -> String {
        match origin {
            PinOrigin::Index { url, .. } | PinOrigin::FlatIndex { url, .. } => url.clone(),
            _ => {
                let main = self.user.main.last().and_then(|it| it.public_address().parse().ok());
                main.map_or(PYPI_URL.to_string(), |url: Url| url.into())
            }
        }
    }

    /// A `uv.lock` that names PyPI, as it would be if it had been made with the user's mirror.
    pub fn with_users_mirror(&self, lock: &str) -> String {
        let line =
            |address: &str| format!("source = {{ registry = {} }}", toml::Value::from(address));
        match self.named.iter().any(|(_, index)| index.is_at(PYPI_URL.as_str())) {
            true => lock.into(),
            false => lock
                .replace(&line(PYPI_URL.as_str()), &line(&self.address_of(&PinOrigin::MainIndex))),
        }
    }

    /// The indexes that uv asks for any name, in its order, without the last.
    fn before_main(&self) -> impl Iterator<Item = &Index> {
        let is_general = |table: &PythonIndex| !table.default && !table.explicit;
        let named = self.named.iter().filter(move |(table, _)| is_general(table));
        named.map(|(_, index)| index).chain(&self.user.extra)
    }

    /// Whether `found` is a local file that everyone can get from the main index.
    fn is_copy_from_main_index(&self, project: &Distribution, found: &Link) -> Result<bool> {
        let path = found.url.to_file_path().ok().filter(|_| found.url.scheme() == "file");
        let Some(path) = path else { return Ok(false) };
        if self.user.no_index || self.project_default().is_some() {
            return Ok(false);
        }
        for index in self.before_main() {
            if !self.listed(index, project)?.is_empty() {
                return Ok(false);
            }
        }
        // A wheel that was built here may have the name of a published one.
        let sha256 = Digest::of_file(&path)?;
        let is_same =
            |link: &Link| link.file == found.file && link.sha256.is_none_or(|its| its == sha256);
        Ok(self.listed_by_main(project)?.iter().any(is_same))
    }

    /// The oldest system for which the pin's index has a wheel of `version`, if that is
    /// newer than the target's.
    pub fn newer_system_for(
        &self,
        pin: &PythonPin,
        version: &str,
        target: &Target,
    ) -> Option<String> {
        WheelTag::newer_system(&self.release(pin, version), target, |_, _| true)
    }

    /// The names of the files of `version` that the pin's index has.
    pub fn release(&self, pin: &PythonPin, version: &str) -> Vec<String> {
        let files = self.files_of(&pin.origin, &pin.name).into_iter().map(|link| link.file);
        files.filter(|file| version_of(&pin.name, file) == version.parse().ok()).collect()
    }

    /// The files that `origin` has of `project`. None, unless it is an index that answers.
    pub fn files_of(&self, origin: &PinOrigin, project: &Distribution) -> Vec<Link> {
        let links = || match origin {
            PinOrigin::MainIndex => self.listed_by_main(project),
            PinOrigin::Index { name, url } | PinOrigin::FlatIndex { name, url } => {
                let is_flat = matches!(origin, PinOrigin::FlatIndex { .. });
                let index = Index { is_flat, ..Index::of_pin(name, url, self.downloader)? };
                self.listed(&self.user.complete(index), project)
            }
            _ => Ok(Vec::new()),
        };
        links().unwrap_or_default()
    }

    /// The files that the first index with `project` has of it.
    pub fn find(&self, project: &Distribution) -> Option<Vec<Link>> {
        let is_tied = |table: &PythonIndex| table.packages.contains(project);
        let tied =
            self.named.iter().filter(|(table, _)| is_tied(table)).map(|(_, index)| index.clone());
        let mut general = self.all().ok()?;
        general.retain(|index| {
            self.named.iter().all(|(table, it)| !table.explicit || !it.is_same_as(index))
        });
        tied.chain(general)
            .find_map(|it| self.listed(&it, project).ok().filter(|it| !it.is_empty()))
    }

    fn listed_by_main(&self, project: &Distribution) -> Result<Vec<Link>> {
        let mut outcome = Ok(Vec::new());
        if self.user.no_index {
            return outcome;
        }
        for index in self.user.main_or_default()? {
            outcome = self.listed(&index, project);
            if outcome.as_ref().is_ok_and(|links| !links.is_empty()) {
                break;
            }
        }
        outcome
    }

    fn listed(&self, index: &Index, project: &Distribution) -> Result<Vec<Link>> {
        let mut links = match index.ask(self.downloader, &project.to_string()) {
            // An index in a storage bucket answers so for a name that it lacks.
            Err(error) if http::status(&error) == Some(StatusCode::FORBIDDEN) => Vec::new(),
            outcome => outcome?,
        };
        links.retain(|link| !index.is_flat || version_of(project, &link.file).is_some());
        Ok(links)
    }

    /// The size and hash of a file whose index states no SHA-256.
    pub fn measure(
        &self,
        origin: &PinOrigin,
        project: &Distribution,
        file: &str,
    ) -> Result<(u64, Digest)> {
        let address = origin.address_of(project, file).context(|| "a folder has no hash")?;
        let sha256 = self.downloader.adopt_from(&address, None)?;
        Ok((fs_err::metadata(self.downloader.path(&sha256))?.len(), sha256))
    }
}

impl UvAccess {
    /// `flag` is a key of its table to turn on.
    fn add_index(&mut self, index: &Index, flag: Option<&str>) {
        let list = self.config.entry("index").or_insert(toml::Value::Array(Vec::new()));
        let Some(list) = list.as_array_mut() else { return };
        let mut table = index.uv_options.clone();
        // uv would look for a login of its own, and give up.
        table.remove("authenticate");
        table.insert("url".into(), index.public_address().into());
        table.extend(index.is_flat.then(|| ("format".into(), "flat".into())));
        table.extend(flag.map(|flag| (flag.into(), true.into())));
        list.push(table.into());
    }
}
