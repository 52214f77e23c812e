//! Where a state stands among its relatives.
//!
//! A timeline is one sandbox's run, from its spawn or its last rollback. A state's lineage lists the
//! timelines that led to it, each with the moment at which the next one, or the state itself, left it.

use std::hash::{BuildHasher, RandomState};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

/// Older timelines are forgotten. No sandbox keeps a state of theirs.
const MAX_TIMELINES: usize = 16;
/// The moment of a timeline that goes on.
const PRESENT: u64 = u64::MAX;

/// Pairs of a timeline and a moment, with the oldest first.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lineage(pub Vec<(u64, u64)>);

impl Lineage {
    /// That of a sandbox that starts from this state.
    pub fn continued(&self) -> Self {
        let kept = &self.0[self.0.len().saturating_sub(MAX_TIMELINES - 1)..];
        Self([kept, &[(RandomState::new().hash_one(SystemTime::now()), PRESENT)]].concat())
    }

    /// That of the state which this sandbox has now.
    pub fn captured(&self) -> Self {
        // An earlier release's sandbox has no timeline.
        let mut lineage = if self.0.is_empty() { self.continued() } else { self.clone() };
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64;
        lineage.0.last_mut().into_iter().for_each(|(_, moment)| *moment = now);
        lineage
    }

    /// Whether it is that state, or has come from it.
    pub fn descends_from(&self, other: &Self) -> bool {
        let Some((timeline, moment)) = other.0.last() else { return false };
        self.0.iter().any(|(own, left_at)| own == timeline && left_at >= moment)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_state_is_an_ancestor_of_what_left_its_timeline_then_or_later() {
        let [early, late] = [1, 2].map(|moment| Lineage(vec![(7, moment)]));
        let (source, child) = (Lineage(vec![(7, PRESENT)]), late.continued());

        assert!(source.descends_from(&late) && child.descends_from(&early));
        assert!(child.descends_from(&child.captured()) && child.captured().descends_from(&late));
        assert!(!early.continued().descends_from(&late));
        assert!(!late.continued().descends_from(&child.captured()));
    }
}
