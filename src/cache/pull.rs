//! Taking a package out of a cache: only the chunks that the store lacks, each checked.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use mlstore_store::{Assembly, Blob, Digest, Record, Staging, Store, Tree};
use rayon::prelude::*;

use super::access::Cache;
use super::index::{self, Chunk, Index, MAX_CHUNK_BYTES};
use super::pack_reader::read_pack;
use super::resume::{self, PartialPack};
use super::signed::Signed;
use crate::error::{Result, bail};
use crate::model::Id;
use crate::parallel;
use crate::report::Reporter;

const CONNECTIONS: usize = 8;

/// A package whose signature and hashes hold, and which is not in the store yet.
pub struct Pulled<'a> {
    pub record: Record,
    pub tree: Tree,
    pub staging: Staging<'a>,
}

/// Lets a pulled package into the store, or refuses it.
pub type Admit<'a> = dyn Fn(Pulled) -> Result<Record> + Sync + 'a;

/// The caller holds the key's lock, and has checked who signed.
/// What came from a remote cache is kept until the caller calls `resume::discard`.
pub fn pull<'a>(
    cache: &Cache,
    signed: &Signed,
    source: Source,
    store: &'a Store,
    reporter: &dyn Reporter,
) -> Result<Pulled<'a>> {
    let mut record = signed.record().clone();
    // Admission asks this too, but only after the download.
    store.check_references(&record)?;
    let index = cache.index(signed)?;
    let staging = store.stage()?;
    let mut seen = HashSet::new();
    let distinct: Vec<_> = index.tree.files().filter(|(_, blob)| seen.insert(**blob)).collect();
    let lacking = distinct.into_par_iter().filter(|(_, blob)| !store.can_open_blob(blob));
    let files: Vec<_> = lacking
        .map(|(path, blob)| WantedFile::new(path.as_str(), *blob, &index, &staging))
        .collect::<Result<_>>()?;
    let mut uses = Uses::new();
    for file in &files {
        let mut offset = 0;
        for chunk in &index.blobs[&file.blob.digest] {
            uses.entry(*chunk).or_default().push((file, offset));
            offset += u64::from(chunk.size);
        }
    }
    if !cache.address.is_local() && files.iter().any(|file| file.assembly.is_some()) {
        reuse_older_version(store, &record, &index.tree, &mut uses, &staging)?;
    }
    let chunks: Vec<_> = uses.keys().copied().collect();
    let download_bytes = chunks.iter().map(|chunk| u64::from(chunk.length)).sum();
    let task = reporter.start(&format!("pulling {}", record.spec), Some(download_bytes));
    let packs: Vec<_> = chunks.chunk_by(|a, b| a.pack == b.pack).collect();
    let width = if cache.address.is_local() { parallel::cores() } else { CONNECTIONS };
    let is_resumable = !cache.address.is_local() && signed.statement.download >= resume::MIN_BYTES;
    let kept = is_resumable.then(|| resume::folder(store, &record.key));
    parallel::map(&packs, width, |chunks| {
        let pack = &index.packs[chunks[0].pack as usize];
        let mut decompressor = zstd::bulk::Decompressor::new()?;
        let deliver = |chunk: &Chunk, frame: &[u8]| {
            let content = decompressor.decompress(frame, chunk.size as usize)?;
            if content.len() != chunk.size as usize {
                bail!("it is damaged: a chunk is shorter than its index says");
            }
            task.advance(chunk.length.into());
            uses[chunk]
                .iter()
                .try_for_each(|(file, offset)| file.receive(&content, *offset, &staging))
        };
        fetch_chunks(cache, pack, chunks, kept.as_deref(), deliver)
    })?;
    drop(uses);
    drop(files);
    record.made.pulled_from = Some(source.name);
    record.made.linked = None;
    if source.is_by_key {
        // Those who signed it before stay, so that its origin is never lost.
        let signer = signed.signer.to_string();
        record.made.signers.retain(|earlier| *earlier != signer);
        record.made.signers.push(signer);
    }
    Ok(Pulled { record, tree: index.tree, staging })
}

