//! A sandbox's disk: a writable file of its own over a read-only view.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use rustix::fs::{FallocateFlags, fallocate};

use crate::bitmap::Bitmap;
use crate::view::CHUNK_PAGES;
use crate::writer::{MIN_ZERO_EXTENT, zero_runs};
use crate::{Extent, PAGE, PageMap, View};

const ZERO_PAGE: [u8; PAGE as usize] = [0; PAGE as usize];

/// A sparse file that holds each written page at its own offset.
struct Top {
    file: File,
    /// The pages that hide what is below.
    written: Bitmap,
    /// Those of them that are not zero.
    solid: Bitmap,
    /// Where the file may not read as zeros. A write that fails leaves such pages too.
    touched: Bitmap,
}

impl Top {
    fn new(file: File, pages: u64) -> Self {
        let [written, solid, touched] = [pages; 3].map(Bitmap::new);
        Self { file, written, solid, touched }
    }

    fn write_pages(&mut self, bytes: &[u8], first: u64) -> io::Result<()> {
        for (zero, pages, bytes) in zero_runs(first, bytes) {
            if zero {
                self.clear(pages)?;
                continue;
            }
            self.touched.set(pages.clone(), true);
            self.file.write_all_at(bytes, pages.start * PAGE)?;
            self.written.set(pages.clone(), true);
            self.solid.set(pages, true);
        }
        Ok(())
    }

    fn clear(&mut self, pages: Range<u64>) -> io::Result<()> {
        let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        if self.touched.ones(pages.clone()).next().is_some()
            && fallocate(&self.file, punch, pages.start * PAGE, (pages.end - pages.start) * PAGE)
                .is_err()
        {
            // This file system has no holes to give, so the space stays in use.
            let zeros = vec![0; (CHUNK_PAGES * PAGE) as usize];
            for run in self.touched.ones(pages.clone()) {
                for first in run.clone().step_by(CHUNK_PAGES as usize) {
                    let len = CHUNK_PAGES.min(run.end - first) * PAGE;
                    self.file.write_all_at(&zeros[..len as usize], first * PAGE)?;
                }
            }
        }
        self.touched.set(pages.clone(), false);
        self.solid.set(pages.clone(), false);
        self.written.set(pages, true);
        Ok(())
    }

    fn extents(&self, lower: &PageMap) -> Vec<Extent> {
        let mut extents: Vec<Extent> = Vec::new();
        for written in self.written.ones(0..lower.pages()) {
            for (solid, run) in self.solid.runs(written.clone()) {
                let (first, count) = (run.start, run.end - run.start);
                // A few zeros amid data stay in its extent, as a hole, so that the map stays small.
                let amid = first > written.start && run.end < written.end;
                if solid || (amid && count < MIN_ZERO_EXTENT) {
                    match extents.last_mut() {
                        Some(last) if last.at.is_some() && last.pages().end == first => {
                            last.count += count;
                        }
                        _ => extents.push(Extent { first, count, at: Some(first) }),
                    }
                } else if lower.within(run).any(|below| below.place.is_some()) {
                    extents.push(Extent { first, count, at: None });
                }
            }
        }
        extents
    }
}

pub struct PrivateDisk {
    lower: View,
    top: Top,
    /// For each file of `lower`, what it holds of this disk's own writes.
    frozen: Vec<OwnWrites>,
}

/// The pages of one file that a disk has written itself. The rest are inherited.
#[derive(Clone, Default)]
struct OwnWrites {
    /// Each says whether it is data. Zeros take no space, and hide the data in lower files.
    runs: Vec<(bool, Range<u64>)>,
    data_pages: u64,
}

impl OwnWrites {
    fn new(written: &Bitmap, solid: &Bitmap, pages: u64) -> Self {
        let runs: Vec<_> = written.ones(0..pages).flat_map(|run| solid.runs(run)).collect();
        let data = runs.iter().filter(|(is_data, _)| *is_data);
        Self { data_pages: data.map(|(_, run)| run.end - run.start).sum(), runs }
    }

