//! A source whose hash is known only from its publisher: read once, and enforced from then on.

use mlstore_store::{Digest, Folder, files};
use url::Url;

use super::download::Downloader;
use super::redacted::Redacted;
use crate::error::{Result, WithContext, bail};
use crate::model::{Download, Location, Published, Recipe};

impl Downloader<'_> {
    fn checksum_path(&self, file: &Published) -> std::path::PathBuf {
        let name = Digest::of(format!("{} {}", file.name(), file.checksums));
        self.settings.home.join(Folder::Checksums.name()).join(name.to_string())
    }

    /// The recipe with the hashes that this home has recorded. With `ask`, the others are read
    /// from their publishers, or made from their commits.
    pub fn with_published_hashes(&self, recipe: &Recipe, ask: bool) -> Result<Recipe> {
        let mut pinned = recipe.clone();
        self.pin_commits(&mut pinned, ask)?;
        for source in &recipe.manifest.source {
            let Location::Published(file) = &source.location else { continue };
            let recorded = || std::fs::read_to_string(self.checksum_path(file)).ok()?.parse().ok();
            let key = file.checksums_key();
            let mut sha256 = recipe.pins.checksums.get(&key).copied().or_else(recorded);
            if sha256.is_none() && ask {
                let address = Redacted::new(&file.checksums);
                sha256 = Some(self.record(file).context(|| format!("cannot read `{address}`"))?);
            }
            pinned.pins.checksums.extend(sha256.map(|sha256| (key, sha256)));
        }
        Ok(pinned)
    }

    fn record(&self, file: &Published) -> Result<Digest> {
        let url = Url::parse(&file.checksums)?;
        let name = file.name();
        let text = match url.to_file_path() {
            Ok(path) if url.scheme() == "file" => crate::text::decode(&fs_err::read(path)?),
            _ if self.settings.offline => {
                bail!("mlstore is offline"; "run this once with a network")
            }
            _ => self.http.get_text(&url, "*/*")?.1,
        };
        // As `sha256sum` writes it, or a hash alone.
        let lines = text.lines().map(str::split_whitespace);
        let mut hashes = lines.filter_map(|mut words| {
            let sha256 = words.next()?.parse::<Digest>().ok()?;
            words
                .next()
                .is_none_or(|path| Download::name_in(path.trim_start_matches('*')) == name)
                .then_some(sha256)
        });
        let sha256 = hashes.next().context(|| format!("it has no SHA-256 for `{name}`"))?;
        files::write_atomically(&self.checksum_path(file), sha256.to_string())?;
        self.reporter.note(&format!(
            "`{name}` has no pinned hash, so its publisher's is recorded now and enforced from \
             here on: {sha256}"
        ));
        Ok(sha256)
    }
}
