//! The certificate authorities that the user's other tools name, beside the system's.

use std::path::PathBuf;
use std::sync::OnceLock;

use rustls::pki_types::CertificateDer;

use crate::error::Result;

static NAMED: OnceLock<fn() -> Vec<PathBuf>> = OnceLock::new();

/// `paths` gives files or folders of certificates. It is called before the first request.
pub fn trust(paths: fn() -> Vec<PathBuf>) {
    NAMED.get_or_init(|| paths);
}

pub(super) fn further() -> &'static [CertificateDer<'static>] {
    static READ: OnceLock<Vec<CertificateDer>> = OnceLock::new();
    let read = |path: PathBuf| {
        let [file, folder] = [path.is_file(), path.is_dir()].map(|is_so| is_so.then_some(&*path));
        let mut certificates = rustls_native_certs::load_certs_from_paths(file, folder).certs;
        certificates.retain(|it| rustls::RootCertStore::empty().add(it.clone()).is_ok());
        certificates
    };
    READ.get_or_init(|| NAMED.get().into_iter().flat_map(|paths| paths()).flat_map(read).collect())
}

pub(super) fn for_client() -> Result<Vec<reqwest::Certificate>> {
    further().iter().map(|root| Ok(reqwest::Certificate::from_der(root)?)).collect()
}

/// With the system's.
pub fn all() -> Vec<CertificateDer<'static>> {
    [&rustls_native_certs::load_native_certs().certs, further()].concat()
}
