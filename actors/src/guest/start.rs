//! Getting a guest ready to serve. A child is restored and refreshed here; an image is in `boot`.

use std::fs::File;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, SystemTime};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use offshoot_agent::protocol::{Refresh, Request, TscReading, WallClock};
use offshoot_store::{Draft, PAGE};
use offshoot_vmm::VmmError;
use offshoot_vmm::client::{Events, Launch, Loaded, Vmm};
use offshoot_vmm::protocol::Started;
use offshoot_vmm::working_set::Pages;
use rustix::rand::{GetRandomFlags, getrandom};
use tokio::sync::Semaphore;

use super::{
    Ancestors, BootFiles, Channel, Lease, Mounts, NodeFence, OpenedAccess, Services, Share,
    StartPoint, Tenancy, boot, secrets,
};
use crate::model::{Access, Egress, Error, Mount, Result, SandboxId, SpawnOptions, Tag, lift};
use crate::records::SocketFile;
use crate::support::blocking;

/// This only keeps a call from hanging. A starved emulated host must stay well inside it.
pub const RESTORE_LIMIT: Duration = Duration::from_secs(120);
/// How many of a batch start at once for each CPU. More only make each of them slower.
pub(super) const STARTS_PER_CPU: usize = 2;
const SHOWN_CONSOLE_LINES: usize = 30;

pub(super) static CPUS: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));

/// What a guest starts from.
#[derive(Clone)]
pub enum Origin {
    /// A saved guest, and the tag that its children show. All of them wait for the one lease.
    Lease(Tag, Shared<BoxFuture<'static, Result<Lease>>>),
    Image(Arc<BootFiles>),
}

impl Origin {
    pub fn new(tag: Tag, lease: impl Future<Output = Result<Lease>> + Send + 'static) -> Self {
        Self::Lease(tag, lease.boxed().shared())
    }

    pub fn tag(&self) -> Tag {
        match self {
            Self::Lease(tag, _) => tag.clone(),
            Self::Image(_) => "image".parse().expect("this is a valid tag"),
        }
    }
}

/// How guests start. Those of a batch share one plan.
pub struct Plan {
    pub origin: Origin,
    pub options: SpawnOptions,
    pub access: OpenedAccess,
    /// How many guests start from it.
    pub count: usize,
    /// The RAM of a guest that ends once its successor runs.
    pub replaced_mib: u64,
    /// Of a tenant's quota. The first guest to learn its size takes the shares of all.
    memory: Mutex<Option<Result<Vec<Share>>>>,
    turns: Semaphore,
}

impl Plan {
    pub fn new(origin: Origin, options: SpawnOptions, access: OpenedAccess) -> Self {
        let (memory, turns) = (Mutex::new(None), Semaphore::new(STARTS_PER_CPU * *CPUS));
        Self { origin, options, access, count: 1, replaced_mib: 0, memory, turns }
    }

    fn take_memory(&self, tenancy: &Tenancy, mib: u64) -> Result<Option<Share>> {
        let mut memory = self.memory.lock().unwrap();
        // A workspace's plan may be tried again.
        memory.take_if(|taken| taken.as_ref().is_ok_and(Vec::is_empty));
        let take = || tenancy.take_memory(self.count, mib, self.replaced_mib);
        memory.get_or_insert_with(take).as_mut().map(Vec::pop).map_err(|error| error.clone())
    }

    /// Those that the spawn names. A guest that inherits its secrets has all that they need.
    fn new_secrets(&self) -> &[String] {
        self.options.secrets.as_deref().unwrap_or_default()
    }

