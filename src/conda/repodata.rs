//! Asking channels which packages they have.

use mlstore_store::files;
use rattler_conda_types::{Channel, MatchSpec, RepoDataRecord, Subdir};
use rattler_repodata_gateway::{ChannelRelationsMode, Gateway, RepoData};
use url::Url;

use crate::error::{Error, Result, WithContext, bail};
use crate::model::Platform;
use crate::net::http::{self, Failure};
use crate::net::{Downloader, Login, Redacted, TRIES, shared_folder};

/// The records of all that `specs` may need, the first channel's first. Each record's `channel` is
/// the entry of `channels`, a name or an address, that it comes from.
pub fn query(
    channels: &[String],
    platform: Platform,
    specs: &[MatchSpec],
    downloader: &Downloader,
) -> Result<Vec<RepoDataRecord>> {
    let mirrors = channels.iter().map(|channel| mirrors_of(channel, downloader));
    let mirrors = mirrors.collect::<Result<Vec<_>>>()?;
    let client = Client::new(mirrors.concat(), platform, specs, downloader)?;
    // Two entries may lead to one address, and then the first has all its records.
    let mut names = Vec::new();
    let mut chosen = Vec::new();
    for (name, mirrors) in channels.iter().zip(&mirrors) {
        let url = client.first_that_answers(mirrors);
        let url = url.context(|| format!("cannot read the channel `{name}`"))?;
        if !chosen.contains(&url) {
            names.push(name);
            chosen.push(url);
        }
    }
    // They are asked together, because a package of one may need those of another.
    let answers = client.ask(&chosen, true)?;
    let subdirs = client.subdirs.len();
    if !specs.is_empty() && answers.len() != names.len() * subdirs {
        bail!("cannot tell which channel has each package"; "ask for packages by name");
    }
    let mut records = Vec::new();
    for (name, answers) in names.into_iter().zip(answers.chunks(subdirs)) {
        for record in answers.iter().flat_map(RepoData::iter) {
            records.push(RepoDataRecord { channel: Some(name.clone()), ..record.clone() });
        }
    }
    Ok(records)
}

fn mirrors_of(channel: &str, downloader: &Downloader) -> Result<Vec<Url>> {
    let mut addresses = super::channel::addresses(downloader, channel)?;
    addresses.retain(|address| address.is_file() || !downloader.settings.offline);
    if addresses.is_empty() {
        bail!(
            "they are not locked yet, and mlstore is offline";
            "run this once with a network"
        );
    }
    let url = |it: &Redacted| it.join("/").checked_url().context(|| format!("the channel `{it}`"));
    addresses.iter().map(url).collect()
}

struct Client<'a> {
    /// It remembers what it has read, so asking a channel again costs no request.
    gateway: Gateway,
    runtime: tokio::runtime::Runtime,
    subdirs: [Subdir; 2],
    specs: &'a [MatchSpec],
}

impl<'a> Client<'a> {
    fn new(
        addresses: Vec<Url>,
        platform: Platform,
        specs: &'a [MatchSpec],
        downloader: &Downloader,
    ) -> Result<Self> {
        // rattler's files follow the umask, so users who share downloads cannot share these.
        let repodata = downloader.settings.downloads.join(".repodata");
        files::create_folder(&repodata)?;
        let gateway = Gateway::builder()
            .with_client(super::channel::channel_client(addresses, downloader.settings.timeout)?)
            .with_cache_dir(shared_folder::own_name(repodata))
            .finish();
        let subdirs = [platform.conda_subdir().parse()?, Subdir::NoArch];
        Ok(Self { gateway, runtime: http::runtime()?, subdirs, specs })
    }

    fn first_that_answers<'m>(&self, mirrors: &'m [Url]) -> Result<&'m Url> {
        let mut first_failure = None;
        for mirror in mirrors {
            match self.ask(&[mirror], false) {
                Ok(_) => return Ok(mirror),
                Err(error) => first_failure = first_failure.or(Some(error)),
            }
        }
        Err(first_failure.unwrap_or_default())
    }

    /// One answer for each subdir of each channel, in their order.
    fn ask(&self, addresses: &[&Url], with_dependencies: bool) -> Result<Vec<RepoData>> {
        let urls: Vec<_> = addresses.iter().map(|&url| Login::remove_from(url.clone())).collect();
        let outcome = http::retrying(TRIES, || {
            let channels = urls.iter().cloned().map(Channel::from_url);
            let query = self.gateway.query(channels, self.subdirs, self.specs.to_vec());
            // A channel must not bring in others, which the user's mirrors would not cover.
            let query = query.channel_relations(ChannelRelationsMode::Disabled);
            let answer = self.runtime.block_on(query.recursive(with_dependencies).execute());
            Ok(answer.map_err(|error| Failure::passing_if_cut(error.into()))?.repodata)
        });
        outcome.map_err(|error| explain(&error, &urls))
    }
}

fn explain(error: &Error, urls: &[Url]) -> Error {
    // rattler's messages spell out addresses, with their tokens.
    let hide =
        |text: String, url: &Url| Redacted::new(url.as_str().trim_end_matches('/')).hide_in(&text);
    let text = urls.iter().fold(error.to_string(), hide);
    // It also turns some causes into text, so that is all there is to go by.
    let is_refused = ["401 Unauthorized", "403 Forbidden"].iter().any(|it| text.contains(it));
    Error::new(text).hint(match is_refused {
        true => {
            "check the login: in `~/.netrc`, or in the address in conda's settings or \
             `config.toml`"
        }
        false => {
            "check the channel's name, the network, and the mirror in conda's settings or \
             `config.toml`"
        }
    })
}
