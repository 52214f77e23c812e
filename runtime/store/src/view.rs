//! Reading a stack of layers as one RAM or disk.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use rustix::fs::{MemfdFlags, memfd_create};

use crate::{Extent, PAGE, PageMap, Place, Run};

/// How many pages are read or written at a time.
pub(crate) const CHUNK_PAGES: u64 = 64;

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

    /// Gives `each` the pages from `first` to `end`, a chunk at a time, with the first's number.
    pub(crate) fn for_each_chunk(
        &self,
        pages: std::ops::Range<u64>,
        mut each: impl FnMut(u64, &[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut buffer = vec![0; (CHUNK_PAGES.min(pages.end - pages.start) * PAGE) as usize];
        for first in pages.clone().step_by(CHUNK_PAGES as usize) {
            let chunk = &mut buffer[..(CHUNK_PAGES.min(pages.end - first) * PAGE) as usize];
            self.read_at(chunk, first * PAGE)?;
            each(first, chunk)?;
        }
        Ok(())
    }

    /// The same pages in at most `max_runs` runs, each of which will cost a child one mapping.
    ///
    /// Neighbouring short runs are copied into one file in memory, which all children share. The
    /// shortest go first, so that little is copied.
    pub fn coarsened(&self, max_runs: usize) -> io::Result<Self> {
        let groups = |short: u64| {
            self.map.runs().chunk_by(move |a: &Run, b: &Run| a.count < short && b.count < short)
        };
        let mut short = 1;
        while groups(short).count() > max_runs.max(1) {
            short *= 2;
        }
        if short == 1 {
            return Ok(self.clone());
        }

        let patch = File::from(memfd_create("offshoot-merged", MemfdFlags::CLOEXEC)?);
        let mut map = PageMap::default();
        for group in groups(short) {
            let (first, end) = (group[0].first, group[group.len() - 1].end());
            if let [run] = group {
                map.push(run.count, run.place);
                continue;
            }
            self.for_each_chunk(first..end, |page, bytes| patch.write_all_at(bytes, page * PAGE))?;
            map.push(end - first, Some(Place { file: self.files.len(), at: first }));
        }
        Ok(Self { map, files: self.files.iter().cloned().chain([Arc::new(patch)]).collect() })
    }
}
