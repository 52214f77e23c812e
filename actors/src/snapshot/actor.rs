//! The actor that owns a snapshot's layers, and hands out leases on them.
//!
//! ```text
//! Reserved ──Fill──► Writing ──► Cold ──Lease──► Opening ──► Warm
//!    │                  │          ▲                │
//!    └──► (ends)        ▼          └── cannot open ─┘
//!                     Failed
//! ```
//!
//! A tag found at start-up begins in `Cold`, or in `Failed` if its manifest cannot be read.

use std::sync::Arc;

use offshoot_store::{Contents, Published, Record, StoreError};
use ractor::{Actor, ActorProcessingErr, ActorRef};
use tokio::sync::watch;

use super::address::Address;
use super::lease::{self, Lease};
use super::write::{self, Capture, Kept};
use super::{Naming, Presence, SnapshotInfo, SnapshotStatus};
use crate::access::Access;
use crate::error::{Result, lift};
use crate::mail::{Reply, blocking, crash, discard};
use crate::root::Services;
use crate::{Error, Event};

/// What a snapshot can be asked.
pub enum SnapshotMsg {
    /// A copy-on-write view for one child. Its layers live until the lease is dropped.
    Lease(Reply<Result<Lease>>),
    /// Give up the tag. Running children are not affected.
    Retire(Reply<Result<()>>),
    IsWriting(Reply<bool>),
    Crash,
    /// Its record and its layers.
    Kept(Reply<Result<Kept>>),
    /// Take these as its contents, in place of any that it has. Running children are not affected.
    Store(Box<Record>, Contents, Reply<Result<()>>),
    /// From the source: its pause is over, and this is what was captured.
    Fill(Box<Capture>, Address),
    /// From the source: nothing was captured.
    Abandon(Error),
    /// From the actor's own tasks.
    Written(Result<Kept>, Reply<()>),
    Opened(Kept, Result<Lease>),
}

/// What handles can see without asking.
#[derive(Debug)]
pub struct Standing {
    pub info: SnapshotInfo,
    pub presence: Presence,
    /// What its source could reach.
    pub access: Access,
    /// While it has a tag in the store. An actor that is restarted goes on from this.
    pub published: Option<Arc<Published>>,
}

pub enum Seed {
    Stored(Result<Box<Published>, StoreError>),
    Reserved(Naming),
    Crashed,
}

enum Phase {
    Reserved(Naming),
    Writing(Naming),
    Cold(Kept),
    Opening(Kept),
    Warm(Kept, Lease),
    Failed(Error),
}

pub struct State {
    services: Arc<Services>,
    standing: watch::Sender<Standing>,
    phase: Phase,
    /// Children that asked before the snapshot was warm.
    waiting: Vec<Reply<Result<Lease>>>,
}

type Myself = ActorRef<SnapshotMsg>;

impl State {
    pub fn new(services: Arc<Services>, standing: watch::Sender<Standing>, seed: Seed) -> Self {
        let mut phase = Phase::Failed(Error::ShutDown);
        standing.send_modify(|Standing { info, access, published, .. }| {
            let found = match seed {
                Seed::Reserved(naming) => return phase = Phase::Reserved(naming),
                Seed::Stored(found) => {
                    found.map(Arc::from).map_err(|error| unbootable(info, &lift(error)))
                }
                Seed::Crashed => published.clone().ok_or_else(|| {
                    info.error.clone().unwrap_or_else(|| {
                        unbootable(
                            info,
                            &Error::Storage("its actor crashed while it was being made".into()),
                        )
                    })
                }),
            };
            phase = match found {
                Ok(found) => {
                    info.describe(&found.record, found.memory.pages());
                    (info.status, info.error) = (SnapshotStatus::Ready, None);
                    *access = Access::from_settings(&found.record.settings);
                    Phase::Cold(Kept::Published(Arc::clone(published.insert(found))))
                }
                Err(error) => {
                    (info.status, info.error) = (SnapshotStatus::Failed, Some(error.clone()));
                    Phase::Failed(error)
                }
            };
        });
        Self { services, standing, phase, waiting: Vec::new() }
    }

