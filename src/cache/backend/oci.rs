//! A cache in a container registry. Each file is a blob, and a manifest under a tag names it.

use std::sync::OnceLock;
use std::time::Duration;

use bytes::Bytes;
use mlstore_store::Digest;
use serde::Deserialize;
use serde_json::json;

use super::contract::{Answer, Backend, Content, Object, ObjectKind, Query};
use crate::error::{Result, WithContext, bail};
use crate::net::http::{self, Failure};
use crate::net::registry::{Address, Registry};
use crate::{parallel, settings};

const ARTIFACT_TYPE: &str = "application/vnd.mlstore.cache.v1";
/// What the specification has for a blob with nothing to say. Registries take no empty one.
const NOTHING: &str = "{}";
const REQUESTS: usize = 16;
const DAY_SECONDS: u64 = 86_400;

pub struct Oci {
    address: Address,
    timeout: Duration,
    is_anonymous: bool,
    registry: OnceLock<Result<Registry>>,
    /// How far the registry's clock is ahead of this machine's.
    clock_offset: OnceLock<Result<i64>>,
    has_nothing: OnceLock<Result<bool>>,
}

/// The annotations of a file's manifest.
#[derive(Deserialize)]
struct Notes {
    name: String,
    sha256: Digest,
    size: String,
    /// Empty for a lease that has been given up.
    modified: String,
}

impl Oci {
    pub fn new(address: Address, timeout: Duration, is_anonymous: bool) -> Self {
        let (registry, clock_offset, has_nothing) = Default::default();
        Self { address, timeout, is_anonymous, registry, clock_offset, has_nothing }
    }

    fn registry(&self) -> Result<&Registry> {
        let open = || Registry::new(&self.address, self.timeout, self.is_anonymous);
        self.registry.get_or_init(open).as_ref().map_err(Clone::clone)
    }

    /// A registry tells no file's age, so each writer notes the time by the registry's clock.
    fn now(&self) -> Result<u64> {
        let offset =
            || Ok(self.registry()?.time()?.map_or(0, |it| it as i64 - settings::now() as i64));
        Ok(settings::now().saturating_add_signed(self.clock_offset.get_or_init(offset).clone()?))
    }

    /// Also gives the manifest's hash. `None` too for a manifest that is none of ours.
    fn notes(&self, tag: &str, time: Option<Duration>) -> Result<Option<(Notes, Digest)>, Failure> {
        #[derive(Deserialize)]
        struct Manifest {
            annotations: Notes,
        }
        let bytes = self.registry()?.manifest(tag, time)?;
        let read = |bytes: Bytes| {
            Some((serde_json::from_slice::<Manifest>(&bytes).ok()?.annotations, Digest::of(bytes)))
        };
        Ok(bytes.and_then(read).filter(|(notes, _)| !notes.modified.is_empty()))
    }

    fn notes_retried(&self, tag: &str) -> Result<Option<(Notes, Digest)>> {
        http::retrying(http::TRIES, || self.notes(tag, None))
    }

    /// The name among the notes gives each file a manifest of its own, which can be deleted alone.
    fn put(&self, tag: &str, name: &str, bytes: Bytes, modified: String) -> Result<()> {
        let registry = self.registry()?;
        let nothing = Digest::of(NOTHING);
        self.has_nothing.get_or_init(|| registry.put_blob(&nothing, NOTHING.into())).clone()?;
        let blob = |kind, digest, size| {
            let digest = format!("sha256:{digest}");
            json!({ "mediaType": kind, "digest": digest, "size": size })
        };
        let config = blob("application/vnd.oci.empty.v1+json", nothing, NOTHING.len());
        let (sha256, size) = (Digest::of(&bytes), bytes.len());
        let layer = match size {
            0 => config.clone(),
            _ => registry
                .put_blob(&sha256, bytes)
                .map(|_| blob("application/octet-stream", sha256, size))?,
        };
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": "application/vnd.oci.image.manifest.v1+json",
            "artifactType": ARTIFACT_TYPE,
            "config": config,
            "layers": [layer],
            "annotations": {
                "tag": tag,
                "name": name,
                "sha256": sha256,
                "size": size.to_string(),
                "modified": modified,
            },
        });
        registry.put_manifest(tag, &manifest.to_string())
    }

    fn tags(&self, kind: ObjectKind) -> Result<Vec<String>> {
        let mut tags = self.registry()?.tags()?;
        tags.retain(|tag| tag.starts_with(&start_of_tags(kind)));
        tags.sort();
        tags.dedup();
        Ok(tags)
    }

    /// The tags that a file may be under, first that of a new one. Where nothing can be deleted,
    /// old leases pile up. So each is under its day, and those of other days are never read.
    fn tags_for(&self, kind: ObjectKind, name: &str) -> Result<Vec<String>> {
        let start = start_of_tags(kind);
        Ok(match kind {
            ObjectKind::Leases => {
                let today = self.now()? / DAY_SECONDS;
                [today, today - 1, today + 1].map(|day| format!("{start}{day}-{name}")).into()
            }
            // A tag is shorter than these names, and has no `@`.
            ObjectKind::Latest | ObjectKind::Pins => vec![format!("{start}{}", Digest::of(name))],
            _ => vec![start + name],
        })
    }
}

