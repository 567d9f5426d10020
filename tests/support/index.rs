//! A Python index of files that a test makes for itself.

use std::io::Write;

use super::{Server, Site, sha256, wheel};

/// A server on loopback. Its files are in the site's folder `index`.
pub struct Index {
    site: Site,
    pub url: String,
}

impl Index {
    pub fn start(site: &Site) -> Self {
        Self { site: site.clone(), url: Server::of_folder(site.path("index")).url }
    }

    /// Adds a wheel or an sdist to the page of the distribution that its name starts with.
    pub fn publish(&self, file: &str, content: &[u8]) {
        let folder = format!(
            "index/{}",
            file.split('-').next().unwrap().to_lowercase().replace(['_', '.'], "-")
        );
        self.site.write(&format!("{folder}/{file}"), content);
        let mut page = mlstore_store::files::writable()
            .append(true)
            .open(self.site.path(&format!("{folder}/index.html")))
            .unwrap();
        writeln!(page, "<a href=\"{file}#sha256={}\">{file}</a>", sha256(content)).unwrap();
    }

    /// Adds a wheel of pure Python.
    pub fn publish_wheel(&self, name: &str, version: &str, requires: &[&str]) {
        let file = format!("{name}-{version}-py3-none-any.whl");
        self.publish(&file, &wheel(name, version, requires));
    }
}
