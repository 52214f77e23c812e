//! The root's registry of its children, and what it does when one ends.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::SystemTime;

use futures_util::future::join_all;
use offshoot_folder::Allowed;
use offshoot_store::{Listed, ListedWorkspace};
use ractor::{Actor, ActorId, ActorProcessingErr, ActorRef, SupervisionEvent};
use tokio::sync::Semaphore;

use super::{Nursery, Root, RootMsg, Services};
use crate::admission::admit;
use crate::error::Result;
use crate::link::{LinkMsg, Pool};
use crate::mail::unix_seconds;
use crate::sandbox::adopt::Adoptee;
use crate::sandbox::{Batch, Plan, SandboxMsg};
use crate::snapshot::{Keeper, Naming, Presence, Reservation, SnapshotMsg};
use crate::{Error, Sandbox, SandboxId, Snapshot, Tag, Workspace};

pub struct RootActor;

pub struct Seed {
    pub services: Arc<Services>,
    pub allowed: Arc<Allowed>,
    pub branches: Arc<Semaphore>,
    pub max_sandboxes: usize,
    pub snapshots: Vec<Listed>,
    pub workspaces: Vec<ListedWorkspace>,
    pub adoptees: Vec<Adoptee>,
}

pub struct Registry {
    nursery: Nursery,
    snapshots: BTreeMap<Tag, (Snapshot, Keeper)>,
    sandboxes: BTreeMap<SandboxId, Sandbox>,
    workspaces: BTreeMap<Tag, Workspace>,
    ids: HashMap<ActorId, SandboxId>,
    links: Pool,
    started: u64,
    max_sandboxes: usize,
    detaching: bool,
}

impl Registry {
    fn reserve(&mut self, naming: Naming) -> Result<(Reservation, Snapshot)> {
        let tag = naming.tag().cloned();
        if let Some((tag, (holder, _))) =
            tag.as_ref().and_then(|tag| self.snapshots.get_key_value(tag))
        {
            match holder.presence() {
                Presence::Holding => return Err(Error::TagExists(tag.clone())),
                Presence::Tombstone => holder.dismiss(),
                Presence::Gone => {}
            }
        }
        let (reservation, snapshot, keeper) = Snapshot::reserve(&self.nursery, naming)?;
        self.snapshots.extend(tag.map(|tag| (tag, (snapshot.clone(), keeper))));
        Ok((reservation, snapshot))
    }

    fn found(&mut self, record: offshoot_store::Workspace) -> Result<Workspace> {
        let name = record.name.clone();
        if self.workspaces.get(&name).is_some_and(Workspace::holds_name) {
            return Err(Error::WorkspaceExists(name));
        }
        let workspace = Workspace::start(&self.nursery, name.clone(), Ok(record), &self.sandboxes)?;
        self.workspaces.insert(name, workspace.clone());
        Ok(workspace)
    }

    fn start(&mut self, plan: Plan, count: usize) -> Result<Batch> {
        admit(
            count,
            self.sandboxes.values().filter(|other| other.is_alive()).count(),
            self.max_sandboxes,
        )?;
        let mut batch = Batch::new(plan);
        for _ in 0..count {
            let id = self.new_id();
            self.add(batch.add(&self.nursery, id)?);
        }
        Ok(batch)
    }

    /// An adopted sandbox may have been started in this very second.
    fn new_id(&mut self) -> SandboxId {
        loop {
            self.started += 1;
            let id = SandboxId::new(unix_seconds(SystemTime::now()), self.started);
            if !self.sandboxes.contains_key(&id) {
                return id;
            }
        }
    }

    fn add(&mut self, sandbox: Sandbox) {
        self.ids.insert(sandbox.actor_id(), sandbox.id().clone());
        self.sandboxes.insert(sandbox.id().clone(), sandbox);
    }

    fn forget(&mut self, actor: ActorId) {
        match self.ids.remove(&actor) {
            Some(id) => drop(self.sandboxes.remove(&id)),
            None => {
                self.snapshots.retain(|_, (_, keeper)| keeper.actor_id() != actor);
                self.workspaces.retain(|_, workspace| workspace.actor_id() != actor);
                self.links.replace(actor, &self.nursery);
            }
        }
    }

    fn crashed(&mut self, actor: ActorId) {
        let snapshot = self.snapshots.values().find(|(snapshot, keeper)| {
            keeper.actor_id() == actor && snapshot.presence() != Presence::Gone
        });
        if snapshot.is_none_or(|(_, keeper)| keeper.restart(&self.nursery).is_err()) {
            self.forget(actor);
        }
    }

