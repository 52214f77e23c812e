//! The events of all nodes as one stream. Its ids are this gateway's own.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use futures_util::{StreamExt, stream};
use offshoot::Tag;
use offshoot::node::HeldTag;
use tokio::sync::watch;

use super::index::NodeId;
use super::random_id;
use crate::http::{ApiError, Outcome, Request};
use crate::types::Event;
use crate::v1::server_sent;

const CAPACITY: usize = 65_536;

pub struct EventHub {
    /// Tells this run's ids from those of other gateways.
    epoch: Arc<str>,
    history: watch::Sender<History>,
    /// The nodes that have each tag, by their events alone. The index also changes ahead of those.
    holders: Mutex<HashMap<Tag, HashSet<NodeId>>>,
}

#[derive(Default)]
struct History {
    /// The JSON of the newest events.
    kept: VecDeque<Arc<str>>,
    /// How many there have been.
    count: u64,
    has_ended: bool,
}

impl History {
    /// Returns what follows the first `seen` events, and how many have been seen with it.
    fn after(&self, seen: u64) -> Option<(Arc<str>, u64)> {
        let dropped = self.count - self.kept.len() as u64;
        match seen.checked_sub(dropped) {
            Some(at) => Some((Arc::clone(self.kept.get(at as usize)?), seen + 1)),
            None => Some((missed(Some(dropped - seen)), dropped)),
        }
    }
}

fn missed(count: Option<u64>) -> Arc<str> {
    let time_unix_ms = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
    let event = Event { kind: "missed".into(), time_unix_ms, count, ..Event::default() };
    serde_json::to_string(&event).expect("an event has only text and numbers").into()
}

impl EventHub {
    pub fn new() -> Self {
        Self { epoch: random_id().into(), history: Default::default(), holders: Mutex::default() }
    }

    pub fn publish(&self, data: Arc<str>) {
        self.history.send_modify(|history| {
            if history.kept.len() == CAPACITY {
                history.kept.pop_front();
            }
            history.kept.push_back(data);
            history.count += 1;
        });
    }

    /// A node has come back, and what happened there meanwhile is not known.
    pub fn publish_gap(&self) {
        self.publish(missed(None));
    }

    pub fn end(&self) {
        self.history.send_modify(|history| history.has_ended = true);
    }

    pub fn note_tags(&self, node: NodeId, tags: &[HeldTag]) {
        self.holders.lock().unwrap().retain(|_, nodes| {
            nodes.remove(&node);
            !nodes.is_empty()
        });
        for held in tags {
            self.note_tag(node, held.tag.clone());
        }
    }

    /// Returns whether no other node has it.
    pub fn note_tag(&self, node: NodeId, tag: Tag) -> bool {
        let mut holders = self.holders.lock().unwrap();
        let nodes = holders.entry(tag).or_default();
        nodes.insert(node);
        nodes.len() == 1
    }

    /// Returns whether no other node has it.
    pub fn forget_tag(&self, node: NodeId, tag: &Tag) -> bool {
        let mut holders = self.holders.lock().unwrap();
        holders.get_mut(tag).map(|nodes| nodes.remove(&node));
        let is_gone = holders.get(tag).is_none_or(HashSet::is_empty);
        if is_gone {
            holders.remove(tag);
        }
        is_gone
    }

    pub fn stream(&self, request: &Request) -> Outcome {
        let last_id = request.headers.get("last-event-id").filter(|id| !id.is_empty());
        let last_id = last_id.map(|id| id.to_str()).transpose();
        let last_id = last_id.map_err(|_| ApiError::invalid_input("Last-Event-ID is not ASCII"))?;
        let (history, epoch) = (self.history.subscribe(), Arc::clone(&self.epoch));
        let count = history.borrow().count;
        let known =
            last_id.and_then(|id| id.strip_prefix(&*epoch)?.strip_prefix('-')?.parse().ok());
        let known = known.filter(|seen: &u64| *seen <= count);
        let seen = known.unwrap_or(count);
        let start = match (last_id, known) {
            (Some(unknown), None) => {
                format!("id: {unknown}\n\nid: {epoch}-{seen}\ndata: {}\n\n", missed(None))
            }
            _ => format!("id: {epoch}-{seen}\n\n"),
        };
        let events = stream::unfold((history, seen), async |(mut history, seen)| {
            let news = history.wait_for(|it| it.count > seen || it.has_ended).await;
            let (data, seen) = news.ok()?.after(seen)?;
            Some(((data, seen), (history, seen)))
        });
        let blocks =
            events.map(move |(data, seen)| format!("id: {epoch}-{seen}\ndata: {data}\n\n"));
        Ok(server_sent(stream::iter([start]).chain(blocks)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_that_fell_behind_is_told_how_many_it_has_missed() {
        let hub = EventHub::new();
        (0..CAPACITY + 3).for_each(|number| hub.publish(number.to_string().into()));
        let history = hub.history.borrow();

        let (gap, seen) = history.after(1).unwrap();

        assert!(gap.contains(r#""count":2"#), "{gap}");
        assert_eq!(history.after(seen), Some(("3".into(), 4)));
        assert_eq!(history.after(history.count), None);
    }
}
