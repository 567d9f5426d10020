//! Archives → trees. No entry's name ever reaches the file system, so none can escape.

use std::cell::Cell;
use std::io::{self, BufReader, Read, Seek};
use std::path::Path;
use std::sync::LazyLock;

use mlstore_store::{Entry, RelPath, Staging, Tree};
use tar::EntryType;

use super::decompress;
use crate::error::{Result, WithContext, bail};
use crate::parallel::{self, Slot, Slots};
use crate::words;

const MAX_ENTRIES: usize = 1_000_000;
/// A tar entry's long name and attributes are held in memory.
const MAX_HEADER_BYTES: u64 = 8 << 20;
/// So are all names and link targets.
const MAX_NAME_BYTES: usize = 128 << 20;
const MAX_HOLE_LIST_BYTES: u64 = 32 << 10;
/// No system holds a longer one.
const MAX_TARGET_BYTES: usize = 4095;
/// An archive may unpack to this much, or to `MAX_RATIO` times its size if that is more.
const FREE_BYTES: u64 = 4 << 30;
const MAX_RATIO: u64 = 200;
const PAST_A_LIMIT: &str =
    "if it is meant to be so, give `unpack = false` and unpack it in the build script";

/// All of an archive, or `None` if `path` is no archive.
pub fn unpack(path: &Path, staging: &Staging) -> Result<Option<Tree>> {
    Unpacker::unpack(path, mlstore_store::files::name(path), staging, 0, &|_| true)
}

/// A tree of one file, which is no archive or is not to be unpacked.
pub fn single_file(path: &Path, name: &str, staging: &Staging) -> Result<Tree> {
    let (start, content) = decompress::peek(fs_err::File::open(path)?, 4)?;
    let mut tree = Tree::default();
    tree.insert(name.parse()?, Entry::File(staging.add(content, is_program(&start))?))?;
    Ok(tree)
}

/// Hold the slot while unpacking: more archives at once than there are cores only take memory.
pub fn wait_for_core() -> Slot<'static> {
    static CORES: LazyLock<Slots> = LazyLock::new(|| Slots::new(parallel::cores()));
    CORES.take()
}

pub struct Unpacker<'a> {
    staging: &'a Staging<'a>,
    strip: usize,
    /// Entries that it turns down are never written.
    keep: &'a dyn Fn(&RelPath) -> bool,
    tree: Tree,
    entries: usize,
    name_bytes: usize,
    bytes: u64,
    max_bytes: u64,
    /// A hard link needed a file that `keep` turned down.
    needs_all: bool,
}

impl<'a> Unpacker<'a> {
    /// `None` if `path` is no archive, and not compressed either.
    pub fn unpack(
        path: &Path,
        name: &str,
        staging: &'a Staging,
        strip: usize,
        keep: &'a dyn Fn(&RelPath) -> bool,
    ) -> Result<Option<Tree>> {
        let file = fs_err::File::open(path)?;
        let max_bytes = FREE_BYTES.max(file.metadata()?.len().saturating_mul(MAX_RATIO));
        let tree = Tree::default();
        let mut unpacker = Self {
            staging,
            strip,
            keep,
            tree,
            entries: 0,
            name_bytes: 0,
            bytes: 0,
            max_bytes,
            needs_all: false,
        };
        if !unpacker.read(file, name).context(|| format!("cannot unpack `{name}`"))? {
            return Ok(None);
        } else if unpacker.needs_all {
            let all = Unpacker::unpack(path, name, staging, strip, &|_| true)?.unwrap_or_default();
            unpacker.tree = Tree::default();
            for (path, entry) in all.into_iter().filter(|(path, _)| keep(path)) {
                unpacker.tree.insert(path, entry)?;
            }
        }
        Ok(Some(unpacker.tree))
    }

