//! What one tenant takes on each node. Each request tells its node the sum of all others, and the node
//! checks the quotas. Each reply and each report say what that node has.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use offshoot::node::TenantUse;

use super::index::NodeId;
use crate::v1::node::TimedUse;

#[derive(Default)]
pub struct Usage(Arc<Mutex<HashMap<NodeId, NodeUse>>>);

#[derive(Default)]
struct NodeUse {
    last: TimedUse,
    /// For each spawn in flight, by a number of its own: what it asks for, and what the node will then have.
    starting: HashMap<u64, (TenantUse, TenantUse)>,
}

/// A spawn in flight, which counts until this is dropped.
pub struct Starting(Usage, NodeId, u64);

fn combine(a: TenantUse, b: TenantUse, by: fn(u64, u64) -> u64) -> TenantUse {
    TenantUse {
        sandboxes: by(a.sandboxes, b.sandboxes),
        memory_mib: by(a.memory_mib, b.memory_mib),
        store_mib: by(a.store_mib, b.store_mib),
    }
}

fn sum(all: impl Iterator<Item = TenantUse>) -> TenantUse {
    all.fold(TenantUse::default(), |a, b| combine(a, b, u64::saturating_add))
}

impl NodeUse {
    /// A report may have counted a spawn in flight already, so the two are not added.
    fn expected(&self) -> TenantUse {
        self.starting.values().fold(self.last.used, |a, (_, b)| combine(a, *b, u64::max))
    }
}

impl Usage {
    pub fn note(&self, node: NodeId, new: TimedUse) {
        let mut all = self.0.lock().unwrap();
        let last = &mut all.entry(node).or_default().last;
        if new.clock_ms >= last.clock_ms {
            *last = new;
        }
    }

    /// What a lost node has does not count, so that the tenant can start it again elsewhere.
    pub fn forget(&self, node: NodeId) {
        self.0.lock().unwrap().remove(&node);
    }

    pub fn total(&self) -> TenantUse {
        sum(self.0.lock().unwrap().values().map(|it| it.last.used))
    }

    pub fn elsewhere(&self, node: NodeId) -> TenantUse {
        let all = self.0.lock().unwrap();
        sum(all.iter().filter(|(other, _)| **other != node).map(|(_, it)| it.expected()))
    }

    pub fn start(&self, node: NodeId, count: u64, memory_mib_each: u64) -> Starting {
        let asked =
            TenantUse { sandboxes: count, memory_mib: count * memory_mib_each, store_mib: 0 };
        let (mut all, number) = (self.0.lock().unwrap(), fastrand::u64(..));
        let own = all.entry(node).or_default();
        let then =
            sum(own.starting.values().map(|(asked, _)| *asked).chain([own.last.used, asked]));
        own.starting.insert(number, (asked, then));
        Starting(Self(Arc::clone(&self.0)), node, number)
    }
}

impl Drop for Starting {
    fn drop(&mut self) {
        self.0.0.lock().unwrap().get_mut(&self.1).map(|own| own.starting.remove(&self.2));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(clock_ms: u64, sandboxes: u64) -> TimedUse {
        TimedUse { clock_ms, used: TenantUse { sandboxes, ..TenantUse::default() } }
    }

    #[test]
    fn a_spawn_in_flight_counts_once_for_the_other_nodes_and_a_late_report_not_at_all() {
        let usage = Usage::default();
        usage.note(0, at(1, 2));
        let starting = [usage.start(0, 3, 128), usage.start(0, 1, 128)];
        assert_eq!((usage.elsewhere(1).sandboxes, usage.elsewhere(1).memory_mib), (6, 512));
        assert_eq!(usage.elsewhere(0).sandboxes, 0);

        usage.note(0, at(3, 5));
        assert_eq!(usage.elsewhere(1).sandboxes, 6);
        drop(starting);
        usage.note(0, at(2, 2));

        assert_eq!(usage.elsewhere(1).sandboxes, 5);
    }
}