    fn crash(&self, pick: u64) {
        let mut children = self.nursery.root.actor.get_children();
        children.sort_by_key(|child| child.get_id().pid());
        // It takes only the message of its own type.
        if let Some(child) =
            (pick as usize).checked_rem(children.len()).map(|index| &children[index])
        {
            let _ = (
                child.send_message(SnapshotMsg::Crash),
                child.send_message(SandboxMsg::Crash),
                child.send_message(LinkMsg::Crash),
            );
        }
    }

    fn snapshots(&self) -> impl Iterator<Item = &Snapshot> {
        self.snapshots.values().map(|(snapshot, _)| snapshot)
    }
}

impl Actor for RootActor {
    type Msg = RootMsg;
    type State = Registry;
    type Arguments = Seed;

    async fn pre_start(
        &self,
        actor: ActorRef<RootMsg>,
        seed: Seed,
    ) -> Result<Registry, ActorProcessingErr> {
        let Seed { services, allowed, branches, max_sandboxes, .. } = seed;
        let nursery = Nursery { root: Root { actor, allowed, branches }, services };
        let (snapshots, sandboxes, workspaces, ids, links, started, detaching) = Default::default();
        let mut registry = Registry {
            nursery: nursery.clone(),
            snapshots,
            sandboxes,
            workspaces,
            ids,
            links,
            started,
            max_sandboxes,
            detaching,
        };
        for (tag, found) in seed.snapshots {
            registry.snapshots.insert(tag.clone(), Snapshot::stored(&nursery, tag, found)?);
        }
        for adoptee in seed.adoptees {
            registry.add(adoptee.start(&nursery)?);
        }
        for (name, found) in seed.workspaces {
            let workspace = Workspace::start(&nursery, name.clone(), found, &registry.sandboxes)?;
            registry.workspaces.insert(name, workspace);
        }
        registry.links.fill(&nursery)?;
        Ok(registry)
    }

    async fn handle(
        &self,
        myself: ActorRef<RootMsg>,
        message: RootMsg,
        registry: &mut Registry,
    ) -> Result<(), ActorProcessingErr> {
        let listed = |snapshot: &&Snapshot| snapshot.presence() != Presence::Gone;
        let claimed = |sandbox: &&Sandbox| sandbox.is_listed();
        let Registry { snapshots, sandboxes, workspaces, .. } = &*registry;
        match message {
            RootMsg::Snapshots(reply) => {
                drop(reply.send(registry.snapshots().filter(listed).cloned().collect()))
            }
            RootMsg::Snapshot(tag, reply) => drop(
                reply.send(snapshots.get(&tag).map(|(found, _)| found).filter(listed).cloned()),
            ),
            RootMsg::Sandboxes(reply) => {
                drop(reply.send(sandboxes.values().filter(claimed).cloned().collect()))
            }
            RootMsg::Sandbox(id, reply) => {
                drop(reply.send(sandboxes.get(&id).filter(claimed).cloned()))
            }
            RootMsg::Workspaces(reply) => drop(
                reply.send(workspaces.values().filter(|one| one.is_listed()).cloned().collect()),
            ),
            RootMsg::Reserve(naming, reply) => drop(reply.send(registry.reserve(naming))),
            RootMsg::Start(plan, count, reply) => drop(reply.send(registry.start(*plan, count))),
            RootMsg::Found(record, reply) => drop(reply.send(registry.found(*record))),
            RootMsg::Services(reply) => drop(reply.send(Arc::clone(&registry.nursery.services))),
            RootMsg::Link(reply) => drop(reply.send(registry.links.take(&registry.nursery))),
            RootMsg::Crash(pick) => registry.crash(pick),
            RootMsg::Detach => {
                registry.detaching = true;
                myself.stop(None);
            }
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
                registry.crashed(actor.get_id());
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
        let Services { store, spawner, ledger, .. } = &*registry.nursery.services;
        // No actor is restarted from now on, so nobody must wait for that.
        let snapshots: Vec<_> = std::mem::take(&mut registry.snapshots)
            .into_values()
            .map(|(snapshot, _)| snapshot)
            .collect();
        if !registry.detaching {
            join_all(registry.sandboxes.values().map(Sandbox::kill)).await;
        }
        join_all(registry.workspaces.values().map(Workspace::finish)).await;
        // A BRANCH that was acknowledged is finished. Its twin does not need the source.
        join_all(snapshots.iter().map(Snapshot::finish)).await;
        if registry.detaching {
            store.keep_all();
            ledger.keep_all(true);
            join_all(registry.sandboxes.values().map(Sandbox::detach)).await;
            // Until now, a source could pause for one that had been waiting.
            join_all(snapshots.iter().map(Snapshot::finish)).await;
        }
        spawner.stop().await;
        store.release();
        Ok(())
    }
}
