//! The actor that owns one VMM process, its private disk and the layers under it.
//!
//! ```text
//! Starting ──► Running ──the guest or its VMM ends──► Failed
//!     └───────────┴───────────────Kill──────────────────┴──► Killed
//! ```

use std::sync::Arc;
use std::time::Duration;

use offshoot_store::Contents;
use offshoot_vmm::client::{Console, Vmm};
use offshoot_vmm::protocol::Event;
use ractor::{Actor, ActorProcessingErr, ActorRef};
use tokio::sync::watch;

use super::branch::Lineage;
use super::channel::Channel;
use super::start::{self, Plan, Ready};
use crate::error::Result;
use crate::mail::{OwnedTask, Reply, blocking};
use crate::root::Services;
use crate::snapshot::Reservation;
use crate::{Error, SandboxInfo, SandboxStatus};

/// What a sandbox can be asked.
pub enum SandboxMsg {
    /// A connection to the agent. The caller does its own talking, so calls run side by side.
    Lend(Reply<Result<Channel>>),
    /// A connection whose call ended cleanly, for the next caller.
    Return(Channel),
    /// Capture the guest into this snapshot, after any BRANCH that came before.
    Branch(Reservation),
    Console(Reply<Option<Console>>),
    /// Be killed after this long.
    Expire(Duration),
    /// Replies when the process and the private disk are gone.
    Kill(Option<Reply<()>>),
    /// From the snapshot of the running BRANCH: its contents, or `None` if they were not written.
    Settled(Option<Contents>),
    /// From a snapshot that is complete.
    Branched(Reply<()>),
    /// From the actor's own tasks.
    Started(Result<Box<Ready>>),
    Vmm(Event),
    PauseOverdue,
}

/// What handles can see without asking.
#[derive(Debug)]
pub struct Standing {
    pub info: SandboxInfo,
    /// Whether the spawn that asked for it has succeeded.
    pub claimed: bool,
}

impl Standing {
    /// Why it serves no more, if it does not.
    pub fn ending(&self) -> Option<Error> {
        let SandboxInfo { id, status, error, .. } = &self.info;
        match status {
            SandboxStatus::Running => None,
            SandboxStatus::Killed => Some(Error::SandboxNotFound(id.clone())),
            SandboxStatus::Failed => Some(Error::SandboxFailed {
                id: id.clone(),
                reason: error.clone().unwrap_or_default(),
            }),
        }
    }
}

pub struct Seed {
    pub services: Arc<Services>,
    pub plan: Arc<Plan>,
    pub standing: watch::Sender<Standing>,
    pub started: Reply<Result<()>>,
}

enum Phase {
    Starting(OwnedTask, Reply<Result<()>>),
    Running(Box<Guest>),
    Failed(Console),
    Killed,
}

struct Guest {
    vmm: Vmm,
    idle: Option<Channel>,
    lineage: Lineage,
    _events: OwnedTask,
}

pub struct State {
    services: Arc<Services>,
    standing: watch::Sender<Standing>,
    phase: Phase,
    expiry: Option<OwnedTask>,
}

type Myself = ActorRef<SandboxMsg>;

impl State {
    fn ending(&self) -> Error {
        self.standing.borrow().ending().unwrap_or(Error::ShutDown)
    }

    async fn started(&mut self, myself: Myself, ready: Result<Box<Ready>>) {
        let Phase::Starting(_, reply) = std::mem::replace(&mut self.phase, Phase::Killed) else {
            return;
        };
        let Ready { vmm, mut events, channel, memory, disk, private_disk, vcpus, parent } =
            match ready {
                Ok(ready) => *ready,
                Err(error) => {
                    let _ = reply.send(Err(error));
                    return self.kill(&myself).await;
                }
            };
        let _events = OwnedTask::spawn(async move {
            loop {
                let event = events.next().await;
                let last = matches!(event, Event::Stopped(_));
                if myself.cast(SandboxMsg::Vmm(event)).is_err() || last {
                    return;
                }
            }
        });
        self.standing.send_modify(|now| now.info.pid = Some(vmm.pid()));
        let lineage = Lineage::new(memory, disk, private_disk, vcpus, parent);
        self.phase = Phase::Running(Box::new(Guest { vmm, idle: channel, lineage, _events }));
        let _ = reply.send(Ok(()));
    }

