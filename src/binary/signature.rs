//! Ad-hoc code signatures. Apple Silicon kills a process whose pages do not match theirs.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use goblin::mach::header::MH_EXECUTE;
use goblin::mach::load_command::LC_CODE_SIGNATURE;
use memmap2::Mmap;
use mlstore_store::Digest;

use super::bytes::Bytes;
use super::macho::{self, MachO};
use crate::error::{Context, Result, bail};

const SUPER_BLOB: u32 = 0xfade_0cc0;
const CODE_DIRECTORY: u32 = 0xfade_0c02;
const AD_HOC: u64 = 0x2;
const HARDENED_RUNTIME: u64 = 0x1_0000;
/// Apple's tools sign such a file again by themselves after an edit.
const LINKER_SIGNED: u64 = 0x2_0000;
/// The slots of the entitlements, as a property list and in DER.
const ENTITLEMENT_SLOTS: [u64; 2] = [5, 7];
const SHA_256: u8 = 2;
const PAGE_LOG: u8 = 12;
/// The version of a code directory that has the hardened runtime's version, and the one before it.
const WITH_RUNTIME: u64 = 0x2_0500;
const WITHOUT_RUNTIME: u64 = 0x2_0400;

/// Replaces each slice's signature with an ad-hoc one of its present bytes.
pub fn sign(file: &File) -> io::Result<()> {
    // SAFETY: the file is ours alone, and no reference into a range outlives a write to it.
    let data = unsafe { Mmap::map(file) }?;
    if !macho::is_fat(&data) && !data.starts_with(macho::MAGIC) {
        return Ok(());
    }
    let sign_all = || -> Result<()> {
        let slices = macho::slices(&data)?;
        for (start, slice) in slices.iter().filter(|(_, slice)| slice.starts_with(macho::MAGIC)) {
            sign_slice(file, *start, &MachO::parse(slice)?, *start == 0)?;
        }
        Ok(())
    };
    sign_all().map_err(|error| match error.io_kind() {
        Some(kind) => io::Error::new(kind, error.to_string()),
        None => io::Error::other(format!("cannot sign a Mach-O file: {error}")),
    })
}

/// Checks the slice at `start` of the file against its page hashes. False if it is not signed.
pub fn verify(path: &std::path::Path, start: u64, slice: &[u8]) -> Result<bool> {
    let image = MachO::parse(slice)?;
    let Some(command) = image.all(LC_CODE_SIGNATURE).next() else { return Ok(false) };
    let limit = command.bytes.size(8)?;
    let all = directories(image.bytes.part(limit, command.bytes.size(12)?)?)?;
    // The kernel goes by the strongest.
    let directory = all
        .into_iter()
        .max_by_key(|directory| directory.u8(37).ok())
        .context(|| "it has no hashes")?;
    let algorithm = match directory.u8(37)? {
        1 => &ring::digest::SHA1_FOR_LEGACY_USE_ONLY,
        4 => &ring::digest::SHA384,
        _ => &ring::digest::SHA256,
    };
    let hash_bytes = u64::from(directory.u8(36)?);
    let page_bytes = 1_u64 << directory.u8(39)?.clamp(9, 20);
    if directory.big(32)? != limit
        || directory.big(28)? != limit.div_ceil(page_bytes)
        || hash_bytes < 20
    {
        bail!("it does not cover the whole file");
    }
    // Read and not mapped, so that memory does not follow the file's size.
    let file = File::open(path)?;
    let hashes = directory.from(directory.big(16)?)?;
    let mut buffer = vec![0; 1 << 20];
    for offset in (0..limit).step_by(buffer.len()) {
        let run = &mut buffer[..(limit - offset).min(1 << 20) as usize];
        file.read_exact_at(run, start + offset)?;
        for (page, bytes) in (offset / page_bytes..).zip(run.chunks(page_bytes as usize)) {
            if !ring::digest::digest(algorithm, bytes)
                .as_ref()
                .starts_with(hashes.part(page * hash_bytes, hash_bytes)?.0)
            {
                bail!("page {page} was changed after signing");
            }
        }
    }
    Ok(true)
}

/// The parts of a signature, each under its slot.
fn blobs(signature: Bytes<'_>) -> Result<Vec<(u64, Bytes<'_>)>> {
    if signature.big(0)? != u64::from(SUPER_BLOB) {
        bail!("its signature has an unknown form");
    }
    let blob = |index: u64| {
        let slot = signature.big(12 + index * 8)?;
        Ok((slot, signature.from(signature.big(16 + index * 8)?)?))
    };
    (0..signature.big(8)?.min(64)).map(blob).collect()
}

