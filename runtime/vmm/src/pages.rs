//! Sets of pages, as lists of ranges.

use std::ops::Range;

/// Pages of the RAM's mapping, in rising order.
pub type Pages = Vec<Range<u64>>;

pub fn count(ranges: &[Range<u64>]) -> u64 {
    ranges.iter().map(|pages| pages.end - pages.start).sum()
}

/// The parts of `ranges` that lie inside `bounds`.
fn within(ranges: &[Range<u64>], bounds: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    let Range { start, end } = bounds;
    let later = ranges[ranges.partition_point(|other| other.end <= start)..].iter();
    later
        .take_while(move |other| other.start < end)
        .map(move |other| other.start.max(start)..other.end.min(end))
}

pub fn intersection(ones: &[Range<u64>], others: &[Range<u64>]) -> Pages {
    ones.iter().flat_map(|one| within(others, one.clone())).collect()
}

/// The pages of `ones` that are not among `others`.
pub fn difference(ones: &[Range<u64>], others: &[Range<u64>]) -> Pages {
    let mut left = Pages::new();
    for one in ones {
        let mut from = one.start;
        for other in within(others, one.clone()) {
            left.push(from..other.start);
            from = other.end;
        }
        left.push(from..one.end);
    }
    left.retain(|pages| !pages.is_empty());
    left
}

/// In order and without overlap, however the two are.
pub fn union(ones: &[Range<u64>], others: &[Range<u64>]) -> Pages {
    let (mut all, mut joined) = ([ones, others].concat(), Pages::new());
    all.sort_by_key(|pages| pages.start);
    all.into_iter().for_each(|pages| push(&mut joined, pages, 0));
    joined
}

/// Adds pages that start after all the others do, and fills a gap of up to `gap` before them.
pub fn push(ranges: &mut Pages, pages: Range<u64>, gap: u64) {
    match ranges.last_mut() {
        Some(last) if pages.start <= last.end + gap => last.end = last.end.max(pages.end),
        _ => ranges.push(pages),
    }
}

/// Adds the pages whose bits are set. The lowest bit of the first word stands for the page `first`.
pub fn push_bits(ranges: &mut Pages, first: u64, words: impl IntoIterator<Item = u64>) {
    for (first, mut word) in (first..).step_by(64).zip(words) {
        while word != 0 {
            let start = word.trailing_zeros();
            let end = start + (word >> start).trailing_ones();
            push(ranges, first + u64::from(start)..first + u64::from(end), 0);
            word &= u64::MAX.unbounded_shl(end);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of_bits(bits: u64) -> Pages {
        let mut pages = Pages::new();
        (0..64).filter(|n| bits >> n & 1 == 1).for_each(|n| push(&mut pages, n..n + 1, 0));
        pages
    }

    #[test]
    fn the_operations_agree_with_those_on_bits() {
        for (a, b) in (0..128).flat_map(|a| (0..128).map(move |b| (a, b))) {
            let (ones, others) = (of_bits(a), of_bits(b));

            assert_eq!(union(&ones, &others), of_bits(a | b));
            assert_eq!(intersection(&ones, &others), of_bits(a & b));
            assert_eq!(difference(&ones, &others), of_bits(a & !b));
            assert_eq!(count(&ones), u64::from(a.count_ones()));
        }
    }

    #[test]
    fn a_union_is_in_order_and_has_each_page_once() {
        assert_eq!(union(&[0..4, 6..9, 20..21], &[30..31, 1..2, 3..7]), [0..9, 20..21, 30..31]);
    }

    #[test]
    fn a_run_of_bits_may_span_words() {
        let mut pages = Pages::new();
        push_bits(&mut pages, 100, [1 << 63 | 0b1101, u64::MAX, 1, 0, 2]);
        assert_eq!(pages, [100..101, 102..104, 163..229, 357..358]);
    }
}
