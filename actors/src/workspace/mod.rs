//! Workspaces: the handle here, and the actor behind it.

mod actor;

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use offshoot_store::StoreError;
use ractor::{ActorId, ActorRef};
use tokio::sync::watch;

use self::actor::{Standing, WorkspaceActor, WorkspaceMsg};
use crate::error::Result;
use crate::mail::{Reply, ask};
use crate::root::{Nursery, RootMsg};
use crate::{Error, Runtime, Sandbox, SandboxId, Snapshot, SpawnOptions, Tag};

/// Whether a workspace has a sandbox.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum WorkspaceStatus {
    /// Its sandbox runs.
    Running,
    /// Its memory and files are saved, and it has no sandbox.
    Suspended,
    /// Its sandbox ended without a suspend. It resumes from the last one, or else from its source.
    Stale,
}

/// What is known of a workspace at one moment.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct WorkspaceInfo {
    /// Tells it from earlier workspaces of the same name.
    pub id: String,
    /// Its name.
    pub name: Tag,
    /// The snapshot that it first started from.
    pub source_tag: Tag,
    /// The snapshot that it was last suspended to.
    pub state_tag: Option<Tag>,
    /// Whether it has a sandbox.
    pub status: WorkspaceStatus,
    /// Its sandbox, while it runs.
    pub sandbox: Option<SandboxId>,
    /// When it was created.
    pub created_at: SystemTime,
    /// When it was last suspended or resumed.
    pub last_active: SystemTime,
    /// Why its record cannot be read. It can then only be deleted.
    pub error: Option<Error>,
}

/// A named sandbox that can be suspended to the home, and resumed by a later runtime.
#[derive(Debug, Clone)]
pub struct Workspace {
    actor: ActorRef<WorkspaceMsg>,
    standing: watch::Receiver<Standing>,
}

impl Runtime {
    /// All workspaces, in the order of their names.
    pub async fn workspaces(&self) -> Result<Vec<Workspace>> {
        self.root().ask(RootMsg::Workspaces).await
    }

    /// The workspace that has this name.
    pub async fn workspace(&self, name: &Tag) -> Result<Workspace> {
        let found =
            self.workspaces().await?.into_iter().find(|workspace| workspace.name() == *name);
        found.ok_or_else(|| Error::WorkspaceNotFound(name.clone()))
    }

    /// Makes a workspace, and starts its sandbox. Each resume uses `options` again.
    pub async fn create_workspace(
        &self,
        name: Tag,
        source: &Snapshot,
        options: SpawnOptions,
    ) -> Result<Workspace> {
        let record = Box::new(actor::new_record(name, source.tag(), &options));
        let workspace = self.root().ask(|reply| RootMsg::Found(record, reply)).await??;
        workspace.resume().await.map(|_| workspace)
    }
}

impl Workspace {
    /// Its name.
    pub fn name(&self) -> Tag {
        self.standing.borrow().record.name.clone()
    }

    /// What is known of it now.
    pub fn info(&self) -> WorkspaceInfo {
        let sandbox = self.sandbox().map(|sandbox| sandbox.id().clone());
        let Standing { record, error, .. } = self.standing.borrow().clone();
        let time = |seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
        WorkspaceInfo {
            status: match (&sandbox, record.status) {
                (Some(_), _) => WorkspaceStatus::Running,
                (None, offshoot_store::WorkspaceStatus::Suspended) => WorkspaceStatus::Suspended,
                (None, offshoot_store::WorkspaceStatus::Running) => WorkspaceStatus::Stale,
            },
            id: record.id,
            name: record.name,
            source_tag: record.source,
            state_tag: record.state,
            sandbox,
            created_at: time(record.created_at_unix),
            last_active: time(record.last_active_unix),
            error,
        }
    }

    /// Its sandbox, while it runs.
    pub fn sandbox(&self) -> Option<Sandbox> {
        self.standing.borrow().sandbox.clone().filter(Sandbox::is_alive)
    }

    /// Saves its memory and files, and ends its sandbox. If they cannot be saved, it runs on.
    pub async fn suspend(&self) -> Result<()> {
        self.ask(WorkspaceMsg::Suspend).await
    }

    /// Starts a new sandbox from where it was last suspended.
    pub async fn resume(&self) -> Result<Sandbox> {
        self.ask(WorkspaceMsg::Resume).await
    }

    /// Ends its sandbox, and deletes its saved state.
    pub async fn delete(&self) -> Result<()> {
        self.ask(WorkspaceMsg::Delete).await
    }
}

impl Workspace {
    pub(crate) fn start(
        nursery: &Nursery,
        name: Tag,
        found: Result<offshoot_store::Workspace, StoreError>,
        sandboxes: &BTreeMap<SandboxId, Sandbox>,
    ) -> Result<Self> {
        let (sender, standing) = watch::channel(Standing::new(name, found, sandboxes));
        Ok(Self { actor: nursery.spawn(WorkspaceActor, (nursery.clone(), sender))?, standing })
    }

    pub(crate) fn actor_id(&self) -> ActorId {
        self.actor.get_id()
    }

    pub(crate) fn holds_name(&self) -> bool {
        !self.standing.borrow().gone
    }

    pub(crate) fn is_listed(&self) -> bool {
        self.holds_name() && !self.standing.borrow().is_new()
    }

    /// If it runs, saves its state. The host may be going down, so that is done even if it is to run on.
    pub(crate) async fn rest(&self, run_on: bool) {
        let message = if run_on { WorkspaceMsg::Save } else { WorkspaceMsg::Suspend };
        if self.sandbox().is_some()
            && let Err(error) = self.ask(message).await
        {
            tracing::error!("cannot save workspace {}: {error}", self.name());
        }
    }

    /// Ends the actor, once it writes no more.
    pub(crate) async fn finish(&self) {
        let _ = self.actor.stop_and_wait(None, None).await;
    }

    async fn ask<T>(&self, make: fn(Reply<Result<T>>) -> WorkspaceMsg) -> Result<T> {
        ask(&self.actor, make).await.ok_or_else(|| Error::WorkspaceNotFound(self.name()))?
    }
}
