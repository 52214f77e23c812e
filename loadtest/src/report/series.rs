//! Taking samples in turns, and summing them up.

use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Series {
    pub of: String,
    pub median: f64,
    /// By nearest rank, so with up to 100 samples it is the largest.
    pub p99: f64,
    /// From the first quartile to the third, as a share of the median.
    pub spread: f64,
    /// In the order in which they were taken.
    pub samples: Vec<f64>,
}

impl Series {
    pub fn new(of: &str, samples: Vec<f64>) -> Self {
        let mut sorted = samples.clone();
        sorted.sort_by(f64::total_cmp);
        let rank = |percent: usize| sorted[(sorted.len() * percent).div_ceil(100) - 1];
        let median = rank(50).midpoint(sorted[sorted.len() / 2]);
        let spread = if median == 0.0 { 0.0 } else { (rank(75) - rank(25)) / median };
        Self { of: of.into(), median, p99: rank(99), spread, samples }
    }
}

pub fn millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

/// One way to take a sample of each of `N` figures.
pub struct Take<'a, const N: usize>(String, Box<dyn FnMut() -> Result<[f64; N]> + 'a>);

impl<'a, const N: usize> Take<'a, N> {
    pub fn new(of: impl Into<String>, take: impl FnMut() -> Result<[f64; N]> + 'a) -> Self {
        Self(of.into(), Box::new(take))
    }
}

/// Each round begins with the next of them, so that a drift of the host falls on all alike.
pub fn in_turns<'a, const N: usize>(
    rounds: usize,
    takes: impl IntoIterator<Item = Take<'a, N>>,
) -> Result<[Vec<Series>; N]> {
    let mut takes: Vec<_> = takes.into_iter().map(|take| (take, Vec::new())).collect();
    let count = takes.len();
    for index in (0..rounds).flat_map(|round| (round..round + count).map(|turn| turn % count)) {
        let (Take(of, take), samples) = &mut takes[index];
        samples.push(take().with_context(|| format!("cannot measure {of}"))?);
    }
    Ok(std::array::from_fn(|figure| {
        let series = |(take, samples): &(Take<'_, N>, Vec<[f64; N]>)| {
            Series::new(&take.0, samples.iter().map(|sample| sample[figure]).collect())
        };
        takes.iter().map(series).collect()
    }))
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn a_series_is_summed_up_by_rank() {
        let series = Series::new("", (1..=200).rev().map(f64::from).collect());
        assert_eq!((series.median, series.p99, series.spread), (100.5, 198.0, 100.0 / 100.5));
        assert_eq!(Series::new("", vec![9.0, 1.0, 2.0]).median, 2.0);
    }

    #[test]
    fn nobody_always_goes_first() {
        let clock = Cell::new(0.0);
        let take = |of| Take::new(of, || Ok([clock.replace(clock.get() + 1.0)]));
        let [series] = in_turns(2, [take("a"), take("b")]).unwrap();
        assert_eq!([&series[0].samples[..], &series[1].samples], [[0.0, 3.0], [1.0, 2.0]]);
    }
}
