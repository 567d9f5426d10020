//! A conda channel's name or address → the addresses to ask, with their logins.

use std::sync::{Once, OnceLock};

use rattler_conda_types::ChannelConfig;
use reqwest::Method;
use url::Url;

use super::condarc::{Condarc, expand};
use crate::error::{Error, Result, WithContext, bail};
use crate::net::Login;
use crate::net::http;
use crate::net::redacted::Redacted;
use crate::net::{Downloader, Places, places_under};

/// Takes `mirror://conda/CHANNEL/SUBDIR/FILE`, and the address of a package in any channel.
pub fn locate(downloader: &Downloader, address: &str) -> Result<Option<Places>> {
    let named = address.strip_prefix("mirror://conda/");
    if named.is_none() && (address.starts_with("mirror:") || !is_package(address)) {
        return Ok(None);
    }
    let (channel, rest) = split_file(named.unwrap_or(address))
        .context(|| "write `mirror://conda/CHANNEL/SUBDIR/FILE`")?;
    Ok(Some(places_under(&addresses(downloader, channel)?, rest)))
}

/// Each holds the channel's subdirs. There is at least one, and the first is tried first.
pub fn addresses(downloader: &Downloader, channel: &str) -> Result<Vec<Redacted>> {
    let channel = channel.trim_end_matches('/');
    let mirrors = downloader.settings.mirrors.get("conda").map_or(&[][..], Vec::as_slice);
    let addresses = if channel.contains("://") {
        vec![with_secrets(channel, mirrors, condarc(downloader)?)]
    } else if !mirrors.is_empty() {
        mirrors.iter().map(|base| join(base, channel)).collect()
    } else {
        by_condas_settings(downloader, channel).context(|| format!("the channel `{channel}`"))?
    };
    Ok(addresses.iter().map(|address| Redacted::new(address.trim_end_matches('/'))).collect())
}

/// Fails unless one of the channel's addresses has an index of its packages.
pub fn ask(downloader: &Downloader, channel: &str) -> Result<()> {
    let ask = |address: &Redacted| {
        let url = address.join("/noarch/repodata.json").checked_url()?;
        if let Some(path) = url.to_file_path().ok().filter(|_| address.is_file()) {
            return Ok(fs_err::metadata(path).map(drop)?);
        }
        // The answer's start is enough.
        let get =
            || http::successful(http::send(downloader.http.request(Method::GET, &url, None)?)?);
        http::retrying(2, get).map(drop).context(|| format!("cannot ask `{address}`"))
    };
    let addresses = addresses(downloader, channel)?;
    let mut outcome = Err(Error::default());
    for address in &addresses {
        outcome = outcome.or_else(|_| ask(address));
    }
    outcome
}

fn condarc(downloader: &Downloader) -> Result<&'static Condarc> {
    static READ: OnceLock<Result<Condarc>> = OnceLock::new();
    READ.get_or_init(|| Condarc::read(downloader.reporter)).as_ref().map_err(Clone::clone)
}

fn by_condas_settings(downloader: &Downloader, channel: &str) -> Result<Vec<String>> {
    let condarc = condarc(downloader)?;
    match condarc.multichannels.get(channel).map(Vec::as_slice) {
        None => {}
        Some([only]) if only.contains("://") => return Ok(vec![expand(only)?]),
        Some(_) => bail!(
            "conda's `custom_multichannels` or `default_channels` makes it a group of \
             channels, which is not supported";
            "name each of them in `channels`"
        ),
    }
    // What is set for `team` holds for `team/label/dev` too.
    let names = std::iter::successors(Some(channel), |name| Some(name.rsplit_once('/')?.0));
    for name in names {
        let label = &channel[name.len()..];
        if let Some(list) = condarc.mirrored_channels.get(name).filter(|list| !list.is_empty()) {
            return list.iter().map(|mirror| Ok(join(&expand(mirror)?, label))).collect();
        } else if let Some(base) = condarc.custom_channels.get(name) {
            return Ok(vec![join(&expand(base)?, channel)]);
        }
    }
    if let Some(alias) = &condarc.channel_alias {
        return Ok(vec![join(&expand(alias)?, channel)]);
    }
    // Many companies set nothing but their mirrors' addresses, as the channels to use.
    let listed = condarc.channels.iter().chain(condarc.multichannels.values().flatten());
    let listed: Vec<_> = listed.filter(|entry| entry.contains(['/', '$'])).collect();
    let ending = format!("/{channel}");
    if let Some(entry) = listed.iter().find(|it| it.trim_end_matches('/').ends_with(&ending)) {
        return Ok(vec![expand(entry)?]);
    }
    if listed.iter().any(|entry| entry.contains("://")) {
        static WARNING: Once = Once::new();
        WARNING.call_once(|| {
            downloader.reporter.warn(&format!(
                "no address in conda's `channels` or `default_channels` ends in `{ending}`, so \
                     the public host is asked; to use a mirror, set `mirrored_channels`"
            ));
        });
    }
    let default = ChannelConfig::default_with_root_dir("/".into()).channel_alias;
    Ok(vec![join(default.as_str(), channel)])
}

fn join(base: &str, rest: &str) -> String {
    format!("{}/{}", base.trim_end_matches('/'), rest.trim_start_matches('/'))
}

/// `address` with the login or token of the closest configured address that it lies under.
fn with_secrets(address: &str, mirrors: &[String], condarc: &Condarc) -> String {
    let lists = condarc.mirrored_channels.values().chain(condarc.multichannels.values());
    let configured = (mirrors.iter().chain(&condarc.channel_alias).chain(&condarc.channels))
        .chain(condarc.custom_channels.values())
        .chain(lists.flatten());
    let completed = configured.filter_map(|base| {
        let base = Url::parse(&expand(base).ok()?).ok()?;
        let public = without_login_or_token(&base);
        let rest = address.strip_prefix(public.as_str().trim_end_matches('/'))?;
        let is_under = rest.is_empty() || rest.starts_with('/');
        (is_under && public != base).then(|| (rest.len(), join(base.as_str(), rest)))
    });
    completed.min_by_key(|(rest, _)| *rest).map_or(address.into(), |(_, address)| address)
}

fn without_login_or_token(url: &Url) -> Url {
    let mut public = Login::remove_from(url.clone());
    if let Some(rest) = url.path().strip_prefix("/t/") {
        public.set_path(rest.split_once('/').map_or("", |(_, path)| path));
    }
    public
}

/// `CHANNEL/subdir/file` → the channel, and the rest with its first slash.
fn split_file(address: &str) -> Option<(&str, &str)> {
    Some(address.split_at(address.rmatch_indices('/').nth(1)?.0))
}

/// Whether an address has the form of a package in a channel.
fn is_package(address: &str) -> bool {
    split_file(address).is_some_and(|(_, rest)| {
        ["/noarch/", "/linux-", "/osx-"].iter().any(|subdir| rest.starts_with(subdir))
            && (rest.ends_with(".conda") || rest.ends_with(".tar.bz2"))
    })
}
