//! The handle to the root supervisor.

use std::sync::Arc;

use futures_util::future::join_all;
use offshoot_folder::Allowed;
use offshoot_image::Cache;
use offshoot_store::Store;
use offshoot_vmm::client::Spawner;
use ractor::{Actor, ActorCell};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::{Semaphore, broadcast};

use crate::error::{Result, lift};
use crate::ledger::Ledger;
use crate::mail::blocking;
use crate::root::{Root, RootActor, RootMsg, Seed, Services};
use crate::sandbox::adopt;

use crate::{Config, Error, Event, Events, Sandbox, SandboxId, Snapshot, Tag, events};

/// Tests whether this host can run guests, by running guest code. It blocks for a moment.
pub fn check_kvm() -> Result<()> {
    offshoot_vmm::probe::check().map_err(|error| Error::NoKvm(error.to_string()))
}

/// Tests whether this host can jail a VMM. Where it cannot, every spawn fails.
pub fn check_jail() -> Result<()> {
    offshoot_vmm::jail::check().map_err(lift)
}

/// A home with its snapshots and sandboxes. Dropping the last clone ends the sandboxes.
#[derive(Debug, Clone)]
pub struct Runtime(Arc<Owner>);

#[derive(Debug)]
struct Owner {
    root: Root,
    cache: Cache,
    config: Config,
    events: broadcast::WeakSender<Event>,
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.root.actor.stop(None);
    }
}

impl Runtime {
    /// Opens or creates the home, and adopts the sandboxes that a [lasting](Config::lasting) runtime left
    /// there. A sandbox takes several descriptors, so this raises the process's soft limit to the hard one.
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
        let seed = open(&config).await?;
        let (allowed, branches, events) = (
            Arc::clone(&seed.allowed),
            Arc::clone(&seed.branches),
            seed.services.events.downgrade(),
        );
        let started = match supervisor {
            Some(supervisor) => Actor::spawn_linked(None, RootActor, seed, supervisor).await,
            None => Actor::spawn(None, RootActor, seed).await,
        };
        let root = Root { actor: started.map_err(|_| Error::ShutDown)?.0, allowed, branches };
        Ok(Self(Arc::new(Owner { root, cache: Cache::new(config.cache.clone()), config, events })))
    }

    /// What it was started with.
    pub fn config(&self) -> &Config {
        &self.0.config
    }

    /// All that happens from now on.
    pub fn subscribe(&self) -> Events {
        Events(self.0.events.upgrade().unwrap_or_else(|| broadcast::Sender::new(1)).subscribe())
    }

    /// How many BRANCHes and forks are waiting or being written.
    pub fn branches_in_flight(&self) -> usize {
        max_branches(self.config()) - self.0.root.branches.available_permits()
    }

    /// Crashes the snapshot, sandbox or link actor that `pick` chooses. It is for Offshoot's own tests.
    #[doc(hidden)]
    pub fn crash_an_actor(&self, pick: u64) {
        let _ = self.0.root.actor.cast(RootMsg::Crash(pick));
    }

    async fn rest_workspaces(&self, run_on: bool) {
        let workspaces = self.workspaces().await.unwrap_or_default();
        join_all(workspaces.iter().map(|workspace| workspace.rest(run_on))).await;
    }

    pub(crate) fn root(&self) -> &Root {
        &self.0.root
    }

    pub(crate) fn cache(&self) -> &Cache {
        &self.0.cache
    }

    /// All snapshots, in the order of their tags.
    pub async fn snapshots(&self) -> Result<Vec<Snapshot>> {
        self.0.root.ask(RootMsg::Snapshots).await
    }

    /// The snapshot that has this tag.
    pub async fn snapshot(&self, tag: &Tag) -> Result<Snapshot> {
        self.0.root.snapshot(tag).await
    }

    /// All sandboxes, in the order of their ids. Those that have failed are here until killed.
    pub async fn sandboxes(&self) -> Result<Vec<Sandbox>> {
        self.0.root.ask(RootMsg::Sandboxes).await
    }

    /// The sandbox that has this id.
    pub async fn sandbox(&self, id: &SandboxId) -> Result<Sandbox> {
        let found = self.0.root.ask(|reply| RootMsg::Sandbox(id.clone(), reply)).await?;
        found.ok_or_else(|| Error::SandboxNotFound(id.clone()))
    }

    /// Suspends the workspaces that run, ends every sandbox, finishes the snapshots that are being
    /// written, and frees the home.
    pub async fn shutdown(&self) {
        self.rest_workspaces(false).await;
        self.0.root.actor.stop(None);
        let _ = self.0.root.actor.wait(None).await;
    }

    /// Saves the workspaces, finishes the snapshots that are being written, frees the home, and leaves
    /// the sandboxes running for its next runtime.
    ///
    /// Unless this one is [lasting](Config::lasting), it is [`Self::shutdown`].
    pub async fn detach(&self) {
        if !self.config().lasting {
            return self.shutdown().await;
        }
        self.rest_workspaces(true).await;
        let _ = self.0.root.actor.cast(RootMsg::Detach);
        let _ = self.0.root.actor.wait(None).await;
    }
}

fn max_branches(config: &Config) -> usize {
    config.max_branches.min(Semaphore::MAX_PERMITS)
}

/// After an error, what an earlier runtime left running is as it was.
async fn open(config: &Config) -> Result<Seed> {
    let (home, lasting) = (config.home.clone(), config.lasting);
    let (mut store, snapshots, ledger) = blocking(move || {
        let (store, snapshots) = Store::open_unswept(&home.join("store")).map_err(lift)?;
        Ok((store, snapshots, Ledger::open(home.join("running"))?))
    })
    .await?;
    let allowed = Allowed::new(&config.allowed_paths, &[&config.home, &config.cache]);
    let allowed = Arc::new(allowed.map_err(lift)?);
    let (adoptees, unused) = adopt::find(&ledger, &mut store, &allowed).await?;
    let (store, workspaces) = blocking(move || {
        let store = store.sweep().map_err(lift)?;
        let workspaces = store.workspaces().inspect_err(|_| store.keep_all()).map_err(lift)?;
        Ok((store, workspaces))
    })
    .await?;
    ledger.keep_all(false);
    drop(unused);
    let spawner = Spawner::new(offshoot_payload::SPAWNER, lasting);
    let services = Services {
        store,
        spawner,
        ledger,
        lasting,
        events: broadcast::Sender::new(events::CAPACITY),
    };
    Ok(Seed {
        services: Arc::new(services),
        allowed,
        branches: Arc::new(Semaphore::new(max_branches(config))),
        max_sandboxes: config.max_sandboxes,
        snapshots,
        workspaces,
        adoptees,
    })
}
