//! The handle to the root supervisor.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures_util::future::join_all;
use offshoot_image::Cache;
use ractor::ActorCell;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::{Semaphore, watch};

use super::tenants::Tenants;
use super::{Sandbox, Snapshot};
use crate::lifecycle::{Kind, SandboxRef, Status};
use crate::model::{
    Config, EndReason, Error, EventLog, Events, Result, SandboxFilter, SandboxId, Tag, lift,
};
use crate::records::TenantFolder;
use crate::root::{Root, RootMsg};
use crate::support::blocking;

/// Tests whether this host can run guests, by running guest code. It blocks for a moment.
pub fn check_kvm() -> Result<()> {
    offshoot_vmm::probe::check().map_err(|error| Error::NoKvm(error.to_string()))
}

/// Tests whether this host can jail a VMM. Where it cannot, every spawn fails.
pub fn check_jail() -> Result<()> {
    offshoot_vmm::jail::check().map_err(lift)
}

/// A home with its snapshots and sandboxes. Dropping the last clone ends the sandboxes that run.
#[derive(Debug, Clone)]
pub struct Runtime(Arc<Owner>);

#[derive(Debug)]
struct Owner {
    root: Root,
    cache: Cache,
    config: Config,
    events: EventLog,
    tenants: Tenants,
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.root.actor.stop(None);
    }
}

impl Runtime {
    /// Opens or creates the home, with its suspended sandboxes, and adopts those that a
    /// [lasting](Config::lasting) runtime left running there. A sandbox takes several descriptors, so
    /// this raises the process's soft limit to the hard one.
    pub async fn start(config: Config) -> Result<Self> {
        Self::start_under(config, None).await
    }

    /// Like [`Self::start`], with the root as a child of the caller's own actor. That is told when the
    /// runtime ends, and when it ends itself, so do the runtime and its sandboxes.
    pub async fn start_linked(config: Config, supervisor: ActorCell) -> Result<Self> {
        Self::start_under(config, Some(supervisor)).await
    }

    async fn start_under(config: Config, supervisor: Option<ActorCell>) -> Result<Self> {
        let most = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
        let home = config.home.clone();
        let root = Root::start(&config, supervisor).await?;
        let runtime = Self::new(root, config)?;
        match blocking(move || TenantFolder::list(&home)).await {
            Ok(names) => runtime.open_tenants(names).await,
            Err(error) => tracing::error!("no tenant is served: {error}"),
        }
        Ok(runtime)
    }

    pub(super) fn new(root: Root, config: Config) -> Result<Self> {
        let services = root.services()?;
        let scope = services.tenancy.as_ref().map(|_| format!("{:?}", config.home));
        let cache = Cache::new(config.cache.clone()).with_scope(scope.unwrap_or_default());
        let events = services.events.clone();
        Ok(Self(Arc::new(Owner { root, cache, config, events, tenants: Tenants::default() })))
    }

    /// What it was started with.
    pub fn config(&self) -> &Config {
        &self.0.config
    }

    /// All that happens from now on.
    pub fn subscribe(&self) -> Events {
        self.0.events.subscribe()
    }

    /// All that has happened since the event that has this [id](crate::EventRecord::id), and all that
    /// will. If some of it is no longer known, [`Event::Missed`](crate::Event::Missed) comes first.
    pub fn subscribe_after(&self, id: &str) -> Events {
        self.0.events.subscribe_after(id)
    }

    /// Why a sandbox that is not found has ended, if it is among this runtime's last 8192 to do so.
    pub fn end_reason(&self, id: &SandboxId) -> Option<EndReason> {
        self.0.events.end_reason(id)
    }

    /// How many BRANCHes and forks are waiting or being written.
    pub fn branches_in_flight(&self) -> usize {
        let most = self.config().max_branches.min(Semaphore::MAX_PERMITS);
        self.root().services().map_or(0, |services| most - services.branches.available_permits())
    }

    /// Returns when the runtime has shown that it answers, and that it has a thread for work on the disk.
    pub async fn ping(&self) -> Result<()> {
        self.root().ask(RootMsg::Services).await?;
        blocking(|| Ok(())).await
    }

    /// Crashes the snapshot, sandbox or link actor that `pick` chooses. It is for Offshoot's own tests.
    #[doc(hidden)]
    pub fn crash_an_actor(&self, pick: u64) {
        let _ = self.root().actor.cast(RootMsg::Crash(pick));
    }

    /// How many of its actors have crashed. It is for Offshoot's own tests.
    #[doc(hidden)]
    pub fn crashes(&self) -> u64 {
        self.root().services().map_or(0, |services| services.crashes.load(Ordering::SeqCst))
    }

    /// How many VMMs its pool has ready, and how many more it is going to make. It is for the metrics.
    #[doc(hidden)]
    pub fn pool_counts(&self) -> (usize, usize) {
        self.root()
            .services()
            .map_or((0, 0), |services| (services.vmms.ready(), services.vmms.missing()))
    }

