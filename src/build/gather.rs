//! The `[fetch]` step. It may reach the network, so only what the source vouches for is kept.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use mlstore_store::{Digest, Folder, RelPath, files};

use super::Workshop;
use crate::error::{Result, bail};
use crate::fetch::{self, Declared};
use crate::manifest::{Fetched, Script};
use crate::plan::{Edge, Node};
use crate::{sandbox, words};

impl Workshop<'_> {
    fn list_path(&self, node: &Node) -> PathBuf {
        self.store.file(Folder::Fetched, node.key)
    }

    /// The files of the node's fetch step, if a lock or an earlier run lists them.
    pub fn known_fetched(&self, node: &Node) -> Option<Vec<Fetched>> {
        let earlier = || serde_json::from_slice(&std::fs::read(self.list_path(node)).ok()?).ok();
        node.observed().and_then(|observed| observed.fetched.clone()).or_else(earlier)
    }

    /// Brings the files of the node's fetch step among the downloads.
    pub fn gather(&self, node: &Node) -> Result<Vec<Fetched>> {
        let Some(script) = &node.recipe.manifest.fetch else { return Ok(Vec::new()) };
        let known = self.known_fetched(node);
        let fetch = |list: &[Fetched]| {
            let downloads: Vec<_> = list.iter().map(Fetched::download).collect();
            self.fetcher.fetch_all(&node.id().to_string(), &downloads)
        };
        match known.as_deref().map(fetch) {
            Some(Ok(_)) => return Ok(known.unwrap_or_default()),
            Some(Err(error)) if self.fetcher.settings.offline || error.is_local() => {
                return Err(error);
            }
            None if self.fetcher.settings.offline => bail!(
                "its fetch step has not run yet, and mlstore is offline"; "run `mlstore fetch {}` with a network", node.id()
            ),
            _ => {}
        }
        self.check_buildable(node)?;
        self.realise(&node.needs(&[Edge::Build, Edge::Run, Edge::Base]))?;
        let found = self.run_fetch_script(node, script)?;
        // The recorded list stands, whatever the script brings today.
        let list = known.unwrap_or(found);
        fetch(&list)?;
        files::write_atomically(&self.list_path(node), serde_json::to_vec(&list)?)?;
        Ok(list)
    }

    fn run_fetch_script(&self, node: &Node, script: &Script) -> Result<Vec<Fetched>> {
        let top = self.store.scratch()?;
        let (sources, staging) = self.write_sources(node, top.path(), None)?;
        let folder = top.path().join("fetched");
        files::create_folder(&folder)?;
        let (mut job, _views) =
            self.job_with_views(node, script, top.path(), node.prefix.as_str())?;
        sandbox::open_network(&mut job);
        self.run(node, "fetch", &job)?;

        files::make_accessible(&folder)?;
        let mut undeclared = BTreeMap::new();
        for item in walkdir::WalkDir::new(&folder).follow_root_links(false).min_depth(1) {
            let item = item?;
            if item.file_type().is_file() && item.metadata()?.len() > 0 {
                undeclared.insert(
                    RelPath::from_path(item.path().strip_prefix(&folder)?)?,
                    Digest::of_file(item.path())?,
                );
            }
        }
        let mut declared = Declared::default();
        declared.read_tree(&sources, &staging)?;
        script.env.values().chain([&script.script]).for_each(|text| declared.read_text(text));
        let (mut kept, mut searched) = (Vec::<Fetched>::new(), 0);
        loop {
            for (path, sha256) in undeclared.extract_if(.., |_, sha256| declared.has(sha256)) {
                self.fetcher.adopt(&folder.join(&path))?;
                kept.push(Fetched { path, sha256, url: declared.addresses(&sha256) });
            }
            // An archive that the source pins may pin others in its turn.
            let Some(next) = kept.get(searched).filter(|_| !undeclared.is_empty()) else { break };
            if let Ok(Some(tree)) = fetch::unpack(&self.fetcher.path(&next.sha256), &staging) {
                declared.read_tree(&tree, &staging)?;
            }
            searched += 1;
        }
        if !undeclared.is_empty() {
            let (count, some) =
                (words::count(undeclared.len(), "file"), words::quoted(undeclared.keys().take(5)));
            self.reporter.warn(&format!("dropped {count} of the fetch step, whose SHA-256 the source does not declare: {some}"));
        }
        kept.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(kept)
    }

    pub(super) fn place_fetched(&self, list: &[Fetched], top: &Path) -> Result<()> {
        let folder = top.join("fetched");
        files::remove(&folder)?;
        files::create_folder(&folder)?;
        for file in list {
            let place = folder.join(&file.path);
            files::create_folder(place.parent().unwrap_or(&folder))?;
            fs_err::copy(self.fetcher.path(&file.sha256), &place)?;
            files::set_mode(&place, 0o644)?;
        }
        Ok(())
    }
}
