//! Which nodes take a spawn.
//!
//! Each part of a spawn goes to the best of a few nodes. If all nodes were compared, every gateway would
//! send its spawns to the same one until the next report, and a spawn would cost more as the cluster grew.

use fastrand::Rng;
use offshoot::Tag;

use super::index::{Holders, Index, NodeId};

/// A larger spawn is placed in parts of this size.
const PART: usize = 16;
/// How many of the nodes that have the snapshot are compared, and how many others.
const SAMPLE: usize = 4;
/// What a new sandbox is taken to need, until its node reports. Too low a guess would pile a spawn of large ones on one node.
const MEMORY_MIB_EACH: f64 = 128.0;
/// How much emptier a node must be to be worth a copy. Half of it is for the layers of the snapshot's parent.
const COST_OF_COPY: f64 = 0.02;

impl Index {
    /// The share that is taken of its memory or of its cap on sandboxes, whichever is larger.
    fn fullness(&self, node: NodeId) -> f64 {
        let view = &self.nodes()[node];
        let load = view.load();
        let used = load.memory_mib.saturating_sub(load.available_mib) as f64;
        let memory = (used + view.placed as f64 * MEMORY_MIB_EACH) / load.memory_mib.max(1) as f64;
        memory.max((load.sandboxes + view.placed) as f64 / load.max_sandboxes.max(1) as f64)
    }

    /// How many more sandboxes its cap allows.
    fn room(&self, node: NodeId) -> usize {
        let view = &self.nodes()[node];
        let load = view.load();
        load.max_sandboxes.saturating_sub(load.sandboxes + view.placed) as usize
    }

    /// Whether the caps of the ready nodes seem to allow so many more sandboxes.
    pub fn has_room_for(&self, count: usize) -> bool {
        let mut room = 0;
        (0..self.nodes().len()).filter(|node| self.is_ready(*node)).any(|node| {
            room += self.room(node);
            room >= count
        })
    }

    fn cost(&self, node: NodeId, holders: Option<&Holders>) -> f64 {
        let has = |holders: Option<&Holders>| holders.is_some_and(|it| it.is_current_on(node));
        let parent = holders.and_then(|holders| self.holders(holders.latest()?.parent.as_ref()?));
        let lacking = if has(holders) {
            0.0
        } else if has(parent) {
            0.5
        } else {
            1.0
        };
        self.fullness(node) + lacking * COST_OF_COPY
    }

    /// Returns nodes and their shares of `count`, and counts those as theirs. It is empty if no node is
    /// ready. A node that seems full is still chosen if all are, since it knows best.
    pub fn place(
        &mut self,
        tag: &Tag,
        count: usize,
        left_out: &[NodeId],
        rng: &mut Rng,
    ) -> Vec<(NodeId, usize)> {
        let (mut parts, mut left) = (Vec::<(NodeId, usize)>::new(), count);
        while left > 0
            && let Some(node) = self.best(tag, left_out, rng)
        {
            let room = Some(self.room(node)).filter(|room| *room > 0);
            let share = room.map_or(left, |room| left.min(PART).min(room));
            self.note_placed(node, share);
            left -= share;
            match parts.iter_mut().find(|(other, _)| *other == node) {
                Some((_, earlier)) => *earlier += share,
                None => parts.push((node, share)),
            }
        }
        parts
    }

    fn best(&self, tag: &Tag, left_out: &[NodeId], rng: &mut Rng) -> Option<NodeId> {
        let (holders, all) = (self.holders(tag), 0..self.nodes().len());
        let is_open = |node: &NodeId| self.is_ready(*node) && !left_out.contains(node);
        let has_room = |node: &NodeId| is_open(node) && self.room(*node) > 0;
        let cheaper =
            |a: &NodeId, b: &NodeId| self.cost(*a, holders).total_cmp(&self.cost(*b, holders));

        let mut sample = Vec::new();
        if all.len() > 2 * SAMPLE {
            let current = holders.map_or(&[][..], |holders| &holders.current);
            sample.extend((0..SAMPLE).filter_map(|_| rng.choice(current)));
            sample.extend((0..SAMPLE).map(|_| rng.usize(all.clone())));
        }
        (sample.into_iter().filter(has_room).min_by(cheaper))
            .or_else(|| all.clone().filter(has_room).min_by(cheaper))
            .or_else(|| all.filter(is_open).min_by(cheaper))
    }
}
