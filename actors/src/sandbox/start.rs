//! Getting a guest ready to serve. A child is restored and refreshed here; an image is in `boot`.

use std::fs::File;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use offshoot_agent::protocol::{Refresh, Request, TscReading, WallClock};
use offshoot_store::Draft;
use offshoot_vmm::client::{self, Events, Launch, Vmm};
use offshoot_vmm::protocol::Started;
use rustix::rand::{GetRandomFlags, getrandom};
use tokio::sync::Semaphore;

use super::boot::{self, Blueprint};
use super::branch::Lineage;
use super::channel::Channel;
use super::mounts::{Bequest, Mounts};
use super::restart::Fallback;
use crate::access::Grant;
use crate::error::{Result, lift};
use crate::ledger::Filed;
use crate::mail::blocking;
use crate::root::{Nursery, Services};
use crate::snapshot::{Lease, lease};
use crate::{Error, Mount, Restart, SandboxId, Snapshot, SpawnOptions, Tag};

/// This only keeps a call from hanging. A starved emulated host must stay well inside it.
pub const RESTORE_LIMIT: Duration = Duration::from_secs(120);
/// How many of a batch start at once for each CPU. More only make each of them slower.
const STARTS_PER_CPU: usize = 2;
const SHOWN_CONSOLE_LINES: usize = 30;

pub enum Origin {
    Snapshot(Snapshot),
    Image(Arc<Blueprint>),
    /// Of a sandbox that is restarted, with the tag that it shows.
    Fallback(Tag, Fallback),
}

impl Origin {
    pub fn tag(&self) -> Tag {
        match self {
            Self::Snapshot(snapshot) => snapshot.tag(),
            Self::Fallback(tag, _) => tag.clone(),
            Self::Image(_) => "image".parse().expect("this is a valid tag"),
        }
    }
}

/// What the sandboxes of a batch have in common.
pub struct Plan {
    pub origin: Origin,
    pub options: SpawnOptions,
    pub grant: Grant,
    turns: Semaphore,
}

impl Plan {
    pub fn new(origin: Origin, options: SpawnOptions, grant: Grant) -> Self {
        static CPUS: LazyLock<usize> =
            LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
        Self { origin, options, grant, turns: Semaphore::new(STARTS_PER_CPU * *CPUS) }
    }

    pub(super) fn refresh(&self, started: Started, hostname: &str) -> Result<Request> {
        let at = Some(TscReading { ticks: started.tsc, khz: started.tsc_khz });
        Ok(Request::Refresh(Refresh {
            clock: WallClock { since_epoch: started.since_epoch, at },
            entropy: entropy()?,
            hostname: hostname.into(),
            reseed: self.options.reseed,
            env: self.options.env.clone().into_iter().collect(),
            online: self.grant.gate.is_some(),
            was_linked: started.was_linked,
            mounts: self.grant.access.mounts.iter().map(Mount::for_agent).collect(),
        }))
    }
}

/// A guest that is ready to serve.
pub struct Ready {
    pub vmm: Vmm,
    pub events: Events,
    pub socket: Option<Filed>,
    pub channel: Option<Channel>,
    pub lineage: Lineage,
    pub mounts: Mounts,
    pub fallback: Option<Fallback>,
}

pub async fn start(nursery: Nursery, plan: Arc<Plan>, id: SandboxId) -> Result<Ready> {
    match &plan.origin {
        Origin::Snapshot(snapshot) => {
            restore(&nursery.services, &plan, snapshot.lease(), &id).await
        }
        Origin::Fallback(_, fallback) => {
            let Fallback { contents, vcpus } = fallback.clone();
            let lease = blocking(move || lease::of(contents, vcpus, Bequest::default()));
            restore(&nursery.services, &plan, lease, &id).await
        }
        Origin::Image(blueprint) => boot::boot(&nursery.services, &plan, blueprint).await,
    }
}

pub async fn draft(services: &Arc<Services>) -> Result<(Draft, File)> {
    let services = Arc::clone(services);
    blocking(move || services.store.draft().map_err(lift)).await
}

async fn restore(
    services: &Arc<Services>,
    plan: &Plan,
    lease: impl Future<Output = Result<Lease>>,
    id: &SandboxId,
) -> Result<Ready> {
    // In a fork, the lease comes only when the twin has written. The VMM is made meanwhile.
    let (lease, (_turn, forked, (private_disk, file), socket)) = tokio::try_join!(lease, async {
        let turn = plan.turns.acquire().await;
        let (forked, maker) = (services.spawner.fork().await.map_err(lift)?, Arc::clone(services));
        let (disk, socket) = blocking(move || {
            let disk = maker.store.draft().map_err(lift)?;
            Ok((disk, maker.lasting.then(|| maker.ledger.listen()).transpose()?))
        })
        .await?;
        Ok((turn, forked, disk, socket))
    })?;
    let ((socket, listener), tag, limits) =
        (socket.unzip(), plan.origin.tag(), plan.options.limits());
    let origin = client::Origin::Restore { saved: &lease.contents.machine, watched: Vec::new() };
    let launch = Launch {
        origin,
        memory: &lease.memory,
        disk: &lease.disk,
        private_disk: file,
        listener,
        limits,
    };
    let launched = tokio::time::timeout(RESTORE_LIMIT, forked.launch(launch)).await;
    let launched = launched.map_err(|_| Error::Guest("a VMM did not start in time".into()))?;
    let (vmm, events, started) = launched.map_err(lift)?;

    // Nothing else can reach the child before this has succeeded.
    let mut channel = Channel::open(&vmm)?;
    let request = plan.refresh(started, id.as_str())?;
    if let Err(why) = channel.carry_out(&request, RESTORE_LIMIT).await {
        return Err(failure(
            &vmm,
            &format!("cannot refresh a child of {tag}: {}", cause(&vmm, events, why).await),
        )
        .await);
    }
    let (memory, disk) = (lease.contents.memory.clone(), lease.contents.disk.clone());
    let lineage = Lineage::new(memory, disk, private_disk, lease.vcpus, Some(tag));
    let mounts = Mounts::attach(&vmm, &plan.grant, &lease.open_files).await?;
    let restarts = plan.options.restart == Restart::OnFailure;
    let fallback =
        restarts.then(|| Fallback { contents: lease.contents.clone(), vcpus: lease.vcpus });
    Ok(Ready { vmm, events, socket, channel: Some(channel), lineage, mounts, fallback })
}

/// What the VMM said if it stopped by itself, such as at a limit, and else `seen`.
async fn cause(vmm: &Vmm, mut events: Events, seen: String) -> String {
    vmm.kill().await;
    events.last_words().await.unwrap_or(seen)
}

pub fn entropy() -> Result<[u8; 32]> {
    let mut entropy = [0; 32];
    getrandom(&mut entropy, GetRandomFlags::empty())
        .map_err(|error| Error::Guest(format!("cannot get entropy for a child: {error}")))?;
    Ok(entropy)
}

/// Ends the guest, and gives an error with the end of its console.
pub async fn failure(vmm: &Vmm, what: &str) -> Error {
    vmm.kill().await;
    Error::Guest(format!("{what}\n{}", console_end(&vmm.console().read().unwrap_or_default())))
}

pub fn console_end(console: &[u8]) -> String {
    let console = String::from_utf8_lossy(console);
    let lines: Vec<_> = console.lines().collect();
    format!(
        "The guest's console:\n{}",
        lines[lines.len().saturating_sub(SHOWN_CONSOLE_LINES)..].join("\n")
    )
}
