//! The checksum of a layer's pages, which can be begun while another process still writes them.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use xxhash_rust::xxh64::Xxh64;

use crate::view::CHUNK_PAGES;
use crate::{Extent, PAGE};

/// How many pages are read, and handed to the disk, between two looks at the writer.
const STEP: u64 = 1024;

/// The sum of the first pages of a layer's file.
#[derive(Clone, Default)]
pub struct PartialChecksum {
    hasher: Xxh64,
    pages: u64,
}

impl PartialChecksum {
    /// Follows a file that [`crate::write_changes`] appends to, and has the disk start on what is there.
    /// `wait` is called whenever there is nothing to do, and returns false to end this.
    pub fn follow(file: &File, mut wait: impl FnMut() -> bool) -> io::Result<Self> {
        let (mut sum, mut buffer) = (Self::default(), Vec::new());
        loop {
            // The last chunk may be in the middle of its write.
            let whole = (file.metadata()?.len() / PAGE).saturating_sub(CHUNK_PAGES);
            if whole >= sum.pages + STEP {
                let (fd, at, len) = (file.as_raw_fd(), sum.pages * PAGE, STEP * PAGE);
                // This does not wait, so a failed write is left for the sync to report.
                // SAFETY: the call takes only numbers.
                unsafe {
                    libc::sync_file_range(fd, at as _, len as _, libc::SYNC_FILE_RANGE_WRITE)
                };
                sum.add(file, sum.pages..sum.pages + STEP, &mut buffer)?;
            } else if !wait() {
                return Ok(sum);
            }
        }
    }

    /// Returns the checksum of the extents' pages, in their order.
    pub(crate) fn finish(mut self, file: &File, extents: &[Extent]) -> io::Result<u64> {
        let stored = extents.iter().filter_map(|e| Some(e.at?..e.at? + e.count));
        let mut end = 0;
        let in_file_order =
            stored.clone().all(|it| std::mem::replace(&mut end, it.end) == it.start);
        if !in_file_order || end < self.pages {
            self = Self::default();
        }
        let (done, mut buffer) = (self.pages, Vec::new());
        for pages in stored {
            self.add(file, pages.start.max(done)..pages.end, &mut buffer)?;
        }
        Ok(self.hasher.digest())
    }

    fn add(&mut self, file: &File, pages: Range<u64>, buffer: &mut Vec<u8>) -> io::Result<()> {
        for at in pages.clone().step_by(CHUNK_PAGES as usize) {
            let count = CHUNK_PAGES.min(pages.end - at);
            let len = (count * PAGE) as usize;
            buffer.resize(buffer.len().max(len), 0);
            file.read_exact_at(&mut buffer[..len], at * PAGE)?;
            self.hasher.update(&buffer[..len]);
            self.pages += count;
        }
        Ok(())
    }
}

impl std::fmt::Debug for PartialChecksum {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the sum of {} pages", self.pages)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sum_that_was_begun_during_the_write_is_the_same_for_any_extents() {
        let file = tempfile::tempfile().unwrap();
        let mut written = 0;
        let write_more = || {
            let page = |n: u64| n.to_le_bytes().repeat(PAGE as usize / 8);
            let bytes = Vec::from_iter((written..written + 700).flat_map(page));
            file.write_all_at(&bytes, written * PAGE).unwrap();
            written += 700;
            written < 3500
        };
        let begun = PartialChecksum::follow(&file, write_more).unwrap();
        assert_eq!(begun.pages, 2 * STEP);

        for places in [
            &[(Some(0), 3500)][..],
            &[(Some(0), 5), (None, 9), (Some(5), 2500), (Some(2505), 900)],
            &[(Some(0), 100)],
            &[(Some(0), 5), (Some(6), 3000)],
            &[(Some(3000), 500), (Some(0), 3000)],
        ] {
            let extents =
                Vec::from_iter(places.iter().map(|&(at, count)| Extent { first: 0, count, at }));
            let mut bytes = Vec::new();
            for (at, count) in places.iter().filter_map(|&(at, count)| Some((at?, count))) {
                let from = bytes.len();
                bytes.resize(from + (count * PAGE) as usize, 0);
                file.read_exact_at(&mut bytes[from..], at * PAGE).unwrap();
            }

            let sum = begun.clone().finish(&file, &extents).unwrap();

            assert_eq!(sum, xxhash_rust::xxh64::xxh64(&bytes, 0), "{places:?}");
        }
    }
}
