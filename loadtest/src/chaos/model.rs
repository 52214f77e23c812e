//! What each sandbox and snapshot must hold: one number, in memory and on disk.
//!
//! An operation first widens the model to what may be true if its answer never comes, and narrows it
//! when that does.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;
use offshoot_api::client::{Client, ClientError};
use offshoot_api::types::{BranchRequest, DeleteQuery, SpawnRequest};

use super::{Fault, settled};
use crate::daemon::TAG;

const MOST_SANDBOXES: usize = 6;
const MOST_SNAPSHOTS: usize = 8;
const EVAL_SECS: u64 = 120;
/// The file is read from the disk, and not from the guest's cache.
const FILE: &str = "import os; f = os.open('/root/v', os.O_RDWR | os.O_CREAT)";
const READ: &str = "os.posix_fadvise(f, 0, 0, os.POSIX_FADV_DONTNEED); d = int(os.read(f, 20) or 0); os.close(f); d if d == globals().get('v', 0) else 'torn'";

#[derive(Debug)]
pub enum Operation {
    Spawn(String, Restarts),
    Fork(String, Restarts),
    Write(String, u32),
    Read(String),
    Branch(String, String),
    Rollback(String, String),
    Kill(String),
    Delete(String),
}

type Restarts = bool;

impl Operation {
    pub fn name(&self) -> String {
        format!("{:?}", std::mem::discriminant(self))
    }

    pub fn sandbox(&self) -> Option<&str> {
        match self {
            Self::Spawn(..) | Self::Delete(_) => None,
            Self::Fork(id, _)
            | Self::Write(id, _)
            | Self::Read(id)
            | Self::Branch(id, _)
            | Self::Rollback(id, _)
            | Self::Kill(id) => Some(id),
        }
    }
}

struct Guest {
    value: u32,
    /// What it holds if an operation that got no answer took effect.
    maybe: Option<u32>,
    /// What a restart may bring back.
    fallbacks: BTreeSet<u32>,
    restarts: Option<u64>,
    may_go: bool,
}

pub struct Model {
    sandboxes: BTreeMap<String, Guest>,
    /// With whether it must exist.
    snapshots: BTreeMap<String, (u32, bool)>,
    pub acknowledged: u32,
}

fn read(client: &Client, id: &str) -> Result<u32> {
    let reply = client.eval(id, &format!("{FILE}; {READ}"), EVAL_SECS)?;
    reply
        .result
        .as_ref()
        .and_then(|text| text.parse().ok())
        .with_context(|| format!("{id} gave {reply:?}"))
}

fn expect(client: &Client, id: &str, value: u32) -> Result<()> {
    let found = read(client, id)?;
    ensure!(found == value, "{id} holds {found}, and not {value}");
    Ok(())
}

impl Model {
    pub fn new() -> Self {
        Self {
            sandboxes: BTreeMap::new(),
            snapshots: [(TAG.into(), (0, true))].into(),
            acknowledged: 0,
        }
    }

    pub fn pick(&self, rng: &mut Rng, number: u32) -> Operation {
        let tag = rng.choice(self.snapshots.keys()).map_or(TAG.into(), String::clone);
        let (restarts, draw) = (rng.bool(), rng.u8(..20));
        let Some(id) = rng.choice(self.sandboxes.keys()).cloned() else {
            return Operation::Spawn(tag, restarts);
        };
        let (crowded, full) =
            (self.sandboxes.len() >= MOST_SANDBOXES, self.snapshots.len() >= MOST_SNAPSHOTS);
        match draw {
            0..6 if crowded => Operation::Kill(id),
            0..3 => Operation::Spawn(tag, restarts),
            3..6 => Operation::Fork(id, restarts),
            6..11 if full && tag != TAG => Operation::Delete(tag),
            6..11 => Operation::Branch(id, format!("chaos-{number}")),
            11 => Operation::Rollback(id, tag),
            12 => Operation::Kill(id),
            13 => Operation::Read(id),
            _ => Operation::Write(id, number + 1),
        }
    }

    fn guest(&mut self, id: &str) -> Result<&mut Guest> {
        self.sandboxes.get_mut(id).with_context(|| format!("{id} is not in the model"))
    }

    fn born(&mut self, client: &Client, id: String, value: u32, restarts: Restarts) -> Result<()> {
        let guest = Guest {
            value,
            maybe: None,
            fallbacks: [value].into(),
            restarts: restarts.then_some(0),
            may_go: false,
        };
        self.sandboxes.insert(id.clone(), guest);
        expect(client, &id, value)
    }

