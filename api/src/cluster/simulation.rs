//! The index and the placement, on made-up nodes. Only the nodes and their reports are simulated.

use std::collections::VecDeque;

use std::sync::Arc;

use fastrand::Rng;
use offshoot::Tag;
use offshoot::node::{HeldTag, Load};

use super::index::{Index, NodeId};
use crate::v1::node::Report;

const MEMORY_MIB: u64 = 256 << 10;

struct World {
    gateways: Vec<Index>,
    loads: Vec<Load>,
    rng: Rng,
}

fn tag(number: usize) -> Tag {
    format!("tag-{number}").parse().unwrap()
}

impl World {
    fn new(nodes: usize, gateways: usize, max_sandboxes: u64) -> Self {
        let load =
            Load { memory_mib: MEMORY_MIB, available_mib: MEMORY_MIB, sandboxes: 0, max_sandboxes };
        let mut gateways = Vec::from_iter((0..gateways).map(|_| Index::default()));
        gateways.iter_mut().for_each(|index| (0..nodes).for_each(|_| index.add_node()));
        let mut world = Self { gateways, loads: vec![load; nodes], rng: Rng::with_seed(1) };
        world.report();
        world
    }

    fn report(&mut self) {
        for (node, load) in self.loads.iter().enumerate() {
            let report = Arc::new(Report { load: *load, ..Report::default() });
            self.gateways.iter_mut().for_each(|index| index.note_report(node, Arc::clone(&report)));
        }
    }

    /// Returns whether the node lacked it.
    fn give(&mut self, node: NodeId, tag: &Tag, revision: u64) -> bool {
        let had = self.gateways[0].holders(tag).and_then(|it| it.all.get(&node)?.revision);
        let held = HeldTag {
            tag: tag.clone(),
            revision: Some(revision),
            is_taken: true,
            is_copy: false,
            is_state: false,
            parent: None,
            is_shared: false,
            memory_mib: 0,
            idle_secs: 0,
        };
        if had != Some(revision) {
            self.gateways
                .iter_mut()
                .for_each(|index| index.note_tag(node, tag, Some(held.clone())));
        }
        had != Some(revision)
    }

    fn place(&mut self, count: usize, left_out: &[NodeId]) -> Vec<(NodeId, usize)> {
        self.gateways[0].place(&tag(0), count, left_out, &mut self.rng)
    }
}

#[test]
fn a_small_spawn_stays_with_its_snapshot_and_a_large_one_spreads() {
    let mut world = World::new(3, 1, 4096);
    world.give(1, &tag(0), 1);

    assert_eq!(world.place(20, &[]), [(1, 20)]);
    let parts = world.place(1000, &[]);
    assert_eq!(parts.iter().map(|(_, count)| count).sum::<usize>(), 1000);
    assert!(parts.len() == 3 && parts.iter().all(|(_, count)| *count > 250), "{parts:?}");
}

#[test]
fn an_older_revision_does_not_count_as_the_snapshot() {
    let mut world = World::new(3, 1, 4096);
    world.give(0, &tag(0), 1);
    world.give(2, &tag(0), 2);

    assert_eq!(world.place(1, &[]), [(2, 1)]);
}

#[test]
fn no_spawn_goes_to_a_node_that_is_lost_draining_or_full_while_another_has_room() {
    let mut world = World::new(40, 1, 10);
    for node in 0..40 {
        let (index, load) = (&mut world.gateways[0], world.loads[node]);
        match node % 4 {
            0 => drop(index.note_loss(node, "it is off".into())),
            1 => index
                .note_report(node, Report { load, is_draining: true, ..Report::default() }.into()),
            2 => index.note_placed(node, 10),
            _ => {}
        }
    }

    let parts = world.place(90, &[3]);

    assert!(parts.len() == 9 && parts.iter().all(|(node, count)| node % 4 == 3 && *count == 10));
    assert_eq!(world.place(1, &Vec::from_iter(0..40)), []);
}

/// Four gateways hear of each other's spawns only through reports, which come every 2,000 sandboxes.
/// A few tags are most of the demand, and a tag's sandboxes take from 8 to 256 MiB each. Once there
/// are a million, the oldest ends for each new one.
#[test]
fn a_million_sandboxes_on_a_thousand_nodes_leave_the_fullest_near_the_mean() {
    const SANDBOXES: usize = 1_000_000;
    const TAGS: usize = 200;
    let mut world = World::new(1000, 4, 4096);
    let tags = Vec::from_iter((0..TAGS).map(tag));
    for tag in &tags {
        let node = world.rng.usize(..1000);
        world.give(node, tag, 1);
    }
    let (mut alive, mut started, mut copies) = (VecDeque::new(), 0, 0);
    while started < SANDBOXES * 3 / 2 {
        let World { gateways, rng, .. } = &mut world;
        let number = (TAGS as f64).powf(rng.f64()) as usize - 1;
        let (count, mib) = ([1, 1, 1, 1, 8, 8, 64, 500][rng.usize(..8)], 8 << (number % 6));
        let gateway = rng.usize(..gateways.len());
        for (node, share) in gateways[gateway].place(&tags[number], count, &[], rng) {
            copies += usize::from(world.give(node, &tags[number], 1));
            for _ in 0..share {
                started += 1;
                world.gateways[0].note_sandbox(node, &format!("sb-{started}"));
                world.loads[node].sandboxes += 1;
                world.loads[node].available_mib -= mib;
                alive.push_back((started, mib));
                if started % 2000 == 0 {
                    world.report();
                }
            }
        }
        for (number, mib) in alive.drain(..alive.len().saturating_sub(SANDBOXES)) {
            let id = format!("sb-{number}");
            let node = world.gateways[0].node_of(&id).unwrap();
            world.gateways[0].note_end(node, &id);
            world.loads[node].sandboxes -= 1;
            world.loads[node].available_mib += mib;
        }
    }

    let over_mean = |of: fn(&Load) -> f64| {
        let all = world.loads.iter().map(of);
        all.clone().fold(0.0, f64::max) * all.len() as f64 / all.sum::<f64>()
    };
    let memory = over_mean(memory_share);
    let load = over_mean(|it| memory_share(it).max(it.sandboxes as f64 / it.max_sandboxes as f64));
    println!("fullest over mean: load {load:.3}, memory {memory:.3}; {copies} copies");
    assert!(load < 1.2, "{load}");
}

fn memory_share(load: &Load) -> f64 {
    1.0 - load.available_mib as f64 / load.memory_mib as f64
}