    pub(super) fn refresh(&self, started: Started, hostname: &str) -> Result<Request> {
        let at = Some(TscReading { ticks: started.tsc, khz: started.tsc_khz });
        Ok(Request::Refresh(Refresh {
            clock: WallClock { since_epoch: started.since_epoch, at },
            entropy: entropy()?,
            hostname: hostname.into(),
            reseed: self.options.reseed,
            env: secrets::variables(self.new_secrets()).chain(self.options.env.clone()).collect(),
            online: self.access.gate.is_some(),
            was_linked: started.was_linked,
            mounts: self.access.access.mounts.iter().map(Mount::for_agent).collect(),
        }))
    }
}

/// A refresh that gives a running guest these routes and mounts, and leaves its programs alone.
pub fn refresh_in_place(id: &SandboxId, access: &Access) -> Result<Refresh> {
    let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    Ok(Refresh {
        clock: WallClock { since_epoch, at: None },
        entropy: entropy()?,
        hostname: id.to_string(),
        reseed: false,
        env: Vec::new(),
        online: access.egress != Egress::None,
        was_linked: false,
        mounts: access.mounts.iter().map(Mount::for_agent).collect(),
    })
}

/// A guest that is ready to serve.
pub struct ReadyGuest {
    pub vmm: Vmm,
    pub events: Events,
    /// Where its VMM waits for the next runtime.
    pub socket: Option<SocketFile>,
    pub channel: Option<Channel>,
    pub mounts: Mounts,
    /// The layers that it stands on. Only a guest that was restored just now has the machine too.
    pub point: StartPoint,
    pub private_disk: Draft,
    /// Those of a sandbox that starts here.
    pub ancestors: Ancestors,
    /// The snapshot that its first BRANCH descends from. An image has none.
    pub parent: Option<Tag>,
    /// Its RAM in its tenant's quota. A guest that is adopted has not been counted yet.
    pub memory_share: Option<Share>,
}

pub async fn start(services: &Arc<Services>, plan: &Plan, id: &SandboxId) -> Result<ReadyGuest> {
    let Some(tenancy) = &services.tenancy else { return start_uncounted(services, plan, id).await };
    let mib = match &plan.origin {
        Origin::Lease(_, lease) => (lease.clone().await?.shape().pages * PAGE) >> 20,
        Origin::Image(files) => files.memory_mib.into(),
    };
    let memory_share = plan.take_memory(tenancy, mib)?;
    // A fork's lease may wait for its source to start, so the turn is taken only now.
    let _turn = tenancy.starts.acquire().await;
    Ok(ReadyGuest { memory_share, ..start_uncounted(services, plan, id).await? })
}

async fn start_uncounted(
    services: &Arc<Services>,
    plan: &Plan,
    id: &SandboxId,
) -> Result<ReadyGuest> {
    match &plan.origin {
        Origin::Lease(_, lease) => restore(services, plan, lease.clone(), id).await,
        Origin::Image(files) => boot::boot(services, plan, files).await,
    }
}

pub async fn draft(services: &Arc<Services>) -> Result<(Draft, File)> {
    let services = Arc::clone(services);
    blocking(move || services.store.draft().map_err(lift)).await
}

/// A guest that runs, and has not been refreshed.
struct Launched {
    vmm: Vmm,
    events: Events,
    started: Started,
    private_disk: Draft,
    socket: Option<SocketFile>,
}

/// Makes the guest's files while its VMM is loaded, and then runs it.
async fn launch(
    services: &Arc<Services>,
    options: &SpawnOptions,
    loaded: impl Future<Output = Result<Loaded>>,
) -> Result<Launched> {
    let maker = Arc::clone(services);
    let files = blocking(move || {
        let disk = maker.store.draft().map_err(lift)?;
        Ok((disk, maker.lasting.then(|| maker.records.sockets.listen()).transpose()?))
    });
    let (((private_disk, file), socket), loaded) = tokio::try_join!(files, loaded)?;
    let (socket, listener) = socket.unzip();
    let (limits, huge_pages) = (options.limits(), options.huge_pages);
    let fence = services.fence_for(options).map(NodeFence::open_for_vmm).transpose()?;
    let launch = Launch { private_disk: file, listener, limits, huge_pages, fence };
    let (vmm, events, started) = in_time(loaded.run(launch)).await?;
    Ok(Launched { vmm, events, started, private_disk, socket })
}

/// Runs the guest in a VMM of the pool's, or else in a new one.
async fn launch_anywhere(
    services: &Arc<Services>,
    options: &SpawnOptions,
    lease: impl Future<Output = Result<Lease>>,
) -> Result<(Lease, Launched)> {
    let Services { spawner, vmms, .. } = &**services;
    // In a fork or a wake, the lease takes a while. A new VMM creates its VM meanwhile.
    let forked = if vmms.ready() == 0 { Some(spawner.fork().await.map_err(lift)?) } else { None };
    let lease = lease.await?;
    // One of the pool's may have been killed while it waited. Any other trouble comes again below.
    if let Some(loaded) = vmms.take(&lease).await {
        match launch(services, options, async { Ok(loaded) }).await {
            Ok(launched) => return Ok((lease, launched)),
            Err(error) => tracing::info!("a VMM of the pool's is replaced by a new one: {error}"),
        }
    }
    let loaded = in_time(async {
        let forked = if let Some(forked) = forked { forked } else { spawner.fork().await? };
        lease.load_into(forked.build(lease.shape()).await?, Pages::new()).await
    });
    launch(services, options, loaded).await.map(|launched| (lease, launched))
}

async fn restore(
    services: &Arc<Services>,
    plan: &Plan,
    lease: impl Future<Output = Result<Lease>>,
    id: &SandboxId,
) -> Result<ReadyGuest> {
    let _turn = plan.turns.acquire().await;
    let _starting = services.vmms.begin_start();
    let (lease, launched) = launch_anywhere(services, &plan.options, lease).await?;
    let Launched { vmm, events, started, private_disk, socket } = launched;
    let (tag, point) = (plan.origin.tag(), lease.point.clone());

    // Nothing else can reach the child before this has succeeded.
    let mut channel = Channel::open(&vmm, point.agent_protocol)?;
    let request = plan.refresh(started, id.as_str())?;
    if let Err(why) = channel.carry_out(&request, RESTORE_LIMIT).await {
        let cause = cause(&vmm, events, why).await;
        return Err(failure(&vmm, &format!("cannot refresh a child of {tag}: {cause}")).await);
    }
    if let Err(error) = secrets::check(services, plan.new_secrets(), &mut channel, &tag).await {
        vmm.kill().await;
        return Err(error);
    }
    let mounts =
        Mounts::attach(&vmm, point.agent_protocol, &plan.access, &lease.open_files).await?;
    let (channel, parent) = (Some(channel), Some(tag));
    Ok(ReadyGuest {
        vmm,
        events,
        socket,
        channel,
        mounts,
        point,
        private_disk,
        ancestors: lease.ancestors.clone(),
        parent,
        memory_share: None,
    })
}

/// Bounds a step of a VMM's start.
pub async fn in_time<T>(step: impl Future<Output = Result<T, VmmError>>) -> Result<T> {
    let done = tokio::time::timeout(RESTORE_LIMIT, step).await;
    done.map_err(|_| Error::Guest("a VMM did not start in time".into()))?.map_err(lift)
}

/// What the VMM said if it stopped by itself, such as at a limit, and else `seen`.
async fn cause(vmm: &Vmm, mut events: Events, seen: String) -> String {
    vmm.kill().await;
    events.last_words().await.unwrap_or(seen)
}

fn entropy() -> Result<[u8; 32]> {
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
