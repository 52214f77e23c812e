//! The root's actor: its messages, the crashes of its children, and its shutdown.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::join_all;
use offshoot_vmm::client::{Spawner, SpawnerOptions};
use ractor::{Actor, ActorProcessingErr, ActorRef, SupervisionEvent};
use tokio::sync::{Semaphore, watch};

use super::open::OpenHome;
use super::sandboxes::Sandboxes;
use super::shared::Shared;
use super::snapshots::Snapshots;
use super::{Batch, BatchRequest, RootMsg};
use crate::guest::{Admission, LinkPool, Services, VmmPool};
use crate::lifecycle::{Kind, Notice, SandboxMsg, SandboxRef};
use crate::model::{Error, EventLog, Result, Tag, WorkspaceName};
use crate::snapshot::{Destination, InitialState, SnapshotRef};
use crate::support::{Reply, Supervisor};

/// Further diffs and merges wait for their turn.
const MAX_COMPARISONS: usize = 4;

/// How long a shutdown waits for snapshots and workspaces to be written.
const SHUTDOWN_LIMIT: Duration = Duration::from_secs(600);

pub struct RootActor;

pub struct RootState {
    services: Arc<Services>,
    sandboxes: Sandboxes,
    snapshots: Snapshots,
    /// Only a tenant's root has these. A tag of its own hides a shared one.
    shared: Option<Shared>,
    /// Whether the sandboxes end with it, and who waits to hear how that went.
    stops: bool,
    shutdown_reply: Option<Reply<Result<()>>>,
}

impl RootState {
    fn new(myself: &ActorRef<RootMsg>, home: OpenHome) -> Self {
        let OpenHome {
            tenanted,
            config,
            store,
            records,
            vault,
            allowed,
            fence,
            snapshots,
            sandboxes,
        } = home;
        let supervisor = Supervisor::new(myself.get_cell());
        let options = SpawnerOptions {
            home: config.home.clone(),
            lasting: config.lasting,
            max_vmms: config.max_sandboxes.saturating_add(config.pool_size + 2 * MAX_COMPARISONS),
            requires_walls: config.require_walls,
        };
        let spawner = Arc::new(Spawner::new(offshoot_payload::SPAWNER, options));
        let (tenancy, administrator) = tenanted.map(|it| (it.tenancy, it.administrator)).unzip();
        let admission = administrator.as_ref().map(|host| Arc::clone(&host.admission));
        let services = Arc::new(Services {
            links: LinkPool::new(supervisor.clone(), tenancy.is_some()),
            tenancy,
            shared: watch::Sender::default(),
            vmms: VmmPool::new(Arc::clone(&spawner), config.pool_size),
            spawner,
            admission: admission.unwrap_or_else(|| Admission::new(config.max_sandboxes)),
            branches: Arc::new(Semaphore::new(config.max_branches.min(Semaphore::MAX_PERMITS))),
            comparisons: Arc::new(Semaphore::new(MAX_COMPARISONS)),
            lasting: config.lasting,
            default_ttl: config.default_ttl,
            events: EventLog::new(),
            writes: watch::Sender::new(()),
            stops: watch::Sender::new(()),
            is_leaving: false.into(),
            crashes: 0.into(),
            fence,
            supervisor,
            store,
            received: Default::default(),
            records,
            vault,
            host_allowed: allowed,
        });
        let (for_sandboxes, for_snapshots) = (myself.clone(), myself.clone());
        let notify = move |notice| drop(for_sandboxes.cast(RootMsg::SandboxNotice(notice)));
        let released = move |tag| drop(for_snapshots.cast(RootMsg::TagReleased(tag)));
        let mut state = Self {
            sandboxes: Sandboxes::new(&services, Arc::new(notify)),
            snapshots: Snapshots::new(&services, Arc::new(released)),
            shared: administrator
                .map(|host| Shared::new(&services, host.shared.subscribe(), myself.clone())),
            services,
            stops: true,
            shutdown_reply: None,
        };
        for (tag, found) in snapshots {
            state.snapshots.add(tag, InitialState::Stored(found.map(Arc::new)));
        }
        for initial in sandboxes {
            state.sandboxes.add(initial);
        }
        state
    }

