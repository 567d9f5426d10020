//! Asking channels which packages they have.

use mlstore_store::files;
use rattler_conda_types::{Channel, MatchSpec, RepoDataRecord, Subdir};
use rattler_repodata_gateway::Gateway;

use crate::error::{Error, Result, bail};
use crate::model::Platform;
use crate::net::http::{self, Failure};
use crate::net::{Downloader, Redacted, TRIES, mirrors, shared_folder};

/// The records of all that `specs` may need, the first channel's first. Each record's `channel` is
/// the entry of `channels`, a name or an address, that it comes from.
pub fn query(
    channels: &[String],
    platform: Platform,
    specs: &[MatchSpec],
    downloader: &Downloader,
) -> Result<Vec<RepoDataRecord>> {
    let mut outcome = Ok(Vec::new());
    for base in mirrors::bases("conda", downloader.settings)? {
        if downloader.settings.offline && !base.is_file() {
            bail!(
                "they are not locked yet, and mlstore is offline";
                "run `mlstore lock` with a network"
            );
        }
        outcome = query_at(&base, &channels[0], platform, specs, downloader).map_err(|error| {
            // rattler's messages spell out the address.
            Error::new(base.hide_in(&error.to_string()))
        });
        if outcome.is_ok() {
            break;
        }
    }
    outcome
}

fn query_at(
    base: &Redacted,
    name: &str,
    platform: Platform,
    specs: &[MatchSpec],
    downloader: &Downloader,
) -> Result<Vec<RepoDataRecord>> {
    let channel = Channel::from_url(base.join(&format!("/{name}/")).url()?);
    let subdirs = [platform.conda_subdir().parse::<Subdir>()?, Subdir::NoArch];
    http::install_tls();
    let client = reqwest::Client::builder().user_agent(http::USER_AGENT).no_gzip().no_zstd();
    // rattler's files follow the umask, so users who share downloads cannot share these.
    let repodata = downloader.settings.downloads.join(".repodata");
    files::create_folder(&repodata)?;
    let gateway = Gateway::builder()
        .with_client(client.read_timeout(downloader.settings.timeout).build()?)
        .with_cache_dir(shared_folder::own_name(repodata))
        .finish();
    let runtime = tokio::runtime::Runtime::new()?;
    let available = http::retrying(TRIES, || {
        let query = gateway.query([channel.clone()], subdirs, specs.to_vec());
        let answer = runtime.block_on(query.recursive(true).execute());
        Ok(answer.map_err(|error| Failure::passing_if_cut(error.into()))?.repodata)
    })?;
    let records = available.iter().flat_map(|repodata| repodata.iter());
    Ok(records
        .map(|record| RepoDataRecord { channel: Some(name.into()), ..record.clone() })
        .collect())
}
