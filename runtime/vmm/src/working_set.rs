//! The pages that a new child is expected to touch before it has answered.
//!
//! Left to the guest, each would cost an exit from it. It is only a hint: no contents depend on it.

use std::ops::Range;

use serde::{Deserialize, Serialize};

pub use crate::pages::Pages;
use crate::pages::intersection;

/// A snapshot may come from a stranger, and a busy guest touches much that its children will not.
const MOST_WRITTEN: u64 = 4096;
pub(crate) const MOST_TOUCHED: u64 = 32_768;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct WorkingSet {
    /// Read or written.
    pub touched: Pages,
    pub written: Pages,
}

impl WorkingSet {
    /// What two children had in common.
    pub fn shared_with(&self, other: &Self) -> Self {
        Self {
            touched: intersection(&self.touched, &other.touched),
            written: intersection(&self.written, &other.written),
        }
    }

    /// As much of it as is inside a RAM of `pages`, and worth preparing.
    pub fn bounded(&self, pages: u64) -> Self {
        Self {
            touched: first(&self.touched, MOST_TOUCHED, pages),
            written: first(&self.written, MOST_WRITTEN, pages),
        }
    }
}

fn first(ranges: &Pages, mut most: u64, end: u64) -> Pages {
    let cut = |range: &Range<u64>| {
        let count = range.end.min(end).saturating_sub(range.start).min(most);
        most -= count;
        (count > 0).then(|| range.start..range.start + count)
    };
    ranges.iter().filter_map(cut).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_strangers_set_stays_inside_the_ram_and_the_bounds() {
        let wild =
            vec![Range { start: 9, end: 3 }, u64::MAX - 1..u64::MAX, 0..u64::MAX, 0..u64::MAX];
        let bounded = WorkingSet { touched: wild.clone(), written: wild }.bounded(20_000);
        assert_eq!(bounded.touched, [0..20_000, 0..MOST_TOUCHED - 20_000]);
        assert_eq!(bounded.written, vec![0..MOST_WRITTEN; 1]);
    }
}
