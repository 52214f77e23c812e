//! The actor that owns one sandbox, and whichever guest that has.
//!
//! ```text
//! Starting ──► Running ──the guest or its VMM ends──► Failed, or Restarting ──► Running
//!     └───────────┴───────────────Kill──────────────────┴──► Killed
//! ```
//!
//! A rollback starts a second guest beside the first, or beside a failure, and then takes that one.

mod failure;
mod lasting;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use offshoot_vmm::client::Console;
use offshoot_vmm::protocol;
use ractor::{Actor, ActorProcessingErr, ActorRef};

use super::channel::Channel;
use super::guest::{Guest, GuestMsg, GuestRef, Setting};
use super::restart::Backoff;
use super::standing::Standing;
use super::start::{self, Origin, Plan, Ready};
use crate::access::Grant;
use crate::error::Result;

use crate::mail::{OwnedTask, Reply, crash, discard};
use crate::snapshot::Reservation;
use crate::{Error, Event, SandboxId, SandboxStatus, Snapshot};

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
    /// Its spawn has succeeded, so its time starts to run and it may outlast the runtime.
    Claim(Reply<Result<()>>),
    /// End, and leave the guest to the next runtime.
    Detach(Reply<()>),
    Crash,
    /// Replies when the process and the private disk are gone.
    Kill(Option<Reply<()>>),
    /// For the guest of this incarnation.
    Guest(u64, GuestMsg),
    /// From the actor's own tasks.
    Restart,
    UpdateEntry,
    Started(Result<Box<Ready>>),
}

pub enum Beginning {
    Start(Arc<Plan>, Reply<Result<()>>),
    /// With an earlier runtime's guest, or why there is none.
    Adopt(Result<Box<Ready>, String>),
}

enum Phase {
    Starting,
    Running(Box<Guest>),
    Failed(Option<Console>),
    Ended,
}

/// Nobody waits for a restart.
type Wanted = (Arc<Plan>, Option<Reply<Result<()>>>);

pub struct State {
    myself: ActorRef<SandboxMsg>,
    setting: Setting,
    phase: Phase,
    /// The guests that have been asked for. The first is being started by `starter`.
    wanted: VecDeque<Wanted>,
    starter: Option<OwnedTask>,
    /// How long its first guest took to start.
    took: Duration,
    backoff: Backoff,
    restart: Option<OwnedTask>,
    /// The guest that failed while a BRANCH of it was being written. Its restart waits for that.
    unsettled: Option<u64>,
    expiry: Option<OwnedTask>,
    rewrite: Option<OwnedTask>,
}

impl State {
    fn id(&self) -> SandboxId {
        self.setting.standing.borrow().info.id.clone()
    }

    fn ending(&self) -> Error {
        self.setting.standing.borrow().ending().unwrap_or(Error::ShutDown)
    }

    fn after(&self, wait: Duration, message: SandboxMsg) -> OwnedTask {
        let myself = self.myself.clone();
        OwnedTask::spawn(async move {
            tokio::time::sleep(wait).await;
            let _ = myself.cast(message);
        })
    }

    fn want(&mut self, origin: Origin, reply: Option<Reply<Result<()>>>) {
        let plan = Plan::new(origin, self.setting.options.clone(), self.setting.grant.clone());
        self.wanted.push_back((Arc::new(plan), reply));
        self.start_next();
    }

    fn start_next(&mut self) {
        let Some((plan, _)) = self.wanted.front().filter(|_| self.starter.is_none()) else {
            return;
        };
        let (start, myself) = (
            start::start(self.setting.nursery.clone(), Arc::clone(plan), self.id()),
            self.myself.clone(),
        );
        self.starter = Some(OwnedTask::spawn(async move {
            let _ = myself.cast(SandboxMsg::Started(start.await.map(Box::new)));
        }));
    }

    async fn started(&mut self, ready: Result<Box<Ready>>) {
        let Some((plan, reply)) = self.starter.take().and(self.wanted.pop_front()) else { return };
        match (ready, reply) {
            (Ok(mut ready), reply) => {
                let old = std::mem::replace(&mut self.setting.fallback, ready.fallback.take());
                self.setting.standing.send_modify(|Standing { info, incarnation, .. }| {
                    (info.status, info.error, info.pid) =
                        (SandboxStatus::Running, None, Some(ready.vmm.pid()));
                    info.snapshot_tag = plan.origin.tag();
                    info.restarts += u64::from(reply.is_none());
                    *incarnation += 1;
                    self.took = info.created_at.elapsed().unwrap_or_default();
                });
                self.run(*ready).await;
                drop(old);
                match reply {
                    Some(reply) => drop(reply.send(Ok(()))),
                    None => self.setting.announce(Event::SandboxRestarted(self.id())),
                }
            }
            (Err(error), Some(reply)) => {
                let _ = reply.send(Err(error));
                if matches!(self.phase, Phase::Starting) {
                    return self.kill().await;
                }
            }
            (Err(error), None) => self.fail(format!("it could not be restarted: {error}")).await,
        }
        self.start_next();
    }

