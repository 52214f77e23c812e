//! A node's side of its lease. Gateways renew that in Kubernetes, and then pass the time on.

use std::sync::Mutex;

use offshoot::node::{Node, clock_ms};
use serde::{Deserialize, Serialize};

use crate::http::ApiError;

/// A moment by one daemon's clock. A lease that is renewed after it lasts at least its duration from then.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Ticket {
    /// Tells this daemon from earlier ones, whose clocks may have begun at another time.
    pub run: u64,
    pub clock_ms: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Grant {
    pub ticket: Ticket,
    pub duration_ms: u64,
    /// When the lease was acquired. One that has ended is acquired anew.
    pub term: i64,
}

pub struct Lease {
    run: u64,
    /// The ticket's time and the term of the last grant.
    last: Mutex<Option<(u64, i64)>>,
}

impl Default for Lease {
    fn default() -> Self {
        Self { run: fastrand::u64(..), last: Mutex::default() }
    }
}

impl Lease {
    pub fn ticket(&self) -> Ticket {
        Ticket { run: self.run, clock_ms: clock_ms() }
    }

    pub fn term(&self) -> Option<i64> {
        self.last.lock().unwrap().map(|(_, term)| term)
    }

    /// A grant that comes late, or is for an earlier daemon, does nothing.
    pub fn take(
        &self,
        node: &Node,
        Grant { ticket, duration_ms, term }: Grant,
    ) -> Result<(), ApiError> {
        let mut last = self.last.lock().unwrap();
        if ticket.run == self.run && last.is_none_or(|(time, _)| time <= ticket.clock_ms) {
            node.set_lease(ticket.clock_ms.saturating_add(duration_ms))?;
            *last = Some((ticket.clock_ms, term));
        }
        Ok(())
    }
}
