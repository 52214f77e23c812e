//! One sandbox's traffic: its policy of the moment, its bandwidth, its secrets and its history.
//!
//! It outlasts links, so a sandbox keeps it through a suspend.

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::pin::pin;
use std::sync::Arc;

use tokio::sync::watch;

use crate::gate::{Target, is_refusal};
use crate::history::{Entry, History, LiveEntry, Status};
use crate::meter::{Bandwidth, Meter, Meters};
use crate::{Gate, Policy, Secrets};

#[derive(Clone)]
pub struct Traffic(Arc<Shared>);

struct Shared {
    gate: watch::Sender<Gate>,
    outward: Bandwidth,
    inward: Bandwidth,
    secrets: Secrets,
    history: History,
}

/// A connection of the guest's, from its first packet on.
pub(crate) struct Flow<'a> {
    traffic: &'a Shared,
    asked: SocketAddrV4,
    pub entry: Arc<LiveEntry>,
}

impl Traffic {
    pub fn new(gate: Gate, secrets: Secrets) -> Self {
        Self(Arc::new(Shared {
            gate: watch::Sender::new(gate),
            outward: Bandwidth::unlimited(),
            inward: Bandwidth::unlimited(),
            secrets,
            history: History::default(),
        }))
    }

    pub fn gate(&self) -> Gate {
        self.0.gate.borrow().clone()
    }

    /// Cuts the connections that this gate forbids. `None` forbids all.
    pub fn set_gate(&self, gate: Option<Gate>) {
        let closed = || self.gate().with_policy(Policy::Allow(Vec::new()));
        self.0.gate.send_replace(gate.unwrap_or_else(closed));
    }

    /// The limit is in megabits a second, and holds for each direction.
    pub fn set_bandwidth(&self, mbps: Option<u32>) {
        self.0.outward.set(mbps);
        self.0.inward.set(mbps);
    }

    /// The newest connections and look-ups, with the oldest first.
    pub fn history(&self) -> Vec<Entry> {
        self.0.history.entries()
    }

    /// Returns no address for a name that is forbidden.
    pub(crate) async fn look_up(&self, name: &str) -> io::Result<Vec<Ipv4Addr>> {
        let found = self.gate().look_up_or_refuse(name).await;
        let entry = self.0.history.begin(Some(name), None);
        match &found {
            Ok(ips) => {
                entry.get().address = ips.first().copied();
                entry.end(if ips.is_empty() { Status::NotFound } else { Status::Resolved }, None);
            }
            Err(error) => entry.end_with(error),
        }
        found.or_else(|error| if is_refusal(&error) { Ok(Vec::new()) } else { Err(error) })
    }

    pub(crate) fn begin(&self, asked: SocketAddrV4) -> Flow<'_> {
        let host = self.gate().last_name_of(*asked.ip());
        let entry = self.0.history.begin(host.as_deref(), Some((*asked.ip(), asked.port())));
        Flow { traffic: &self.0, asked, entry }
    }
}

impl Flow<'_> {
    pub fn secrets(&self) -> &Secrets {
        &self.traffic.secrets
    }

    pub fn meters(&self) -> Meters<'_> {
        Meters {
            outward: Meter { bandwidth: &self.traffic.outward, count: &self.entry.sent },
            inward: Meter { bandwidth: &self.traffic.inward, count: &self.entry.received },
        }
    }

    /// Runs `carry` if the policy allows the connection, and for as long as it does.
    pub async fn while_allowed<F: Future<Output = io::Result<()>>>(
        &self,
        carry: impl FnOnce(Gate, Target) -> F,
    ) -> io::Result<()> {
        let mut gates = self.traffic.gate.subscribe();
        let carried = async {
            let gate = gates.borrow_and_update().clone();
            let target = gate.admit(self.asked).await?;
            let mut work = pin!(carry(gate, target));
            loop {
                // No byte moves while a new policy is being asked.
                tokio::select! {
                    biased;
                    Ok(()) = gates.changed() => {}
                    ended = &mut work => return ended,
                }
                let gate = gates.borrow_and_update().clone();
                gate.admit(self.asked).await.inspect_err(|_| self.entry.end(Status::Cut, None))?;
            }
        };
        carried.await.inspect_err(|error| self.entry.end_with(error))
    }
}

impl Drop for Flow<'_> {
    fn drop(&mut self) {
        self.entry.end(Status::Closed, None);
    }
}