    fn fill(&mut self, capture: Capture, address: Address) {
        let Phase::Reserved(naming) = &self.phase else { return };
        let (tag, services) = (naming.tag().cloned(), Arc::clone(&self.services));
        self.phase = Phase::Writing(naming.clone());
        self.standing
            .send_modify(|now| now.info.describe(&capture.record, capture.contents.memory.pages()));
        tokio::spawn(async move {
            let written = write::write(capture, tag.clone(), Arc::clone(&services)).await;
            let heard = address.ask(|reply| SnapshotMsg::Written(written.clone(), reply)).await;
            // Its actor crashed, and its tag was then deleted.
            if let (None, Ok(_), Some(tag)) = (heard, &written, tag) {
                let _ = blocking(move || services.store.remove(&tag, None).map_err(lift)).await;
            }
        });
    }

    fn written(&mut self, myself: &Myself, kept: Kept) {
        self.standing.send_modify(|Standing { info, access, published, .. }| {
            *access = Access::from_settings(&kept.record().settings);
            if let Kept::Published(kept) = &kept {
                *published = Some(Arc::clone(kept));
                self.services.announce(Event::SnapshotReady(info.tag.clone()));
            }
            info.error = None;
            info.describe(kept.record(), info.memory_bytes / offshoot_store::PAGE);
            info.status = SnapshotStatus::Ready;
        });
        self.phase = Phase::Cold(kept);
        self.serve_waiting(myself);
    }

    fn fail(&mut self, myself: &Myself, error: Error) {
        if let Phase::Reserved(naming) | Phase::Writing(naming) = &self.phase
            && let Some(tag) = naming.tag()
        {
            self.services.announce(Event::SnapshotFailed(tag.clone()));
        }
        let polled = matches!(self.phase, Phase::Writing(Naming::Polled(_)));
        self.standing.send_modify(|Standing { info, presence, .. }| {
            (info.status, info.error) = (SnapshotStatus::Failed, Some(error.clone()));
            *presence = if polled { Presence::Tombstone } else { Presence::Gone };
        });
        if polled {
            let error = unbootable(&self.standing.borrow().info, &error);
            tracing::warn!("{error}");
            self.phase = Phase::Failed(error);
        } else {
            self.phase = Phase::Failed(error);
            myself.stop(None);
        }
        self.serve_waiting(myself);
    }

    fn serve_waiting(&mut self, myself: &Myself) {
        let answer = match &self.phase {
            Phase::Warm(_, lease) => Ok(Arc::clone(lease)),
            Phase::Failed(error) => Err(error.clone()),
            Phase::Cold(kept) if !self.waiting.is_empty() => {
                let (myself, opened) = (myself.clone(), kept.clone());
                self.phase = Phase::Opening(kept.clone());
                tokio::spawn(async move {
                    let kept = opened.clone();
                    let lease = blocking(move || lease::open(&opened)).await;
                    let _ = myself.cast(SnapshotMsg::Opened(kept, lease));
                });
                return;
            }
            _ => return,
        };
        self.waiting.drain(..).for_each(|reply| drop(reply.send(answer.clone())));
    }

    /// After an error the snapshot is cold again, since the cause may be mended or may pass.
    fn opened(&mut self, kept: Kept, lease: Result<Lease>) {
        if !matches!(&self.phase, Phase::Opening(wanted) if wanted.is(&kept)) {
            return;
        }
        let lease = lease.map_err(|error| unbootable(&self.standing.borrow().info, &error));
        self.standing.send_modify(|Standing { info, .. }| {
            info.error = lease.as_ref().err().cloned();
            info.status =
                if lease.is_ok() { SnapshotStatus::Ready } else { SnapshotStatus::Failed };
        });
        self.phase = match &lease {
            Ok(lease) => Phase::Warm(kept, Arc::clone(lease)),
            Err(_) => Phase::Cold(kept),
        };
        self.waiting.drain(..).for_each(|reply| drop(reply.send(lease.clone())));
    }

