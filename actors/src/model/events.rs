//! What happens in a runtime, for those who subscribe.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, SystemTime};

use tokio::sync::watch;

use super::{SandboxId, Tag};

/// How far a subscriber may fall behind.
const CAPACITY: usize = 8192;

/// Something that has happened. Those of one sandbox, and those of one tag, come in order.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// A spawn or a fork has given out a sandbox.
    #[non_exhaustive]
    SandboxStarted {
        /// The sandbox.
        id: SandboxId,
        /// From when it was asked for until it ran and was refreshed.
        took: Duration,
    },
    /// A sandbox's guest or VMM has ended by itself.
    #[non_exhaustive]
    SandboxFailed {
        /// The sandbox.
        id: SandboxId,
        /// How it ended.
        reason: String,
    },
    /// A sandbox has come back after a failure, by its [`Restart`](crate::Restart) policy.
    SandboxRestarted(SandboxId),
    /// A sandbox has been killed, or its time has run out. [`EventRecord::end_reason`] says which.
    SandboxEnded(SandboxId),
    /// A sandbox has been paused for a BRANCH or a fork, and runs again.
    #[non_exhaustive]
    Branched {
        /// The source.
        id: SandboxId,
        /// How long it stood still.
        pause: Duration,
    },
    /// A snapshot has become durable.
    SnapshotReady(Tag),
    /// A snapshot could not be made.
    SnapshotFailed(Tag),
    /// A snapshot has been deleted.
    SnapshotDeleted(Tag),
    /// The subscriber fell behind, and this many events were dropped. The count is 0 if it is not known.
    Missed(u64),
    /// A sandbox's state is saved, and its process has ended.
    SandboxSuspended(SandboxId),
    /// A sandbox runs again from its saved state.
    SandboxResumed(SandboxId),
    /// A sandbox has gone back to a snapshot.
    SandboxRolledBack(SandboxId),
    /// A sandbox has come here from another node of a cluster.
    SandboxMoved(SandboxId),
}

/// Why a sandbox has ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum EndReason {
    /// Someone killed it.
    Killed,
    /// Its deadline passed.
    Expired,
    /// Its runtime stopped.
    Stopped,
    /// It had failed, and made room for newer failures.
    Evicted,
}

impl EndReason {
    /// The reason as the HTTP API spells it.
    pub fn as_str(&self) -> &'static str {
        match self {
            Self::Killed => "killed",
            Self::Expired => "expired",
            Self::Stopped => "stopped",
            Self::Evicted => "evicted",
        }
    }
}

/// An event, with all that is known of it.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct EventRecord {
    /// For [`Runtime::subscribe_after`](crate::Runtime::subscribe_after).
    pub id: String,
    /// When it happened.
    pub at: SystemTime,
    /// What happened.
    pub event: Event,
    /// The reason for an [`Event::SandboxEnded`].
    pub end_reason: Option<EndReason>,
}

/// The newest events of one runtime, numbered from 1.
#[derive(Debug)]
struct History {
    /// Tells this runtime's numbers from those of others.
    run: u64,
    count: u64,
    newest: VecDeque<(SystemTime, Event, Option<EndReason>)>,
    /// The newest ends. Each is here before its event, and other events do not push it out.
    ends: VecDeque<(SandboxId, EndReason)>,
    has_ended: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct EventLog(watch::Sender<History>);

impl EventLog {
    pub fn new() -> Self {
        let run = RandomState::new().hash_one(());
        Self(watch::Sender::new(History {
            run,
            count: 0,
            newest: VecDeque::new(),
            ends: VecDeque::new(),
            has_ended: false,
        }))
    }

    pub fn announce(&self, event: Event) {
        self.push(event, None);
    }

    pub fn announce_end(&self, id: SandboxId, reason: EndReason) {
        self.push(Event::SandboxEnded(id), Some(reason));
    }

    pub fn note_end(&self, id: SandboxId, reason: EndReason) {
        self.0.send_if_modified(|history| {
            history.ends.truncate(CAPACITY - 1);
            history.ends.push_front((id, reason));
            false
        });
    }

    pub fn end_reason(&self, id: &SandboxId) -> Option<EndReason> {
        self.0.borrow().ends.iter().find(|(ended, _)| ended == id).map(|(_, reason)| *reason)
    }

