//! Where each page of a RAM or a disk is found. All numbers here count pages.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// Consecutive pages that a layer holds. A layer lists them in order, without overlap.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extent {
    pub first: u64,
    pub count: u64,
    /// Where they start in the layer's file. `None` means that they are zero.
    pub at: Option<u64>,
}

impl Extent {
    pub fn pages(&self) -> Range<u64> {
        self.first..self.first + self.count
    }

    /// Whether `extents` are in order, and inside a file of `file_pages`. Gives where they end.
    pub(crate) fn check(extents: &[Self], file_pages: u64) -> Option<u64> {
        extents.iter().try_fold(0, |end, extent| {
            let file_end = extent.at.map_or(Some(0), |at| at.checked_add(extent.count))?;
            (extent.first >= end && extent.count > 0 && file_end <= file_pages)
                .then(|| extent.first.checked_add(extent.count))?
        })
    }
}

/// A position in one of a view's files.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    pub file: usize,
    pub at: u64,
}

/// Consecutive pages that have one source. They are zero if they have no place.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub first: u64,
    pub count: u64,
    pub place: Option<Place>,
}

impl Run {
    pub fn end(&self) -> u64 {
        self.first + self.count
    }

    fn clip(&self, range: &Range<u64>) -> Self {
        let first = self.first.max(range.start);
        let place = self.place.map(|place| Place { at: place.at + first - self.first, ..place });
        Self { first, count: self.end().min(range.end) - first, place }
    }
}

/// Runs that cover every page, in order.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PageMap(Vec<Run>);

impl PageMap {
    pub fn zeros(pages: u64) -> Self {
        let mut map = Self::default();
        map.push(pages, None);
        map
    }

    pub fn pages(&self) -> u64 {
        self.0.last().map_or(0, Run::end)
    }

    pub fn runs(&self) -> &[Run] {
        &self.0
    }

    /// The runs of `range`, cut to it.
    pub fn within(&self, range: Range<u64>) -> impl Iterator<Item = Run> {
        let from = self.0.partition_point(|run| run.end() <= range.start);
        let end = if range.is_empty() { 0 } else { range.end };
        self.0[from..]
            .iter()
            .take_while(move |run| run.first < end)
            .map(move |run| run.clip(&range))
    }

    /// This map with a layer on top, whose pages are in the view's file number `file`.
    pub fn overlay(&self, file: usize, extents: &[Extent]) -> Self {
        let mut map = Self::default();
        for extent in extents {
            self.within(map.pages()..extent.first).for_each(|run| map.push(run.count, run.place));
            map.push(extent.count, extent.at.map(|at| Place { file, at }));
        }
        self.within(map.pages()..self.pages()).for_each(|run| map.push(run.count, run.place));
        map
    }

    /// Returns runs that make this map when they are laid over zeros in order. An extent of the bottom
    /// file comes in one piece, however often other layers cut it.
    pub fn fewest_mappings(&self) -> Vec<Run> {
        let is_bottom = |run: &&Run| run.place.is_some_and(|place| place.file == 0);
        let shift = |run: &Run| run.place.map(|place| place.at.wrapping_sub(run.first));
        let mut bottom: Vec<Run> = Vec::new();
        for run in self.0.iter().filter(is_bottom) {
            match bottom.last_mut() {
                Some(last) if shift(last) == shift(run) => last.count = run.end() - last.first,
                _ => bottom.push(*run),
            }
        }
        let is_over_bottom = |run: &Run| {
            let next = bottom.partition_point(|below| below.end() <= run.first);
            bottom.get(next).is_some_and(|below| below.first <= run.first)
        };
        let above = self.0.iter().filter(|run| !is_bottom(run));
        let above = above.filter(|run| run.place.is_some() || is_over_bottom(run));
        bottom.iter().chain(above).copied().collect()
    }

    /// Appends pages, joining them to the last run if they continue it.
    pub(crate) fn push(&mut self, count: u64, place: Option<Place>) {
        let first = self.pages();
        match self.0.last_mut() {
            Some(last) if last.place.map(|p| Place { at: p.at + last.count, ..p }) == place => {
                last.count += count;
            }
            _ if count > 0 => self.0.push(Run { first, count, place }),
            _ => {}
        }
    }
}
