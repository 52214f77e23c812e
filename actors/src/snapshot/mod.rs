//! Snapshots: the handle here, and the actor behind it.

mod actor;
mod address;
mod destination;
mod family;
mod info;
pub(crate) mod lease;
mod pack;
mod write;

use std::sync::atomic::Ordering;

use offshoot_store::{Contents, Published, Record, StoreError};

use tokio::sync::watch;

pub(crate) use self::actor::SnapshotMsg;
use self::actor::{Seed, Standing};
use self::address::Address;
pub(crate) use self::address::Keeper;
pub(crate) use self::destination::Destination;
pub use self::family::{Dependents, SnapshotDetails};
pub use self::info::{SnapshotInfo, SnapshotStatus};
pub(crate) use self::lease::Lease;
pub use self::pack::{Pack, UnpackOptions};
use self::write::Kept;
pub(crate) use self::write::{Capture, Reservation};
use crate::access::{Access, Grant};
use crate::error::Result;
use crate::mail::{ask, blocking};
use crate::root::{Nursery, Root, check_spawn};
use crate::sandbox::{Origin, Plan};
use crate::{Error, Sandbox, SpawnOptions, Tag};

/// What a new snapshot is for.
#[derive(Clone)]
pub(crate) enum Naming {
    /// Its caller waits for it. If it fails, it leaves no trace.
    Awaited(Tag),
    /// Its caller will look at the list. If it fails, it is listed so until its tag is used again.
    Polled(Tag),
    /// It serves one `fork`, and is never made durable. Its children show this tag.
    Unnamed(Tag),
}

impl Naming {
    /// The tag that it holds.
    pub fn tag(&self) -> Option<&Tag> {
        match self {
            Self::Awaited(tag) | Self::Polled(tag) => Some(tag),
            Self::Unnamed(_) => None,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Presence {
    /// It is listed, and its tag is taken.
    Holding,
    /// It is listed as failed, and its tag is free.
    Tombstone,
    Gone,
}

/// A saved guest, from which children start. Dropping the handle leaves the snapshot.
#[derive(Debug, Clone)]
pub struct Snapshot {
    root: Root,
    actor: Address,
    standing: watch::Receiver<Standing>,
}

impl Snapshot {
    /// Its name.
    pub fn tag(&self) -> Tag {
        self.standing.borrow().info.tag.clone()
    }

    /// What is known of it now.
    pub fn info(&self) -> SnapshotInfo {
        self.standing.borrow().info.clone()
    }

    /// Waits until it is durable.
    pub async fn ready(&self) -> Result<()> {
        self.wait_for(|info| info.status != SnapshotStatus::Writing).await
    }

    /// Starts `count` children, all or none. Each has been refreshed, and answers at once.
    pub async fn spawn(&self, count: usize) -> Result<Vec<Sandbox>> {
        self.spawn_with(count, SpawnOptions::default()).await
    }

    /// Like [`Self::spawn`], with options. Unless they say otherwise, the children of a BRANCH have the
    /// egress policy and the mounts of its source.
    pub async fn spawn_with(&self, count: usize, options: SpawnOptions) -> Result<Vec<Sandbox>> {
        self.check_written()?;
        check_spawn(count, &options)?;
        let access = self.standing.borrow().access.or_as_in(&options);
        let grant = Grant::open(access, &self.root.allowed, None).await?;
        self.spawn_when_written(count, options, grant).await
    }
}

impl Snapshot {
    fn start(nursery: &Nursery, tag: Tag, seed: Seed) -> Result<(Self, Keeper)> {
        let info = SnapshotInfo::new(tag.clone(), nursery.services.store.dir_of(&tag));
        let standing = Standing {
            info,
            presence: Presence::Holding,
            access: Access::default(),
            published: None,
        };
        let keeper = Keeper::start(nursery, standing, seed)?;
        let (actor, standing) = keeper.watch();
        Ok((Self { root: nursery.root.clone(), actor, standing }, keeper))
    }

    pub(crate) fn stored(
        nursery: &Nursery,
        tag: Tag,
        found: Result<Published, StoreError>,
    ) -> Result<(Self, Keeper)> {
        Self::start(nursery, tag, Seed::Stored(found.map(Box::new)))
    }

    pub(crate) fn reserve(
        nursery: &Nursery,
        naming: Naming,
    ) -> Result<(Reservation, Self, Keeper)> {
        let (Naming::Awaited(tag) | Naming::Polled(tag) | Naming::Unnamed(tag)) = &naming;
        let (snapshot, keeper) = Self::start(nursery, tag.clone(), Seed::Reserved(naming.clone()))?;
        Ok((Reservation::new(snapshot.actor.clone(), naming.tag().cloned()), snapshot, keeper))
    }

    pub(crate) fn presence(&self) -> Presence {
        if self.actor.given_up.load(Ordering::SeqCst) {
            Presence::Gone
        } else {
            self.standing.borrow().presence
        }
    }

    pub(crate) fn check_written(&self) -> Result<()> {
        let writing = self.standing.borrow().info.status == SnapshotStatus::Writing;
        if writing { Err(Error::StillWriting(self.tag())) } else { Ok(()) }
    }

    fn not_found(&self) -> Error {
        Error::SnapshotNotFound(self.tag())
    }

    /// Waits until `reached` holds. A failure on the way is the result.
    async fn wait_for(&self, reached: impl Fn(&SnapshotInfo) -> bool) -> Result<()> {
        let mut standing = self.standing.clone();
        let standing =
            standing.wait_for(|now| now.info.error.is_some() || reached(&now.info)).await;
        standing.map_err(|_| Error::ShutDown)?.info.error.clone().map_or(Ok(()), Err)
    }

    /// Waits until the source has been captured, and runs again.
    pub(crate) async fn captured(&self) -> Result<()> {
        self.wait_for(|info| info.pause.is_some()).await
    }

    /// Waits for a write that has begun.
    pub(crate) async fn finish(&self) {
        if ask(&self.actor.now(), SnapshotMsg::IsWriting).await == Some(true) {
            let _ = self.ready().await;
        }
    }

    pub(crate) async fn spawn_when_written(
        &self,
        count: usize,
        options: SpawnOptions,
        grant: Grant,
    ) -> Result<Vec<Sandbox>> {
        let plan = Plan::new(Origin::Snapshot(self.clone()), options, grant);
        self.root.start_sandboxes(plan, count).await?.claim().await
    }

    pub(crate) async fn lease(&self) -> Result<Lease> {
        let leased = self.actor.ask(SnapshotMsg::Lease).await;
        leased.ok_or_else(|| self.info().error.unwrap_or_else(|| self.not_found()))?
    }

    async fn kept(&self) -> Result<Kept> {
        let kept = self.actor.ask(SnapshotMsg::Kept).await;
        kept.ok_or_else(|| self.info().error.unwrap_or_else(|| self.not_found()))?
    }

    pub(crate) async fn contents(&self) -> Result<(Record, Contents)> {
        let kept = self.kept().await?;
        blocking(move || Ok((kept.record().clone(), kept.contents()?))).await
    }

    /// Ends an actor that has nothing in the store.
    pub(crate) fn dismiss(&self) {
        self.actor.now().stop(None);
    }
}
