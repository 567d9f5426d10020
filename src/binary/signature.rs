//! Ad-hoc code signatures. Apple Silicon kills a process whose pages do not match theirs.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use goblin::mach::header::MH_EXECUTE;
use goblin::mach::load_command::{LC_CODE_SIGNATURE, LinkeditDataCommand, SegmentCommand64};
use memmap2::Mmap;
use mlstore_store::Digest;

use super::bytes::{Bytes, field, offset, wide_field};
use super::macho::{self, Command, MachO};
use crate::error::{Result, WithContext, bail};

const SUPER_BLOB: u32 = 0xfade_0cc0;
const CODE_DIRECTORY: u32 = 0xfade_0c02;
const AD_HOC: u64 = 0x2;
const HARDENED_RUNTIME: u64 = 0x1_0000;
/// Apple's tools sign such a file again by themselves after an edit.
const LINKER_SIGNED: u64 = 0x2_0000;
/// The slots of the entitlements, as a property list and in DER.
const ENTITLEMENT_SLOTS: [u64; 2] = [5, 7];
const SHA_1: u8 = 1;
const SHA_256: u8 = 2;
const SHA_384: u8 = 4;
const SHA_1_BYTES: u64 = 20;
const SHA_256_BYTES: u64 = 32;
const PAGE_LOG: u8 = 12;
/// The version of a code directory that has the hardened runtime's version, and the one before it.
const WITH_RUNTIME: u64 = 0x2_0500;
const WITHOUT_RUNTIME: u64 = 0x2_0400;
/// A real signature has a handful of blobs, so more than this are not read.
const MAX_BLOBS: u64 = 64;
/// Segments are mapped in whole pages, which have this size on Apple Silicon.
const SEGMENT_ALIGNMENT: u64 = 1 << 14;
const READ_BYTES: u64 = 1 << 20;

// goblin has no structs for signatures. These follow Apple's, and all their fields are big-endian.

/// The start of a signature. A `BlobIndex` for each blob follows it.
#[repr(C)]
struct SuperBlob {
    /// Every blob starts with these two fields.
    magic: u32,
    length: u32,
    count: u32,
}

#[repr(C)]
struct BlobIndex {
    slot: u32,
    offset: u32,
}

/// The start of the blob that holds the hashes of the pages.
#[repr(C)]
struct CodeDirectory {
    magic: u32,
    length: u32,
    version: u32,
    flags: u32,
    hash_offset: u32,
    ident_offset: u32,
    special_slots: u32,
    code_slots: u32,
    code_limit: u32,
    hash_size: u8,
    hash_type: u8,
    platform: u8,
    page_size_log: u8,
    /// These bytes are for a scatter table, a team and a 64-bit limit, which we do not use.
    unused: [u8; UNUSED_BYTES],
    exec_segment_base: u64,
    exec_segment_limit: u64,
    exec_segment_flags_high: u32,
    exec_segment_flags: u32,
    /// Only a directory of version `WITH_RUNTIME` has the fields from here on.
    runtime: u32,
    pre_encrypt_offset: u32,
}

const UNUSED_BYTES: usize = 24;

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
    let (limit, size) = signature_range(command)?;
    let all = directories(image.bytes.part(limit, size)?)?;
    // The kernel goes by the directory with the strongest hash.
    let hash_type = |directory: &Bytes| field!(directory, CodeDirectory.hash_type);
    let strongest = all.into_iter().max_by_key(|directory| hash_type(directory).ok());
    let directory = strongest.context(|| "it has no hashes")?;
    let algorithm = match hash_type(&directory)? {
        SHA_1 => &ring::digest::SHA1_FOR_LEGACY_USE_ONLY,
        SHA_384 => &ring::digest::SHA384,
        _ => &ring::digest::SHA256,
    };
    let hash_bytes = wide_field!(directory, CodeDirectory.hash_size)?;
    let page_bytes = 1_u64 << field!(directory, CodeDirectory.page_size_log)?.clamp(9, 20);
    if directory.be_u32(offset!(CodeDirectory.code_limit))? != limit
        || directory.be_u32(offset!(CodeDirectory.code_slots))? != limit.div_ceil(page_bytes)
        || hash_bytes < SHA_1_BYTES
    {
        bail!("it does not cover the whole file");
    }
    let file = File::open(path)?;
    let hashes = directory.from(directory.be_u32(offset!(CodeDirectory.hash_offset))?)?;
    for_each_page(&file, start, limit, page_bytes, |page, bytes| {
        let expected = hashes.part(page * hash_bytes, hash_bytes)?;
        if !ring::digest::digest(algorithm, bytes).as_ref().starts_with(expected.0) {
            bail!("page {page} was changed after signing");
        }
        Ok(())
    })?;
    Ok(true)
}