    pub(super) fn root(&self) -> &Root {
        &self.0.root
    }

    pub(super) fn tenant_list(&self) -> &Tenants {
        &self.0.tenants
    }

    pub(super) fn cache(&self) -> &Cache {
        &self.0.cache
    }

    /// All snapshots, in the order of their tags.
    pub async fn snapshots(&self) -> Result<Vec<Snapshot>> {
        let all = self.root().ask(RootMsg::Snapshots).await?;
        Ok(all.into_iter().map(|snapshot| Snapshot::new(self.root(), snapshot)).collect())
    }

    /// The snapshot that has this tag.
    pub async fn snapshot(&self, tag: &Tag) -> Result<Snapshot> {
        Ok(Snapshot::new(self.root(), self.root().snapshot(tag).await?))
    }

    /// The sandboxes, in the order of their ids. Those that have failed are here too. Suspended
    /// workspaces and paused E2B sandboxes are not.
    pub async fn sandboxes(&self) -> Result<Vec<Sandbox>> {
        self.sandboxes_with(SandboxFilter::default()).await
    }

    /// Like [`Self::sandboxes`], with a filter.
    pub async fn sandboxes_with(&self, filter: SandboxFilter) -> Result<Vec<Sandbox>> {
        let found = self.root().ask(|reply| RootMsg::Sandboxes(filter, reply)).await?;
        Ok(Sandbox::all(self.root(), found))
    }

    /// Like [`Self::sandboxes`], with none left out.
    pub async fn all_sandboxes(&self) -> Result<Vec<Sandbox>> {
        self.sandboxes_with(SandboxFilter { includes_paused: true, ..Default::default() }).await
    }

    /// The sandbox that has this id.
    pub async fn sandbox(&self, id: &SandboxId) -> Result<Sandbox> {
        let found = self.root().ask(|reply| RootMsg::Sandbox(id.clone(), reply)).await?;
        let found = found.ok_or_else(|| Error::SandboxNotFound(id.clone()))?;
        Ok(Sandbox::new(self.root(), found))
    }

    /// Suspends the workspaces that run, ends every other sandbox that is not suspended, finishes the
    /// snapshots that are being written, and frees the home. A workspace that cannot be saved is left
    /// running if the runtime is [lasting](Config::lasting), and else is ended.
    pub async fn shutdown(&self) {
        let _ = self.end(true).await;
    }

    /// Like [`Self::shutdown`], but if a workspace cannot be saved, it ends nothing and the runtime
    /// serves on.
    pub async fn stop(&self) -> Result<()> {
        self.ensure_administrator("stop the daemon")?;
        let tenants = self.tenants();
        let serving =
            tenants.iter().map(|it| it.runtime()).filter(|it| it.root().services().is_ok());
        let suspended = join_all(serving.chain([self]).map(Self::suspend_workspaces)).await;
        let _stopping = suspended.into_iter().collect::<Result<Vec<_>>>()?;
        self.end(true).await
    }

    /// They stay so while the receiver lives.
    async fn suspend_workspaces(&self) -> Result<watch::Receiver<()>> {
        let suspend =
            async |workspace: &SandboxRef| match workspace.change(Kind::Suspend, None).await {
                Err(error) if workspace.status() == Status::Running => {
                    Err(workspace.profile().state_owner().cannot_save(&error))
                }
                _ => Ok(()),
            };
        // A workspace that woke after its suspend would need another, when it is too late to refuse.
        let stopping = self.root().services()?.stops.subscribe();
        let workspaces = self.root().ask(RootMsg::Workspaces).await?;
        // One that is waking still shows as suspended, so all are asked.
        join_all(workspaces.iter().map(suspend)).await.into_iter().collect::<Result<()>>()?;
        Ok(stopping)
    }

    /// Saves the workspaces, finishes the snapshots that are being written, frees the home, and leaves
    /// the sandboxes running for its next runtime.
    ///
    /// Unless this one is [lasting](Config::lasting), it is [`Self::shutdown`].
    pub async fn detach(&self) {
        let _ = self.end(!self.config().lasting).await;
    }

    /// Waits until the runtime has ended, by whichever of these calls.
    pub async fn stopped(&self) {
        let _ = self.root().actor.wait(None).await;
    }

    /// The tenants end first, so that [`Self::stopped`] waits for them too.
    pub(super) async fn end(&self, stops: bool) -> Result<()> {
        self.end_tenants(stops).await.and(self.end_own(stops).await)
    }

    pub(super) async fn end_own(&self, stops: bool) -> Result<()> {
        let result = self.root().ask(|reply| RootMsg::Shutdown { stops, reply }).await;
        self.stopped().await;
        // Without a reply, another call has ended it.
        result.unwrap_or(Ok(()))
    }
}
