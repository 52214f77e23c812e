//! The handle to a snapshot.

use std::time::SystemTime;

use offshoot_store::{Contents, Record};
use tokio::sync::watch;

use super::Sandbox;
use crate::guest::{OpenedAccess, Plan};
use crate::model::{
    Error, Result, SnapshotInfo, SnapshotStatus, SpawnOptions, Tag, lift, unix_seconds,
};
use crate::root::{BatchRequest, Root};
use crate::snapshot::{Destination, SnapshotRef, SnapshotView};
use crate::support::blocking;

/// A saved guest, from which children start. Dropping the handle leaves the snapshot.
#[derive(Debug, Clone)]
pub struct Snapshot {
    pub(super) root: Root,
    pub(super) actor: SnapshotRef,
    /// Follows the write that this handle was made for. While that replaces an older snapshot, the
    /// actor still shows the old one.
    progress: Option<watch::Receiver<SnapshotView>>,
}

impl Snapshot {
    pub(super) fn new(root: &Root, actor: SnapshotRef) -> Self {
        Self { root: root.clone(), actor, progress: None }
    }

    pub(super) fn being_written(root: &Root, destination: &Destination) -> Self {
        let snapshot = Self::new(root, destination.snapshot.clone());
        Self { progress: Some(destination.progress()), ..snapshot }
    }

    /// Its name.
    pub fn tag(&self) -> Tag {
        self.actor.tag()
    }

    /// What is known of it now.
    pub fn info(&self) -> SnapshotInfo {
        let progress = self.progress.as_ref().map(|progress| progress.borrow().info.clone());
        let unfinished = progress.filter(|info| info.status != SnapshotStatus::Ready);
        unfinished.unwrap_or_else(|| self.actor.view.borrow().info.clone())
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
        let batch = self.root.start_sandboxes(self.batch_request(count, options).await?).await?;
        Ok(Sandbox::all(&self.root, batch.claim().await?))
    }

    /// Copies it to a new tag that has one layer of RAM and one of disk, and no parent. What its
    /// ancestors wrote and it overwrote is then held by them alone.
    pub async fn compact(&self, to: Tag) -> Result<Snapshot> {
        let from = self.tag();
        if from == to {
            return Err(Error::InvalidInput(format!(
                "cannot compact {from} to itself; give another tag"
            )));
        }
        let (record, Contents { memory, disk, machine }) = self.actor.contents().await?;
        let (destination, services) =
            (self.root.claim_tag(to, false).await?, self.root.services()?);
        let compacted = blocking(move || {
            let memory = memory.compacted(&services.store).map_err(lift)?;
            Ok(Contents { memory, disk: disk.compacted(&services.store).map_err(lift)?, machine })
        });
        let Record { vcpus, agent_protocol, settings, lineage, .. } = record;
        let record = Record {
            created_at_unix: unix_seconds(SystemTime::now()),
            branched_from: Some(format!("compact:{from}")),
            vcpus,
            agent_protocol,
            settings,
            lineage,
            ..Record::default()
        };
        Ok(Self::new(&self.root, destination.store(record, compacted.await?).await?))
    }

    /// Lets every [tenant](crate::Tenant) start sandboxes from it, or stops that. They get all that is in
    /// its guest, and none of its mounts and secrets. A snapshot that replaces it is shared too.
    pub async fn set_shared(&self, shared: bool) -> Result<()> {
        self.actor.set_shared(shared).await
    }

    /// Gives its contents another tag, in place of any snapshot that has it. No layer is copied. It
    /// is for the tags of E2B's templates.
    #[doc(hidden)]
    pub async fn copy_to(&self, to: Tag, description: String) -> Result<Snapshot> {
        let (record, contents) = self.actor.contents().await?;
        let record = Record { description: Some(description), chained: false, ..record };
        let destination = self.root.claim_tag(to, true).await?;
        Ok(Self::new(&self.root, destination.store(record, contents).await?))
    }

    /// Crashes its actor. It is for Offshoot's own tests.
    #[doc(hidden)]
    pub fn crash_actor(&self) {
        self.actor.crash();
    }

    pub(super) async fn batch_request(
        &self,
        count: usize,
        options: SpawnOptions,
    ) -> Result<BatchRequest> {
        self.ensure_written()?;
        options.check(count)?;
        let access = self.actor.view.borrow().access.overridden_by(&options);
        let allowed = self.root.services()?.allowed();
        let access = OpenedAccess::open(access, &allowed, None).await?;
        Ok(BatchRequest::new(Plan::new(self.actor.origin(), options, access), count))
    }

    pub(super) fn ensure_written(&self) -> Result<()> {
        match self.progress.as_ref().map(|progress| progress.borrow().info.status) {
            Some(SnapshotStatus::Writing) => Err(Error::StillWriting(self.tag())),
            _ => self.actor.ensure_written(),
        }
    }

    /// Waits until the source has been captured, and runs again.
    pub(super) async fn captured(&self) -> Result<()> {
        self.wait_for(|info| info.memory_bytes > 0).await
    }

    /// Waits until `reached` holds. A failure on the way is the result.
    async fn wait_for(&self, reached: impl Fn(&SnapshotInfo) -> bool) -> Result<()> {
        let mut view = self.progress.clone().unwrap_or_else(|| self.actor.view.subscribe());
        let view = view.wait_for(|view| view.info.error.is_some() || reached(&view.info)).await;
        view.map_err(|_| Error::ShutDown)?.info.error.clone().map_or(Ok(()), Err)
    }
}