/// Shows `visit` the number and the bytes of each page in the `limit` bytes from `start`.
/// The file is read and not mapped, so that the memory used does not grow with its size.
fn for_each_page(
    file: &File,
    start: u64,
    limit: u64,
    page_bytes: u64,
    mut visit: impl FnMut(u64, &[u8]) -> Result<()>,
) -> Result<()> {
    let mut buffer = vec![0; READ_BYTES as usize];
    for offset in (0..limit).step_by(buffer.len()) {
        let run = &mut buffer[..(limit - offset).min(READ_BYTES) as usize];
        file.read_exact_at(run, start + offset)?;
        for (page, bytes) in (offset / page_bytes..).zip(run.chunks(page_bytes as usize)) {
            visit(page, bytes)?;
        }
    }
    Ok(())
}

/// The offset and size of a slice's signature. It covers all the bytes before that offset.
fn signature_range(command: &Command) -> Result<(u64, u64)> {
    let offset = wide_field!(command.bytes, LinkeditDataCommand.dataoff)?;
    Ok((offset, wide_field!(command.bytes, LinkeditDataCommand.datasize)?))
}

/// The offset in a signature of the `BlobIndex` with this number.
fn index_offset(number: u64) -> u64 {
    size_of::<SuperBlob>() as u64 + number * size_of::<BlobIndex>() as u64
}

/// The parts of a signature, each under its slot.
fn blobs(signature: Bytes<'_>) -> Result<Vec<(u64, Bytes<'_>)>> {
    if signature.be_u32(offset!(SuperBlob.magic))? != u64::from(SUPER_BLOB) {
        bail!("its signature has an unknown form");
    }
    let blob = |number: u64| {
        let index = signature.from(index_offset(number))?;
        let slot = index.be_u32(offset!(BlobIndex.slot))?;
        Ok((slot, signature.from(index.be_u32(offset!(BlobIndex.offset))?)?))
    };
    let count = signature.be_u32(offset!(SuperBlob.count))?;
    (0..count.min(MAX_BLOBS)).map(blob).collect()
}

/// The code directories of a signature.
fn directories(signature: Bytes<'_>) -> Result<Vec<Bytes<'_>>> {
    let all = blobs(signature)?.into_iter().map(|(_, blob)| blob);
    let magic = |blob: &Bytes| blob.be_u32(offset!(CodeDirectory.magic)).ok();
    Ok(all.filter(|blob| magic(blob) == Some(CODE_DIRECTORY.into())).collect())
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
        let read = |offset: u64| directory?.be_u32(offset).ok();
        let version = read(offset!(CodeDirectory.version));
        let read_since = |first: u64, offset: u64| read(offset).filter(|_| version >= Some(first));
        let name = || directory?.string(read(offset!(CodeDirectory.ident_offset))?).ok();
        let flags = read(offset!(CodeDirectory.flags)).unwrap_or_default();
        let runtime = read_since(WITH_RUNTIME, offset!(CodeDirectory.runtime));
        let blobs = blobs(signature).unwrap_or_default();
        let entitlement = |slot: u64| {
            let (_, blob) = blobs.iter().find(|(found, _)| *found == slot)?;
            let length = blob.be_u32(offset!(SuperBlob.length)).ok()?;
            Some((slot, blob.part(0, length).ok()?.0.to_vec()))
        };
        let entitlements: Vec<_> = ENTITLEMENT_SLOTS.into_iter().filter_map(entitlement).collect();
        let segment_flags = read_since(WITHOUT_RUNTIME, offset!(CodeDirectory.exec_segment_flags))
            .filter(|_| !entitlements.is_empty());
        Self {
            name: name().unwrap_or("mlstore").into(),
            runtime: (flags & HARDENED_RUNTIME != 0).then(|| runtime.unwrap_or_default()),
            entitlements,
            segment_flags: segment_flags.unwrap_or_default(),
        }
    }

    /// A code directory for the first `limit` bytes of `image`, up to the hashes of the pages.
    fn directory_head(&self, image: &MachO, limit: u64) -> Result<Vec<u8>> {
        let (version, fixed_bytes) = match self.runtime {
            Some(_) => (WITH_RUNTIME, size_of::<CodeDirectory>() as u64),
            None => (WITHOUT_RUNTIME, offset!(CodeDirectory.runtime)),
        };
        let flags = match self.runtime {
            Some(_) => AD_HOC | HARDENED_RUNTIME,
            None if self.entitlements.is_empty() => AD_HOC | LINKER_SIGNED,
            None => AD_HOC,
        };
        let pages = limit.div_ceil(1 << PAGE_LOG);
        let slots = self.entitlements.last().map_or(0, |(slot, _)| *slot);
        let hashes_at = fixed_bytes + self.name.len() as u64 + 1 + slots * SHA_256_BYTES;
        let text = image.segment("__TEXT").context(|| "it has no text segment")?;
        let (text_offset, text_size) = text.file_range()?;
        let segment_flags = self.segment_flags | u64::from(image.file_type()? == MH_EXECUTE);
        let length = hashes_at + pages * SHA_256_BYTES;

        // The fields are written in the order of `CodeDirectory`.
        let mut head = encode_be_u32(&[CODE_DIRECTORY.into(), length, version, flags]);
        head.extend(encode_be_u32(&[hashes_at, fixed_bytes, slots, pages, limit]));
        head.extend([SHA_256_BYTES as u8, SHA_256, 0, PAGE_LOG]);
        head.extend([0; UNUSED_BYTES]);
        head.extend([text_offset, text_size, segment_flags].map(u64::to_be_bytes).as_flattened());
        head.extend(self.runtime.iter().flat_map(|version| encode_be_u32(&[*version, 0])));
        head.extend(self.name.bytes().chain([0]));
        // The hashes of the slots count backwards from the first page's.
        for slot in (1..=slots).rev() {
            let blob = self.entitlements.iter().find(|(found, _)| *found == slot);
            head.extend(blob.map_or([0; SHA_256_BYTES as usize], |(_, blob)| Digest::of(blob).0));
        }
        Ok(head)
    }
}

