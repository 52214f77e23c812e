//! A bit for each page of a disk.

use std::ops::Range;

pub(crate) struct Bitmap(Vec<u64>);

impl Bitmap {
    pub fn new(pages: u64) -> Self {
        Self(vec![0; pages.div_ceil(64) as usize])
    }

    pub fn set(&mut self, pages: Range<u64>, value: bool) {
        let mut page = pages.start;
        while page < pages.end {
            let count = (64 - page % 64).min(pages.end - page);
            let mask = (u64::MAX >> (64 - count)) << (page % 64);
            let word = &mut self.0[(page / 64) as usize];
            // A word that is never stored to costs no memory.
            if (*word & mask) != if value { mask } else { 0 } {
                *word = if value { *word | mask } else { *word & !mask };
            }
            page += count;
        }
    }

    /// Splits `pages` into the longest ranges whose bits are alike.
    pub fn runs(&self, mut pages: Range<u64>) -> impl Iterator<Item = (bool, Range<u64>)> {
        std::iter::from_fn(move || {
            let first = (!pages.is_empty()).then_some(pages.start)?;
            let value = self.0[(first / 64) as usize] & (1 << (first % 64)) != 0;
            while pages.start < pages.end {
                let word = self.0[(pages.start / 64) as usize];
                let unlike = (if value { !word } else { word }) >> (pages.start % 64);
                if unlike != 0 {
                    pages.start += u64::from(unlike.trailing_zeros());
                    break;
                }
                pages.start += 64 - pages.start % 64;
            }
            Some((value, first..pages.start.min(pages.end)))
        })
    }

    /// The ranges of `pages` whose bits are set.
    pub fn ones(&self, pages: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        self.runs(pages).filter_map(|(value, run)| value.then_some(run))
    }
}