    fn read(&mut self, mut file: fs_err::File, name: &str) -> Result<bool> {
        let (magic, _) = decompress::peek(&mut file, 21)?;
        file.rewind()?;
        if magic.starts_with(b"PK\x03\x04") || magic.starts_with(b"PK\x05\x06") {
            self.zip(file, name.ends_with(".conda"))?;
        } else if magic == b"!<arch>\ndebian-binary" {
            self.deb(file)?;
        } else {
            let (stream, was_compressed) = decompress::open_file(file, &magic)?;
            let (start, mut stream) = decompress::peek(stream, 512)?;
            if is_tar(&start) {
                // A volume label has a blank size, which the tar reader refuses.
                io::copy(
                    &mut (&mut stream).take(if start[156] == b'V' { 512 } else { 0 }),
                    &mut io::sink(),
                )?;
                self.tar(stream)?;
            } else if was_compressed && !name.contains(".tar.") {
                let name = name.rsplit_once('.').map_or(name, |(stem, _)| stem);
                let blob = self.staging.add(stream.take(self.max_bytes + 1), is_program(&start))?;
                self.count(blob.size)?;
                self.tree.insert(name.parse()?, Entry::File(blob))?;
            } else {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn count(&mut self, bytes: u64) -> Result<()> {
        self.entries += 1;
        if self.entries.max(self.tree.len()) > MAX_ENTRIES {
            bail!("it has more than {MAX_ENTRIES} entries"; "{PAST_A_LIMIT}");
        }
        self.count_bytes(bytes)
    }

    fn count_bytes(&mut self, bytes: u64) -> Result<()> {
        self.bytes = self.bytes.saturating_add(bytes);
        if self.bytes > self.max_bytes {
            bail!(
                "it unpacks to more than {}, the limit for an archive of its size",
                words::size(self.max_bytes); "{PAST_A_LIMIT}");
        }
        Ok(())
    }

    fn count_name(&mut self, bytes: usize) -> Result<()> {
        self.name_bytes += bytes;
        if self.name_bytes > MAX_NAME_BYTES {
            bail!("its names and link targets come to more than 128 MiB"; "{PAST_A_LIMIT}");
        }
        Ok(())
    }

    fn insert(&mut self, path: RelPath, entry: Entry) -> Result<()> {
        let target = if let Entry::Link(target) = &entry { target.len() } else { 0 };
        if target > MAX_TARGET_BYTES {
            bail!("the target of the link `{path}` has more than {MAX_TARGET_BYTES} bytes");
        }
        let before = self.tree.len();
        let length = path.as_str().len();
        self.tree.insert(path, entry)?;
        let implied_folders = (self.tree.len() - before).saturating_sub(1);
        self.count_name(target + implied_folders * length)
    }

    /// `None` if stripping leaves nothing. As for GNU tar, a leading `.` counts as a part.
    fn place(&mut self, name: &[u8]) -> Result<Option<RelPath>> {
        let name = text(name)?;
        RelPath::normalise(name)?;
        self.count_name(name.len())?;
        let parts: Vec<_> =
            name.split('/').filter(|part| !part.is_empty()).skip(self.strip).collect();
        Ok(RelPath::normalise(&parts.join("/"))?)
    }

    fn file(&self, content: impl Read, size: u64, executable: bool) -> Result<Entry> {
        let blob = self.staging.add(content.take(size.saturating_add(1)), executable)?;
        if blob.size != size {
            bail!(
                "an entry should hold {size} bytes, and does not: the archive is cut short or \
                 damaged"
            );
        }
        Ok(Entry::File(blob))
    }

    fn tar(&mut self, stream: impl Read) -> Result<()> {
        let allowance = Cell::new(MAX_HEADER_BYTES);
        let mut archive = tar::Archive::new(Limited { stream, allowance: &allowance });
        for item in archive.entries()? {
            let mut item = item?;
            let header_bytes = MAX_HEADER_BYTES - allowance.replace(u64::MAX);
            self.count(item.size().saturating_add(header_bytes))?;
            // The tar reader takes quadratic time over the list of a sparse file's holes.
            if item.header().entry_type() == EntryType::GNUSparse
                && header_bytes > MAX_HOLE_LIST_BYTES
            {
                bail!(
                    "it has a sparse file with over a thousand holes";
                    "pack it without `--sparse`"
                );
            }
            self.tar_entry(&mut item)?;
            io::copy(&mut item, &mut io::sink())?;
            allowance.set(MAX_HEADER_BYTES);
        }
        // The compressor's checksum comes last.
        let tail =
            io::copy(&mut archive.into_inner().stream.take(MAX_HEADER_BYTES), &mut io::sink())?;
        self.count_bytes(tail)
    }

    fn tar_entry(&mut self, item: &mut tar::Entry<impl Read>) -> Result<()> {
        let kind = item.header().entry_type();
        if kind == EntryType::XGlobalHeader {
            return Ok(());
        } else if kind == EntryType::XHeader {
            // The tar reader would hold all of it in memory.
            bail!("it has a PAX header in the old tar form");
        }
        let mut attributes = item.pax_extensions()?.into_iter().flatten().flatten();
        if attributes.any(|attribute| attribute.key_bytes().starts_with(b"GNU.sparse.")) {
            bail!("it has a sparse file in PAX form"; "pack it without `--sparse`");
        }
        let Some(path) = self.place(&item.path_bytes())?.filter(self.keep) else { return Ok(()) };
        let target = item.link_name_bytes().unwrap_or_default().into_owned();
        let entry = match kind {
            _ if kind.is_dir() || kind.as_byte() == b'D' || item.path_bytes().ends_with(b"/") => {
                Entry::Folder
            }
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                let size = item.size();
                let executable = item.header().mode()? & 0o100 != 0;
                self.file(item, size, executable)?
            }
            EntryType::Symlink => Entry::Link(text(&target)?.into()),
            EntryType::Link => {
                let original = self.place(&target)?;
                match original.as_ref().map(|original| (original, self.tree.get(original.as_str())))
                {
                    Some((_, Some(entry @ (Entry::File(_) | Entry::Link(_))))) => entry.clone(),
                    Some((original, None)) if !(self.keep)(original) => {
                        self.needs_all = true;
                        return Ok(());
                    }
                    _ => bail!(
                        "`{path}` is a hard link to `{}`, which is no file before it",
                        text(&target)?
                    ),
                }
            }
            EntryType::Char | EntryType::Block | EntryType::Fifo => {
                return Err(mlstore_store::Error::SpecialFile(path.as_str().into()).into());
            }
            _ => bail!(
                "`{path}` has the tar entry type {:?}, which is not supported",
                kind.as_byte() as char
            ),
        };
        // A working copy has a file of its own for each hard link.
        if let (EntryType::Link, Entry::File(blob)) = (kind, &entry) {
            self.count_bytes(blob.size)?;
        }
        self.insert(path, entry)
    }

    /// A `.conda` file is a zip of tars.
    fn zip(&mut self, file: fs_err::File, of_tars: bool) -> Result<()> {
        let mut archive = zip::ZipArchive::new(BufReader::with_capacity(1 << 16, file))?;
        if archive.len() > MAX_ENTRIES {
            bail!("it has more than {MAX_ENTRIES} entries"; "{PAST_A_LIMIT}");
        }
        for index in 0..archive.len() {
            let mut item = archive.by_index(index)?;
            let name = match str::from_utf8(item.name_raw()) {
                Ok(name) => name.to_string(),
                Err(_) => item.name()?.to_string(),
            };
            if of_tars {
                if name.ends_with(".tar.zst") {
                    self.tar(decompress::open(item)?.0)?;
                }
                continue;
            }
            // Some Windows tools write their own separator.
            let name = if name.contains('/') { name } else { name.replace('\\', "/") };
            self.count(item.size())?;
            let Some(path) = self.place(name.as_bytes())?.filter(self.keep) else { continue };
            let mode = item.unix_mode().unwrap_or_default();
            let size = item.size();
            let entry = match mode & 0o170_000 {
                _ if name.ends_with('/') => Entry::Folder,
                0o120_000 if size <= MAX_TARGET_BYTES as u64 => {
                    Entry::Link(io::read_to_string((&mut item).take(size))?)
                }
                // `zip` gives what it reads from a pipe the mode of one.
                0 | 0o100_000 | 0o010_000 => self.file(&mut item, size, mode & 0o100 != 0)?,
                _ => return Err(mlstore_store::Error::SpecialFile(name.into()).into()),
            };
            self.insert(path, entry)?;
        }
        Ok(())
    }

    fn deb(&mut self, file: fs_err::File) -> Result<()> {
        let mut archive = ar::Archive::new(file);
        while let Some(member) = archive.next_entry().transpose()? {
            if member.header().identifier().starts_with(b"data.tar") {
                return self.tar(decompress::open(member)?.0);
            }
        }
        bail!("it has no `data.tar`")
    }
}

fn text(name: &[u8]) -> Result<&str> {
    str::from_utf8(name).ok().context(|| format!("the name `{}` is not UTF-8", name.escape_ascii()))
}

/// Old tars have no magic, but every header has a checksum.
fn is_tar(block: &[u8]) -> bool {
    block.len() == 512 && {
        let mut header = tar::Header::from_byte_slice(block).clone();
        let stated = header.cksum().ok();
        header.set_cksum();
        stated == header.cksum().ok()
    }
}

/// A downloaded file has no mode, so its run bit comes from how it starts.
fn is_program(start: &[u8]) -> bool {
    let magics: [&[u8]; 4] = [b"#!", b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe"];
    magics.iter().any(|magic| start.starts_with(magic))
}

struct Limited<'a, R> {
    stream: R,
    allowance: &'a Cell<u64>,
}

impl<R: Read> Read for Limited<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.stream.read(buffer)?;
        let left = self.allowance.get().checked_sub(read as u64);
        self.allowance
            .set(left.ok_or_else(|| io::Error::other("an entry's header is over 8 MiB"))?);
        Ok(read)
    }
}