fn encode_be_u32(values: &[u64]) -> Vec<u8> {
    values.iter().flat_map(|value| (*value as u32).to_be_bytes()).collect()
}

fn sign_slice(file: &File, start: u64, image: &MachO, may_grow: bool) -> Result<()> {
    // x86-64 code and object files need no signature.
    let Some(command) = image.all(LC_CODE_SIGNATURE).next() else { return Ok(()) };
    let (limit, mut room) = signature_range(command)?;
    let identity = Identity::of(image.bytes.part(limit, room)?);
    let head = identity.directory_head(image, limit)?;

    // The list of parts comes first: the directory in slot 0, then the entitlements.
    let count = 1 + identity.entitlements.len() as u64;
    let mut list = vec![0, index_offset(count)];
    let mut length =
        index_offset(count) + head.len() as u64 + limit.div_ceil(1 << PAGE_LOG) * SHA_256_BYTES;
    for (slot, blob) in &identity.entitlements {
        list.extend([*slot, length]);
        length += blob.len() as u64;
    }

    if length > room {
        let can_grow = may_grow && limit + room == image.bytes.len();
        let last = image.segment("__LINKEDIT").filter(|_| can_grow);
        let last = last.context(|| "there is no room for its signature")?;
        room = length.next_multiple_of(16);
        let size = (limit + room).saturating_sub(field!(last.bytes, SegmentCommand64.fileoff)?);
        let mapped = size.next_multiple_of(SEGMENT_ALIGNMENT);
        file.write_all_at(&mapped.to_le_bytes(), last.offset + offset!(SegmentCommand64.vmsize))?;
        file.write_all_at(&size.to_le_bytes(), last.offset + offset!(SegmentCommand64.filesize))?;
        let room_at = command.offset + offset!(LinkeditDataCommand.datasize);
        file.write_all_at(&(room as u32).to_le_bytes(), room_at)?;
    }

    let header = encode_be_u32(&[SUPER_BLOB.into(), length, count]);
    let mut signature = [header, encode_be_u32(&list), head].concat();
    for_each_page(file, start, limit, 1 << PAGE_LOG, |_, page| {
        signature.extend(Digest::of(page).0);
        Ok(())
    })?;
    signature.extend(identity.entitlements.into_iter().flat_map(|(_, blob)| blob));
    signature.resize(room as usize, 0);
    Ok(file.write_all_at(&signature, start + limit)?)
}