/// What the record will say of where the package came from.
pub struct Source {
    pub name: String,
    /// The signer was trusted for itself, not for the connection that it came over.
    pub is_by_key: bool,
}

/// Each chunk, with the files and offsets that it goes to.
type Uses<'a> = BTreeMap<Chunk, Vec<(&'a WantedFile<'a>, u64)>>;

struct WantedFile<'a> {
    path: String,
    blob: Blob,
    /// For a file of several chunks.
    assembly: Option<Assembly<'a>>,
}

impl<'a> WantedFile<'a> {
    fn new(path: &str, blob: Blob, index: &Index, staging: &'a Staging) -> Result<Self> {
        let is_cut = index.blobs[&blob.digest].len() > 1;
        let assembly = is_cut.then(|| staging.assemble(blob.size, blob.executable)).transpose()?;
        Ok(Self { path: path.into(), blob, assembly })
    }

    fn receive(&self, content: &[u8], offset: u64, staging: &Staging) -> Result<()> {
        let found = match &self.assembly {
            None => Some(staging.add_bytes(content, self.blob.executable)?),
            Some(assembly) => assembly.add(content, offset)?,
        };
        match found {
            Some(blob) if blob != self.blob => {
                bail!("the content of `{}` does not have the signed hash", self.path)
            }
            Some(blob) => Ok(staging.rewrite_early(&blob)?),
            None => Ok(()),
        }
    }
}

/// Takes the chunks that large files of the newest local package of this name still have.
fn reuse_older_version(
    store: &Store,
    record: &Record,
    tree: &Tree,
    uses: &mut Uses,
    staging: &Staging,
) -> Result<()> {
    let id: Id = record.spec.parse()?;
    let is_same_package = |other: Id| other.name == id.name && other.platform == id.platform;
    let records = store.keys()?.into_iter().filter_map(|key| store.record(&key).ok()?);
    let versions = records.filter(|other| other.spec.parse().is_ok_and(is_same_package));
    let newest = versions.max_by_key(|other| other.made.time);
    let Some(old_tree) = newest.and_then(|other| store.tree(&other.tree).ok()) else {
        return Ok(());
    };
    let mut seen: HashSet<_> = tree.files().map(|(_, blob)| blob.digest).collect();
    let changed = old_tree
        .files()
        .map(|(_, blob)| blob)
        .filter(|blob| blob.size > MAX_CHUNK_BYTES as u64 && seen.insert(blob.digest));
    let mut by_digest: BTreeMap<_, _> = uses.keys().map(|chunk| (chunk.digest, *chunk)).collect();
    for file in changed.filter_map(|blob| store.open_blob(blob).ok()) {
        for content in index::cut(file).map_while(Result::ok) {
            let chunk = by_digest
                .remove(&Digest::of(&content))
                .filter(|chunk| chunk.size as usize == content.len());
            let places = chunk.and_then(|chunk| uses.remove(&chunk));
            for (file, offset) in places.into_iter().flatten() {
                file.receive(&content, offset, staging)?;
            }
        }
    }
    Ok(())
}

/// Takes what an earlier pull left in the folder `kept`, and adds to it what comes from the cache.
fn fetch_chunks(
    cache: &Cache,
    pack: &Digest,
    chunks: &[Chunk],
    kept: Option<&Path>,
    mut deliver: impl FnMut(&Chunk, &[u8]) -> Result<()>,
) -> Result<()> {
    let Some(partial) = kept.and_then(|folder| PartialPack::open(folder, pack)) else {
        return read_pack(cache, pack, chunks, deliver);
    };
    let earlier = Some(&partial).filter(|partial| !partial.is_empty());
    let mut lacking = Vec::new();
    for chunk in chunks {
        match earlier.and_then(|partial| partial.frame(chunk)) {
            Some(frame) => deliver(chunk, &frame)?,
            None => lacking.push(*chunk),
        }
    }
    read_pack(cache, pack, &lacking, |chunk, frame| {
        partial.keep(chunk, frame);
        deliver(chunk, frame)
    })
}
