//! Building on another machine's mlstore, through the user's own `ssh`.
//!
//! The request goes in on standard input, the log comes back on standard error, and the result on
//! standard output, as a bundle signed with a key that was made for this one build.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::str::FromStr;

use mlstore_store::relocate::PLACEHOLDER;
use mlstore_store::{Digest, Record, Tree, files};
use serde::{Deserialize, Serialize};
use url::Url;

use crate::cache::{self, Admit, SecretKey};
use crate::catalogue::local_files;
use crate::compile::{log, sources};
use crate::context::Context;
use crate::error::{Error, Result, WithContext, bail};
use crate::model::{Edge, Location};
use crate::plan::{Node, NodeId, Plan, SavedNode};
use crate::{archive, ssh};

/// The first argument that makes mlstore a builder.
pub const BUILDER_COMMAND: &str = "__builder";
const VERSION: u32 = 2;
const ONE_VERSION: &str = "use one version of mlstore on both machines";

/// `ssh://[USER@]HOST[:PORT][/PATH/TO/mlstore]`.
#[derive(Clone, Debug)]
pub struct Builder(Url);

impl FromStr for Builder {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let url = Url::parse(text).ok().filter(ssh::is_address);
        url.map(Self).context(|| format!("a builder is `{}`", ssh::FORM))
    }
}

/// One line of JSON. A tar of the local sources follows it.
#[derive(Serialize, Deserialize)]
struct Request {
    version: u32,
    /// Dependencies first; the last is the one to build.
    nodes: Vec<SavedNode>,
    key: Digest,
    signing_key: String,
    tar_bytes: u64,
}

impl Builder {
    /// The caller holds the key's lock.
    pub(super) fn build(
        &self,
        context: &Context,
        plan: &Plan,
        id: NodeId,
        admit: &Admit,
    ) -> Result<Record> {
        let node = &plan[id];
        let key = SecretKey::generate()?;
        let scratch = context.store.scratch()?;
        let mut sources = tempfile::tempfile_in(scratch.path())?;
        let nodes = pack_sources(context, plan, id, &mut sources)?;
        let tar_bytes = sources.stream_position()?;
        sources.rewind()?;
        let request = Request {
            version: VERSION,
            nodes,
            key: node.key,
            signing_key: key.reveal(),
            tar_bytes,
        };
        let header = serde_json::to_string(&request)? + "\n";

        let mut answer = tempfile::tempfile_in(scratch.path())?;
        self.converse(context, node, header.as_bytes().chain(sources), answer.try_clone()?)?;
        answer.rewind()?;

        let origin = (self.0.as_str(), Some(node.key));
        let answer = BufReader::new(answer);
        let imported =
            cache::import(&context.store, answer, &[key.public()], origin, admit, context.reporter);
        let mut records = imported.map_err(|error| {
            let hint = "if it is no bundle: the builder's shell must print nothing as it starts";
            error.context("the builder's answer is refused").hint(hint)
        })?;
        records.pop().context(|| "the builder sent nothing")
    }

    /// Sends the request, and shows the builder's log until it has ended.
    fn converse(
        &self,
        context: &Context,
        node: &Node,
        mut request: impl Read + Send,
        answer: File,
    ) -> Result<()> {
        let Self(url) = self;
        let id = node.id();
        let mut command = ssh::mlstore_at(url, &format!("--verbose {BUILDER_COMMAND}"))?;
        command.stdin(Stdio::piped()).stdout(answer).stderr(Stdio::piped());
        let mut child = command.spawn().context(|| "cannot start `ssh`")?;
        let mut input = child.stdin.take().context(|| "`ssh` has no pipes")?;
        let messages = child.stderr.take().context(|| "`ssh` has no pipes")?;
        let mut log = log::open(&context.store, node)?;
        log.set_len(0)?;
        context.reporter.note(&format!("building {id} on {url}"));
        std::thread::scope(|scope| {
            // If this fails, ssh has said why. The pipe stays open: its end tells the builder to
            // stop.
            scope.spawn(|| io::copy(&mut request, &mut input));
            for line in BufReader::new(messages).split(b'\n').map_while(Result::ok) {
                let line = String::from_utf8_lossy(&line);
                let _ = writeln!(log, "{line}");
                context.reporter.note(&format!("  | {line}"));
            }
        });
        let status = child.wait()?;
        if let Some(error) = ssh::failure_to_start(url, status.code()) {
            return Err(error);
        } else if !status.success() {
            bail!("the builder `{url}` failed"; "`mlstore log {id}` prints what it said");
        }
        Ok(())
    }
}