    pub fn carry_out(&mut self, operation: &Operation, client: &Client) -> Result<()> {
        let request = |tag, restarts: bool| SpawnRequest {
            restart: restarts.then(|| "on-failure".into()),
            ..SpawnRequest::new(tag, 1)
        };
        match operation {
            Operation::Spawn(tag, restarts) => {
                let id = client.spawn(&request(Some(tag), *restarts))?.remove(0).id;
                self.born(client, id, self.snapshots[tag].0, *restarts)?;
            }
            Operation::Fork(id, restarts) => {
                let source = self.guest(id)?;
                let value = source.value;
                source.fallbacks.insert(value);
                let child = client.fork(id, &request(None, *restarts))?.remove(0).id;
                self.born(client, child, value, *restarts)?;
            }
            Operation::Write(id, value) => {
                let guest = self.guest(id)?;
                guest.maybe = Some(*value);
                let code = format!(
                    "{FILE}; os.write(f, b'{value:10}'); os.fsync(f); os.close(f); v = {value}"
                );
                let reply = client.eval(id, &code, EVAL_SECS)?;
                ensure!(reply.error.is_none(), "{id} gave {reply:?}");
                (guest.value, guest.maybe) = (*value, None);
            }
            Operation::Read(id) => expect(client, id, self.guest(id)?.value)?,
            Operation::Branch(id, tag) => {
                let source = self.guest(id)?;
                let value = source.value;
                source.fallbacks.insert(value);
                self.snapshots.insert(tag.clone(), (value, false));
                client.branch(id, &BranchRequest::new(Some(tag), true))?;
                self.snapshots.insert(tag.clone(), (value, true));
                self.guest(id)?.fallbacks = [value].into();
                self.acknowledged += 1;
            }
            Operation::Rollback(id, tag) => {
                let value = self.snapshots[tag].0;
                let guest = self.guest(id)?;
                guest.fallbacks.insert(*guest.maybe.insert(value));
                client.rollback(id, tag)?;
                (guest.value, guest.maybe, guest.fallbacks) = (value, None, [value].into());
            }
            Operation::Kill(id) => {
                self.guest(id)?.may_go = true;
                client.kill(id)?;
                self.sandboxes.remove(id);
            }
            Operation::Delete(tag) => {
                self.snapshots.entry(tag.clone()).and_modify(|(_, sure)| *sure = false);
                client.delete_snapshot(tag, &DeleteQuery::default())?;
                self.snapshots.remove(tag);
            }
        }
        Ok(())
    }

    /// Checks that the fault has cost no more than it may, and takes over what it left.
    pub(super) fn reconcile(&mut self, fault: &Fault, client: &Client) -> Result<()> {
        let mut lost = Vec::new();
        for (id, guest) in &mut self.sandboxes {
            let killed = match fault {
                Fault::Vmm { id: victim, pid } if victim == id => Some(*pid),
                _ => None,
            };
            let found = settled("it runs or has failed", || match client.sandbox(id) {
                Ok(now) if now.status == "restarting" || killed.is_some() && now.pid == killed => {
                    Ok(None)
                }
                Ok(now) if now.status == "running" => match read(client, id) {
                    Err(error)
                        if matches!(
                            error.downcast_ref(),
                            Some(ClientError::Refused { status: 404, .. })
                        ) =>
                    {
                        Ok(Some(None))
                    }
                    value => Ok(Some(Some((value?, now.restarts)))),
                },
                Ok(_) | Err(ClientError::Refused { status: 404, .. }) => Ok(Some(None)),
                Err(error) => Err(error.into()),
            })?;
            let Some((value, restarts)) = found else {
                // Five restarts in a row are the limit.
                let given_up =
                    killed.is_some() && guest.restarts.is_none_or(|restarts| restarts >= 5);
                lost.push((id.clone(), guest.may_go || given_up));
                continue;
            };
            let restarted = guest
                .restarts
                .as_mut()
                .is_some_and(|known| std::mem::replace(known, restarts) < restarts);
            let right = value == guest.value && !restarted
                || guest.maybe == Some(value)
                || restarted && guest.fallbacks.contains(&value);
            ensure!(right, "{id} holds {value}, and not {}", guest.value);
            (guest.value, guest.maybe, guest.may_go) = (value, None, false);
        }
        let unexcused: Vec<_> = lost.iter().filter(|(_, excused)| !excused).collect();
        ensure!(
            unexcused.len() <= usize::from(matches!(fault, Fault::Actor(_))),
            "these were lost: {unexcused:?}"
        );
        lost.iter().for_each(|(id, _)| drop(self.sandboxes.remove(id)));
        // Those that have failed, and those of a spawn whose answer never came.
        for stranger in
            client.sandboxes()?.iter().filter(|other| !self.sandboxes.contains_key(&other.id))
        {
            match client.kill(&stranger.id) {
                Ok(()) | Err(ClientError::Refused { status: 404, .. }) => {}
                Err(error) => bail!(error),
            }
        }
        self.reconcile_snapshots(client)
    }

    fn reconcile_snapshots(&mut self, client: &Client) -> Result<()> {
        let written = || {
            Ok(Some(client.snapshots()?)
                .filter(|all| all.iter().all(|one| one.status != "writing")))
        };
        let mut known = std::mem::take(&mut self.snapshots);
        for snapshot in settled("no snapshot is being written", written)? {
            match known.remove(&snapshot.tag) {
                Some((value, _)) if snapshot.bootable => {
                    _ = self.snapshots.insert(snapshot.tag, (value, true))
                }
                Some((_, false)) => {
                    client.delete_snapshot(&snapshot.tag, &DeleteQuery::default())?
                }
                _ => bail!("this should not be so: {snapshot:?}"),
            }
        }
        known.retain(|_, (_, sure)| *sure);
        ensure!(known.is_empty(), "acknowledged snapshots were lost: {known:?}");
        Ok(())
    }

    pub fn check_and_clear(&mut self, client: &Client) -> Result<()> {
        for tag in self.snapshots.keys().cloned().collect::<Vec<_>>() {
            self.carry_out(&Operation::Spawn(tag.clone(), false), client)?;
            if tag != TAG {
                self.carry_out(&Operation::Delete(tag), client)?;
            }
        }
        for id in self.sandboxes.keys().cloned().collect::<Vec<_>>() {
            self.carry_out(&Operation::Read(id.clone()), client)?;
            self.carry_out(&Operation::Kill(id), client)?;
        }
        Ok(())
    }
}
