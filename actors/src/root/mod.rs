//! The root supervisor. It starts every other actor, and knows them by tag and by id.
//!
//! Its children are independent. It restarts a snapshot that crashes, replaces a link, and forgets
//! any other child that ends.

mod actor;

use std::sync::Arc;

use offshoot_folder::Allowed;
use offshoot_store::Store;
use offshoot_vmm::client::Spawner;
use ractor::{Actor, ActorRef};
use tokio::sync::{Semaphore, broadcast};

pub use self::actor::{RootActor, Seed};
use crate::error::Result;
use crate::ledger::Ledger;
use crate::link::HeldLink;
use crate::mail::{self, Reply};
use crate::sandbox::{Batch, Plan};
use crate::snapshot::{Naming, Reservation};
use crate::{Error, Event, Sandbox, SandboxId, Snapshot, SpawnOptions, Tag, Workspace};

/// The most sandboxes that one call starts.
const MAX_BATCH: usize = 1000;

/// What all actors of a runtime use.
pub struct Services {
    pub store: Store,
    pub spawner: Spawner,
    pub ledger: Arc<Ledger>,
    /// Whether new sandboxes outlast the process.
    pub lasting: bool,
    pub events: broadcast::Sender<Event>,
}

impl Services {
    pub fn announce(&self, event: Event) {
        let _ = self.events.send(event);
    }
}

/// What the root can be asked.
pub enum RootMsg {
    Snapshots(Reply<Vec<Snapshot>>),
    Snapshot(Tag, Reply<Option<Snapshot>>),
    Sandboxes(Reply<Vec<Sandbox>>),
    Sandbox(SandboxId, Reply<Option<Sandbox>>),
    /// A new snapshot actor, which holds its tag while it waits for a guest to be captured.
    Reserve(Naming, Reply<Result<(Reservation, Snapshot)>>),
    /// This many new sandbox actors, which start in parallel.
    Start(Box<Plan>, usize, Reply<Result<Batch>>),
    Workspaces(Reply<Vec<Workspace>>),
    /// A new workspace actor, which holds its name while its first sandbox starts.
    Found(Box<offshoot_store::Workspace>, Reply<Result<Workspace>>),
    Services(Reply<Arc<Services>>),
    /// A link from the pool.
    Link(Reply<Result<HeldLink>>),
    /// Stop, and leave the sandboxes running.
    Detach,
    /// Crash the child that this number picks.
    Crash(u64),
}

/// The root's address.
#[derive(Debug, Clone)]
pub struct Root {
    pub actor: ActorRef<RootMsg>,
    pub allowed: Arc<Allowed>,
    /// A permit for each BRANCH that may yet be in flight.
    pub branches: Arc<Semaphore>,
}

impl Root {
    pub async fn ask<T>(&self, make: impl FnOnce(Reply<T>) -> RootMsg) -> Result<T> {
        mail::ask(&self.actor, make).await.ok_or(Error::ShutDown)
    }

    pub async fn reserve(&self, naming: Naming) -> Result<(Reservation, Snapshot)> {
        self.ask(|reply| RootMsg::Reserve(naming, reply)).await?
    }

    pub async fn reserve_branch(&self, naming: Naming) -> Result<(Reservation, Snapshot)> {
        let turn = Arc::clone(&self.branches).try_acquire_owned();
        let turn = turn.map_err(|_| Error::Busy("too many BRANCHes are in flight".into()))?;
        let (mut reservation, snapshot) = self.reserve(naming).await?;
        reservation.turn = Some(turn);
        Ok((reservation, snapshot))
    }

    pub async fn snapshot(&self, tag: &Tag) -> Result<Snapshot> {
        let found = self.ask(|reply| RootMsg::Snapshot(tag.clone(), reply)).await?;
        found.ok_or_else(|| Error::SnapshotNotFound(tag.clone()))
    }

    /// Runs slow work on the store, outside any actor.
    pub async fn with_store<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Store) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let services = self.ask(RootMsg::Services).await?;
        mail::blocking(move || work(&services.store)).await
    }

    /// Starts all of them or none.
    pub async fn start_sandboxes(&self, plan: Plan, count: usize) -> Result<Batch> {
        self.ask(|reply| RootMsg::Start(Box::new(plan), count, reply)).await??.started().await
    }
}

pub fn check_spawn(count: usize, options: &SpawnOptions) -> Result<()> {
    if !(1..=MAX_BATCH).contains(&count) {
        return Err(Error::InvalidInput(format!(
            "n must be between 1 and {MAX_BATCH}, not {count}"
        )));
    }
    options.check()
}

/// What a new child of the root is given.
#[derive(Clone)]
pub struct Nursery {
    pub root: Root,
    pub services: Arc<Services>,
}

impl Nursery {
    /// The actor takes messages at once, and handles them when it has started.
    pub fn spawn<A: Actor>(&self, actor: A, arguments: A::Arguments) -> Result<ActorRef<A::Msg>> {
        let supervisor = self.root.actor.get_cell();
        let spawned =
            ractor::ActorRuntime::spawn_linked_instant(None, actor, arguments, supervisor);
        spawned.map(|(actor, _)| actor).map_err(|_| Error::ShutDown)
    }
}
