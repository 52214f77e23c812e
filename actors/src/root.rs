//! The root supervisor. It starts every other actor, and knows them by tag and by id.
//!
//! Its children are independent: when one ends or crashes, the root only forgets it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::SystemTime;

use futures_util::future::join_all;
use offshoot_folder::Allowed;
use offshoot_store::{Listed, ListedWorkspace, Store};
use offshoot_vmm::client::Spawner;
use ractor::{Actor, ActorId, ActorProcessingErr, ActorRef, SupervisionEvent};

use crate::error::Result;
use crate::link::{HeldLink, Pool};
use crate::mail::{self, Reply, unix_seconds};
use crate::sandbox::{Batch, Plan};
use crate::snapshot::{Naming, Presence, Reservation};
use crate::{Error, Sandbox, SandboxId, Snapshot, SpawnOptions, Tag, Workspace};

/// The most sandboxes that one call starts.
const MAX_BATCH: usize = 1000;

/// What all actors of a runtime use.
pub struct Services {
    pub store: Store,
    pub spawner: Arc<Spawner>,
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
}

/// The root's address.
#[derive(Debug, Clone)]
pub struct Root {
    pub actor: ActorRef<RootMsg>,
    pub allowed: Arc<Allowed>,
}

impl Root {
    pub async fn ask<T>(&self, make: impl FnOnce(Reply<T>) -> RootMsg) -> Result<T> {
        mail::ask(&self.actor, make).await.ok_or(Error::ShutDown)
    }

