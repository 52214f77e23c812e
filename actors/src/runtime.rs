//! The handle to the root supervisor.

use std::sync::Arc;

use offshoot_agent::protocol::{Interpreter, Warm};
use offshoot_folder::Allowed;
use offshoot_image::{Cache, Image, Role};
use offshoot_store::Store;
use offshoot_vmm::client::Spawner;
use ractor::Actor;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::access::{Access, Grant};
use crate::error::{Result, lift};
use crate::mail::blocking;
use crate::root::{Root, RootActor, RootMsg, Services};
use crate::sandbox::{Blueprint, Origin, Plan};
use crate::snapshot::Naming;
use crate::{Config, Error, Recipe, Sandbox, SandboxId, Snapshot, SpawnOptions, Tag};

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
        let (store, listed) = blocking(move || Store::open(&dir).map_err(lift)).await?;
        let allowed = Allowed::new(&config.allowed_paths, &[&config.home, &config.cache]);
        let allowed = Arc::new(allowed.map_err(lift)?);
        let services =
            Services { store, spawner: Arc::new(Spawner::new(offshoot_payload::SPAWNER)) };
        let started =
            Actor::spawn(None, RootActor, (Arc::new(services), Arc::clone(&allowed), listed)).await;
        let (actor, _) = started.map_err(|_| Error::ShutDown)?;
        Ok(Self(Arc::new(Owner { root: Root { actor, allowed }, cache: Cache::new(config.cache) })))
    }

    /// Builds a recipe's image if the cache lacks it, boots it, and saves the warm guest as `tag`.
    pub async fn build(&self, recipe: &Recipe, tag: Tag) -> Result<Snapshot> {
        let Owner { root, cache } = &*self.0;
        let (reservation, snapshot) = root.reserve(Naming::Awaited(tag)).await?;
        let (recipe, cache) = (recipe.0.clone(), cache.clone());
        let prepared = blocking(move || {
            check_kvm()?;
            let image =
                Image::prepare(&recipe, &cache, &|step| tracing::info!("{step}")).map_err(lift)?;
            let open = |path: &std::path::Path| {
                std::fs::File::open(path).map_err(|error| {
                    Error::Build(format!("cannot open {}: {error}", path.display()))
                })
            };
            let blueprint = Blueprint {
                kernel: open(&image.kernel.elf())?,
                initramfs: image
                    .kernel
                    .initramfs(Role::Guest, &[("init", offshoot_payload::AGENT)])
                    .map_err(lift)?,
                root: open(&image.root)?,
                vcpus: recipe.vcpus(),
                memory_mib: recipe.memory_mib(),
            };
            let interpreter = recipe
                .interpreter()
                .map(|(language, code)| Interpreter { language, warm_up: code.into() });
            Ok((
                blueprint,
                Warm { env: image.env, interpreter, cwd: image.workdir, user: image.user },
            ))
        });
        let (blueprint, warm) = prepared.await?;
        let grant = Grant::open(Access::default(), &root.allowed, None).await?;
        let plan = Plan::new(Origin::Image(Arc::new(blueprint)), SpawnOptions::default(), grant);
        let booted = root.start_sandboxes(plan, 1).await?;
        let saved = async {
            booted.first().warm(warm).await?;
            booted.first().capture_into(reservation);
            snapshot.ready().await
        };
        let saved = saved.await;
        booted.discard().await;
        saved.map(|()| snapshot)
    }

    /// All snapshots, in the order of their tags.
    pub async fn snapshots(&self) -> Result<Vec<Snapshot>> {
        self.0.root.ask(RootMsg::Snapshots).await
    }

    /// The snapshot that has this tag.
    pub async fn snapshot(&self, tag: &Tag) -> Result<Snapshot> {
        let found = self.0.root.ask(|reply| RootMsg::Snapshot(tag.clone(), reply)).await?;
        found.ok_or_else(|| Error::SnapshotNotFound(tag.clone()))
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

    /// Ends every sandbox, finishes the snapshots that are being written, and frees the home.
    pub async fn shutdown(&self) {
        self.0.root.actor.stop(None);
        let _ = self.0.root.actor.wait(None).await;
    }
}