    fn kept(&self) -> Result<Kept> {
        match &self.phase {
            Phase::Cold(kept) | Phase::Opening(kept) | Phase::Warm(kept, _) => Ok(kept.clone()),
            Phase::Failed(error) => Err(error.clone()),
            _ => Err(Error::StillWriting(self.standing.borrow().info.tag.clone())),
        }
    }

    /// The layers are durable already, so this writes only two small files.
    async fn store(
        &mut self,
        myself: &Myself,
        mut record: Record,
        contents: Contents,
    ) -> Result<()> {
        let (tag, services) = (self.standing.borrow().info.tag.clone(), Arc::clone(&self.services));
        record.parent.take_if(|parent| *parent == tag);
        let published =
            blocking(move || services.store.replace(&tag, record, &contents).map_err(lift)).await?;
        self.standing.send_modify(|Standing { info, .. }| {
            info.describe(&published.record, published.memory.pages());
        });
        let old = self.kept();
        self.written(myself, Kept::Published(published.into()));
        discard(old).await;
        Ok(())
    }

    async fn retire(&mut self, myself: &Myself) -> Result<()> {
        let (tag, services) = (self.standing.borrow().info.tag.clone(), Arc::clone(&self.services));
        let published = match &self.phase {
            Phase::Reserved(_) | Phase::Writing(_) => return Err(Error::StillWriting(tag)),
            Phase::Cold(Kept::Published(published))
            | Phase::Opening(Kept::Published(published))
            | Phase::Warm(Kept::Published(published), _) => Some(Arc::clone(published)),
            _ => None,
        };
        let gone = Phase::Failed(Error::SnapshotNotFound(tag.clone()));
        if self.standing.borrow().presence == Presence::Holding {
            blocking(move || services.store.remove(&tag, published.as_deref()).map_err(lift))
                .await?;
        }
        self.standing.send_modify(|now| (now.presence, now.published) = (Presence::Gone, None));
        self.services.announce(Event::SnapshotDeleted(self.standing.borrow().info.tag.clone()));
        myself.stop(None);
        discard(std::mem::replace(&mut self.phase, gone)).await;
        Ok(())
    }
}

fn unbootable(info: &SnapshotInfo, cause: &Error) -> Error {
    Error::Unbootable(format!("snapshot {} cannot be started: {cause}", info.tag))
}

pub struct SnapshotActor;

impl Actor for SnapshotActor {
    type Msg = SnapshotMsg;
    type State = State;
    type Arguments = State;

    async fn pre_start(&self, _: Myself, state: State) -> Result<State, ActorProcessingErr> {
        Ok(state)
    }

    async fn handle(
        &self,
        myself: Myself,
        message: SnapshotMsg,
        state: &mut State,
    ) -> Result<(), ActorProcessingErr> {
        match message {
            SnapshotMsg::Lease(reply) => {
                state.waiting.push(reply);
                state.serve_waiting(&myself);
            }
            SnapshotMsg::Retire(reply) => drop(reply.send(state.retire(&myself).await)),
            SnapshotMsg::IsWriting(reply) => {
                let _ = reply.send(matches!(state.phase, Phase::Writing(_)));
            }
            SnapshotMsg::Crash => return crash(),
            SnapshotMsg::Fill(capture, address) => state.fill(*capture, address),
            SnapshotMsg::Written(written, reply) => {
                let _ = reply.send(());
                match written {
                    Ok(kept) => state.written(&myself, kept),
                    Err(error) => state.fail(&myself, error),
                }
            }
            SnapshotMsg::Abandon(error) => state.fail(&myself, error),
            SnapshotMsg::Opened(kept, lease) => state.opened(kept, lease),
            SnapshotMsg::Kept(reply) => drop(reply.send(state.kept())),
            SnapshotMsg::Store(record, contents, reply) => {
                drop(reply.send(state.store(&myself, *record, contents).await))
            }
        }
        Ok(())
    }
}
