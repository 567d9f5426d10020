//! Compression is told by a file's first bytes, never by its name.

use std::io::{self, BufRead, BufReader, Cursor, Read};

pub type Stream<'a> = Box<dyn Read + 'a>;

const BUFFER_BYTES: usize = 1 << 17;
/// Twice what `xz -9` and `zstd --ultra -22` need.
const WINDOW_LOG: u32 = 28;

/// Up to `length` of the first bytes, and the stream with them put back.
pub fn peek<'a>(mut source: impl Read + 'a, length: u64) -> io::Result<(Vec<u8>, Stream<'a>)> {
    let mut start = Vec::new();
    (&mut source).take(length).read_to_end(&mut start)?;
    Ok((start.clone(), Box::new(Cursor::new(start).chain(source))))
}

/// As `open`, for a file that starts with `magic`.
pub fn open_file(file: fs_err::File, magic: &[u8]) -> io::Result<(Stream<'static>, bool)> {
    match magic {
        [b'B', b'Z', b'h', b'1'..=b'9', ..] => {
            Ok((Box::new(mlstore_bzip2::Decoder::new(file)), true))
        }
        _ => open(file),
    }
}

/// The stream's content, and whether it was compressed.
pub fn open<'a>(source: impl Read + 'a) -> io::Result<(Stream<'a>, bool)> {
    let (magic, source) = peek(source, 6)?;
    let source = BufReader::with_capacity(BUFFER_BYTES, source);
    let decoder: Stream = match magic[..] {
        [0x1f, 0x8b, ..] => Box::new(Gzip(Some(flate2::bufread::GzDecoder::new(source)))),
        [0xfd, b'7', b'z', b'X', b'Z', 0] => {
            let stream = xz2::stream::Stream::new_stream_decoder(
                1 << WINDOW_LOG,
                xz2::stream::CONCATENATED,
            )?;
            Box::new(xz2::bufread::XzDecoder::new_stream(source, stream))
        }
        [b'B', b'Z', b'h', b'1'..=b'9', ..] => {
            Box::new(bzip2::bufread::MultiBzDecoder::new(source))
        }
        // The second is a skippable frame, which `pzstd` starts with.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            let mut decoder = zstd::Decoder::with_buffer(source)?;
            decoder.window_log_max(WINDOW_LOG)?;
            Box::new(decoder)
        }
        _ => return Ok((Box::new(source), false)),
    };
    Ok((Box::new(BufReader::with_capacity(BUFFER_BYTES, decoder)), true))
}

/// Reads gzip members one after another, and stops at the zeros that `bsdtar` pads with.
struct Gzip<R>(Option<flate2::bufread::GzDecoder<R>>);

impl<R: BufRead> Read for Gzip<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(member) = &mut self.0 {
            let read = member.read(buffer)?;
            if read > 0 || buffer.is_empty() {
                return Ok(read);
            }
            let has_more = member.get_mut().fill_buf()?.first().is_some_and(|byte| *byte != 0);
            let source = self.0.take().filter(|_| has_more).map(|member| member.into_inner());
            self.0 = source.map(flate2::bufread::GzDecoder::new);
        }
        Ok(0)
    }
}