    fn push(&self, event: Event, reason: Option<EndReason>) {
        self.0.send_modify(|history| {
            if history.newest.len() == CAPACITY {
                history.newest.pop_front();
            }
            history.newest.push_back((SystemTime::now(), event, reason));
            history.count += 1;
        });
    }

    /// Lets the subscribers finish.
    pub fn end(&self) {
        self.0.send_modify(|history| history.has_ended = true);
    }

    pub fn subscribe(&self) -> Events {
        Events { seen: self.0.borrow().count, history: self.0.subscribe(), has_gap: false }
    }

    /// After an id that is not of this runtime, the subscriber gets all that is still known.
    pub fn subscribe_after(&self, id: &str) -> Events {
        let history = self.0.borrow();
        let number = id.strip_prefix(&format!("{:016x}-", history.run));
        let seen = number.and_then(|number| number.parse().ok());
        let seen = seen.filter(|seen| *seen <= history.count);
        let forgotten = history.count - history.newest.len() as u64;
        Events {
            seen: seen.unwrap_or(forgotten),
            history: self.0.subscribe(),
            has_gap: seen.is_none(),
        }
    }
}

/// The events since [`Runtime::subscribe`](crate::Runtime::subscribe). Not reading them slows nothing.
#[derive(Debug)]
pub struct Events {
    history: watch::Receiver<History>,
    /// The number of the last event that has been given out.
    seen: u64,
    /// Whether the subscriber has yet to hear that it missed an unknown count of events.
    has_gap: bool,
}

impl Events {
    /// Waits for one. Gives `None` once the runtime has ended.
    pub async fn next(&mut self) -> Option<Event> {
        self.next_record().await.map(|record| record.event)
    }

    /// One that has happened already.
    pub fn try_next(&mut self) -> Option<Event> {
        self.try_next_record().map(|record| record.event)
    }

    /// Like [`Self::next`], with the event's id, time and reason.
    pub async fn next_record(&mut self) -> Option<EventRecord> {
        let (seen, has_gap) = (self.seen, self.has_gap);
        let has_news = |history: &History| has_gap || history.count > seen || history.has_ended;
        drop(self.history.wait_for(has_news).await);
        self.try_next_record()
    }

    /// The id after which a later subscriber would go on where this one is now.
    pub fn position(&self) -> String {
        // A subscriber that goes on from here must hear of the gap too.
        let run = if self.has_gap { 0 } else { self.history.borrow().run };
        format!("{run:016x}-{}", self.seen)
    }

    fn try_next_record(&mut self) -> Option<EventRecord> {
        let history = self.history.borrow();
        let forgotten = history.count - history.newest.len() as u64;
        let (at, event, end_reason) = if std::mem::take(&mut self.has_gap) {
            (SystemTime::now(), Event::Missed(0), None)
        } else if self.seen < forgotten {
            let missed = forgotten - std::mem::replace(&mut self.seen, forgotten);
            (SystemTime::now(), Event::Missed(missed), None)
        } else {
            let next = history.newest.get((self.seen - forgotten) as usize)?.clone();
            self.seen += 1;
            next
        };
        drop(history);
        Some(EventRecord { id: self.position(), at, event, end_reason })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resumed(number: usize) -> Event {
        Event::SandboxResumed(number.to_string().into())
    }

    fn all(mut events: Events) -> Vec<Event> {
        std::iter::from_fn(|| events.try_next()).collect()
    }

    #[test]
    fn a_reader_that_comes_back_misses_nothing_or_is_told_so() {
        let log = EventLog::new();
        let start = log.subscribe().position();
        (0..2).for_each(|number| log.announce(resumed(number)));
        let first = log.subscribe_after(&start).try_next_record().unwrap();
        assert_eq!(all(log.subscribe_after(&first.id)), [resumed(1)]);

        let foreign = log.subscribe_after(&EventLog::new().subscribe().position());
        assert_eq!(all(log.subscribe_after(&foreign.position()))[0], Event::Missed(0));
        assert_eq!(all(foreign), [Event::Missed(0), resumed(0), resumed(1)]);

        (2..CAPACITY + 3).for_each(|number| log.announce(resumed(number)));
        assert_eq!(all(log.subscribe_after(&first.id))[..2], [Event::Missed(2), resumed(3)]);
    }
}
