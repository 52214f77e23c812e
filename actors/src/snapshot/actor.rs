//! The actor that owns a snapshot's layers, and hands out leases on them.
//!
//! ```text
//! Unwritten ──Store──► Cold ──Lease──► Opening ──► Warm
//!     │                 ▲                │
//!     ▼                 └── cannot open ─┘
//!   Failed
//! ```
//!
//! A tag found at start-up begins in `Cold`, or in `Failed` if its manifest cannot be read.

use std::sync::Arc;
use std::time::{Instant, SystemTime};

use offshoot_store::{Contents, Published, Record};
use tokio::sync::watch;

use super::{InitialState, Presence, SnapshotView};
use crate::guest::{Lease, Services, StartPoint};
use crate::model::{Error, Event, Result, SnapshotStatus, Tag, lift};
use crate::support::{Behavior, Mailbox, Next, Reply, Sender, blocking, discard};

pub enum SnapshotMsg {
    /// A copy-on-write view for children. Its layers live until the lease is dropped.
    Lease(Reply<Result<Lease>>),
    Published(Reply<Result<Arc<Published>>>),
    /// Take these as the contents, in place of any that it has. The layers are durable already.
    Store(Box<Record>, Contents, Reply<Result<()>>),
    /// The same for another node's snapshot, which keeps its revision. An older one is ignored.
    StoreCopy(Box<Record>, Contents, Reply<Result<()>>),
    SetShared(bool, Reply<Result<()>>),
    ShowSavedState(Arc<Published>),
    /// The first contents could not be written. The view shows why.
    Abandon,
    /// With a revision, any other contents stay.
    Delete(Option<u64>, Reply<Result<()>>),
    /// From the actor's own task.
    Opened(Arc<Published>, Result<Lease>),
}

enum Phase {
    Unwritten,
    Cold(Arc<Published>),
    Opening(Arc<Published>),
    Warm(Arc<Published>, Lease),
    Failed(Error),
}

pub struct SnapshotActor {
    myself: Mailbox<Self>,
    services: Arc<Services>,
    released: Sender<Tag>,
    view: watch::Sender<SnapshotView>,
    phase: Phase,
    /// Those who asked for a lease before the snapshot was warm.
    waiting: Vec<Reply<Result<Lease>>>,
}

impl SnapshotActor {
    pub fn new(
        myself: Mailbox<Self>,
        services: &Arc<Services>,
        released: &Sender<Tag>,
        view: watch::Sender<SnapshotView>,
        initial: InitialState,
    ) -> Self {
        let (services, released) = (Arc::clone(services), Arc::clone(released));
        let (phase, waiting) = (Phase::Unwritten, Vec::new());
        let mut actor = Self { myself, services, released, view, phase, waiting };
        match initial {
            InitialState::Unwritten => {}
            InitialState::Stored(Ok(published)) => actor.take_contents(published),
            InitialState::Stored(Err(error)) => {
                let error = actor.unbootable(&lift(error));
                actor.view.send_modify(|view| view.show_failed(error.clone()));
                actor.phase = Phase::Failed(error);
            }
            InitialState::SavedState(published, owner) => {
                actor.view.send_modify(|view| view.owner = Some(owner));
                actor.take_contents(published);
            }
        }
        actor
    }

    fn tag(&self) -> Tag {
        self.view.borrow().info.tag.clone()
    }

    fn unbootable(&self, cause: &Error) -> Error {
        Error::Unbootable(format!("snapshot {} cannot be started: {cause}", self.tag()))
    }

    fn published(&self) -> Result<Arc<Published>> {
        match &self.phase {
            Phase::Cold(published) | Phase::Opening(published) | Phase::Warm(published, _) => {
                Ok(Arc::clone(published))
            }
            Phase::Failed(error) => Err(error.clone()),
            Phase::Unwritten => Err(Error::StillWriting(self.tag())),
        }
    }

