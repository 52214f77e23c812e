//! What a sandbox has reached, and what it was refused.

use std::collections::VecDeque;
use std::io;
use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::SystemTime;

const MAX_ENTRIES: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Open,
    Closed,
    /// The policy has changed, and forbids it.
    Cut,
    Refused,
    Failed,
    Resolved,
    NotFound,
}

/// A connection, or the look-up of a name.
#[derive(Debug, Clone)]
pub struct Entry {
    pub at: SystemTime,
    pub host: Option<String>,
    /// As the guest knows it.
    pub address: Option<Ipv4Addr>,
    /// A look-up has none.
    pub port: Option<u16>,
    pub status: Status,
    pub error: Option<String>,
    /// The names of the secrets that were put into its requests.
    pub secrets: Vec<String>,
    pub sent_bytes: u64,
    pub received_bytes: u64,
}

/// An entry that its connection keeps up to date.
pub(crate) struct LiveEntry {
    entry: Mutex<Entry>,
    pub sent: AtomicU64,
    pub received: AtomicU64,
}

impl LiveEntry {
    pub fn get(&self) -> MutexGuard<'_, Entry> {
        self.entry.lock().unwrap()
    }

    /// Only its first end counts.
    pub fn end(&self, status: Status, error: Option<String>) {
        let mut entry = self.get();
        if entry.status == Status::Open {
            entry.status = status;
            entry.error = error;
        }
    }

    pub fn end_with(&self, error: &io::Error) {
        match crate::gate::is_refusal(error) {
            true => self.end(Status::Refused, None),
            false => self.end(Status::Failed, Some(error.to_string())),
        }
    }
}

/// The newest entries, with the oldest first.
#[derive(Default)]
pub(crate) struct History(Mutex<VecDeque<Arc<LiveEntry>>>);

impl History {
    pub fn begin(&self, host: Option<&str>, to: Option<(Ipv4Addr, u16)>) -> Arc<LiveEntry> {
        let (address, port) = to.unzip();
        let entry = Mutex::new(Entry {
            at: SystemTime::now(),
            host: host.map(Into::into),
            address,
            port,
            status: Status::Open,
            error: None,
            secrets: Vec::new(),
            sent_bytes: 0,
            received_bytes: 0,
        });
        let live = Arc::new(LiveEntry { entry, sent: 0.into(), received: 0.into() });
        let mut entries = self.0.lock().unwrap();
        if entries.len() == MAX_ENTRIES {
            // A flood of look-ups must not hide a connection that is still open.
            let ended = entries.iter().position(|entry| entry.get().status != Status::Open);
            entries.remove(ended.unwrap_or(0));
        }
        entries.push_back(Arc::clone(&live));
        live
    }

    pub fn entries(&self) -> Vec<Entry> {
        let entry = |live: &Arc<LiveEntry>| Entry {
            sent_bytes: live.sent.load(Ordering::Relaxed),
            received_bytes: live.received.load(Ordering::Relaxed),
            ..live.get().clone()
        };
        self.0.lock().unwrap().iter().map(entry).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_pushes_out_the_oldest_entries_that_have_ended() {
        let history = History::default();
        history.begin(Some("open.test"), None);
        for number in 0..1000 {
            history.begin(Some(&number.to_string()), None).end(Status::Refused, None);
        }

        let hosts = Vec::from_iter(history.entries().into_iter().filter_map(|entry| entry.host));

        assert_eq!(hosts.len(), MAX_ENTRIES);
        assert_eq!([&hosts[0], &hosts[1], &hosts[255]], ["open.test", "745", "999"]);
    }
}
