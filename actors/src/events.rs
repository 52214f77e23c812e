//! What happens in a runtime, for those who subscribe.

use std::time::Duration;

use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::{RecvError, TryRecvError};

use crate::{SandboxId, Tag};

/// How far a subscriber may fall behind.
pub(crate) const CAPACITY: usize = 4096;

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
    /// A sandbox has been killed, or its time has run out.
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
    /// The subscriber fell behind, and this many events were dropped.
    Missed(u64),
}

/// The events since [`Runtime::subscribe`](crate::Runtime::subscribe). Not reading them slows nothing.
#[derive(Debug)]
pub struct Events(pub(crate) Receiver<Event>);

impl Events {
    /// Waits for one. Gives `None` once the runtime has ended.
    pub async fn next(&mut self) -> Option<Event> {
        match self.0.recv().await {
            Err(RecvError::Lagged(count)) => Some(Event::Missed(count)),
            received => received.ok(),
        }
    }

    /// One that has happened already.
    pub fn try_next(&mut self) -> Option<Event> {
        match self.0.try_recv() {
            Err(TryRecvError::Lagged(count)) => Some(Event::Missed(count)),
            received => received.ok(),
        }
    }
}
