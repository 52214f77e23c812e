//! What a gateway has heard of its nodes: their loads, their sandboxes and their tags. It may be out of date.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use offshoot::Tag;
use offshoot::node::{HeldTag, Load};

use crate::v1::node::Report;

pub type NodeId = usize;

/// How many of the sandboxes that have ended are remembered.
const MAX_ENDED: usize = 65_536;

#[derive(Default)]
pub struct Index {
    nodes: Vec<NodeView>,
    sandboxes: HashMap<Box<str>, NodeId>,
    /// Where the last ones have ended, and their ids with the oldest first.
    ended: HashMap<Box<str>, NodeId>,
    ended_order: VecDeque<Box<str>>,
    tags: HashMap<Tag, Holders>,
}

#[derive(Clone)]
pub struct NodeView {
    /// It is `None` if the node has never answered.
    pub report: Option<Arc<Report>>,
    /// Why it is lost.
    pub error: Option<String>,
    /// When it last came within reach.
    pub came_at: Instant,
    /// The sandboxes that this gateway has sent there since the report.
    pub placed: u64,
}

/// The nodes that have one tag. Those that are lost stay, so that no older snapshot takes their place.
#[derive(Default, Clone)]
pub struct Holders {
    pub all: HashMap<NodeId, HeldTag>,
    /// Those that have its latest revision, with the node that made it first.
    pub current: Vec<NodeId>,
}

impl NodeView {
    pub fn load(&self) -> Load {
        self.report.as_ref().map(|report| report.load).unwrap_or_default()
    }
}

impl Holders {
    /// What the latest revision is.
    pub fn latest(&self) -> Option<&HeldTag> {
        Some(&self.all[self.current.first()?])
    }

    pub fn is_current_on(&self, node: NodeId) -> bool {
        let latest = self.latest().map(|held| held.revision);
        self.all.get(&node).is_some_and(|held| Some(held.revision) == latest)
    }

    fn rank(&mut self) {
        let latest = self.all.values().filter_map(|held| held.revision).max();
        let current =
            self.all.iter().filter(|(_, held)| latest.is_some() && held.revision == latest);
        self.current = current.map(|(node, _)| *node).collect();
        self.current.sort_by_key(|node| (self.all[node].is_copy, *node));
    }
}

impl Index {
    pub fn add_node(&mut self) {
        let error = Some("it has not answered yet".into());
        self.nodes.push(NodeView { report: None, error, came_at: Instant::now(), placed: 0 });
    }

    pub fn nodes(&self) -> &[NodeView] {
        &self.nodes
    }

    pub fn is_up(&self, node: NodeId) -> bool {
        self.nodes[node].error.is_none()
    }

    /// Whether it takes new sandboxes.
    pub fn is_ready(&self, node: NodeId) -> bool {
        self.is_up(node)
            && self.nodes[node].report.as_ref().is_some_and(|report| !report.is_draining)
    }

    pub fn note_report(&mut self, node: NodeId, report: Arc<Report>) {
        let came_at = if self.is_up(node) { self.nodes[node].came_at } else { Instant::now() };
        self.nodes[node] = NodeView { report: Some(report), error: None, came_at, placed: 0 };
    }

    /// Like [`Self::note_report`], but a node that has been lost meanwhile stays so until its lists have been read.
    pub fn update_report(&mut self, node: NodeId, report: Arc<Report>) {
        let is_later = |old: &Arc<Report>| old.ticket.clock_ms > report.ticket.clock_ms;
        if self.is_up(node) && !self.nodes[node].report.as_ref().is_some_and(is_later) {
            self.note_report(node, report);
        }
    }

    /// Returns whether that is news.
    pub fn note_loss(&mut self, node: NodeId, why: String) -> bool {
        self.nodes[node].error.replace(why.clone()) != Some(why)
    }

    pub fn note_placed(&mut self, node: NodeId, count: usize) {
        self.nodes[node].placed += count as u64;
    }

    pub fn node_of(&self, id: &str) -> Option<NodeId> {
        self.sandboxes.get(id).copied()
    }

    pub fn note_sandbox(&mut self, node: NodeId, id: &str) {
        self.sandboxes.insert(id.into(), node);
    }

    /// It may have been heard of on another node since.
    pub fn forget_sandbox(&mut self, node: NodeId, id: &str) {
        if self.node_of(id) == Some(node) {
            self.sandboxes.remove(id);
        }
    }

    pub fn note_end(&mut self, node: NodeId, id: &str) {
        self.forget_sandbox(node, id);
        if self.ended_order.len() == MAX_ENDED {
            self.ended_order.pop_front().map(|oldest| self.ended.remove(&oldest));
        }
        self.ended_order.push_back(id.into());
        self.ended.insert(id.into(), node);
    }

    pub fn ended_on(&self, id: &str) -> Option<NodeId> {
        self.ended.get(id).copied()
    }

    /// The sandboxes that were last heard of on nodes that are now lost.
    pub fn lost_sandboxes(&self) -> Vec<(String, NodeId)> {
        if self.nodes.iter().all(|node| node.error.is_none()) {
            return Vec::new();
        }
        let lost = self.sandboxes.iter().filter(|(_, node)| !self.is_up(**node));
        lost.map(|(id, node)| (id.to_string(), *node)).collect()
    }

    pub fn holders(&self, tag: &Tag) -> Option<&Holders> {
        self.tags.get(tag)
    }

    pub fn tags(&self) -> impl Iterator<Item = &Tag> {
        self.tags.keys()
    }

    pub fn note_tag(&mut self, node: NodeId, tag: &Tag, held: Option<HeldTag>) {
        let holders = self.tags.entry(tag.clone()).or_default();
        match held {
            Some(held) => holders.all.insert(node, held),
            None => holders.all.remove(&node),
        };
        holders.rank();
        if holders.all.is_empty() {
            self.tags.remove(tag);
        }
    }

    /// These are all of the node's tags.
    pub fn note_tags(&mut self, node: NodeId, tags: Vec<HeldTag>) {
        self.tags.retain(|_, holders| {
            holders.all.remove(&node).inspect(|_| holders.rank());
            !holders.all.is_empty()
        });
        tags.into_iter().for_each(|held| self.note_tag(node, &held.tag.clone(), Some(held)));
    }

    /// These are all of the node's sandboxes.
    pub fn note_sandboxes<'a>(&mut self, node: NodeId, ids: impl Iterator<Item = &'a str>) {
        self.sandboxes.retain(|_, other| *other != node);
        ids.for_each(|id| self.note_sandbox(node, id));
    }
}
