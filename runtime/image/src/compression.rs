//! Compressed streams, known by their first bytes. Media types are often wrong about them.

use std::io::{self, BufRead, BufReader, Read};

use flate2::bufread::MultiGzDecoder;
use lzma_rust2::XzReader;

pub const GZIP: &[u8] = b"\x1F\x8B";
pub const ZSTD: &[u8] = b"\x28\xB5\x2F\xFD";
pub const XZ: &[u8] = b"\xFD7zXZ\0";
const BUFFER: usize = 128 << 10;

/// A zstd stream may also start with a frame that is to be skipped.
fn is_zstd(start: &[u8]) -> bool {
    start.starts_with(ZSTD) || matches!(start, [0x50..=0x5F, 0x2A, 0x4D, 0x18, ..])
}

pub fn is_compressed(start: &[u8]) -> bool {
    start.starts_with(GZIP) || start.starts_with(XZ) || is_zstd(start)
}

/// What `reader` holds, whether that is compressed or not.
pub fn decode<'a>(reader: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut reader = BufReader::with_capacity(BUFFER, reader);
    let start = reader.fill_buf()?;
    Ok(if start.starts_with(GZIP) {
        Box::new(MultiGzDecoder::new(reader))
    } else if start.starts_with(XZ) {
        Box::new(XzReader::new(reader, true))
    } else if is_zstd(start) {
        Box::new(zstd::Decoder::with_buffer(reader)?)
    } else {
        Box::new(reader)
    })
}