    /// Returns what is left when these files, the lowest first, are merged into one.
    fn merged<'a>(files: impl Iterator<Item = &'a Self>, pages: u64) -> Self {
        let [mut written, mut solid] = [pages; 2].map(Bitmap::new);
        for (is_data, run) in files.flat_map(|file| &file.runs) {
            written.set(run.clone(), true);
            solid.set(run.clone(), *is_data);
        }
        Self::new(&written, &solid, pages)
    }
}

/// What [`PrivateDisk::freeze`] took off the top of the disk.
pub enum Frozen {
    /// Nothing has changed, so the old file stays in use and the new one is not needed.
    Nothing,
    /// The old file is now a layer with these extents.
    Layer(Vec<Extent>),
}

impl PrivateDisk {
    /// `file` must be empty.
    pub fn new(lower: View, file: File) -> Self {
        let frozen = vec![OwnWrites::default(); lower.files.len()];
        Self { top: Top::new(file, lower.map.pages()), lower, frozen }
    }

    /// The size in bytes.
    pub fn size(&self) -> u64 {
        self.lower.map.pages() * PAGE
    }

    /// The bytes that its writes take on the host, frozen or not.
    pub fn written_bytes(&self) -> u64 {
        let solid = self.top.solid.ones(0..self.lower.map.pages());
        let frozen: u64 = self.frozen.iter().map(|file| file.data_pages).sum();
        (frozen + solid.map(|run| run.end - run.start).sum::<u64>()) * PAGE
    }

    /// Gives where the bytes end, if they are inside the disk.
    fn check(&self, offset: u64, len: u64) -> io::Result<u64> {
        let end = offset.checked_add(len).filter(|&end| end <= self.size());
        end.ok_or_else(|| io::ErrorKind::InvalidInput.into())
    }

