//! The actor that owns one sandbox, and whichever guest that has.
//!
//! ```text
//! Starting ──► Running ──the guest or its VMM ends──► Failed
//!     └───────────┴───────────────Kill──────────────────┴──► Killed
//! ```
//!
//! A rollback starts a second guest beside the first, or beside a failure, and then takes that one.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use offshoot_vmm::client::Console;
use offshoot_vmm::protocol::Event;
use ractor::{Actor, ActorProcessingErr, ActorRef};
use tokio::sync::watch;

use super::channel::Channel;
use super::guest::{Guest, GuestMsg, GuestRef, Setting};
use super::start::{self, Origin, Plan, Ready};
use crate::access::Grant;
use crate::error::Result;
use crate::mail::{OwnedTask, Reply};
use crate::root::Nursery;
use crate::snapshot::Reservation;
use crate::{Error, SandboxInfo, SandboxStatus, Snapshot, SpawnOptions};

/// What a sandbox can be asked.
pub enum SandboxMsg {
    /// A connection to the agent. The caller does its own talking, so calls run side by side.
    Lend(Reply<Result<(Channel, GuestRef)>>),
    /// Capture the guest into this snapshot, after any BRANCH that came before.
    Branch(Reservation),
    /// Go on from this snapshot. If its guest cannot start, nothing changes.
    Rollback(Snapshot, Reply<Result<()>>),
    /// What it may reach, for its forks.
    Grant(Reply<Grant>),
    Console(Reply<Option<Console>>),
    /// Be killed after this long.
    Expire(Duration),
    /// Replies when the process and the private disk are gone.
    Kill(Option<Reply<()>>),
    /// For the guest of this incarnation.
    Guest(u64, GuestMsg),
    /// From the actor's own task.
    Started(Result<Box<Ready>>),
}

/// What handles can see without asking.
#[derive(Debug)]
pub struct Standing {
    pub info: SandboxInfo,
    /// Whether the spawn that asked for it has succeeded.
    pub claimed: bool,
    /// How many guests it has had.
    pub incarnation: u64,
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

    /// The same for one of its guests.
    pub fn ending_of(&self, incarnation: u64) -> Option<Error> {
        self.ending().or_else(|| {
            (incarnation != self.incarnation).then(|| Error::Interrupted(self.info.id.clone()))
        })
    }
}

pub struct Seed {
    pub nursery: Nursery,
    pub plan: Arc<Plan>,
    pub standing: watch::Sender<Standing>,
    pub started: Reply<Result<()>>,
}

enum Phase {
    Starting,
    Running(Box<Guest>),
    Failed(Console),
    Killed,
}

pub struct State {
    setting: Setting,
    options: SpawnOptions,
    phase: Phase,
    /// The guests that have been asked for. The first is being started by `starter`.
    wanted: VecDeque<(Arc<Plan>, Reply<Result<()>>)>,
    starter: Option<OwnedTask>,
    expiry: Option<OwnedTask>,
}

type Myself = ActorRef<SandboxMsg>;

impl State {
    fn ending(&self) -> Error {
        self.setting.standing.borrow().ending().unwrap_or(Error::ShutDown)
    }

    fn start_next(&mut self, myself: Myself) {
        let Some((plan, _)) = self.wanted.front().filter(|_| self.starter.is_none()) else {
            return;
        };
        let Setting { nursery, standing, .. } = &self.setting;
        let start =
            start::start(nursery.clone(), Arc::clone(plan), standing.borrow().info.id.clone());
        self.starter = Some(OwnedTask::spawn(async move {
            let _ = myself.cast(SandboxMsg::Started(start.await.map(Box::new)));
        }));
    }

    async fn started(&mut self, myself: Myself, ready: Result<Box<Ready>>) {
        let Some((plan, reply)) = self.starter.take().and(self.wanted.pop_front()) else { return };
        match ready {
            Ok(ready) => {
                self.setting.standing.send_modify(|Standing { info, incarnation, .. }| {
                    (info.status, info.error, info.pid) =
                        (SandboxStatus::Running, None, Some(ready.vmm.pid()));
                    info.snapshot_tag = plan.origin.tag();
                    *incarnation += 1;
                });
                let (id, incarnation) = {
                    let now = self.setting.standing.borrow();
                    (now.info.id.clone(), now.incarnation)
                };
                let guest = Guest::new(*ready, GuestRef { actor: myself.clone(), incarnation });
                self.enter(Phase::Running(Box::new(guest)), &Error::Interrupted(id)).await;
                let _ = reply.send(Ok(()));
            }
            Err(error) => {
                let _ = reply.send(Err(error));
                if matches!(self.phase, Phase::Starting) {
                    return self.kill(&myself).await;
                }
            }
        }
        self.start_next(myself);
    }

