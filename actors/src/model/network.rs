//! Changing a sandbox's network, and what it has reached.

use std::net::Ipv4Addr;
use std::time::SystemTime;

use offshoot_net::history::{Entry, Status};

use super::Egress;

/// What to change in a sandbox's network. What is not named stays as it is.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct NetworkUpdate {
    pub(crate) egress: Option<Egress>,
    pub(crate) bandwidth_mbps: Option<u32>,
}

impl NetworkUpdate {
    /// Replaces its policy.
    pub fn egress(self, egress: Egress) -> Self {
        Self { egress: Some(egress), ..self }
    }

    /// Holds each direction to so many megabits a second. 0 takes the limit away.
    pub fn bandwidth_mbps(self, mbps: u32) -> Self {
        Self { bandwidth_mbps: Some(mbps), ..self }
    }
}

/// What became of a connection or a look-up.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ConnectionStatus {
    /// The connection is being made, or is in use.
    Open,
    /// The connection has ended.
    Closed,
    /// A new policy has ended the connection.
    Cut,
    /// The policy forbids it.
    Refused,
    /// The policy allows it, and it did not work. [`ConnectionInfo::error`] says why.
    Failed,
    /// The name has an address.
    Resolved,
    /// The name has none.
    NotFound,
}

/// A sandbox's TCP connection, or its look-up of a name.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ConnectionInfo {
    /// When it began.
    pub at: SystemTime,
    /// The name, as the guest gave it. A connection has the one that its address was looked up by.
    pub host: Option<String>,
    /// As the guest knows it.
    pub address: Option<Ipv4Addr>,
    /// A look-up has none.
    pub port: Option<u16>,
    /// What became of it.
    pub status: ConnectionStatus,
    /// Why it failed.
    pub error: Option<String>,
    /// The names of the secrets that its requests carried.
    pub secrets: Vec<String>,
    /// From the guest.
    pub sent_bytes: u64,
    /// To the guest.
    pub received_bytes: u64,
}

impl ConnectionInfo {
    pub(crate) fn of(entry: Entry) -> Self {
        let Entry { at, host, address, port, status, error, secrets, sent_bytes, received_bytes } =
            entry;
        let status = match status {
            Status::Open => ConnectionStatus::Open,
            Status::Closed => ConnectionStatus::Closed,
            Status::Cut => ConnectionStatus::Cut,
            Status::Refused => ConnectionStatus::Refused,
            Status::Failed => ConnectionStatus::Failed,
            Status::Resolved => ConnectionStatus::Resolved,
            Status::NotFound => ConnectionStatus::NotFound,
        };
        Self { at, host, address, port, status, error, secrets, sent_bytes, received_bytes }
    }
}
