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
/// Ad hoc, and as by the linker: Apple's tools then sign again by themselves after an edit.
const FLAGS: u32 = 0x2_0002;
const SHA_256: u8 = 2;
const PAGE_LOG: u8 = 12;
const SUPER_BLOB_BYTES: u64 = 20;
const DIRECTORY_BYTES: u64 = 88;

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
    let (hash_bytes, page_bytes) =
        (u64::from(directory.u8(36)?), 1_u64 << directory.u8(39)?.clamp(9, 20));
    if directory.big(32)? != limit
        || directory.big(28)? != limit.div_ceil(page_bytes)
        || hash_bytes < 20
    {
        bail!("it does not cover the whole file");
    }
    // Read and not mapped, so that memory does not follow the file's size.
    let (file, hashes) = (File::open(path)?, directory.from(directory.big(16)?)?);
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

/// The code directories of a signature.
fn directories(signature: Bytes<'_>) -> Result<Vec<Bytes<'_>>> {
    if signature.big(0)? != u64::from(SUPER_BLOB) {
        bail!("its signature has an unknown form");
    }
    let blobs =
        (0..signature.big(8)?.min(64)).map(|index| signature.from(signature.big(16 + index * 8)?));
    blobs
        .filter(|blob| !matches!(blob, Ok(blob) if blob.big(0).ok() != Some(CODE_DIRECTORY.into())))
        .collect()
}

fn sign_slice(file: &File, start: u64, image: &MachO, may_grow: bool) -> Result<()> {
    // x86-64 code and object files need none.
    let Some(command) = image.all(LC_CODE_SIGNATURE).next() else { return Ok(()) };
    let (limit, mut room) = (command.bytes.size(8)?, command.bytes.size(12)?);
    let old = directories(image.bytes.part(limit, room)?).unwrap_or_default();
    let name = old
        .first()
        .and_then(|old| old.string(old.big(20).ok()?).ok())
        .unwrap_or("mlstore")
        .to_string();
    let pages = limit.div_ceil(1 << PAGE_LOG);
    let hashes_at = DIRECTORY_BYTES + name.len() as u64 + 1;
    let length = SUPER_BLOB_BYTES + hashes_at + pages * 32;
    let text = image.segment("__TEXT").context(|| "it has no text segment")?.bytes;
    let (text_start, text_size) = (text.u64(40)?, text.u64(48)?);
    let is_program = image.file_type()? == MH_EXECUTE;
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

    let big = |values: &[u64]| {
        values.iter().flat_map(|value| (*value as u32).to_be_bytes()).collect::<Vec<_>>()
    };
    let mut signature = big(&[SUPER_BLOB.into(), length, 1, 0, SUPER_BLOB_BYTES]);
    signature.extend(big(&[
        CODE_DIRECTORY.into(),
        length - SUPER_BLOB_BYTES,
        0x2_0400,
        FLAGS.into(),
    ]));
    signature.extend(big(&[hashes_at, DIRECTORY_BYTES, 0, pages, limit]));
    signature.extend([32, SHA_256, 0, PAGE_LOG]);
    // No scatter table, team or 64-bit limit.
    signature.extend([0; 24]);
    signature
        .extend([text_start, text_size, is_program.into()].map(u64::to_be_bytes).as_flattened());
    signature.extend(name.bytes().chain([0]));
    let mut buffer = vec![0; 1 << 20];
    for offset in (0..limit).step_by(buffer.len()) {
        let run = &mut buffer[..(limit - offset).min(1 << 20) as usize];
        file.read_exact_at(run, start + offset)?;
        signature.extend(run.chunks(1 << PAGE_LOG).flat_map(|page| Digest::of(page).0));
    }
    signature.resize(room as usize, 0);
    Ok(file.write_all_at(&signature, start + limit)?)
}