    async fn run(&mut self, mut ready: Ready) {
        ready.vmm.spare(false);
        self.backoff.started(Instant::now());
        (self.restart, self.unsettled) = (None, None);
        self.wanted.retain(|(_, reply)| reply.is_some());
        let address = GuestRef {
            actor: self.myself.clone(),
            incarnation: self.setting.standing.borrow().incarnation,
        };
        self.enter(
            Phase::Running(Box::new(Guest::new(ready, address))),
            &Error::Interrupted(self.id()),
        )
        .await;
    }

    async fn for_guest(&mut self, incarnation: u64, message: GuestMsg) {
        if let GuestMsg::Settled(contents) = &message
            && self.unsettled.take_if(|failed| *failed == incarnation).is_some()
        {
            let _named = self
                .setting
                .fallback
                .as_mut()
                .zip(contents.clone())
                .map(|(fallback, new)| std::mem::replace(&mut fallback.contents, new));
            self.update_entry().await;
            return self.restart_if_due();
        }
        let Phase::Running(guest) = &mut self.phase else { return };
        if incarnation != guest.address.incarnation {
            return;
        }
        let named = message.changes_entry().then(|| (guest.disk(), self.setting.fallback.clone()));
        match (&message, &mut self.setting.fallback) {
            (GuestMsg::Vmm(protocol::Event::Stopped(reason)), _) => {
                return self.fail(reason.clone()).await;
            }
            (GuestMsg::Settled(Some(contents)), Some(fallback)) => {
                fallback.contents = contents.clone()
            }
            _ => {}
        }
        guest.handle(message, &self.setting).await;
        if named.is_some() {
            self.update_entry().await;
            discard(named).await;
        }
    }

    fn console(&self) -> Option<Console> {
        match &self.phase {
            Phase::Running(guest) => Some(guest.vmm.console()),
            Phase::Failed(console) => console.clone(),
            Phase::Starting | Phase::Ended => None,
        }
    }

    async fn kill(&mut self) {
        self.show_ended();
        // The entry goes first. The next runtime ends a VMM that has none.
        self.setting.entry = None;
        if let Some(starter) = self.starter.take() {
            starter.cancel().await;
        }
        self.enter(Phase::Ended, &self.ending()).await;
        self.setting.fallback = None;
        self.myself.stop(None);
    }

    /// For a status in which it has no guest.
    fn show(&self, status: SandboxStatus, error: Option<String>) {
        self.setting.standing.send_modify(|Standing { info, .. }| {
            (info.status, info.error, info.pid) = (status, error, None)
        });
    }

    fn show_ended(&self) {
        let listed = self.setting.standing.borrow().is_listed();
        self.show(SandboxStatus::Killed, None);
        if listed {
            self.setting.announce(Event::SandboxEnded(self.id()));
        }
    }

    async fn enter(&mut self, next: Phase, why: &Error) {
        let old = std::mem::replace(&mut self.phase, next);
        self.update_entry().await;
        if let Phase::Running(guest) = old {
            guest.end(why).await;
        }
    }
}

impl Drop for State {
    /// If the actor crashed, its VMM is killed with the state, and handles must not show it running.
    fn drop(&mut self) {
        self.show_ended();
        self.setting.entry = None;
    }
}

pub struct SandboxActor;

impl Actor for SandboxActor {
    type Msg = SandboxMsg;
    type State = State;
    type Arguments = (Setting, Beginning);

    async fn pre_start(
        &self,
        myself: ActorRef<SandboxMsg>,
        (setting, beginning): Self::Arguments,
    ) -> Result<State, ActorProcessingErr> {
        let (wanted, starter, took, backoff, restart, unsettled, expiry, rewrite) =
            Default::default();
        let mut state = State {
            myself,
            setting,
            phase: Phase::Starting,
            wanted,
            starter,
            took,
            backoff,
            restart,
            unsettled,
            expiry,
            rewrite,
        };
        match beginning {
            Beginning::Start(plan, reply) => state.wanted.push_back((plan, Some(reply))),
            Beginning::Adopt(Ok(ready)) => {
                ready.lineage.open_layers();
                state.run(*ready).await;
            }
            Beginning::Adopt(Err(reason)) => state.fail(reason).await,
        }
        state.watch_deadline();
        state.start_next();
        Ok(state)
    }

    async fn handle(
        &self,
        _: ActorRef<SandboxMsg>,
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
            (SandboxMsg::Guest(incarnation, message), _) => {
                state.for_guest(incarnation, message).await
            }
            (SandboxMsg::Rollback(snapshot, reply), _) => {
                state.want(Origin::Snapshot(snapshot), Some(reply))
            }
            (SandboxMsg::Restart, _) => {
                if state.restart.take().is_some() {
                    state.restart_if_due();
                }
            }
            (SandboxMsg::UpdateEntry, _) => state.update_entry().await,
            (SandboxMsg::Started(ready), _) => state.started(ready).await,
            (SandboxMsg::Claim(reply), _) => drop(reply.send(state.claim().await)),
            (SandboxMsg::Grant(reply), _) => drop(reply.send(state.setting.grant.clone())),
            (SandboxMsg::Console(reply), _) => drop(reply.send(state.console())),
            (SandboxMsg::Kill(reply), _) => {
                state.kill().await;
                reply.map(|reply| reply.send(()));
            }
            (SandboxMsg::Detach(reply), _) => {
                state.detach().await;
                let _ = reply.send(());
            }
            (SandboxMsg::Crash, _) => return crash(),
        }
        Ok(())
    }
}
