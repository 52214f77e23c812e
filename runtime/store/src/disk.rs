//! A sandbox's disk: a writable file of its own over a read-only view.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use crate::{Extent, PAGE, View};

/// A sparse file that holds each written page at its own offset.
struct Top {
    file: File,
    /// A bit for each page that the file holds.
    written: Vec<u64>,
}

impl Top {
    fn new(file: File, pages: u64) -> Self {
        Self { file, written: vec![0; pages.div_ceil(64) as usize] }
    }

    fn holds(&self, page: u64) -> bool {
        self.written[(page / 64) as usize] & (1 << (page % 64)) != 0
    }

    fn write_pages(&mut self, bytes: &[u8], first: u64) -> io::Result<()> {
        self.file.write_all_at(bytes, first * PAGE)?;
        for page in first..first + bytes.len() as u64 / PAGE {
            self.written[(page / 64) as usize] |= 1 << (page % 64);
        }
        Ok(())
    }

    fn extents(&self) -> Vec<Extent> {
        let mut extents: Vec<Extent> = Vec::new();
        let words = (0..).zip(&self.written).filter(|(_, word)| **word != 0);
        for page in words.flat_map(|(n, _)| n * 64..n * 64 + 64).filter(|&page| self.holds(page)) {
            match extents.last_mut() {
                Some(last) if last.pages().end == page => last.count += 1,
                _ => extents.push(Extent { first: page, count: 1, at: Some(page) }),
            }
        }
        extents
    }
}

pub struct PrivateDisk {
    lower: View,
    top: Top,
}

/// What [`PrivateDisk::freeze`] took off the top of the disk.
pub enum Frozen {
    /// Nothing was written, so the old file stays in use and the new one is not needed.
    Nothing,
    /// The old file is now a layer with these extents.
    Layer(Vec<Extent>),
}

impl PrivateDisk {
    /// `file` must be empty.
    pub fn new(lower: View, file: File) -> Self {
        Self { top: Top::new(file, lower.map.pages()), lower }
    }

    /// The size in bytes.
    pub fn size(&self) -> u64 {
        self.lower.map.pages() * PAGE
    }

    fn check(&self, offset: u64, len: usize) -> io::Result<()> {
        let inside = offset.checked_add(len as u64).is_some_and(|end| end <= self.size());
        inside.then_some(()).ok_or_else(|| io::ErrorKind::InvalidInput.into())
    }

    pub fn read_at(&self, mut buffer: &mut [u8], mut offset: u64) -> io::Result<()> {
        self.check(offset, buffer.len())?;
        let end = offset + buffer.len() as u64;
        while offset < end {
            let on_top = self.top.holds(offset / PAGE);
            let turn = (offset / PAGE..end.div_ceil(PAGE)).find(|&p| self.top.holds(p) != on_top);
            let len = turn.map_or(end, |page| page * PAGE) - offset;
            let part = buffer.split_off_mut(..len as usize).unwrap_or_default();
            if on_top {
                self.top.file.read_exact_at(part, offset)?;
            } else {
                self.lower.read_at(part, offset)?;
            }
            offset += len;
        }
        Ok(())
    }

    /// A write that failed can be tried again.
    pub fn write_at(&mut self, mut bytes: &[u8], mut offset: u64) -> io::Result<()> {
        self.check(offset, bytes.len())?;
        while !bytes.is_empty() {
            let (page, skip) = (offset / PAGE, (offset % PAGE) as usize);
            let whole = if skip == 0 { bytes.len() - bytes.len() % PAGE as usize } else { 0 };
            let len = if whole > 0 { whole } else { bytes.len().min(PAGE as usize - skip) };
            let part = bytes.split_off(..len).unwrap_or_default();
            if whole > 0 {
                self.top.write_pages(part, page)?;
            } else {
                let mut merged = [0; PAGE as usize];
                self.read_at(&mut merged, page * PAGE)?;
                merged[skip..][..len].copy_from_slice(part);
                self.top.write_pages(&merged, page)?;
            }
            offset += len as u64;
        }
        Ok(())
    }

    /// Makes all that was written immutable, and sends later writes to the empty file `next`.
    pub fn freeze(&mut self, next: File) -> Frozen {
        let extents = self.top.extents();
        if extents.is_empty() {
            return Frozen::Nothing;
        }
        let old = std::mem::replace(&mut self.top, Top::new(next, self.lower.map.pages()));
        self.lower.push(Arc::new(old.file), &extents);
        Frozen::Layer(extents)
    }

    /// Swaps the read-only part for one that has the same bytes in fewer files.
    pub fn rebase(&mut self, lower: View) {
        self.lower = lower;
    }
}
