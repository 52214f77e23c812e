//! One client of the cluster's chaos test, and what it knows of its own sandboxes and snapshots.
//!
//! Each guest has a [register](crate::chaos::guest). A write whose reply is lost may have landed or not,
//! so the client keeps the set of values that the register may have. A reply with another shows a loss,
//! or a second copy.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, RwLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;
use offshoot_api::client::Client;
use serde_json::{Value, json};

use crate::chaos::guest;
use crate::daemon::TAG;
use crate::report::Rig;

/// Only a call that hangs takes this long.
pub const HANG: Duration = Duration::from_secs(120);
const MAX_SANDBOXES: usize = 5;
const MAX_SNAPSHOTS: usize = 3;

type Values = BTreeSet<u32>;

/// What all clients share.
#[derive(Default)]
pub struct Shared {
    pub gateways: RwLock<Vec<Client>>,
    /// Each operation takes the next, so it also counts them.
    pub tickets: AtomicU32,
    pub counts: Mutex<BTreeMap<String, u32>>,
    pub longest: Mutex<Duration>,
    /// The ids of the sandboxes that were on a disk that has been lost.
    pub lost: Mutex<BTreeSet<String>>,
}

impl Shared {
    pub fn count(&self, name: impl Into<String>, more: usize) {
        if more > 0 {
            *self.counts.lock().unwrap().entry(name.into()).or_default() += more as u32;
        }
    }

    fn is_lost(&self, id: &str) -> bool {
        self.lost.lock().unwrap().contains(id)
    }

    /// Returns `None` if a fault has kept the call from succeeding. Any other refusal is an error.
    pub fn call(&self, line: &str, body: Value) -> Result<Option<Value>> {
        let gateway =
            fastrand::choice(self.gateways.read().unwrap().clone()).context("no gateway")?;
        let ((method, path), began) = (line.split_once(' ').context("no method")?, Instant::now());
        let reply = gateway.send(method, path, "application/json", body.to_string().as_bytes());
        ensure!(began.elapsed() < HANG, "{line} hung");
        let mut longest = self.longest.lock().unwrap();
        *longest = began.elapsed().max(*longest);
        let Ok((status, reply)) = reply else {
            self.count("Replies lost with a gateway", 1);
            return Ok(None);
        };
        let reply: Value = serde_json::from_slice(&reply).unwrap_or_default();
        match status {
            ..300 => return Ok(Some(reply)),
            503 => {
                self.count(format!("Refused with 503 {}", reply["code"].as_str().unwrap_or("")), 1)
            }
            404 if reply["code"] == "sandbox_not_found"
                && path.split('/').any(|it| self.is_lost(it)) => {}
            _ => bail!("{line} {body} gave {status} {reply}"),
        }
        Ok(None)
    }
}

pub struct ChaosClient<'a> {
    shared: &'a Shared,
    rng: Rng,
    pub sandboxes: Vec<(String, Values)>,
    pub snapshots: Vec<(String, Values)>,
}

impl<'a> ChaosClient<'a> {
    pub fn new(shared: &'a Shared, rng: Rng) -> Self {
        Self { shared, rng, sandboxes: Vec::new(), snapshots: Vec::new() }
    }

    pub fn operate(&mut self) -> Result<()> {
        let ticket = self.shared.tickets.fetch_add(1, Ordering::SeqCst) + 1;
        self.sandboxes.retain(|(id, _)| !self.shared.is_lost(id));
        let (at, has_room) =
            (self.rng.usize(..self.sandboxes.len().max(1)), self.sandboxes.len() < MAX_SANDBOXES);
        let Some((id, values)) = self.sandboxes.get(at).cloned() else { return self.spawn_any() };
        let post =
            |verb: &str, body| self.shared.call(&format!("POST /v1/sandboxes/{id}/{verb}"), body);
        let (name, is_acknowledged) = match self.rng.u8(..16) {
            0 | 1 if has_room => return self.spawn_any(),
            2 if has_room => {
                let child = post("fork", json!({}))?;
                ("Forks", self.adopt(child, values))
            }
            3 => ("Suspends", post("suspend", Value::Null)?.is_some()),
            4 if self.snapshots.len() < MAX_SNAPSHOTS => {
                let tag = format!("branch-{ticket}");
                let is_made = post("branch", json!({ "tag": tag }))?.is_some();
                self.snapshots.extend(is_made.then_some((tag, values)));
                ("Snapshots", is_made)
            }
            4 => {
                let line = format!("DELETE /v1/snapshots/{}", self.snapshots.remove(0).0);
                ("Tag deletions", self.shared.call(&line, Value::Null)?.is_some())
            }
            5 if let Some((tag, saved)) = self.rng.choice(&self.snapshots) => {
                // One whose reply is lost could land at any later time, so the sandbox is then given up.
                let is_done = post("rollback", json!({ "tag": tag }))?.is_some();
                self.sandboxes.swap_remove(at);
                self.sandboxes.extend(is_done.then(|| (id, saved.clone())));
                ("Rollbacks", is_done)
            }
            6 => {
                self.sandboxes.swap_remove(at);
                (
                    "Kills",
                    self.shared.call(&format!("DELETE /v1/sandboxes/{id}"), Value::Null)?.is_some(),
                )
            }
            _ => ("Writes", self.write(at, ticket)?),
        };
        self.shared.count(format!("{name} acknowledged"), is_acknowledged.into());
        Ok(())
    }

    fn spawn_any(&mut self) -> Result<()> {
        let own = self.rng.choice(&self.snapshots).cloned();
        let is_started = self.spawn(own.unwrap_or((TAG.into(), Values::from([0]))))?;
        self.shared.count("Spawns acknowledged", is_started.into());
        Ok(())
    }

    fn spawn(&mut self, (tag, values): (String, Values)) -> Result<bool> {
        let child = self.shared.call("POST /v1/sandboxes", json!({ "snapshot_tag": tag }))?;
        Ok(self.adopt(child, values))
    }

    fn adopt(&mut self, reply: Option<Value>, values: Values) -> bool {
        let id = reply.and_then(|reply| reply[0]["id"].as_str().map(String::from));
        id.map(|id| self.sandboxes.push((id, values))).is_some()
    }

    fn write(&mut self, at: usize, ticket: u32) -> Result<bool> {
        let (id, values) = &mut self.sandboxes[at];
        let body = json!({ "code": guest::code(Rig::Native, ticket, true) });
        let Some(reply) = self.shared.call(&format!("POST /v1/sandboxes/{id}/eval"), body)? else {
            values.insert(ticket);
            return Ok(false);
        };
        let (before, after) = guest::values(&reply)?;
        ensure!(
            values.contains(&before) && after == ticket,
            "{id} had {before}, and not one of {values:?}"
        );
        *values = Values::from([after]);
        Ok(true)
    }

    /// Once all faults have ended, every sandbox and every snapshot must have what was acknowledged.
    pub fn check_all(&mut self) -> Result<()> {
        self.sandboxes.retain(|(id, _)| !self.shared.is_lost(id));
        for snapshot in self.snapshots.clone() {
            ensure!(self.spawn(snapshot.clone())?, "snapshot {} does not start", snapshot.0);
        }
        for at in 0..self.sandboxes.len() {
            let ticket = self.shared.tickets.fetch_add(1, Ordering::SeqCst) + 1;
            ensure!(self.write(at, ticket)?, "{} does not answer", self.sandboxes[at].0);
        }
        Ok(())
    }
}
