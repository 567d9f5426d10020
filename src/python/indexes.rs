//! The indexes of one solve: those that the project names, and then the user's.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use mlstore_store::{Digest, files};
use reqwest::StatusCode;

use super::index::{Index, Link, UserIndexes};
use super::wheel_name::WheelTag;
use crate::error::{Result, WithContext, bail};
use crate::model::{Distribution, PinOrigin, PythonIndex, PythonPin, Target, system_version};
use crate::net::{Downloader, Login, http};

pub struct Indexes<'a> {
    downloader: &'a Downloader<'a>,
    /// The project's, in order of priority. uv reads these from the project's files.
    named: Vec<(PythonIndex, Index)>,
    user: &'a UserIndexes,
}

/// What uv needs, in a sandbox, to reach the indexes as the user would.
#[derive(Default)]
pub struct UvAccess {
    /// It becomes the user's `uv.toml` there.
    pub config: toml::Table,
    pub env: BTreeMap<String, String>,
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
        Ok(Self { downloader, named: named.into_iter().map(open).collect::<Result<_>>()?, user })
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
            for (_, index) in &self.named {
                match index.name.is_empty() {
                    // uv keeps logins by address, so an unused twin that has a name brings it.
                    true => access.add_index(index, Some("explicit")),
                    false => access.add_login(&index.name, index),
                }
                used.push(index);
            }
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
            let Some(path) = index.local_path() else { continue };
            let found = fs_err::metadata(&path).context(|| "an index cannot be read")?;
            // A page's links lead to the files beside it.
            let folder = path.parent().filter(|_| found.is_file()).unwrap_or(&path).to_path_buf();
            if !access.readable.contains(&folder) {
                access.readable.push(folder);
            }
        }
        // These have no names, so their logins can only be in their addresses.
        let address = |index: &Index| String::from(index.with_login(index.url.clone()));
        let find_links: Vec<_> = self.user.find_links.iter().map(address).collect();
        access.config.insert("find-links".into(), find_links.into());
        if let Some(strategy) = &self.user.strategy {
            access.config.insert("index-strategy".into(), strategy.as_str().into());
        }
        Ok(access)
    }

    /// Makes `folder` an index with a page for each name that the first `count` indexes of the
    /// project claim. uv asks it first, and so asks no other about those names. It has no other way
    /// to tie a name that is only needed by another package.
    pub fn write_tied_pages(&self, count: usize, folder: &Path) -> Result<()> {
        for (table, index) in &self.named[..count] {
            for name in &table.packages {
                let page: String = self.listed(index, name)?.iter().map(Link::to_html).collect();
                files::write_unflushed(
                    &folder.join(format!("{name}/index.html")),
                    page.as_bytes(),
                )?;
            }
        }
        Ok(())
    }

    fn project_default(&self) -> Option<&Index> {
        self.named.iter().find(|(table, _)| table.default).map(|(_, index)| index)
    }

    /// The index from which uv has taken `file`.
    pub fn origin_of(&self, project: &Distribution, file: &str) -> Result<PinOrigin> {
        let find = |index| -> Result<Option<Link>> {
            Ok(self.listed(index, project)?.into_iter().find(|link| link.file == file))
        };
        let is_tied = |table: &PythonIndex| table.packages.contains(project) && !self.user.no_index;
        // A tie may hold for some platforms only, so the search goes on if the file is not there.
        for (_, index) in self.named.iter().filter(|(table, _)| is_tied(table)) {
            if find(index)?.is_some() {
                return Ok(origin(index));
            }
        }
        for index in &self.user.find_links {
            if let Some(link) = find(index)? {
                // If the main index cannot be asked, the folder is still a true origin.
                let is_copy = self.is_copy_from_main_index(project, &link).unwrap_or(false);
                return Ok(if is_copy { PinOrigin::MainIndex } else { origin(index) });
            }
        }
        let stops_at_first = matches!(self.user.strategy.as_deref(), None | Some("first-index"));
        for index in self.before_main() {
            let links = self.listed(index, project)?;
            if links.iter().any(|link| link.file == file) {
                return Ok(origin(index));
            } else if stops_at_first && !links.is_empty() {
                bail!(
                    "`{}` has `{project}`, but does not list `{file}`", index.public_address();
                    "the index may have changed just now, so try again"
                );
            }
        }
        Ok(self.project_default().map_or(PinOrigin::MainIndex, origin))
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

    /// The oldest system for which the pin's index has a wheel of `version` that `fits`, if that is
    /// newer than the target's.
    pub fn newer_system_for(
        &self,
        pin: &PythonPin,
        version: &str,
        target: &Target,
        fits: impl Fn(&str, &str) -> bool,
    ) -> Option<String> {
        let files = self.files_of(&pin.origin, &pin.name).ok()?;
        let wheels = files.iter().filter(|name| name.split('-').nth(1) == Some(version));
        let systems = wheels.flat_map(|name| {
            let tags = WheelTag::all(name).into_iter();
            let ours = tags.filter(|tag| tag.platform == Some(target.platform));
            ours.filter_map(|tag| tag.min_os).filter(|system| fits(name, system))
        });
        let oldest = systems.min_by_key(|system| system_version(system))?;
        Some(oldest).filter(|oldest| system_version(oldest) > system_version(&target.min_os))
    }

    /// The names of the files that `origin` has of `project`. None, unless it is an index.
    fn files_of(&self, origin: &PinOrigin, project: &Distribution) -> Result<Vec<String>> {
        let links = match origin {
            PinOrigin::MainIndex => self.listed_by_main(project)?,
            PinOrigin::Index { name, url } | PinOrigin::FlatIndex { name, url } => {
                let is_flat = matches!(origin, PinOrigin::FlatIndex { .. });
                let index = Index { is_flat, ..Index::new(name, url, Path::new("."))? };
                self.listed(&self.user.complete(index), project)?
            }
            _ => Vec::new(),
        };
        Ok(links.into_iter().map(|link| link.file).collect())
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
        links.retain(|link| !index.is_flat || is_file_of(project, &link.file));
        Ok(links)
    }

    /// The size and hash of a file for which the index does not state both.
    pub fn measure(
        &self,
        origin: &PinOrigin,
        project: &Distribution,
        file: &str,
        stated: Option<Digest>,
    ) -> Result<(u64, Digest)> {
        let address = origin.address_of(project, file).context(|| "a folder has no hash")?;
        let sha256 = self.downloader.adopt_from(&address, stated)?;
        Ok((fs_err::metadata(self.downloader.path(&sha256))?.len(), sha256))
    }
}