    async fn find_snapshot(&mut self, tag: &Tag) -> Option<SnapshotRef> {
        self.catch_up().await;
        self.snapshots.get(tag).or_else(|| self.shared.as_ref()?.get(tag)).cloned()
    }

    async fn list_snapshots(&mut self) -> Vec<SnapshotRef> {
        self.catch_up().await;
        let shared = self.shared.iter().flat_map(Shared::all);
        let shared = shared.filter(|shared| self.snapshots.get(&shared.tag()).is_none());
        let mut all: Vec<_> = self.snapshots.all().chain(shared).cloned().collect();
        if self.shared.is_some() {
            all.sort_by_cached_key(SnapshotRef::tag);
        }
        all
    }

    async fn catch_up(&mut self) {
        if let Some(shared) = &mut self.shared {
            shared.catch_up().await;
        }
    }

    fn claim_tag(&mut self, tag: Tag, replace: bool) -> Result<Destination> {
        let owner = match self.snapshots.holder(&tag) {
            Some(holder) => holder.owner(),
            None => self.sandboxes.owner_of(&tag),
        };
        match owner {
            Some(owner) => Err(owner.refusal(tag)),
            None => self.snapshots.claim(tag, replace),
        }
    }

    fn start(&mut self, request: &BatchRequest) -> Result<Batch> {
        if let Some(name) = &request.workspace {
            let tag = WorkspaceName::state_tag(name);
            if self.snapshots.holder(&tag).is_some_and(|holder| holder.owner().is_none()) {
                return Err(Error::InvalidInput(format!(
                    "workspace {name} saves to the tag {tag}, which another snapshot has; use another name, or give that snapshot another tag"
                )));
            }
        }
        self.sandboxes.start(request)
    }

    /// Crashes a snapshot's actor, a sandbox's, or that of a sandbox's link.
    fn crash(&self, pick: u64) {
        let snapshots: Vec<_> = self.snapshots.all().collect();
        let sandboxes: Vec<_> = self.sandboxes.all().collect();
        let Some(index) = (pick as usize).checked_rem(snapshots.len() + 2 * sandboxes.len()) else {
            return;
        };
        match index.checked_sub(snapshots.len()) {
            None => snapshots[index].crash(),
            Some(index) if index % 2 == 0 => sandboxes[index / 2].mailbox.crash(),
            Some(index) => sandboxes[index / 2].mailbox.send(SandboxMsg::CrashLink),
        }
    }

    /// Returns the first error of a workspace that could not be saved. Its guest is left running, if
    /// it can outlast this process.
    async fn leave_sandboxes(&self) -> Result<()> {
        let (stops, writes) = (self.stops, &self.services.writes);
        if !stops {
            // Each source then hears how its BRANCH has ended, and can restart from there.
            writes.closed().await;
        }
        let leave =
            async |sandbox: &SandboxRef| match sandbox.change(Kind::Leave { stops }, None).await {
                Ok(_) | Err(Error::SandboxNotFound(_)) => Ok(()),
                // Its creation fails, so nothing of it has been acknowledged.
                Err(_) if !sandbox.view.borrow().is_claimed => Ok(()),
                Err(error) => Err(sandbox.profile().state_owner().cannot_save(&error)),
            };
        let left = join_all(self.sandboxes.all().map(leave)).await;
        // A BRANCH that was acknowledged is finished. Its twin does not need the source.
        writes.closed().await;
        left.into_iter().collect()
    }

    async fn shut_down(&self) -> Result<()> {
        let Services { store, records, spawner, vmms, links, .. } = &*self.services;
        vmms.close().await;
        let overdue =
            || Error::Storage(format!("the writes did not end within {SHUTDOWN_LIMIT:?}"));
        let left = tokio::time::timeout(SHUTDOWN_LIMIT, self.leave_sandboxes()).await;
        let left = left.unwrap_or_else(|_| Err(overdue()));
        if !self.stops || left.is_err() {
            store.keep_all();
            records.sockets.keep_all(true);
        }
        self.sandboxes.all().for_each(|sandbox| sandbox.mailbox.close());
        links.close();
        spawner.stop().await;
        store.release();
        left
    }
}