    async fn fail(&mut self, reason: String) {
        let Phase::Running(guest) = &self.phase else { return };
        let console = guest.vmm.console();
        tracing::warn!(sandbox = %self.setting.standing.borrow().info.id, "{reason}");
        self.show(SandboxStatus::Failed, Some(reason));
        self.enter(Phase::Failed(console), &self.ending()).await;
    }

    async fn kill(&mut self, myself: &Myself) {
        self.show(SandboxStatus::Killed, None);
        if let Some(starter) = self.starter.take() {
            starter.cancel().await;
        }
        self.enter(Phase::Killed, &self.ending()).await;
        myself.stop(None);
    }

    /// For a status in which it has no guest.
    fn show(&self, status: SandboxStatus, error: Option<String>) {
        self.setting.standing.send_modify(|Standing { info, .. }| {
            (info.status, info.error, info.pid) = (status, error, None)
        });
    }

    async fn enter(&mut self, next: Phase, why: &Error) {
        if let Phase::Running(guest) = std::mem::replace(&mut self.phase, next) {
            guest.end(why).await;
        }
    }
}

impl Drop for State {
    /// If the actor crashed, its VMM is killed with the state, and handles must not show it running.
    fn drop(&mut self) {
        self.show(SandboxStatus::Killed, None);
    }
}

pub struct SandboxActor;

impl Actor for SandboxActor {
    type Msg = SandboxMsg;
    type State = State;
    type Arguments = Seed;

    async fn pre_start(&self, myself: Myself, seed: Seed) -> Result<State, ActorProcessingErr> {
        let Seed { nursery, plan, standing, started } = seed;
        let mut state = State {
            setting: Setting { nursery, grant: plan.grant.clone(), standing },
            options: plan.options.clone(),
            phase: Phase::Starting,
            wanted: [(plan, started)].into(),
            starter: None,
            expiry: None,
        };
        state.start_next(myself);
        Ok(state)
    }

    async fn handle(
        &self,
        myself: Myself,
        message: SandboxMsg,
        state: &mut State,
    ) -> Result<(), ActorProcessingErr> {
        match (message, &mut state.phase) {
            (SandboxMsg::Lend(reply), Phase::Running(guest)) => drop(reply.send(guest.lend())),
            (SandboxMsg::Lend(reply), _) => drop(reply.send(Err(state.ending()))),
            (SandboxMsg::Branch(reservation), Phase::Running(guest)) => {
                guest.branch(reservation, &state.setting).await
            }
            (SandboxMsg::Branch(reservation), _) => reservation.abandon(state.ending()),
            (SandboxMsg::Guest(incarnation, message), Phase::Running(guest))
                if incarnation == guest.address.incarnation =>
            {
                match message {
                    GuestMsg::Vmm(Event::Stopped(reason)) => state.fail(reason).await,
                    message => guest.handle(message, &state.setting).await,
                }
            }
            (SandboxMsg::Guest(..), _) => {}
            (SandboxMsg::Rollback(snapshot, reply), _) => {
                let plan = Plan::new(
                    Origin::Snapshot(snapshot),
                    state.options.clone(),
                    state.setting.grant.clone(),
                );
                state.wanted.push_back((Arc::new(plan), reply));
                state.start_next(myself);
            }
            (SandboxMsg::Started(ready), _) => state.started(myself, ready).await,
            (SandboxMsg::Grant(reply), _) => drop(reply.send(state.setting.grant.clone())),
            (SandboxMsg::Kill(reply), _) => {
                state.kill(&myself).await;
                reply.map(|reply| reply.send(()));
            }
            (SandboxMsg::Expire(after), _) => {
                state.expiry = Some(OwnedTask::spawn(async move {
                    tokio::time::sleep(after).await;
                    let _ = myself.cast(SandboxMsg::Kill(None));
                }));
            }
            (SandboxMsg::Console(reply), phase) => drop(reply.send(match phase {
                Phase::Running(guest) => Some(guest.vmm.console()),
                Phase::Failed(console) => Some(console.clone()),
                Phase::Starting | Phase::Killed => None,
            })),
        }
        Ok(())
    }
}