impl UvAccess {
    /// `flag` is a key of its table to turn on.
    fn add_index(&mut self, index: &Index, flag: Option<&str>) {
        let list = self.config.entry("index").or_insert(toml::Value::Array(Vec::new()));
        let Some(list) = list.as_array_mut() else { return };
        // A name keeps the login out of the file. uv drops an index whose name a project has too.
        let name = format!("mlstore-user-{}", list.len());
        let mut table = index.uv_options.clone();
        table.insert("name".into(), name.as_str().into());
        table.insert("url".into(), Login::remove_from(index.url.clone()).as_str().into());
        table.extend(index.is_flat.then(|| ("format".into(), "flat".into())));
        table.extend(flag.map(|flag| (flag.into(), true.into())));
        list.push(table.into());
        self.add_login(&name, index);
    }

    fn add_login(&mut self, name: &str, index: &Index) {
        if let Some(Login { user, password }) = index.login() {
            self.env.extend(Index::login_variables(name).into_iter().zip([user, password]));
        }
    }
}

fn origin(index: &Index) -> PinOrigin {
    let name = index.name.clone();
    let url = index.public_address();
    if index.is_flat { PinOrigin::FlatIndex { name, url } } else { PinOrigin::Index { name, url } }
}

/// The name of an old sdist has dashes of its own, so each dash before a digit is tried.
fn is_file_of(project: &Distribution, file: &str) -> bool {
    file.match_indices('-').any(|(at, _)| {
        file[at + 1..].starts_with(|c: char| c.is_ascii_digit())
            && file[..at].parse::<Distribution>().is_ok_and(|name| name == *project)
    })
}
