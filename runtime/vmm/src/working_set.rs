//! The pages that a new child is expected to touch before it has answered.
//!
//! Left to the guest, each would cost an exit from it. It is only a hint: no contents depend on it.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// Pages of the RAM's mapping, in rising order.
pub type Pages = Vec<Range<u64>>;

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

fn intersection(ones: &Pages, others: &Pages) -> Pages {
    let overlaps = |one: &Range<u64>| {
        let Range { start, end } = *one;
        let later = others[others.partition_point(|other| other.end <= start)..].iter();
        later
            .take_while(move |other| other.start < end)
            .map(move |other| other.start.max(start)..other.end.min(end))
    };
    ones.iter().flat_map(overlaps).collect()
}

/// In order and without overlap, however the two are.
pub(crate) fn union(ones: &Pages, others: &Pages) -> Pages {
    let (mut all, mut joined) = ([&ones[..], others].concat(), Pages::new());
    all.sort_by_key(|pages| pages.start);
    all.into_iter().for_each(|pages| push(&mut joined, pages, 0));
    joined
}

/// Adds pages that start after all the others do, and fills a gap of up to `gap` before them.
pub(crate) fn push(ranges: &mut Pages, pages: Range<u64>, gap: u64) {
    match ranges.last_mut() {
        Some(last) if pages.start <= last.end + gap => last.end = last.end.max(pages.end),
        _ => ranges.push(pages),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_sets_share_their_overlaps() {
        assert_eq!(
            intersection(&vec![0..4, 6..9, 20..21], &vec![1..2, 3..7, 9..20]),
            [1..2, 3..4, 6..7]
        );
    }

    #[test]
    fn a_union_is_in_order_and_has_each_page_once() {
        assert_eq!(
            union(&vec![0..4, 6..9, 20..21], &vec![30..31, 1..2, 3..7]),
            [0..9, 20..21, 30..31]
        );
    }

    #[test]
    fn a_strangers_set_stays_inside_the_ram_and_the_bounds() {
        let wild =
            vec![Range { start: 9, end: 3 }, u64::MAX - 1..u64::MAX, 0..u64::MAX, 0..u64::MAX];
        let bounded = WorkingSet { touched: wild.clone(), written: wild }.bounded(20_000);
        assert_eq!(bounded.touched, [0..20_000, 0..MOST_TOUCHED - 20_000]);
        assert_eq!(bounded.written, vec![0..MOST_WRITTEN; 1]);
    }
}
