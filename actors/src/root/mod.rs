//! The root supervisor. Every other actor is its child, and it knows them by tag, by id and by name.
//!
//! Its children are independent, and one that crashes harms no other.

mod actor;
mod batch;
mod open;
mod sandboxes;
mod shared;
mod snapshots;

use std::sync::{Arc, Weak};

use ractor::{Actor, ActorCell, ActorRef};

use self::actor::RootActor;
pub use self::batch::{Batch, BatchRequest};
use self::open::{OpenHome, Tenanted};
use crate::guest::{Services, Tenancy};
use crate::lifecycle::{MovedState, Notice, SandboxRef};
use crate::model::{Config, Error, Result, SandboxFilter, SandboxId, Tag};
use crate::snapshot::{Destination, SnapshotRef};
use crate::support::{self, Reply};

/// What the root can be asked.
pub enum RootMsg {
    Snapshots(Reply<Vec<SnapshotRef>>),
    Snapshot(Tag, Reply<Option<SnapshotRef>>),
    /// Hold a tag for a snapshot that is about to be written.
    ClaimTag {
        tag: Tag,
        replace: bool,
        reply: Reply<Result<Destination>>,
    },
    Sandboxes(SandboxFilter, Reply<Vec<SandboxRef>>),
    /// Also those that are starting, and the workspaces that have no guest.
    EverySandbox(Reply<Vec<SandboxRef>>),
    Sandbox(SandboxId, Reply<Option<SandboxRef>>),
    Workspaces(Reply<Vec<SandboxRef>>),
    Workspace(Tag, Reply<Option<SandboxRef>>),
    /// New sandboxes, which start in parallel.
    Start(Box<BatchRequest>, Reply<Result<Batch>>),
    /// A sandbox from another node.
    Arrive(MovedState, Reply<Result<SandboxRef>>),
    /// Finds it whatever its state is.
    HeldSandbox(SandboxId, Reply<Option<SandboxRef>>),
    Services(Reply<Arc<Services>>),
    /// End the runtime. Without `stops`, the sandboxes run on.
    Shutdown {
        stops: bool,
        reply: Reply<Result<()>>,
    },
    /// Crash the child that this number picks.
    Crash(u64),
    /// From its children.
    SandboxNotice(Notice),
    TagReleased(Tag),
    /// For a tenant's root: the administrator's shared snapshots have changed.
    SharedChanged,
}

/// The root's address.
#[derive(Debug, Clone)]
pub struct Root {
    pub actor: ActorRef<RootMsg>,
    services: Weak<Services>,
}

impl Root {
    /// After an error, what an earlier runtime left running is as it was.
    pub async fn start(config: &Config, supervisor: Option<ActorCell>) -> Result<Self> {
        Self::start_in(open::open(config, None).await?, supervisor).await
    }

    /// It is no child of the administrator's root, which would kill it without a shutdown.
    pub async fn start_for_tenant(
        config: &Config,
        owner: &Self,
        tenancy: Arc<Tenancy>,
    ) -> Result<Self> {
        let tenanted = Tenanted { tenancy, administrator: owner.services()? };
        let root = Self::start_in(open::open(config, Some(tenanted)).await?, None).await?;
        let (owner, own) = (owner.actor.clone(), root.actor.clone());
        tokio::spawn(async move {
            tokio::select! {
                _ = owner.wait(None) => own.stop(None),
                _ = own.wait(None) => {}
            }
        });
        Ok(root)
    }

    async fn start_in(home: OpenHome, supervisor: Option<ActorCell>) -> Result<Self> {
        let started = match supervisor {
            Some(supervisor) => Actor::spawn_linked(None, RootActor, home, supervisor).await,
            None => Actor::spawn(None, RootActor, home).await,
        };
        let (actor, _) = started.map_err(|_| Error::ShutDown)?;
        let services = support::ask(&actor, RootMsg::Services).await.ok_or(Error::ShutDown)?;
        Ok(Self { actor, services: Arc::downgrade(&services) })
    }

    pub async fn ask<T>(&self, make: impl FnOnce(Reply<T>) -> RootMsg) -> Result<T> {
        support::ask(&self.actor, make).await.ok_or(Error::ShutDown)
    }

    pub fn services(&self) -> Result<Arc<Services>> {
        let is_serving = self.actor.get_status() < ractor::ActorStatus::Stopping;
        self.services.upgrade().filter(|_| is_serving).ok_or(Error::ShutDown)
    }

    pub async fn snapshot(&self, tag: &Tag) -> Result<SnapshotRef> {
        let found = self.ask(|reply| RootMsg::Snapshot(tag.clone(), reply)).await?;
        found.ok_or_else(|| Error::SnapshotNotFound(tag.clone()))
    }

    pub async fn claim_tag(&self, tag: Tag, replace: bool) -> Result<Destination> {
        self.ask(|reply| RootMsg::ClaimTag { tag, replace, reply }).await?
    }

    /// Waits for a create or a delete of that name which is under way.
    pub async fn workspace(&self, name: &Tag) -> Result<SandboxRef> {
        let not_found = || Error::WorkspaceNotFound(name.clone());
        let holder = self.ask(|reply| RootMsg::Workspace(name.clone(), reply)).await?;
        let mut holder = holder.ok_or_else(not_found)?;
        let exists = holder.view.wait_for(|view| view.exists() || view.profile.movement.is_some());
        let exists = exists.await.is_ok_and(|view| view.exists());
        if exists { Ok(holder) } else { Err(not_found()) }
    }

    /// Starts all of them or none.
    pub async fn start_sandboxes(&self, request: BatchRequest) -> Result<Batch> {
        self.ask(|reply| RootMsg::Start(Box::new(request), reply)).await??.started().await
    }
}
