//! BRANCH and fork.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::SystemTime;

use offshoot_store::{Contents, Record};
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::{Sandbox, Snapshot};
use crate::capture::{Capture, CaptureReport, CaptureRequest};
use crate::guest::{Ancestors, Lease, OpenedAccess, Origin, Plan, Services, StartPoint};
use crate::lifecycle::{Kind, SandboxMsg, Waiter};
use crate::model::{BranchOptions, Error, Lineage, Result, SpawnOptions, Tag, unix_seconds};
use crate::root::BatchRequest;

impl Sandbox {
    /// BRANCH: saves its memory and files as they are now, and returns when that is durable. The
    /// sandbox stops only for a moment, and calls in flight go on. A suspended one is not woken.
    pub async fn branch(&self, tag: Tag) -> Result<Snapshot> {
        self.branch_with(BranchOptions::default().tag(tag)).await
    }

    /// Like [`Self::branch`], with options.
    pub async fn branch_with(&self, options: BranchOptions) -> Result<Snapshot> {
        let BranchOptions { tag, parent, wait, replace } = options;
        let origin = &self.actor.profile().snapshot_tag;
        if let Some(parent) = parent.as_ref().filter(|parent| *parent != origin) {
            return Err(Error::InvalidInput(format!(
                "the parent tag {parent} is not {origin}, which sandbox {} started from",
                self.id()
            )));
        }
        let (tag, services) = (tag.map_or_else(|| self.branch_tag(), Ok)?, self.root.services()?);
        let turn = take_turn(&services)?;
        let destination = self.root.claim_tag(tag.clone(), replace).await?;
        let unfinished = Snapshot::being_written(&self.root, &destination);

        let capture = self.request_capture(Some(tag));
        let capture = async move {
            let mut capture = capture.await?;
            capture.record.chained = parent.is_some();
            capture.record.parent = parent.or(capture.record.parent);
            Ok(capture)
        };
        let stored = services.write_to_the_end(async move {
            let _turn = turn;
            destination.store_capture(capture, !wait).await
        });
        if wait {
            return Ok(Snapshot::new(&self.root, stored.await?));
        }
        unfinished.captured().await.map(|()| unfinished)
    }

    /// BRANCH and spawn in one: `count` children that go on from this very moment. It makes no tag,
    /// and does not wait for the disk.
    pub async fn fork(&self, count: usize) -> Result<Vec<Sandbox>> {
        self.fork_with(count, SpawnOptions::default()).await
    }

    /// Like [`Self::fork`], with options.
    pub async fn fork_with(&self, count: usize, mut options: SpawnOptions) -> Result<Vec<Sandbox>> {
        let (source, services) = (self.actor.profile(), self.root.services()?);
        if options.inherit {
            options = options.inheriting_from(&source.options);
        }
        options.check(count)?;
        let (opened, ancestors) = self.inheritance().await?;
        let access = source.access.overridden_by(&options);
        let access = OpenedAccess::open(access, &services.allowed(), opened).await?;

        let (turn, capture) = (take_turn(&services)?, self.request_capture(None));
        let lease = lease_of(Arc::clone(&services), capture, ancestors);
        let lease = services.write_to_the_end(async move {
            let (_turn, (lease, report)) = (turn, lease.await?);
            report.count().await;
            Ok(lease)
        });
        let deadline = source.deadline.filter(|_| options.inherit);
        let plan = Plan::new(Origin::new(source.snapshot_tag.clone(), lease), options, access);
        let parent_id = Some(self.id().clone());
        let request = BatchRequest { parent_id, deadline, ..BatchRequest::new(plan, count) };
        Ok(Self::all(&self.root, self.root.start_sandboxes(request).await?.claim().await?))
    }

    /// What a fork takes over from it.
    pub(super) async fn inheritance(&self) -> Result<(Option<OpenedAccess>, Ancestors)> {
        self.actor.mailbox.ask(SandboxMsg::Inheritance).await.ok_or_else(|| self.actor.not_found())
    }

    /// What a fork would start from. It counts as none.
    pub(super) async fn lease_now(&self) -> Result<Lease> {
        let (services, (_, ancestors)) = (self.root.services()?, self.inheritance().await?);
        let lease = lease_of(Arc::clone(&services), self.request_capture(None), ancestors);
        services.write_to_the_end(async move { Ok(lease.await?.0) }).await
    }

    /// Its memory and files as they are now, with no tag.
    pub(super) async fn capture(&self) -> Result<(Record, Contents)> {
        let written = self.request_capture(None).await?.write(&self.root.services()?).await?;
        Ok((written.record, written.contents))
    }

    /// Sends the request at once, so captures are taken in the order of the calls.
    fn request_capture(&self, tag: Option<Tag>) -> impl Future<Output = Result<Capture>> + use<> {
        let ((reply, capture), actor) = (oneshot::channel(), self.actor.clone());
        let waiter = Waiter::Capture(CaptureRequest { tag, holds_guest: false, reply });
        self.actor.mailbox.send(SandboxMsg::Request(Kind::Capture, waiter));
        async move { capture.await.map_err(|_| actor.not_found())? }
    }

    fn branch_tag(&self) -> Result<Tag> {
        let (now, random) = (SystemTime::now(), RandomState::new().hash_one(()) as u16);
        Ok(format!("branch-{}-{}-{random:04x}", self.id(), unix_seconds(now)).parse()?)
    }
}

fn take_turn(services: &Services) -> Result<OwnedSemaphorePermit> {
    let turn = Arc::clone(&services.branches).try_acquire_owned();
    turn.map_err(|_| Error::Busy("too many BRANCHes are in flight".into()))
}

/// Writes a fork's layer, which is never made durable for the fork's own sake.
async fn lease_of(
    services: Arc<Services>,
    capture: impl Future<Output = Result<Capture>>,
    ancestors: Ancestors,
) -> Result<(Lease, CaptureReport)> {
    let written = capture.await?.write(&services).await?;
    let point = StartPoint::new(&written.record, written.contents);
    let lineage = Lineage(written.record.lineage);
    Ok((point.lease_fork(written.open_files, &ancestors, lineage).await?, written.report))
}