/// Writes a tar of what the builder cannot download: files beside manifests, each package's under
/// its key, the project's files, those with `file:` addresses, and commits, which may need a login.
fn pack_sources(
    context: &Context,
    plan: &Plan,
    root: NodeId,
    output: impl Write,
) -> Result<Vec<SavedNode>> {
    let Context { store, downloader, reporter, .. } = context;
    sources::refuse_untracked(plan, &[root])?;
    let (staging, scratch) = (store.stage()?, store.scratch()?);
    let copies = scratch.path().join("copies");
    files::create_folder(&copies)?;
    let mut archive = tar::Builder::new(output);
    archive.follow_symlinks(false);
    archive.sparse(false);
    let mut nodes = Vec::new();
    for id in plan.closure(&[root], &Edge::ALL) {
        let node = &plan[id];
        let mut saved = SavedNode::of(plan, id);
        let recipe = &node.recipe;
        let folder = copies.join(node.key.to_string());
        let put = |tree: &Tree, place: PathBuf| staging.check_out(tree, &place, PLACEHOLDER);
        saved.folder = Some(node.key.to_string().into());
        for (number, source) in recipe.manifest.source.iter().enumerate() {
            for patch in source.patches.iter().filter(|_| recipe.folder.is_some()) {
                let place = folder.join("patches").join(patch).with_file_name("");
                put(&local_files::stage(recipe, patch, &staging)?, place)?;
            }
            if matches!(source.location, Location::Path(_) | Location::Project(_)) {
                let (tree, top) = sources::stage_local(recipe, source, &staging, *reporter)?;
                let owner = format!("a source of `{}`", recipe.spec);
                cache::refuse_secret_keys_in(&owner, &tree, |blob| Ok(staging.open(blob)?))?;
                let inner = if top.is_some_and(|top| top.is_file()) { "" } else { "top" };
                put(&tree, folder.join(number.to_string()).join(inner))?;
            }
        }
        saved.recipe.project.iter_mut().for_each(|project| project.folder.clear());
        downloader.pin_commits(&mut saved.recipe, true)?;
        for file in saved.recipe.downloads().into_iter().chain(node.fetched_files()) {
            let is_ours = |url: &String| url.starts_with("file:") || url.starts_with("git+");
            if file.addresses.iter().any(is_ours) {
                let name = format!("downloads/{}", file.sha256);
                archive.append_path_with_name(downloader.fetch(&file, None)?, name)?;
            }
        }
        nodes.push(saved);
    }
    archive.append_dir_all("copies", copies)?;
    archive.finish()?;
    Ok(nodes)
}

/// The builder's side. The plan's local sources are put in `folder`.
pub(super) fn receive_request(
    mut input: impl BufRead,
    folder: &Path,
    context: &Context,
) -> Result<(Plan, SecretKey)> {
    let mut header = String::new();
    input.read_line(&mut header)?;
    let Ok(request @ Request { version: VERSION, .. }) = serde_json::from_str(&header) else {
        bail!("the builder cannot read this request"; "{ONE_VERSION}");
    };
    let tar = folder.join("sources.tar");
    io::copy(&mut input.take(request.tar_bytes), &mut files::writable().open(&tar)?)?;
    let sources = folder.join("sources");
    let staging = context.store.stage()?;
    staging.check_out(
        &archive::unpack(&tar, &staging)?.unwrap_or_default(),
        &sources,
        PLACEHOLDER,
    )?;
    for file in files::list(&sources.join("downloads"))? {
        context.downloader.adopt(&file)?;
    }

    let mut plan = Plan::default();
    let mut by_key = HashMap::new();
    for mut node in request.nodes {
        let copies = node.folder.map(|name| sources.join("copies").join(files::name(&name)));
        node.folder = copies.as_ref().map(|folder| folder.join("patches"));
        node.recipe.copies = copies;
        node.add_to(&mut plan, &mut by_key)?;
    }
    if plan.keys(&plan.roots) != [request.key] {
        bail!("the builder works out another key"; "{ONE_VERSION}");
    }
    Ok((plan, SecretKey::parse(&request.signing_key, "the request")?))
}
