//! How a program in the sandbox reaches the network as the user would, and learns no login.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use mlstore_store::files;
use pem::Pem;

use super::proxy::{Access, Proxy};
use super::{netrc, roots};
use crate::error::Result;
use crate::sandbox::Job;
use crate::settings;

const PROXIES: [&str; 3] = ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"];
const ROOT_FILES: [&str; 4] =
    ["SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "CARGO_HTTP_CAINFO"];

/// It must outlive the job.
pub struct Outlet(Option<Proxy>);

impl Outlet {
    /// The job's mounts must not include `scratch`.
    pub fn open(
        job: &mut Job,
        mut access: Access,
        timeout: Duration,
        scratch: &Path,
    ) -> Result<Self> {
        let mut variables = users(&PROXIES);
        access.uses_netrc &= netrc::path().is_some_and(|path| path.exists());
        let is_needed = !access.is_empty() || variables.values().any(|it| it.contains('@'));
        let proxy = is_needed.then(|| Proxy::start(access, timeout)).transpose()?;
        let mut roots = roots::all();
        match &proxy {
            Some(proxy) => {
                let mut url = proxy.url.clone();
                proxy.login.put_in(&mut url);
                variables = spellings(&PROXIES).map(|name| (name, url.to_string())).collect();
                roots.push(proxy.root.clone());
            }
            None => variables.extend(users(&["NO_PROXY"])),
        }
        // Tools cannot read a Mac's keychain, nor all the folders that a Linux system may use.
        let roots = Vec::from_iter(roots.iter().map(|root| Pem::new("CERTIFICATE", root.to_vec())));
        let file = scratch.join("roots.pem");
        files::write_unflushed(&file, pem::encode_many(&roots).as_bytes())?;
        variables.extend(ROOT_FILES.map(|name| (name.into(), file.display().to_string())));
        job.show(&file);
        job.env.extend(variables);
        job.network = true;
        Ok(Self(proxy))
    }

    /// Why a request of the job's has failed. The job has only seen a "502 Bad Gateway".
    pub fn failure(&self) -> Option<String> {
        self.0.as_ref()?.failure()
    }
}

fn users(names: &[&str]) -> BTreeMap<String, String> {
    spellings(names).filter_map(|name| Some((name.clone(), settings::variable(&name)?))).collect()
}

fn spellings<'a>(names: &'a [&str]) -> impl Iterator<Item = String> + 'a {
    names.iter().flat_map(|name| [name.to_string(), name.to_lowercase()])
}