    fn take_contents(&mut self, published: Arc<Published>) {
        self.view.send_modify(|view| view.show_ready(&published));
        self.offer_to_tenants(Some(&published).filter(|published| published.record.shared));
        self.phase = Phase::Cold(published);
    }

    fn offer_to_tenants(&self, published: Option<&Arc<Published>>) {
        let (tag, has_tenants) = (self.tag(), self.services.tenancy.is_none());
        self.services.shared.send_if_modified(|shared| match published.filter(|_| has_tenants) {
            Some(published) => {
                shared.insert(tag, Arc::clone(published));
                true
            }
            None => shared.remove(&tag).is_some(),
        });
    }

    async fn replace_contents(&mut self, published: Arc<Published>) {
        let old = std::mem::replace(&mut self.phase, Phase::Unwritten);
        self.take_contents(published);
        self.let_go_of(old).await;
    }

    async fn let_go_of(&self, old: Phase) {
        if let Phase::Warm(_, lease) = &old {
            self.services.vmms.forget(lease).await;
        }
        discard(old).await;
    }

    fn serve_waiting(&mut self) {
        let answer = match &self.phase {
            Phase::Warm(_, lease) => {
                self.waiting.iter().for_each(|_| lease.count_request());
                Ok(Arc::clone(lease))
            }
            Phase::Failed(error) => Err(error.clone()),
            Phase::Cold(published) if !self.waiting.is_empty() => {
                let (myself, published) = (self.myself.clone(), Arc::clone(published));
                self.phase = Phase::Opening(Arc::clone(&published));
                tokio::spawn(async move {
                    let lease = StartPoint::lease_stored(Arc::clone(&published)).await;
                    myself.send(SnapshotMsg::Opened(published, lease));
                });
                return;
            }
            _ => return,
        };
        self.waiting.drain(..).for_each(|reply| drop(reply.send(answer.clone())));
    }

    /// After an error the snapshot is cold again, since the cause may be mended or may pass.
    fn opened(&mut self, published: Arc<Published>, lease: Result<Lease>) {
        if !matches!(&self.phase, Phase::Opening(wanted) if Arc::ptr_eq(wanted, &published)) {
            return;
        }
        match lease {
            Ok(lease) => {
                self.view.send_modify(|view| view.show_ready(&published));
                self.phase = Phase::Warm(published, lease);
            }
            Err(error) => {
                let error = self.unbootable(&error);
                self.view.send_modify(|view| view.show_failed(error.clone()));
                self.phase = Phase::Cold(published);
                self.waiting.drain(..).for_each(|reply| drop(reply.send(Err(error.clone()))));
            }
        }
    }

    /// It is the tag that is shared, so that stays as it is, whatever the record says.
    async fn store(&mut self, record: Record, contents: Contents) -> Result<()> {
        let shared = self.published().is_ok_and(|old| old.record.shared);
        let revision = self.next_revision();
        self.write(Record { shared, revision, is_copy: false, ..record }, contents).await
    }

    async fn store_copy(&mut self, record: Record, contents: Contents) -> Result<()> {
        let is_ready = self.view.borrow().info.status == SnapshotStatus::Ready;
        if is_ready && self.revision() >= Some(record.revision()) {
            return Ok(());
        }
        self.write(Record { is_copy: true, ..record }, contents).await
    }

    fn revision(&self) -> Option<u64> {
        self.published().ok().map(|published| published.record.revision())
    }

