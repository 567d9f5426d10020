//! `oci://HOST/REPOSITORY`, perhaps with a tag or a digest.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use oci_client::Reference;

use crate::error::{Error, Result, bail};

pub const SCHEME: &str = "oci://";

#[derive(Clone, Debug, PartialEq)]
pub struct Address {
    pub host: String,
    pub repository: String,
    /// A tag, or `sha256:` and a hash.
    pub version: Option<String>,
}

impl Address {
    pub fn is_loopback(&self) -> bool {
        let url = url::Url::parse(&format!("http://{}", self.host)).ok();
        let name = url.as_ref().and_then(|url| url.host_str()).unwrap_or_default();
        name == "localhost"
            || name.trim_matches(['[', ']']).parse().is_ok_and(|it: IpAddr| it.is_loopback())
    }

    pub(super) fn reference(&self, version: &str) -> Reference {
        let (host, repository) = (self.host.clone(), self.repository.clone());
        match version.contains(':') {
            true => Reference::with_digest(host, repository, version.into()),
            false => Reference::with_tag(host, repository, version.into()),
        }
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let rest = text.strip_prefix(SCHEME).unwrap_or_default().trim_end_matches('/');
        let (host, name) = rest.split_once('/').unwrap_or((rest, ""));
        if rest.split("@sha256:").next().is_some_and(|start| start.contains(['@', '?'])) {
            bail!("a registry's address has a login"; "log in with Docker, and leave it out");
        }
        // The library would take a host with no dot for a user of Docker's own registry.
        let reference = format!("localhost/{name}").parse::<Reference>();
        let (Ok(reference), Ok(_)) = (reference, url::Url::parse(&format!("http://{host}/")))
        else {
            bail!(
                "`{text}` is not `{SCHEME}HOST/REPOSITORY[:TAG]`, with a repository in lower case"
            );
        };
        let version = reference.digest().or(reference.tag().filter(|_| name.contains(':')));
        Ok(Self {
            host: host.into(),
            repository: reference.repository().into(),
            version: version.map(Into::into),
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{SCHEME}{}/{}", self.host, self.repository)?;
        match &self.version {
            Some(digest) if digest.contains(':') => write!(f, "@{digest}"),
            Some(tag) => write!(f, ":{tag}"),
            None => Ok(()),
        }
    }
}

#[test]
fn an_address_keeps_its_host_and_has_no_login() {
    let pinned = format!("oci://a.example/b@sha256:{}", "0".repeat(64));
    for text in ["oci://registry/team/app", "oci://127.0.0.1:5000/app:v1", &pinned] {
        let address: Address = text.parse().unwrap();
        assert_eq!(
            (address.to_string(), address.is_loopback()),
            (text.into(), text.contains("127"))
        );
    }
    for text in
        ["oci://host", "oci://host/App", "oci://me:s3cret@host/a", "oci://me:a/s3cret@host/a"]
    {
        assert!(!text.parse::<Address>().unwrap_err().to_string().contains("s3cret"));
    }
}