fn start_of_tags(kind: ObjectKind) -> String {
    kind.path("").replace('/', "-")
}

impl Backend for Oci {
    fn read(
        &self,
        Query { kind, name, range, time_limit }: &Query,
    ) -> Result<Answer<Content>, Failure> {
        let digest = match name.parse().ok().filter(|_| kind.is_hashed()) {
            Some(digest) => digest,
            None => match self.notes(&self.tags_for(*kind, name)?[0], *time_limit)? {
                Some((notes, _)) => notes.sha256,
                None => return Ok(Answer::Missing),
            },
        };
        let blob = self.registry()?.blob(&digest, range.clone(), *time_limit)?;
        Ok(blob.map_or(Answer::Missing, |body| {
            Answer::Found(Content { bytes: body.bytes, ignores_range: body.ignores_range })
        }))
    }

    /// No registry writes a tag only if it is new. So of two records that are written in the same
    /// instant, the later one stays.
    fn write(&self, kind: ObjectKind, name: &str, bytes: Bytes) -> Result<bool> {
        let tag = self.tags_for(kind, name)?.swap_remove(0);
        if kind == ObjectKind::Records {
            self.registry()?.put_blob(&Digest::of(&bytes), bytes.clone())?;
            if self.notes_retried(&tag)?.is_some() {
                return Ok(false);
            }
        }
        self.put(&tag, name, bytes, self.now()?.to_string()).map(|()| true)
    }

    fn list(&self, kind: ObjectKind) -> Result<Vec<Object>> {
        let mut tags = self.tags(kind)?;
        if kind == ObjectKind::Leases {
            let days = self.tags_for(kind, "")?;
            tags.retain(|tag| days.iter().any(|day| tag.starts_with(day)));
        }
        let mut objects = Vec::new();
        for (notes, _) in
            parallel::map(&tags, REQUESTS, |tag| self.notes_retried(tag))?.into_iter().flatten()
        {
            let numbers = notes.size.parse().ok().zip(notes.modified.parse().ok());
            let (size, modified) =
                numbers.context(|| format!("`{}` is damaged", kind.path(&notes.name)))?;
            objects.push(Object { name: notes.name, size, modified });
        }
        objects.retain(|object| kind.accepts(&object.name));
        // A lease that has seen midnight is there twice.
        objects.sort_by_key(|object| std::cmp::Reverse(object.modified));
        Ok(objects)
    }

    fn hashes(&self, kind: ObjectKind) -> Result<Vec<Digest>> {
        let start = start_of_tags(kind);
        Ok(self.tags(kind)?.iter().filter_map(|tag| tag[start.len()..].parse().ok()).collect())
    }

    fn delete(&self, kind: ObjectKind, name: &str) -> Result<()> {
        for tag in self.tags_for(kind, name)? {
            let Some((_, manifest)) = self.notes_retried(&tag)? else { continue };
            if self.registry()?.delete_manifest(&manifest)? {
                continue;
            } else if kind != ObjectKind::Leases {
                bail!(
                    "the registry deletes nothing for this user";
                    "turn deleting on, or use a login that may"
                );
            }
            self.put(&tag, name, Bytes::new(), String::new())?;
        }
        Ok(())
    }
}
