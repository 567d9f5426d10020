//! Building on another machine's mlstore, through the user's own `ssh`.
//!
//! The request goes in on standard input, the log comes back on standard error, and the result on
//! standard output, as a bundle signed with a key that was made for this one build.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::str::FromStr;

use mlstore_store::{Digest, Record, Store, files};
use serde::{Deserialize, Serialize};
use url::Url;

use super::Workshop;
use crate::cache::{self, SecretKey};
use crate::error::{Context, Error, Result, bail};
use crate::fetch::{self, Fetcher};
use crate::plan::{Detached, Edge, Plan};
use crate::settings;

/// The first argument that makes mlstore a builder.
pub const BUILDER_COMMAND: &str = "__builder";
const VERSION: u32 = 1;
/// A command that ssh starts has a short `PATH`.
const USUAL_FOLDERS: &str = "$HOME/.cargo/bin:$HOME/.local/bin:/opt/homebrew/bin:/usr/local/bin";

/// `ssh://[USER@]HOST[:PORT][/PATH/TO/mlstore]`.
#[derive(Clone, Debug)]
pub struct Builder(Url);

impl FromStr for Builder {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let is_plain = |url: &Url| {
            url.path().chars().all(|c| c.is_ascii_alphanumeric() || "/-._+".contains(c))
        };
        let url = Url::parse(text).ok().filter(|url| {
            url.scheme() == "ssh" && url.has_host() && url.password().is_none() && is_plain(url)
        });
        url.map(Self).context(|| "a builder is `ssh://[USER@]HOST[:PORT][/PATH/TO/mlstore]`")
    }
}

impl Builder {
    fn command(&self) -> Result<Command> {
        let words = settings::variable("MLSTORE_SSH")
            .map_or(Some(vec!["ssh".into()]), |text| shlex::split(&text));
        let words =
            words.filter(|words| !words.is_empty()).context(|| "`MLSTORE_SSH` is not a command")?;
        let Self(url) = self;
        let program = if url.path().len() > 1 { url.path() } else { "mlstore" };
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]);
        // A `RemoteCommand` in the user's configuration would clash with ours.
        command.args(["-T", "-o", "ServerAliveInterval=30", "-o", "RemoteCommand=none"]);
        // In parts, because ssh's own reader of addresses takes no IPv6 host.
        if let Some(port) = url.port() {
            command.args(["-p", &port.to_string()]);
        }
        if !url.username().is_empty() {
            let user = percent_encoding::percent_decode_str(url.username()).decode_utf8()?;
            command.args(["-l", &user]);
        }
        command.args(["--", url.host_str().unwrap_or_default().trim_matches(['[', ']'])]);
        // Through `sh`, because the login shell may be any.
        command.arg(format!(
            "sh -c 'PATH=\"$PATH:{USUAL_FOLDERS}\"; exec {program} --verbose {BUILDER_COMMAND}'"
        ));
        Ok(command)
    }
}

/// One line of JSON. A tar of the local sources follows it.
#[derive(Serialize, Deserialize)]
struct Request {
    version: u32,
    /// Dependencies first; the last is the one to build.
    nodes: Vec<Detached>,
    key: Digest,
    signing_key: String,
    tar_bytes: u64,
}

