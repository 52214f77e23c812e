//! Requests about changes to the guest's files.

use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Answered by `Done`, and then by `Changes` for as long as the connection lasts.
    Follow(Scope),
    /// Answered by `Started`, with the id of a watcher that collects changes until it is closed.
    Open(Scope),
    /// Answered by the `Changes` that the watcher has collected since the last time.
    Take(u32),
    /// Answered by `Done`.
    Close(u32),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Scope {
    pub dir: String,
    pub recursive: bool,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    /// From the watched folder.
    pub path: String,
    pub kind: Kind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    Created,
    Written,
    Removed,
    MovedAway,
    Attributes,
}
