//! The addresses of executors.

use std::fmt;
use std::str::FromStr;

use url::Url;

use crate::error::{Error, Result, bail};
use crate::settings::Settings;
use crate::ssh;

/// How many files one executor is given at once, unless its address says.
const DEFAULT_JOBS: usize = 8;
const MAX_JOBS: usize = 1000;

#[derive(Clone, Debug)]
pub struct Address {
    /// It has no query.
    pub url: Url,
    pub jobs: usize,
}

impl Address {
    pub fn list(settings: &Settings) -> Result<Vec<Self>> {
        let texts = settings.executor.iter().flat_map(|list| list.split(',')).map(str::trim);
        texts.filter(|text| !text.is_empty()).map(str::parse).collect()
    }

    pub fn is_ssh(&self) -> bool {
        self.url.scheme() == "ssh"
    }

    pub fn instance(&self) -> String {
        if self.is_ssh() { String::new() } else { self.url.path().trim_matches('/').into() }
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let is_grpc = |url: &Url| matches!(url.scheme(), "grpc" | "grpcs") && url.has_host();
        let Some(mut url) = Url::parse(text).ok().filter(|it| is_grpc(it) || ssh::is_address(it))
        else {
            bail!(
                "an executor is `grpc://HOST:PORT[/INSTANCE]`, the same with `grpcs`, or `{}`",
                ssh::FORM
            );
        };
        if is_grpc(&url) && (!url.username().is_empty() || url.password().is_some()) {
            bail!("an executor's address has a login"; "put its token in `MLSTORE_EXECUTOR_TOKEN`");
        }
        let jobs = url.query().map(|query| query.strip_prefix("jobs=")?.parse().ok());
        let Some(jobs @ 1..=MAX_JOBS) = jobs.unwrap_or(Some(DEFAULT_JOBS)) else {
            bail!("an executor's address can only end in `?jobs=N`, with N from 1 to {MAX_JOBS}");
        };
        url.set_query(None);
        url.set_fragment(None);
        Ok(Self { url, jobs })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.url.fmt(f)
    }
}

#[test]
fn an_address_has_an_instance_and_a_number_of_jobs_and_never_a_secret() {
    let address: Address = "grpcs://farm.example.org:443/team/main?jobs=64".parse().unwrap();
    assert_eq!((&*address.instance(), address.jobs), ("team/main", 64));
    assert_eq!(address.to_string(), "grpcs://farm.example.org:443/team/main");
    assert_eq!("ssh://me@box/opt/mlstore".parse::<Address>().unwrap().instance(), "");
    for text in ["box:1", "http://box", "grpc://s3cret@box:1", "grpc://box:1?token=s3cret"] {
        assert!(!text.parse::<Address>().unwrap_err().to_string().contains("s3cret"));
    }
}