    async fn fail(&mut self, reason: String) {
        let Phase::Running(guest) = &self.phase else { return };
        let console = guest.vmm.console();
        tracing::warn!(sandbox = %self.standing.borrow().info.id, "{reason}");
        self.end(Phase::Failed(console), SandboxStatus::Failed, Some(reason)).await;
    }

    async fn kill(&mut self, myself: &Myself) {
        self.end(Phase::Killed, SandboxStatus::Killed, None).await;
        myself.stop(None);
    }

    /// Gives back all that the guest held.
    async fn end(&mut self, next: Phase, status: SandboxStatus, error: Option<String>) {
        self.standing.send_modify(|Standing { info, .. }| {
            (info.status, info.error, info.pid) = (status, error, None)
        });
        match std::mem::replace(&mut self.phase, next) {
            Phase::Starting(task, _) => task.cancel().await,
            Phase::Running(mut guest) => {
                guest.lineage.abandon(&self.ending());
                guest.vmm.kill().await;
                // This may delete large files.
                let deleted = blocking(move || {
                    drop(guest);
                    Ok(())
                });
                let _ = deleted.await;
            }
            Phase::Failed(_) | Phase::Killed => {}
        }
    }

    async fn on_guest(&mut self, myself: &Myself, message: SandboxMsg) {
        let Phase::Running(guest) = &mut self.phase else {
            return match message {
                SandboxMsg::Lend(reply) => drop(reply.send(Err(self.ending()))),
                SandboxMsg::Branch(reservation) => reservation.abandon(self.ending()),
                _ => {}
            };
        };
        let Guest { vmm, idle, lineage, .. } = &mut **guest;
        match message {
            SandboxMsg::Lend(reply) => {
                drop(reply.send(idle.take().map_or_else(|| Channel::open(vmm), Ok)))
            }
            SandboxMsg::Return(channel) => drop(idle.get_or_insert(channel)),
            SandboxMsg::Branch(reservation) => lineage.enqueue(reservation),
            SandboxMsg::PauseOverdue => lineage.overdue(),
            SandboxMsg::Vmm(Event::Captured(captured)) => {
                lineage.captured(myself, &self.standing.borrow().info, captured)
            }
            SandboxMsg::Settled(contents) => lineage.settled(vmm, contents),
            SandboxMsg::Branched(reply) => {
                self.standing.send_modify(|now| now.info.branch_count += 1);
                let _ = reply.send(());
            }
            _ => {}
        }
        lineage.advance(myself, &self.services, vmm).await;
    }
}

impl Drop for State {
    /// If the actor crashed, its VMM is killed with the state, and handles must not show it running.
    fn drop(&mut self) {
        self.standing.send_modify(|Standing { info, .. }| {
            (info.status, info.pid) = (SandboxStatus::Killed, None)
        });
    }
}

pub struct SandboxActor;

impl Actor for SandboxActor {
    type Msg = SandboxMsg;
    type State = State;
    type Arguments = Seed;

    async fn pre_start(&self, myself: Myself, seed: Seed) -> Result<State, ActorProcessingErr> {
        let Seed { services, plan, standing, started } = seed;
        let start = start::start(Arc::clone(&services), plan, standing.borrow().info.id.clone());
        let task = OwnedTask::spawn(async move {
            let _ = myself.cast(SandboxMsg::Started(start.await.map(Box::new)));
        });
        Ok(State { services, standing, phase: Phase::Starting(task, started), expiry: None })
    }

    async fn handle(
        &self,
        myself: Myself,
        message: SandboxMsg,
        state: &mut State,
    ) -> Result<(), ActorProcessingErr> {
        match message {
            SandboxMsg::Started(ready) => state.started(myself, ready).await,
            SandboxMsg::Vmm(Event::Stopped(reason)) => state.fail(reason).await,
            SandboxMsg::Kill(reply) => {
                state.kill(&myself).await;
                reply.map(|reply| reply.send(()));
            }
            SandboxMsg::Expire(after) => {
                state.expiry = Some(OwnedTask::spawn(async move {
                    tokio::time::sleep(after).await;
                    let _ = myself.cast(SandboxMsg::Kill(None));
                }));
            }
            SandboxMsg::Console(reply) => drop(reply.send(match &state.phase {
                Phase::Running(guest) => Some(guest.vmm.console()),
                Phase::Failed(console) => Some(console.clone()),
                Phase::Starting(..) | Phase::Killed => None,
            })),
            message => state.on_guest(&myself, message).await,
        }
        Ok(())
    }
}