/// The code directories of a signature.
fn directories(signature: Bytes<'_>) -> Result<Vec<Bytes<'_>>> {
    let all = blobs(signature)?.into_iter().map(|(_, blob)| blob);
    Ok(all.filter(|blob| blob.big(0).ok() == Some(CODE_DIRECTORY.into())).collect())
}

/// What a new signature takes over from the old one.
struct Identity {
    name: String,
    /// The version of the hardened runtime, if the file asks for it.
    runtime: Option<u64>,
    /// Each blob under its slot, in order.
    entitlements: Vec<(u64, Vec<u8>)>,
    /// The rights that follow from the entitlements.
    segment_flags: u64,
}

impl Identity {
    /// What cannot be read of the old signature is left out.
    fn of(signature: Bytes) -> Self {
        let directory = directories(signature).ok().and_then(|all| all.first().copied());
        let field = |offset: u64| directory?.big(offset).ok();
        let field_since =
            |version: u64, offset: u64| field(offset).filter(|_| field(8) >= Some(version));
        let name = || directory?.string(field(20)?).ok();
        let is_hardened = field(12).is_some_and(|flags| flags & HARDENED_RUNTIME != 0);
        let blobs = blobs(signature).unwrap_or_default();
        let entitlement = |slot: u64| {
            let (_, blob) = blobs.iter().find(|(found, _)| *found == slot)?;
            Some((slot, blob.part(0, blob.big(4).ok()?).ok()?.0.to_vec()))
        };
        let entitlements: Vec<_> = ENTITLEMENT_SLOTS.into_iter().filter_map(entitlement).collect();
        let segment_flags = field_since(WITHOUT_RUNTIME, 84).filter(|_| !entitlements.is_empty());
        Self {
            name: name().unwrap_or("mlstore").into(),
            runtime: is_hardened.then(|| field_since(WITH_RUNTIME, 88).unwrap_or_default()),
            entitlements,
            segment_flags: segment_flags.unwrap_or_default(),
        }
    }

    /// A code directory for the first `limit` bytes of `image`, up to the hashes of the pages.
    fn directory_head(&self, image: &MachO, limit: u64) -> Result<Vec<u8>> {
        let (version, fixed_bytes, flags) = match self.runtime {
            Some(_) => (WITH_RUNTIME, 96, AD_HOC | HARDENED_RUNTIME),
            None if self.entitlements.is_empty() => (WITHOUT_RUNTIME, 88, AD_HOC | LINKER_SIGNED),
            None => (WITHOUT_RUNTIME, 88, AD_HOC),
        };
        let pages = limit.div_ceil(1 << PAGE_LOG);
        let slots = self.entitlements.last().map_or(0, |(slot, _)| *slot);
        let hashes_at = fixed_bytes + self.name.len() as u64 + 1 + slots * 32;
        let text = image.segment("__TEXT").context(|| "it has no text segment")?.bytes;
        let segment_flags = self.segment_flags | u64::from(image.file_type()? == MH_EXECUTE);

        let mut head = big(&[CODE_DIRECTORY.into(), hashes_at + pages * 32, version, flags]);
        head.extend(big(&[hashes_at, fixed_bytes, slots, pages, limit]));
        head.extend([32, SHA_256, 0, PAGE_LOG]);
        // No scatter table, team or 64-bit limit.
        head.extend([0; 24]);
        head.extend(
            [text.u64(40)?, text.u64(48)?, segment_flags].map(u64::to_be_bytes).as_flattened(),
        );
        head.extend(self.runtime.iter().flat_map(|version| big(&[*version, 0])));
        head.extend(self.name.bytes().chain([0]));
        // The hashes of the slots count backwards from the first page's.
        for slot in (1..=slots).rev() {
            let blob = self.entitlements.iter().find(|(found, _)| *found == slot);
            head.extend(blob.map_or([0; 32], |(_, blob)| Digest::of(blob).0));
        }
        Ok(head)
    }
}

fn big(values: &[u64]) -> Vec<u8> {
    values.iter().flat_map(|value| (*value as u32).to_be_bytes()).collect()
}

fn sign_slice(file: &File, start: u64, image: &MachO, may_grow: bool) -> Result<()> {
    // x86-64 code and object files need none.
    let Some(command) = image.all(LC_CODE_SIGNATURE).next() else { return Ok(()) };
    let limit = command.bytes.size(8)?;
    let mut room = command.bytes.size(12)?;
    let identity = Identity::of(image.bytes.part(limit, room)?);
    let head = identity.directory_head(image, limit)?;

    // The list of parts comes first: the directory in slot 0, then the entitlements.
    let count = 1 + identity.entitlements.len() as u64;
    let mut list = vec![0, 12 + count * 8];
    let mut length = list[1] + head.len() as u64 + limit.div_ceil(1 << PAGE_LOG) * 32;
    for (slot, blob) in &identity.entitlements {
        list.extend([*slot, length]);
        length += blob.len() as u64;
    }

    if length > room {
        let last =
            image.segment("__LINKEDIT").filter(|_| may_grow && limit + room == image.bytes.len());
        let last = last.context(|| "there is no room for its signature")?;
        room = length.next_multiple_of(16);
        let size = (limit + room).saturating_sub(last.bytes.u64(40)?);
        file.write_all_at(&size.next_multiple_of(1 << 14).to_le_bytes(), last.offset + 32)?;
        file.write_all_at(&size.to_le_bytes(), last.offset + 48)?;
        file.write_all_at(&(room as u32).to_le_bytes(), command.offset + 12)?;
    }

    let mut signature = [big(&[SUPER_BLOB.into(), length, count]), big(&list), head].concat();
    let mut buffer = vec![0; 1 << 20];
    for offset in (0..limit).step_by(buffer.len()) {
        let run = &mut buffer[..(limit - offset).min(1 << 20) as usize];
        file.read_exact_at(run, start + offset)?;
        signature.extend(run.chunks(1 << PAGE_LOG).flat_map(|page| Digest::of(page).0));
    }
    signature.extend(identity.entitlements.into_iter().flat_map(|(_, blob)| blob));
    signature.resize(room as usize, 0);
    Ok(file.write_all_at(&signature, start + limit)?)
}
