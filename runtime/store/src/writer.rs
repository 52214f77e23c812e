//! Writing the pages of a new layer.

use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;

use crate::bitmap::Bitmap;
use crate::view::CHUNK_PAGES;
use crate::{Extent, PAGE, View};

const PAGE_LEN: usize = PAGE as usize;
/// Fewer zero pages than this are a hole in the file, since an extent of their own would cost more.
pub(crate) const MIN_ZERO_EXTENT: u64 = 16;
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
    /// Whether each page goes to its own offset, instead of after the one before it.
    in_place: bool,
}

impl<'a> LayerWriter<'a> {
    pub fn new(file: &'a File, bottom: bool) -> Self {
        let file = BufWriter::with_capacity(CHUNK_PAGES as usize * PAGE_LEN, file);
        Self { file, extents: Vec::new(), len: 0, bottom, in_place: false }
    }

    pub fn put(&mut self, first: u64, bytes: &[u8]) -> io::Result<()> {
        zero_runs(first, bytes).try_for_each(|(zero, pages, bytes)| {
            if zero { self.put_zeros(pages) } else { self.store(pages.start, bytes) }
        })
    }

    pub fn put_zeros(&mut self, pages: Range<u64>) -> io::Result<()> {
        let (first, count) = (pages.start, pages.end - pages.start);
        if self.bottom {
            return Ok(());
        }
        let last = self.extents.last().filter(|last| last.pages().end == first);
        if count < MIN_ZERO_EXTENT && last.is_none_or(|last| last.at.is_some()) {
            return self.leave_hole(first, count);
        }
        self.note(first, count, None);
        Ok(())
    }

    /// Writes the pages of `new` that differ from those of `old`.
    fn put_changes(&mut self, first: u64, old: &[u8], new: &[u8]) -> io::Result<()> {
        let groups = group(old.len() / PAGE_LEN, |index| page(old, index) != page(new, index));
        groups.into_iter().filter(|(differs, _)| *differs).try_for_each(|(_, range)| {
            self.put(first + range.start as u64, &new[range.start * PAGE_LEN..range.end * PAGE_LEN])
        })
    }

    /// The same where all the old pages are zero.
    fn put_over_zeros(&mut self, first: u64, new: &[u8]) -> io::Result<()> {
        let mut stored = zero_runs(first, new).filter(|(zero, ..)| !zero);
        stored.try_for_each(|(_, pages, bytes)| self.store(pages.start, bytes))
    }

    fn move_to(&mut self, first: u64) -> io::Result<()> {
        if self.in_place && self.len != first {
            self.len = first;
            self.file.seek(io::SeekFrom::Start(first * PAGE))?;
        }
        Ok(())
    }

    fn leave_hole(&mut self, first: u64, count: u64) -> io::Result<()> {
        self.move_to(first)?;
        self.note(first, count, Some(self.len));
        self.len += count;
        self.file.seek(io::SeekFrom::Start(self.len * PAGE)).map(drop)
    }

    fn store(&mut self, first: u64, bytes: &[u8]) -> io::Result<()> {
        if let Some(end) = self.extents.last().map(|last| last.pages().end).filter(|_| self.bottom)
            && (1..=MAX_HOLE).contains(&(first - end))
        {
            self.leave_hole(end, first - end)?;
        }
        self.move_to(first)?;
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
        // The file may end in a hole.
        self.file.get_ref().set_len(self.len * PAGE)?;
        Ok(self.extents)
    }
}

fn page(bytes: &[u8], index: usize) -> &[u8] {
    &bytes[index * PAGE_LEN..][..PAGE_LEN]
}

/// Splits whole pages, which start at `first`, into runs that are zero and runs that are not.
pub(crate) fn zero_runs(
    first: u64,
    bytes: &[u8],
) -> impl Iterator<Item = (bool, Range<u64>, &[u8])> {
    let runs = group(bytes.len() / PAGE_LEN, |index| page(bytes, index) == [0; PAGE_LEN]);
    runs.into_iter().map(move |(zero, Range { start, end })| {
        (zero, first + start as u64..first + end as u64, &bytes[start * PAGE_LEN..end * PAGE_LEN])
    })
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

/// What may have become of some pages of a RAM.
#[derive(Debug, Clone)]
pub enum Change<'a> {
    /// They have these bytes, from this page on.
    Written(u64, &'a [u8]),
    /// Their guest has no use for them, so they may as well be zero.
    Freed(Range<u64>),
}

impl Change<'_> {
    fn pages(&self) -> Range<u64> {
        match self {
            Self::Written(first, bytes) => *first..first + bytes.len() as u64 / PAGE,
            Self::Freed(pages) => pages.clone(),
        }
    }
}

