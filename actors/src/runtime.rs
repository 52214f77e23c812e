//! The handle to the root supervisor.

use std::sync::Arc;

use futures_util::future::join_all;
use offshoot_folder::Allowed;
use offshoot_image::Cache;
use offshoot_store::Store;
use offshoot_vmm::client::Spawner;
use ractor::Actor;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::error::{Result, lift};
use crate::mail::blocking;
use crate::root::{Root, RootActor, RootMsg, Seed, Services};

use crate::{Config, Error, Sandbox, SandboxId, Snapshot, Tag, Workspace};

/// Tests whether this host can run guests, by running guest code. It blocks for a moment.
pub fn check_kvm() -> Result<()> {
    offshoot_vmm::probe::check().map_err(|error| Error::NoKvm(error.to_string()))
}

/// A home with its snapshots and sandboxes. Dropping the last clone ends the sandboxes.
#[derive(Debug, Clone)]
pub struct Runtime(Arc<Owner>);

#[derive(Debug)]
struct Owner {
    root: Root,
    cache: Cache,
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.root.actor.stop(None);
    }
}

impl Runtime {
    /// Opens or creates the home. A sandbox takes four descriptors, so this raises the process's
    /// soft limit on them to the hard one.
    pub async fn start(config: Config) -> Result<Self> {
        let most = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });

        let dir = config.home.join("store");
        let (store, snapshots, workspaces) = blocking(move || {
            let (store, snapshots) = Store::open(&dir).map_err(lift)?;
            let workspaces = store.workspaces().map_err(lift)?;
            Ok((store, snapshots, workspaces))
        })
        .await?;
        let allowed = Allowed::new(&config.allowed_paths, &[&config.home, &config.cache]);
        let allowed = Arc::new(allowed.map_err(lift)?);
        let services =
            Services { store, spawner: Arc::new(Spawner::new(offshoot_payload::SPAWNER)) };
        let seed = Seed {
            services: Arc::new(services),
            allowed: Arc::clone(&allowed),
            snapshots,
            workspaces,
        };
        let started = Actor::spawn(None, RootActor, seed).await;
        let (actor, _) = started.map_err(|_| Error::ShutDown)?;
        Ok(Self(Arc::new(Owner { root: Root { actor, allowed }, cache: Cache::new(config.cache) })))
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
        join_all(self.workspaces().await.unwrap_or_default().iter().map(Workspace::rest)).await;
        self.0.root.actor.stop(None);
        let _ = self.0.root.actor.wait(None).await;
    }
}
