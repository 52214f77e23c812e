//! Reading a stack of layers as one RAM or disk.

use std::fs::File;
use std::io;
use std::iter::once;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};

use crate::{Extent, PAGE, PageMap, Place};

/// How many pages are read or written at a time.
pub(crate) const CHUNK_PAGES: u64 = 64;

/// A run up to this long is copied to save a child a mapping. A longer one only if it must be.
const SHORT_RUN: u64 = 16;

/// A page map with the files that it points into.
#[derive(Debug, Clone)]
pub struct View {
    pub map: PageMap,
    pub files: Vec<Arc<File>>,
}

impl View {
    pub fn zeros(pages: u64) -> Self {
        Self { map: PageMap::zeros(pages), files: Vec::new() }
    }

    /// Puts a layer on top.
    pub fn push(&mut self, file: Arc<File>, extents: &[Extent]) {
        self.map = self.map.overlay(self.files.len(), extents);
        self.files.push(file);
    }

    /// The same pages, without the files in which none of them lies.
    pub fn without_unused_files(&self) -> Self {
        let mut view = Self::zeros(0);
        let mut renumbered = vec![None; self.files.len()];
        for run in self.map.runs() {
            let place = run.place.map(|Place { file, at }| {
                let file = *renumbered[file].get_or_insert_with(|| {
                    view.files.push(Arc::clone(&self.files[file]));
                    view.files.len() - 1
                });
                Place { file, at }
            });
            view.map.push(run.count, place);
        }
        view
    }

    /// Fills `buffer` from the byte at `offset`.
    pub fn read_at(&self, mut buffer: &mut [u8], mut offset: u64) -> io::Result<()> {
        for run in self.map.within(offset / PAGE..(offset + buffer.len() as u64).div_ceil(PAGE)) {
            let len = buffer.len().min((run.end() * PAGE - offset) as usize);
            let part = buffer.split_off_mut(..len).unwrap_or_default();
            match run.place {
                Some(Place { file, at }) => {
                    self.files[file].read_exact_at(part, at * PAGE + offset - run.first * PAGE)?;
                }
                None => part.fill(0),
            }
            offset += len as u64;
        }
        if buffer.is_empty() { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    }

    /// The pages that lie in a file. All others are zero.
    pub(crate) fn stored(&self) -> impl Iterator<Item = Range<u64>> {
        self.map.runs().iter().filter(|run| run.place.is_some()).map(|run| run.first..run.end())
    }

    /// Gives `each` these pages, a chunk at a time, with the first's number.
    pub(crate) fn for_each_chunk(
        &self,
        ranges: impl IntoIterator<Item = Range<u64>>,
        mut each: impl FnMut(u64, &[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut buffer = Vec::new();
        for pages in ranges {
            for first in pages.clone().step_by(CHUNK_PAGES as usize) {
                let len = (CHUNK_PAGES.min(pages.end - first) * PAGE) as usize;
                buffer.resize(buffer.len().max(len), 0);
                self.read_at(&mut buffer[..len], first * PAGE)?;
                each(first, &buffer[..len])?;
            }
        }
        Ok(())
    }

    /// The same pages in fewer runs, each of which will cost a child one mapping: `wanted` if that
    /// takes little copying, and never more than `most`.
    ///
    /// Neighbouring runs are copied into one file in memory, which all children share.
    pub fn coarsened(&self, wanted: usize, most: usize) -> io::Result<Self> {
        let runs = self.map.runs();
        if runs.len() <= wanted {
            return Ok(self.clone());
        }
        let mut shortest_first: Vec<usize> = (0..runs.len()).collect();
        shortest_first.sort_by_key(|&index| runs[index].count);
        let (mut chosen, mut count) = (vec![false; runs.len()], runs.len());
        for index in shortest_first {
            if count <= if runs[index].count <= SHORT_RUN { wanted } else { most } {
                break;
            }
            chosen[index] = true;
            let neighbours = [index.wrapping_sub(1), index + 1];
            count -= neighbours.iter().filter(|&&other| chosen.get(other) == Some(&true)).count();
        }

        let patch = File::from(memfd_create(
            "offshoot-merged",
            MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING,
        )?);
        patch.set_len(self.map.pages() * PAGE)?;
        let mut map = PageMap::default();
        let runs: Vec<_> = runs.iter().zip(chosen).collect();
        for group in runs.chunk_by(|a, b| a.1 && b.1) {
            for (run, _) in group {
                if group.len() == 1 {
                    map.push(run.count, run.place);
                    continue;
                }
                if run.place.is_some() {
                    let copy = |page: u64, bytes: &[u8]| patch.write_all_at(bytes, page * PAGE);
                    self.for_each_chunk(once(run.first..run.end()), copy)?;
                }
                map.push(run.count, Some(Place { file: self.files.len(), at: run.first }));
            }
        }
        // Every child gets this very descriptor.
        fcntl_add_seals(&patch, SealFlags::WRITE | SealFlags::GROW | SealFlags::SHRINK)?;
        Ok(Self { map, files: self.files.iter().cloned().chain([Arc::new(patch)]).collect() })
    }
}
