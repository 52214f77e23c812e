//! A layer as one zstd frame: its extents, then its pages but for those that are zero.
//!
//! The bytes depend on neither the layer's name nor the layout of its file, so a layer has the same
//! digest in every tag, and on every host that it is unpacked on.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use offshoot_registry::Hasher;
use offshoot_store::{Extent, Layer, PAGE, Store};

use crate::PackError;
use crate::head::Entry;
use crate::stream::{BUFFER, Blob};

pub const EXTENT_LEN: usize = 17;
pub const MASK_LEN: usize = 8;
/// The pages that one mask covers.
const GROUP: u64 = 64;
const PAGE_LEN: usize = PAGE as usize;
const LEVEL: i32 = 1;
/// A frame that needs more than 8 MiB to decompress is refused.
const MAX_WINDOW_LOG: u32 = 23;

/// Stands for all that decides a blob's bytes, beside the layer.
pub fn encoder() -> String {
    format!("1 zstd {} level {LEVEL}", zstd::zstd_safe::version_number())
}

/// The page offset in the layer's file and the page count of each group.
fn groups(extents: &[Extent]) -> impl Iterator<Item = (u64, usize)> {
    let stored = extents.iter().filter_map(|extent| Some((extent.at?, extent.at? + extent.count)));
    stored.flat_map(|(start, end)| {
        (start..end).step_by(GROUP as usize).map(move |at| (at, GROUP.min(end - at) as usize))
    })
}

fn stored_pages(extents: &[Extent]) -> u64 {
    extents.iter().filter(|extent| extent.at.is_some()).map(|extent| extent.count).sum()
}

struct Measured<W> {
    out: W,
    hasher: Hasher,
    size: u64,
}

impl<W: Write> Write for Measured<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let len = self.out.write(bytes)?;
        self.hasher.update(&bytes[..len]);
        self.size += len as u64;
        Ok(len)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

pub fn encode(layer: &Layer, out: impl Write) -> Result<Entry, PackError> {
    let (file, extents) = layer.open(u64::MAX)?;
    let unreadable = PackError::io(format!("read layer {}", layer.id()));
    let write = || -> io::Result<Entry> {
        let measured = Measured { out, hasher: Hasher::default(), size: 0 };
        let mut frame = BufWriter::with_capacity(BUFFER, zstd::Encoder::new(measured, LEVEL)?);
        for extent in extents.iter() {
            frame.write_all([extent.first, extent.count].map(u64::to_le_bytes).as_flattened())?;
            frame.write_all(&[extent.at.is_some().into()])?;
        }
        let (mut buffer, mut solid) = (vec![[0; PAGE_LEN]; GROUP as usize], 0);
        for (at, count) in groups(&extents) {
            let pages = &mut buffer[..count];
            file.read_exact_at(pages.as_flattened_mut(), at * PAGE).map_err(&unreadable)?;
            let bit = |(index, page): (usize, &_)| u64::from(*page != [0; PAGE_LEN]) << index;
            let mask: u64 = pages.iter().enumerate().map(bit).sum();
            frame.write_all(&mask.to_le_bytes())?;
            (0..count)
                .filter(|n| mask >> n & 1 == 1)
                .try_for_each(|n| frame.write_all(&pages[n]))?;
            solid += u64::from(mask.count_ones());
        }
        let Measured { hasher, size, .. } = frame.into_inner()?.finish()?;
        let stored = stored_pages(&extents);
        Ok(Entry { digest: hasher.digest(), size, extents: extents.len() as u64, stored, solid })
    };
    write().map_err(PackError::writing)
}

/// Makes a new layer of a stack of `pages`. It writes no more than `entry` says, whatever the blob.
pub fn decode(
    store: &Store,
    input: impl Read,
    entry: &Entry,
    pages: u64,
) -> Result<Arc<Layer>, PackError> {
    let (draft, file) = store.draft()?;
    let unwritable = PackError::io(format!("write {}", draft.path().display()));
    let read = || -> io::Result<Vec<Extent>> {
        let mut blob = BufReader::with_capacity(BUFFER, Blob::new(input, entry));
        let mut decoder = zstd::Decoder::with_buffer(&mut blob)?.single_frame();
        decoder.window_log_max(MAX_WINDOW_LOG)?;
        let mut frame = BufReader::new(decoder);
        let extents = read_extents(&mut frame, entry, pages)?;
        read_pages(&mut frame, &extents, entry, &file, &unwritable)?;
        require(frame.fill_buf()?.is_empty(), "it unpacks to more than it says")?;
        drop(frame);
        require(blob.fill_buf()?.is_empty(), "there is more after its frame")?;
        Ok(extents)
    };
    // Errors of the input and of the store are ours already. The rest are about the contents.
    let invalid = |error| PackError::damaged(format!("layer {} is wrong ({error})", entry.digest));
    let extents = read().map_err(|error| error.downcast().unwrap_or_else(invalid))?;
    Ok(draft.finish(extents))
}

fn require(holds: bool, or_else: &str) -> io::Result<()> {
    if holds { Ok(()) } else { Err(io::Error::other(or_else)) }
}

fn read_u64(frame: &mut impl Read) -> io::Result<u64> {
    let mut bytes = [0; 8];
    frame.read_exact(&mut bytes)?;
    Ok(u64::from_le_bytes(bytes))
}

fn read_extents(frame: &mut impl Read, entry: &Entry, pages: u64) -> io::Result<Vec<Extent>> {
    let (mut extents, mut end, mut stored) = (Vec::new(), 0, 0);
    for _ in 0..entry.extents {
        let (first, count, mut kind) = (read_u64(frame)?, read_u64(frame)?, [0]);
        frame.read_exact(&mut kind)?;
        let fits = first >= end && count > 0 && first.saturating_add(count) <= pages;
        require(fits && kind[0] <= 1, "an extent is out of order, or outside its stack")?;
        extents.push(Extent { first, count, at: (kind == [1]).then_some(stored) });
        (end, stored) = (first + count, stored + count * u64::from(kind[0]));
    }
    require(stored == entry.stored, "it has other pages than it says")?;
    Ok(extents)
}

fn read_pages(
    frame: &mut impl Read,
    extents: &[Extent],
    entry: &Entry,
    file: &File,
    unwritable: impl Fn(io::Error) -> PackError,
) -> io::Result<()> {
    let (mut buffer, mut solid) = (vec![0; GROUP as usize * PAGE_LEN], 0);
    for (mut at, count) in groups(extents) {
        let mut mask = u128::from(read_u64(frame)?);
        solid += u64::from(mask.count_ones());
        require(mask >> count == 0 && solid <= entry.solid, "it has more pages than it says")?;
        while mask != 0 {
            let holes = mask.trailing_zeros();
            let run = (mask >> holes).trailing_ones();
            let bytes = &mut buffer[..run as usize * PAGE_LEN];
            frame.read_exact(bytes)?;
            file.write_all_at(bytes, (at + u64::from(holes)) * PAGE).map_err(&unwritable)?;
            (at, mask) = (at + u64::from(holes + run), mask >> (holes + run));
        }
    }
    require(solid == entry.solid, "it has fewer pages than it says")?;
    Ok(file.set_len(entry.stored * PAGE).map_err(unwritable)?)
}