    pub async fn reserve(&self, naming: Naming) -> Result<(Reservation, Snapshot)> {
        self.ask(|reply| RootMsg::Reserve(naming, reply)).await?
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

pub struct RootActor;

pub struct Seed {
    pub services: Arc<Services>,
    pub allowed: Arc<Allowed>,
    pub snapshots: Vec<Listed>,
    pub workspaces: Vec<ListedWorkspace>,
}

pub struct Registry {
    nursery: Nursery,
    snapshots: BTreeMap<Tag, Snapshot>,
    sandboxes: BTreeMap<SandboxId, Sandbox>,
    workspaces: BTreeMap<Tag, Workspace>,
    ids: HashMap<ActorId, SandboxId>,
    links: Pool,
    started: u64,
}

impl Registry {
    fn reserve(&mut self, naming: Naming) -> Result<(Reservation, Snapshot)> {
        let tag = naming.tag().cloned();
        if let Some((tag, holder)) = tag.as_ref().and_then(|tag| self.snapshots.get_key_value(tag))
        {
            if holder.presence() == Presence::Holding {
                return Err(Error::TagExists(tag.clone()));
            }
            holder.dismiss();
        }
        let (reservation, snapshot) = Snapshot::reserve(&self.nursery, naming)?;
        self.snapshots.extend(tag.map(|tag| (tag, snapshot.clone())));
        Ok((reservation, snapshot))
    }

    fn found(&mut self, record: offshoot_store::Workspace) -> Result<Workspace> {
        let name = record.name.clone();
        if self.workspaces.get(&name).is_some_and(Workspace::holds_name) {
            return Err(Error::WorkspaceExists(name));
        }
        let workspace = Workspace::start(&self.nursery, name.clone(), Ok(record))?;
        self.workspaces.insert(name, workspace.clone());
        Ok(workspace)
    }

    fn start(&mut self, plan: Plan, count: usize) -> Result<Batch> {
        let mut batch = Batch::new(plan);
        for _ in 0..count {
            self.started += 1;
            let id = SandboxId::new(unix_seconds(SystemTime::now()), self.started);
            let sandbox = batch.add(&self.nursery, id.clone())?;
            self.ids.insert(sandbox.actor_id(), id.clone());
            self.sandboxes.insert(id, sandbox);
        }
        Ok(batch)
    }

    fn forget(&mut self, actor: ActorId) {
        match self.ids.remove(&actor) {
            Some(id) => drop(self.sandboxes.remove(&id)),
            None => {
                self.snapshots.retain(|_, snapshot| snapshot.actor_id() != actor);
                self.workspaces.retain(|_, workspace| workspace.actor_id() != actor);
                self.links.replace(actor, &self.nursery);
            }
        }
    }
}

impl Actor for RootActor {
    type Msg = RootMsg;
    type State = Registry;
    type Arguments = Seed;

    async fn pre_start(
        &self,
        myself: ActorRef<RootMsg>,
        Seed { services, allowed, snapshots, workspaces }: Seed,
    ) -> Result<Registry, ActorProcessingErr> {
        let nursery = Nursery { root: Root { actor: myself, allowed }, services };
        let stored =
            |(tag, found): Listed| Ok((tag.clone(), Snapshot::stored(&nursery, tag, found)?));
        let snapshots = snapshots.into_iter().map(stored).collect::<Result<_>>()?;
        let stored = |(name, found): ListedWorkspace| {
            Ok((name.clone(), Workspace::start(&nursery, name, found)?))
        };
        let workspaces = workspaces.into_iter().map(stored).collect::<Result<_>>()?;
        let mut links = Pool::default();
        links.fill(&nursery)?;
        Ok(Registry {
            nursery,
            snapshots,
            sandboxes: BTreeMap::new(),
            workspaces,
            ids: HashMap::new(),
            links,
            started: 0,
        })
    }

    async fn handle(
        &self,
        _: ActorRef<RootMsg>,
        message: RootMsg,
        registry: &mut Registry,
    ) -> Result<(), ActorProcessingErr> {
        let listed = |snapshot: &&Snapshot| snapshot.presence() != Presence::Gone;
        let claimed = |sandbox: &&Sandbox| sandbox.is_listed();
        let Registry { snapshots, sandboxes, .. } = &*registry;
        match message {
            RootMsg::Snapshots(reply) => {
                drop(reply.send(snapshots.values().filter(listed).cloned().collect()))
            }
            RootMsg::Snapshot(tag, reply) => {
                drop(reply.send(snapshots.get(&tag).filter(listed).cloned()))
            }
            RootMsg::Sandboxes(reply) => {
                drop(reply.send(sandboxes.values().filter(claimed).cloned().collect()))
            }
            RootMsg::Sandbox(id, reply) => {
                drop(reply.send(sandboxes.get(&id).filter(claimed).cloned()))
            }
            RootMsg::Reserve(naming, reply) => drop(reply.send(registry.reserve(naming))),
            RootMsg::Start(plan, count, reply) => drop(reply.send(registry.start(*plan, count))),
            RootMsg::Workspaces(reply) => {
                let listed = registry.workspaces.values().filter(|workspace| workspace.is_listed());
                let _ = reply.send(listed.cloned().collect());
            }
            RootMsg::Found(record, reply) => drop(reply.send(registry.found(*record))),
            RootMsg::Services(reply) => drop(reply.send(Arc::clone(&registry.nursery.services))),
            RootMsg::Link(reply) => drop(reply.send(registry.links.take(&registry.nursery))),
        }
        Ok(())
    }

    async fn handle_supervisor_evt(
        &self,
        _: ActorRef<RootMsg>,
        event: SupervisionEvent,
        registry: &mut Registry,
    ) -> Result<(), ActorProcessingErr> {
        match event {
            SupervisionEvent::ActorTerminated(actor, ..) => registry.forget(actor.get_id()),
            SupervisionEvent::ActorFailed(actor, error) => {
                tracing::error!(%error, "an actor crashed");
                registry.forget(actor.get_id());
            }
            _ => {}
        }
        Ok(())
    }

    async fn post_stop(
        &self,
        _: ActorRef<RootMsg>,
        registry: &mut Registry,
    ) -> Result<(), ActorProcessingErr> {
        join_all(registry.sandboxes.values().map(Sandbox::kill)).await;
        join_all(registry.workspaces.values().map(Workspace::finish)).await;
        // A BRANCH that was acknowledged is finished. Its twin does not need the source.
        join_all(registry.snapshots.values().map(Snapshot::finish)).await;
        registry.nursery.services.spawner.stop().await;
        registry.nursery.services.store.release();
        Ok(())
    }
}