impl Workshop<'_> {
    /// The caller holds the key's lock.
    pub(super) fn build_on(&self, builder: &Builder, index: usize) -> Result<Record> {
        let (node, key) = (&self.plan.nodes[index], SecretKey::generate()?);
        let scratch = self.store.scratch()?;
        let mut sources = tempfile::tempfile_in(scratch.path())?;
        let nodes = self.pack_sources(index, &mut sources)?;
        let request = Request {
            version: VERSION,
            nodes,
            key: node.key,
            signing_key: key.reveal(),
            tar_bytes: sources.stream_position()?,
        };
        sources.rewind()?;
        let mut result = tempfile::tempfile_in(scratch.path())?;
        let mut ssh = builder
            .command()?
            .stdin(Stdio::piped())
            .stdout(result.try_clone()?)
            .stderr(Stdio::piped())
            .spawn()
            .context(|| "cannot start `ssh`")?;
        let (mut input, output) =
            ssh.stdin.take().zip(ssh.stderr.take()).context(|| "`ssh` has no pipes")?;
        let (header, mut log) = (serde_json::to_string(&request)? + "\n", self.open_log(node)?);
        log.set_len(0)?;
        self.reporter.note(&format!("building {} on {}", node.id(), builder.0));
        std::thread::scope(|scope| {
            // If this fails, ssh has said why. The pipe stays open: its end tells the builder to stop.
            scope.spawn(|| io::copy(&mut header.as_bytes().chain(&mut sources), &mut input));
            for line in BufReader::new(output).split(b'\n').map_while(Result::ok) {
                let line = String::from_utf8_lossy(&line);
                let _ = writeln!(log, "{line}");
                self.reporter.note(&format!("  | {line}"));
            }
        });
        match ssh.wait()?.code() {
            Some(0) => {}
            Some(127) => {
                bail!("`{}` has no `mlstore`", builder.0; "install it there, or add its path to the address")
            }
            Some(255) => {
                bail!("ssh could not reach `{}`", builder.0; "see that plain `ssh` gets in without a question")
            }
            _ => {
                bail!("the builder `{}` failed", builder.0; "`mlstore log {}` prints what it said", node.id())
            }
        }
        result.rewind()?;
        let origin = (builder.0.as_str(), Some(node.key));
        let admit = |pulled: cache::Pulled| self.admit_pulled(node, pulled);
        let input = BufReader::new(result);
        let records =
            cache::import(self.store, input, &[key.public()], origin, &admit, self.reporter);
        let refusal = |error: Error| {
            let hint = "if it is no bundle: the builder's shell must print nothing as it starts";
            error.context("the builder's answer is refused").hint(hint)
        };
        let record = records.map_err(refusal)?.pop();
        record.context(|| "the builder sent nothing")
    }

    /// What the builder cannot download: files beside manifests, and those with `file:` addresses.
    fn pack_sources(&self, index: usize, output: impl Write) -> Result<Vec<Detached>> {
        let (mut archive, mut nodes) = (tar::Builder::new(output), Vec::new());
        archive.follow_symlinks(false);
        archive.sparse(false);
        for index in self.plan.closure(&[index], &Edge::ALL) {
            let (node, mut detached) = (&self.plan.nodes[index], self.plan.detach(index));
            if let Some(folder) = detached.folder.replace(node.key.to_string().into()) {
                for path in node.recipe.paths.keys() {
                    let (place, name) =
                        (fs_err::canonicalize(folder.join(path))?, format!("{}/{path}", node.key));
                    if place.is_dir() {
                        archive.append_dir_all(name, place)
                    } else {
                        archive.append_path_with_name(place, name)
                    }?;
                }
            } else {
                detached.folder = None;
            }
            for file in node
                .pinned_files()
                .iter()
                .filter(|file| file.addresses.iter().any(|address| address.starts_with("file:")))
            {
                archive.append_path_with_name(
                    self.fetcher.fetch(file, None)?,
                    format!("downloads/{}", file.sha256),
                )?;
            }
            nodes.push(detached);
        }
        archive.finish()?;
        Ok(nodes)
    }
}

/// The builder's side. The plan's local sources are put in `folder`.
pub fn receive_request(
    mut input: impl BufRead,
    folder: &Path,
    store: &Store,
    fetcher: &Fetcher,
) -> Result<(Plan, SecretKey)> {
    let mut header = String::new();
    input.read_line(&mut header)?;
    let Some(request) =
        serde_json::from_str::<Request>(&header).ok().filter(|request| request.version == VERSION)
    else {
        bail!("the builder cannot read this request"; "use one version of mlstore on both machines");
    };
    let (archive, sources) = (folder.join("sources.tar"), folder.join("sources"));
    io::copy(&mut input.take(request.tar_bytes), &mut files::writable().open(&archive)?)?;
    let staging = store.stage()?;
    staging.check_out(
        &fetch::unpack(&archive, &staging)?.unwrap_or_default(),
        &sources,
        mlstore_store::relocate::PLACEHOLDER,
    )?;
    files::list(&sources.join("downloads"))?
        .iter()
        .try_for_each(|file| fetcher.adopt(file).map(drop))?;
    let (mut plan, mut places) = (Plan::default(), HashMap::new());
    for mut node in request.nodes {
        node.folder = node.folder.map(|name| sources.join(files::name(&name)));
        plan.roots = vec![plan.attach(node, &mut places)?];
    }
    if plan.keys(&plan.roots) != [request.key] {
        bail!("the builder works out another key"; "use one version of mlstore on both machines");
    }
    Ok((plan, SecretKey::parse(&request.signing_key, "the request")?))
}