    fn next_revision(&self) -> Option<u64> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64;
        Some(now).max(self.revision().map(|old| old.saturating_add(1)))
    }

    /// The change is a new revision, so that it takes the place of the copies on other nodes.
    async fn set_shared(&mut self, shared: bool) -> Result<()> {
        self.services.ensure_administrator("share snapshots")?;
        if let Some(owner) = &self.view.borrow().owner {
            return Err(owner.refusal(self.tag()));
        }
        let published = self.published()?;
        if published.record.shared == shared {
            return Ok(());
        }
        let record = Record { shared, revision: self.next_revision(), ..published.record.clone() };
        self.write(record, blocking(move || published.contents().map_err(lift)).await?).await
    }

    async fn write(&mut self, mut record: Record, contents: Contents) -> Result<()> {
        let (tag, services) = (self.tag(), Arc::clone(&self.services));
        record.parent.take_if(|parent| *parent == tag);
        let replace = move || services.store.replace(&tag, record, &contents).map_err(lift);
        let published = Arc::new(blocking(replace).await?);
        self.services.events.announce(Event::SnapshotReady(self.tag()));
        self.replace_contents(published).await;
        Ok(())
    }

    fn abandon(&mut self) {
        let cause = self.view.borrow().info.error.clone().unwrap_or(Error::ShutDown);
        self.phase = Phase::Failed(self.unbootable(&cause));
        (self.released)(self.tag());
    }

    async fn delete(&mut self) -> Result<()> {
        let (tag, services) = (self.tag(), Arc::clone(&self.services));
        if let Phase::Unwritten = self.phase {
            return Err(Error::StillWriting(tag));
        }
        if self.view.borrow().info.shared {
            services.ensure_administrator("delete a shared snapshot")?;
        }
        let gone = Phase::Failed(Error::SnapshotNotFound(tag.clone()));
        if self.view.borrow().presence == Presence::Holding {
            let published = self.published().ok();
            blocking(move || services.store.remove(&tag, published.as_deref()).map_err(lift))
                .await?;
        }
        self.offer_to_tenants(None);
        self.services.events.announce(Event::SnapshotDeleted(self.tag()));
        self.view.send_modify(|view| view.presence = Presence::Gone);
        (self.released)(self.tag());
        let old = std::mem::replace(&mut self.phase, gone);
        self.let_go_of(old).await;
        Ok(())
    }

    fn next(&mut self) -> Next {
        self.serve_waiting();
        match &self.phase {
            _ if self.view.borrow().presence == Presence::Gone => Next::End,
            Phase::Opening(_) | Phase::Warm(..) => Next::Wait,
            Phase::Unwritten | Phase::Cold(_) | Phase::Failed(_) => Next::Rest,
        }
    }
}

impl Behavior for SnapshotActor {
    type Message = SnapshotMsg;

    async fn handle(&mut self, message: SnapshotMsg) -> Next {
        match message {
            SnapshotMsg::Lease(reply) => {
                self.view.send_modify(|view| view.used_at = Instant::now());
                self.waiting.push(reply)
            }
            SnapshotMsg::Published(reply) => drop(reply.send(self.published())),
            SnapshotMsg::Store(record, contents, reply) => {
                drop(reply.send(self.store(*record, contents).await))
            }
            SnapshotMsg::StoreCopy(record, contents, reply) => {
                drop(reply.send(self.store_copy(*record, contents).await))
            }
            SnapshotMsg::SetShared(shared, reply) => {
                drop(reply.send(self.set_shared(shared).await))
            }
            SnapshotMsg::ShowSavedState(published) => self.replace_contents(published).await,
            SnapshotMsg::Abandon => self.abandon(),
            SnapshotMsg::Delete(revision @ Some(_), reply) if revision != self.revision() => {
                drop(reply.send(Ok(())))
            }
            SnapshotMsg::Delete(_, reply) => drop(reply.send(self.delete().await)),
            SnapshotMsg::Opened(published, lease) => self.opened(published, lease),
        }
        self.next()
    }

    /// It goes on from the published layers. A write that is under way delivers its contents as usual.
    async fn recover(&mut self) -> Next {
        if let Ok(published) = self.published() {
            let old = std::mem::replace(&mut self.phase, Phase::Cold(published));
            self.let_go_of(old).await;
        }
        self.next()
    }
}