impl Drop for RootState {
    fn drop(&mut self) {
        self.sandboxes.all().for_each(|sandbox| sandbox.mailbox.close());
        self.services.links.close();
        self.services.vmms.abandon();
        self.services.store.release();
        self.services.events.end();
    }
}

impl Actor for RootActor {
    type Msg = RootMsg;
    type State = RootState;
    type Arguments = OpenHome;

    async fn pre_start(
        &self,
        myself: ActorRef<RootMsg>,
        home: OpenHome,
    ) -> Result<RootState, ActorProcessingErr> {
        Ok(RootState::new(&myself, home))
    }

    async fn handle(
        &self,
        myself: ActorRef<RootMsg>,
        message: RootMsg,
        state: &mut RootState,
    ) -> Result<(), ActorProcessingErr> {
        let RootState { sandboxes, snapshots, .. } = state;
        match message {
            RootMsg::Snapshots(reply) => drop(reply.send(state.list_snapshots().await)),
            RootMsg::Snapshot(tag, reply) => drop(reply.send(state.find_snapshot(&tag).await)),
            RootMsg::ClaimTag { tag, replace, reply } => {
                drop(reply.send(state.claim_tag(tag, replace)))
            }
            RootMsg::Sandboxes(filter, reply) => drop(reply.send(sandboxes.list(&filter))),
            RootMsg::EverySandbox(reply) => drop(reply.send(sandboxes.all().cloned().collect())),
            RootMsg::Sandbox(id, reply) => drop(reply.send(sandboxes.get(&id))),
            RootMsg::Workspaces(reply) => drop(reply.send(sandboxes.workspaces())),
            RootMsg::Workspace(name, reply) => drop(reply.send(sandboxes.workspace(&name))),
            RootMsg::Start(request, reply) => drop(reply.send(state.start(&request))),
            RootMsg::Arrive(moved, reply) => drop(reply.send(sandboxes.take_in(moved))),
            RootMsg::HeldSandbox(id, reply) => drop(reply.send(sandboxes.held(&id))),
            RootMsg::Services(reply) => drop(reply.send(Arc::clone(&state.services))),
            RootMsg::Shutdown { stops, reply } => {
                state.stops = stops;
                state.shutdown_reply = Some(reply);
                myself.stop(None);
            }
            RootMsg::Crash(pick) => state.crash(pick),
            RootMsg::SandboxNotice(Notice::Failed(id)) => sandboxes.note_failure(id),
            RootMsg::SandboxNotice(Notice::Ended(id)) => sandboxes.remove(&id),
            RootMsg::SandboxNotice(Notice::StateTag(tag, owner, published)) => {
                snapshots.name_state(tag, owner, published)
            }
            RootMsg::TagReleased(tag) => snapshots.note_release(tag),
            RootMsg::SharedChanged => state.catch_up().await,
        }
        Ok(())
    }

    /// A mailbox starts its own actor's successor, so only the links are left to the root.
    async fn handle_supervisor_evt(
        &self,
        _: ActorRef<RootMsg>,
        event: SupervisionEvent,
        state: &mut RootState,
    ) -> Result<(), ActorProcessingErr> {
        if let SupervisionEvent::ActorFailed(_, error) = &event {
            tracing::error!(%error, "an actor crashed");
            state.services.crashes.fetch_add(1, Ordering::SeqCst);
        }
        if let SupervisionEvent::ActorFailed(actor, _)
        | SupervisionEvent::ActorTerminated(actor, ..) = event
        {
            state.services.links.replace(actor.get_id());
        }
        Ok(())
    }

    async fn post_stop(
        &self,
        _: ActorRef<RootMsg>,
        state: &mut RootState,
    ) -> Result<(), ActorProcessingErr> {
        let result = state.shut_down().await;
        if let Err(error) = &result {
            tracing::error!("{error}");
        }
        state.services.events.end();
        state.shutdown_reply.take().map(|reply| reply.send(result));
        Ok(())
    }
}
