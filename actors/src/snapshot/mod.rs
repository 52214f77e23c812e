//! The actor that owns a snapshot's layers, and the way in which a tag gets its contents.

mod actor;
mod destination;

use std::sync::Arc;
use std::time::Instant;

use offshoot_store::{Contents, Published, Record, StoreError};
use tokio::sync::watch;

use self::actor::{SnapshotActor, SnapshotMsg};
pub use self::destination::Destination;
use crate::guest::{Lease, Origin, Services};
use crate::model::node::HeldTag;
use crate::model::{Access, Error, Result, SnapshotInfo, SnapshotStatus, StateOwner, Tag, lift};
use crate::support::{Mailbox, Sender, blocking};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Presence {
    /// It is listed, and its tag is taken.
    Holding,
    /// It is listed as failed, and its tag is free.
    Tombstone,
    Gone,
}

/// What handles can see without asking.
#[derive(Debug)]
pub struct SnapshotView {
    pub info: SnapshotInfo,
    pub presence: Presence,
    /// What its source could reach.
    pub access: Access,
    /// Set if the tag is only a name for a sandbox's saved state.
    pub owner: Option<StateOwner>,
    revision: u64,
    is_copy: bool,
    used_at: Instant,
}

impl SnapshotView {
    fn new(services: &Services, tag: Tag) -> Self {
        let info = SnapshotInfo::new(tag.clone(), services.store.dir_of(&tag));
        Self {
            info,
            presence: Presence::Holding,
            access: Access::default(),
            owner: None,
            revision: 0,
            is_copy: false,
            used_at: Instant::now(),
        }
    }

    fn show_ready(&mut self, published: &Published) {
        self.info.describe(&published.record, published.memory.pages());
        self.info.status = SnapshotStatus::Ready;
        self.info.error = None;
        self.revision = published.record.revision();
        self.is_copy = published.record.is_copy;
        self.access = Access::from_settings(&published.record.settings);
    }

    pub fn held(&self) -> HeldTag {
        HeldTag {
            tag: self.info.tag.clone(),
            revision: (self.info.status == SnapshotStatus::Ready).then_some(self.revision),
            is_taken: self.presence == Presence::Holding,
            is_copy: self.is_copy,
            is_state: self.owner.is_some(),
            parent: self.info.parent.clone(),
            is_shared: self.info.shared,
            memory_mib: self.info.memory_bytes >> 20,
            idle_secs: self.used_at.elapsed().as_secs(),
        }
    }

    fn show_failed(&mut self, error: Error) {
        self.info.status = SnapshotStatus::Failed;
        self.info.error = Some(error);
    }
}

/// What a new snapshot actor starts with.
pub enum InitialState {
    /// Nothing yet. A [`Destination`] will fill it.
    Unwritten,
    Stored(Result<Arc<Published>, StoreError>),
    SavedState(Arc<Published>, StateOwner),
}

/// The address of a snapshot's actor.
#[derive(Debug, Clone)]
pub struct SnapshotRef {
    mailbox: Mailbox<SnapshotActor>,
    pub view: watch::Sender<SnapshotView>,
}

impl SnapshotRef {
    /// `released` is told the tag when the snapshot stops holding it.
    pub fn new(
        services: &Arc<Services>,
        released: &Sender<Tag>,
        tag: Tag,
        initial: InitialState,
    ) -> Self {
        let view = watch::Sender::new(SnapshotView::new(services, tag));
        let mailbox = Mailbox::new(&services.supervisor, |myself| {
            SnapshotActor::new(myself, services, released, view.clone(), initial)
        });
        Self { mailbox, view }
    }

    pub fn tag(&self) -> Tag {
        self.view.borrow().info.tag.clone()
    }

    pub fn presence(&self) -> Presence {
        self.view.borrow().presence
    }

    pub fn owner(&self) -> Option<StateOwner> {
        self.view.borrow().owner.clone()
    }

    pub fn ensure_written(&self) -> Result<()> {
        let is_writing = self.view.borrow().info.status == SnapshotStatus::Writing;
        if is_writing { Err(Error::StillWriting(self.tag())) } else { Ok(()) }
    }

    /// What guests start from. The lease is asked for when the first of them starts.
    pub fn origin(&self) -> Origin {
        let snapshot = self.clone();
        Origin::new(self.tag(), async move { snapshot.lease().await })
    }

    pub async fn lease(&self) -> Result<Lease> {
        self.mailbox.ask(SnapshotMsg::Lease).await.ok_or_else(|| self.ending())?
    }

    pub async fn published(&self) -> Result<Arc<Published>> {
        self.mailbox.ask(SnapshotMsg::Published).await.ok_or_else(|| self.ending())?
    }

    pub async fn contents(&self) -> Result<(Record, Contents)> {
        let published = self.published().await?;
        blocking(move || Ok((published.record.clone(), published.contents().map_err(lift)?))).await
    }

    /// Gives up the tag. Running children are not affected.
    pub async fn delete(&self) -> Result<()> {
        self.delete_revision(None).await
    }

    /// With a revision, this does nothing if the tag has other contents.
    pub async fn delete_revision(&self, revision: Option<u64>) -> Result<()> {
        let deleted = self.mailbox.ask(|reply| SnapshotMsg::Delete(revision, reply)).await;
        deleted.ok_or_else(|| Error::SnapshotNotFound(self.tag()))?
    }

    pub async fn set_shared(&self, shared: bool) -> Result<()> {
        let set = self.mailbox.ask(|reply| SnapshotMsg::SetShared(shared, reply)).await;
        set.ok_or_else(|| Error::SnapshotNotFound(self.tag()))?
    }

    /// Has a tag that names a sandbox's saved state name a newer one.
    pub fn show_saved_state(&self, published: Arc<Published>) {
        self.view.send_modify(|view| view.show_ready(&published));
        self.mailbox.send(SnapshotMsg::ShowSavedState(published));
    }

    /// Ends the actor, and leaves the store as it is.
    pub fn close(&self) {
        self.view.send_modify(|view| view.presence = Presence::Gone);
        self.mailbox.close();
    }

    pub fn crash(&self) {
        self.mailbox.crash();
    }

    fn ending(&self) -> Error {
        let view = self.view.borrow();
        view.info.error.clone().unwrap_or_else(|| Error::SnapshotNotFound(view.info.tag.clone()))
    }
}