/// Writes to `file` those of the changed pages that differ from `parent`. No two changes may overlap.
pub fn write_changes(
    file: &File,
    mut changes: Vec<Change<'_>>,
    parent: &View,
) -> io::Result<Vec<Extent>> {
    changes.sort_unstable_by_key(|change| change.pages().start);
    let mut writer = LayerWriter::new(file, parent.files.is_empty());
    let mut buffer = Vec::new();
    for change in changes {
        for run in parent.map.within(change.pages()) {
            let Change::Written(first, bytes) = change else {
                run.place.iter().try_for_each(|_| writer.put_zeros(run.first..run.end()))?;
                continue;
            };
            let bytes = &bytes[(run.first - first) as usize * PAGE_LEN..];
            let chunks =
                bytes[..run.count as usize * PAGE_LEN].chunks(CHUNK_PAGES as usize * PAGE_LEN);
            for (first, new) in (run.first..).step_by(CHUNK_PAGES as usize).zip(chunks) {
                if run.place.is_none() {
                    writer.put_over_zeros(first, new)?;
                    continue;
                }
                buffer.resize(buffer.len().max(new.len()), 0);
                parent.read_at(&mut buffer[..new.len()], first * PAGE)?;
                writer.put_changes(first, &buffer[..new.len()], new)?;
            }
        }
    }
    writer.finish()
}

/// Writes to `file`, each at its own offset, the pages in which the raw disk `image` differs from `parent`.
pub(crate) fn write_image_changes(
    file: &File,
    image: &File,
    parent: &View,
) -> io::Result<Vec<Extent>> {
    let pages = parent.map.pages();
    let mut candidates = Bitmap::new(pages);
    parent.stored().for_each(|stored| candidates.set(stored, true));
    let mut offset = 0;
    while let Some(data) = next_data(image, offset)? {
        offset = seek(image, SeekFrom::Hole(data))?;
        candidates.set(data / PAGE..offset.div_ceil(PAGE).min(pages), true);
    }

    let mut writer =
        LayerWriter { in_place: true, ..LayerWriter::new(file, parent.files.is_empty()) };
    let mut new = Vec::new();
    parent.for_each_chunk(candidates.ones(0..pages), |first, old| {
        new.resize(old.len(), 0);
        image.read_exact_at(&mut new, first * PAGE)?;
        writer.put_changes(first, old, &new)
    })?;
    writer.move_to(pages)?;
    writer.finish()
}

fn next_data(file: &File, offset: u64) -> io::Result<Option<u64>> {
    match seek(file, SeekFrom::Data(offset)) {
        Err(Errno::NXIO) => Ok(None),
        found => Ok(Some(found?)),
    }
}

/// Those pages of `candidates` in which `memory` is the same as `view`.
pub fn unchanged(
    memory: &[u8],
    candidates: &[Range<u64>],
    view: &View,
) -> io::Result<Vec<Range<u64>>> {
    let mut found = Vec::new();
    view.for_each_chunk(candidates.iter().cloned(), |first, old| {
        let new = &memory[first as usize * PAGE_LEN..][..old.len()];
        let groups = group(old.len() / PAGE_LEN, |index| page(old, index) == page(new, index));
        let same = groups.into_iter().filter(|(same, _)| *same);
        found.extend(same.map(|(_, pages)| first + pages.start as u64..first + pages.end as u64));
        Ok(())
    })?;
    Ok(found)
}

/// Copies a disk image to `file` as a bottom layer. Gives its extents and the image's page count.
pub fn import(file: &File, image: &File) -> io::Result<(Vec<Extent>, u64)> {
    let len = image.metadata()?.len();
    let mut writer = LayerWriter::new(file, true);
    let mut buffer = vec![0; 4 * CHUNK_PAGES as usize * PAGE_LEN];
    let mut offset = 0;
    while let Some(data) = next_data(image, offset)? {
        offset = data / PAGE * PAGE;
        let filled = buffer.len().min((len - offset) as usize);
        image.read_exact_at(&mut buffer[..filled], offset)?;
        let padded = filled.next_multiple_of(PAGE_LEN);
        buffer[filled..padded].fill(0);
        writer.put(offset / PAGE, &buffer[..padded])?;
        offset += padded as u64;
    }
    Ok((writer.finish()?, len.div_ceil(PAGE)))
}
