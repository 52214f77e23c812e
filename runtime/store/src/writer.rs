//! Writing the pages of a new layer.

use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;

use crate::view::CHUNK_PAGES;
use crate::{Extent, PAGE, View};

const PAGE_LEN: usize = PAGE as usize;
/// Fewer zero pages than this are stored, since an extent of their own would cost more.
const MIN_ZERO_EXTENT: u64 = 16;
/// In a bottom layer, a gap up to this long stays inside its extent, as a hole in the file.
const MAX_HOLE: u64 = 512;

/// Appends pages, in rising order, to an empty file.
pub(crate) struct LayerWriter<'a> {
    file: BufWriter<&'a File>,
    extents: Vec<Extent>,
    /// The length of the file, in pages.
    len: u64,
    /// Whether nothing lies below, so that every page left out is zero.
    bottom: bool,
}

impl<'a> LayerWriter<'a> {
    pub fn new(file: &'a File, bottom: bool) -> Self {
        let file = BufWriter::with_capacity(CHUNK_PAGES as usize * PAGE_LEN, file);
        Self { file, extents: Vec::new(), len: 0, bottom }
    }

    pub fn put(&mut self, first: u64, bytes: &[u8]) -> io::Result<()> {
        let is_zero = |index: usize| page(bytes, index) == [0; PAGE_LEN];
        for (zero, range) in group(bytes.len() / PAGE_LEN, is_zero) {
            let (first, count) = (first + range.start as u64, range.len() as u64);
            match (zero, self.bottom) {
                (true, true) => {}
                (true, false) if count >= MIN_ZERO_EXTENT => self.note(first, count, None),
                _ => self.store(first, &bytes[range.start * PAGE_LEN..range.end * PAGE_LEN])?,
            }
        }
        Ok(())
    }

    fn store(&mut self, first: u64, bytes: &[u8]) -> io::Result<()> {
        if let Some(last) = self.extents.last_mut().filter(|_| self.bottom) {
            let gap = first - last.pages().end;
            if (1..=MAX_HOLE).contains(&gap) {
                self.len += gap;
                last.count += gap;
                self.file.seek(io::SeekFrom::Start(self.len * PAGE))?;
            }
        }
        self.file.write_all(bytes)?;
        let count = bytes.len() as u64 / PAGE;
        self.note(first, count, Some(self.len));
        self.len += count;
        Ok(())
    }

    fn note(&mut self, first: u64, count: u64, at: Option<u64>) {
        match self.extents.last_mut() {
            Some(last) if last.pages().end == first && last.at.is_some() == at.is_some() => {
                last.count += count;
            }
            _ => self.extents.push(Extent { first, count, at }),
        }
    }

    pub fn finish(mut self) -> io::Result<Vec<Extent>> {
        self.file.flush()?;
        Ok(self.extents)
    }
}

fn page(bytes: &[u8], index: usize) -> &[u8] {
    &bytes[index * PAGE_LEN..][..PAGE_LEN]
}

/// Splits `0..len` into the longest ranges on which `test` gives one answer.
fn group(len: usize, test: impl Fn(usize) -> bool) -> Vec<(bool, Range<usize>)> {
    let mut groups: Vec<(bool, Range<usize>)> = Vec::new();
    for (index, answer) in (0..len).map(|index| (index, test(index))) {
        match groups.last_mut() {
            Some((last, range)) if *last == answer => range.end += 1,
            _ => groups.push((answer, index..index + 1)),
        }
    }
    groups
}

/// Writes to `file` those pages of `candidates` in which `memory` differs from `parent`.
pub fn write_changes(
    file: &File,
    memory: &[u8],
    candidates: &[Range<u64>],
    parent: &View,
) -> io::Result<Vec<Extent>> {
    let mut writer = LayerWriter::new(file, parent.files.is_empty());
    for pages in candidates {
        parent.for_each_chunk(pages.clone(), |first, old| {
            let new = &memory[first as usize * PAGE_LEN..][..old.len()];
            let differs = |index| page(old, index) != page(new, index);
            group(old.len() / PAGE_LEN, differs).into_iter().filter(|(d, _)| *d).try_for_each(
                |(_, range)| {
                    let bytes = &new[range.start * PAGE_LEN..range.end * PAGE_LEN];
                    writer.put(first + range.start as u64, bytes)
                },
            )
        })?;
    }
    writer.finish()
}

/// Copies a disk image to `file` as a bottom layer. Gives its extents and the image's page count.
pub fn import(file: &File, image: &File) -> io::Result<(Vec<Extent>, u64)> {
    let len = image.metadata()?.len();
    let mut writer = LayerWriter::new(file, true);
    let mut buffer = vec![0; 4 * CHUNK_PAGES as usize * PAGE_LEN];
    let mut offset = 0;
    while offset < len {
        offset = match seek(image, SeekFrom::Data(offset)) {
            Ok(data) => data / PAGE * PAGE,
            Err(Errno::NXIO) => break,
            Err(error) => return Err(error.into()),
        };
        let filled = buffer.len().min((len - offset) as usize);
        image.read_exact_at(&mut buffer[..filled], offset)?;
        let padded = filled.next_multiple_of(PAGE_LEN);
        buffer[filled..padded].fill(0);
        writer.put(offset / PAGE, &buffer[..padded])?;
        offset += padded as u64;
    }
    Ok((writer.finish()?, len.div_ceil(PAGE)))
}