    pub fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let end = self.check(offset, buffer.len() as u64)?;
        for (on_top, pages) in self.top.written.runs(offset / PAGE..end.div_ceil(PAGE)) {
            for (solid, pages) in self.top.solid.runs(pages) {
                let (from, to) = (offset.max(pages.start * PAGE), end.min(pages.end * PAGE));
                let part = &mut buffer[(from - offset) as usize..(to - offset) as usize];
                match (on_top, solid) {
                    (true, true) => self.top.file.read_exact_at(part, from)?,
                    (true, false) => part.fill(0),
                    (false, _) => self.lower.read_at(part, from)?,
                }
            }
        }
        Ok(())
    }

    /// Returns the file and the offset at which these bytes can be read, if they lie in one piece.
    pub fn place_of(&self, offset: u64, len: u64) -> Option<(&File, u64)> {
        let pages = offset / PAGE..self.check(offset, len).ok()?.div_ceil(PAGE);
        let all = |bitmap: &Bitmap, set| bitmap.runs(pages.clone()).eq([(set, pages.clone())]);
        if !all(&self.top.written, false) {
            let is_on_top = all(&self.top.written, true) && all(&self.top.solid, true);
            return is_on_top.then_some((&self.top.file, offset));
        }
        let run = self.lower.map.within(pages.clone()).next()?;
        let place = run.place.filter(|_| run.end() == pages.end)?;
        Some((&self.lower.files[place.file], place.at * PAGE + offset % PAGE))
    }

    /// Has `write` put whole pages, none of which is zero, at this same offset of a file. Returns whether
    /// it did. If not, they can be written again in any way.
    pub fn write_solid(
        &mut self,
        offset: u64,
        len: u64,
        write: impl FnOnce(&File) -> bool,
    ) -> bool {
        let Ok(end) = self.check(offset, len) else { return false };
        if len == 0 || !(offset | len).is_multiple_of(PAGE) {
            return false;
        }
        let pages = offset / PAGE..end / PAGE;
        self.top.touched.set(pages.clone(), true);
        let is_written = write(&self.top.file);
        if is_written {
            self.top.written.set(pages.clone(), true);
            self.top.solid.set(pages, true);
        }
        is_written
    }

    /// Pages of zeros take no space. A write that failed can be tried again.
    pub fn write_at(&mut self, mut bytes: &[u8], mut offset: u64) -> io::Result<()> {
        self.check(offset, bytes.len() as u64)?;
        while !bytes.is_empty() {
            let (page, skip) = (offset / PAGE, (offset % PAGE) as usize);
            let whole = if skip == 0 { bytes.len() - bytes.len() % PAGE as usize } else { 0 };
            let len = if whole > 0 { whole } else { bytes.len().min(PAGE as usize - skip) };
            let part = bytes.split_off(..len).unwrap_or_default();
            if whole > 0 {
                self.top.write_pages(part, page)?;
            } else {
                let mut merged = ZERO_PAGE;
                self.read_at(&mut merged, page * PAGE)?;
                merged[skip..][..len].copy_from_slice(part);
                self.top.write_pages(&merged, page)?;
            }
            offset += len as u64;
        }
        Ok(())
    }

    /// Frees the whole pages among these bytes, which then read as zeros. The rest is unchanged.
    pub fn discard(&mut self, offset: u64, len: u64) -> io::Result<()> {
        let end = self.check(offset, len)?;
        self.top.clear(offset.div_ceil(PAGE)..end / PAGE)
    }

    /// Makes exactly these bytes zero, and frees the whole pages among them.
    pub fn write_zeroes(&mut self, offset: u64, len: u64) -> io::Result<()> {
        let end = self.check(offset, len)?;
        let head_end = offset.next_multiple_of(PAGE).min(end);
        let tail_start = (end - end % PAGE).max(head_end);
        self.write_at(&ZERO_PAGE[..(head_end - offset) as usize], offset)?;
        self.write_at(&ZERO_PAGE[..(end - tail_start) as usize], tail_start)?;
        self.discard(offset, len)
    }

    /// What its file holds, as [`Self::freeze`] would give it.
    pub fn extents(&self) -> Vec<Extent> {
        self.top.extents(&self.lower.map)
    }

    /// Makes all that was written immutable, and sends later writes to the empty file `next`.
    pub fn freeze(&mut self, next: File) -> Frozen {
        let extents = self.extents();
        if extents.is_empty() {
            return Frozen::Nothing;
        }
        self.frozen.push(OwnWrites::new(
            &self.top.written,
            &self.top.solid,
            self.lower.map.pages(),
        ));
        let old = std::mem::replace(&mut self.top, Top::new(next, self.lower.map.pages()));
        self.lower.push(Arc::new(old.file), &extents);
        Frozen::Layer(extents)
    }

    /// Swaps the read-only part for one that has the same bytes in fewer files. A page that
    /// was written to several of the files that are gone counts once from now on.
    pub fn rebase(&mut self, lower: View) {
        let old_files = self.lower.files.iter().map(|file| identity(file));
        let mut old: Vec<_> = old_files.zip(std::mem::take(&mut self.frozen)).collect();
        let mut take_kept = |file: &Arc<File>| {
            let new = identity(file)?;
            let index = old.iter().position(|(old, _)| *old == Some(new))?;
            Some(old.remove(index).1)
        };
        let kept: Vec<_> = lower.files.iter().map(&mut take_kept).collect();
        // The one file that is new stands for all that are gone.
        let mut merged = Some(OwnWrites::merged(old.iter().map(|(_, own)| own), lower.map.pages()));
        self.frozen =
            kept.into_iter().map(|own| own.or_else(|| merged.take()).unwrap_or_default()).collect();
        self.lower = lower;
    }
}

/// A view brings new descriptors, also for the files that were in the last one.
fn identity(file: &File) -> Option<(u64, u64)> {
    // `File::metadata` uses a call that takes a path, which a VMM's jail forbids.
    rustix::fs::fstat(file).ok().map(|stat| (stat.st_dev, stat.st_ino))
}
