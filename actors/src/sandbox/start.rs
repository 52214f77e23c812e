//! Getting a guest ready to serve: restoring and refreshing a child, or booting and warming an image.

use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use offshoot_agent::protocol::{
    self, Eval, Exec, READY_PORT, Refresh, Reply, Request, TscReading, WallClock, Warm,
};
use offshoot_image::{Image, Recipe, Role};
use offshoot_store::{Draft, PAGE, Stack};
use offshoot_vmm::client::{self, Events, Launch, Vmm};
use offshoot_vmm::protocol::{Event, Started};
use rustix::rand::{GetRandomFlags, getrandom};
use tokio::sync::Semaphore;

use super::channel::Channel;
use crate::error::{Result, lift};
use crate::mail::blocking;
use crate::root::Services;
use crate::{Error, SandboxId, Snapshot, SpawnOptions, Tag};

/// These only keep a call from hanging. A starved emulated host must stay well inside them.
const RESTORE_LIMIT: Duration = Duration::from_secs(120);
const BOOT_LIMIT: Duration = Duration::from_secs(300);
const WARM_UP_LIMIT: Duration = Duration::from_secs(600);
const SHOWN_CONSOLE_LINES: usize = 30;

const CMDLINE: &str = concat!(
    "console=ttyS0 8250.nr_uarts=1 loglevel=3 pci=off no_timer_check tsc=reliable cryptomgr.notests ",
    // A reboot or a panic becomes a triple fault, which ends the VMM.
    "reboot=t panic=-1 ",
    // Each of these would wake hundreds of idle children every second or two.
    "nowatchdog psi=0 sysctl.vm.compaction_proactiveness=0 sysctl.vm.stat_interval=60",
);
/// An emulated CPU does not speculate.
const EMULATED_CMDLINE: &str = " mitigations=off";

pub enum Origin {
    Snapshot(Snapshot),
    Image(Arc<(Image, Recipe)>),
}

impl Origin {
    pub fn tag(&self) -> Tag {
        match self {
            Self::Snapshot(snapshot) => snapshot.tag(),
            Self::Image(_) => "image".parse().expect("this is a valid tag"),
        }
    }
}

/// What the sandboxes of a batch have in common.
pub struct Plan {
    pub origin: Origin,
    pub options: SpawnOptions,
    pub turns: Semaphore,
}

/// A guest that is ready to serve, and the layers that it stands on.
pub struct Ready {
    pub vmm: Vmm,
    pub events: Events,
    pub channel: Option<Channel>,
    pub memory: Stack,
    pub disk: Stack,
    pub private_disk: Draft,
    pub vcpus: u8,
    pub parent: Option<Tag>,
}

pub async fn start(services: Arc<Services>, plan: Arc<Plan>, id: SandboxId) -> Result<Ready> {
    match &plan.origin {
        Origin::Snapshot(snapshot) => restore(&services, &plan, snapshot, &id).await,
        Origin::Image(image) => boot(&services, Arc::clone(image)).await,
    }
}

async fn draft(services: &Arc<Services>) -> Result<(Draft, File)> {
    let services = Arc::clone(services);
    blocking(move || services.store.draft().map_err(lift)).await
}

async fn restore(
    services: &Arc<Services>,
    plan: &Plan,
    snapshot: &Snapshot,
    id: &SandboxId,
) -> Result<Ready> {
    let lease = snapshot.lease().await?;
    let _turn = plan.turns.acquire().await;
    let (private_disk, file) = draft(services).await?;
    let origin = client::Origin::Restore(&lease.contents.machine);
    let launch = Launch { origin, memory: &lease.memory, disk: &lease.disk, private_disk: file };
    let launched = tokio::time::timeout(RESTORE_LIMIT, services.spawner.launch(launch)).await;
    let launched = launched.map_err(|_| Error::Guest("a VMM did not start in time".into()))?;
    let (vmm, events, started) = launched.map_err(lift)?;

    // Nothing else can reach the child before this has succeeded.
    let mut channel = Channel::open(&vmm)?;
    let request = refresh(started, id.as_str(), &plan.options)?;
    if let Err(why) = carry_out(&mut channel, &request, RESTORE_LIMIT).await {
        return Err(
            failure(&vmm, &format!("cannot refresh a child of {}: {why}", snapshot.tag())).await
        );
    }
    let (memory, disk) = (lease.contents.memory.clone(), lease.contents.disk.clone());
    let (vcpus, parent) = (lease.vcpus, Some(snapshot.tag()));
    Ok(Ready { vmm, events, channel: Some(channel), memory, disk, private_disk, vcpus, parent })
}

async fn boot(services: &Arc<Services>, built: Arc<(Image, Recipe)>) -> Result<Ready> {
    let (recipe, vcpus) = (&built.1, built.1.vcpus());
    let (importer, image) = (Arc::clone(services), Arc::clone(&built));
    let (disk, kernel, initramfs) = blocking(move || load(&importer, &image.0)).await?;
    let memory = Stack::zeros((u64::from(recipe.memory_mib()) << 20) / PAGE);
    let (private_disk, file) = draft(services).await?;

    let extra = if offshoot_vmm::probe::is_emulated() { EMULATED_CMDLINE } else { "" };
    let origin =
        client::Origin::Boot { kernel, initramfs, cmdline: [CMDLINE, extra].concat(), vcpus };
    let views = (memory.view().map_err(lift)?, disk.view().map_err(lift)?);
    let launch = Launch { origin, memory: &views.0, disk: &views.1, private_disk: file };
    let (vmm, mut events, started) = services.spawner.launch(launch).await.map_err(lift)?;

    let why = match tokio::time::timeout(BOOT_LIMIT, events.next()).await {
        Ok(Event::Dialed(READY_PORT)) => {
            let refresh = refresh(started, "offshoot", &SpawnOptions::default())?;
            warm(Channel::open(&vmm)?, recipe, &refresh).await.err()
        }
        Ok(Event::Stopped(reason)) => Some(reason),
        _ => Some("its agent did not report that it was ready".into()),
    };
    if let Some(why) = why {
        let error = failure(&vmm, &format!("cannot warm the image: {why}")).await;
        return Err(Error::Build(error.to_string()));
    }
    Ok(Ready { vmm, events, channel: None, memory, disk, private_disk, vcpus, parent: None })
}

/// Copies the root into the store, so that the snapshot does not need the cache.
fn load(services: &Services, image: &Image) -> Result<(Stack, File, File)> {
    let failed = |path: &std::path::Path| {
        let path = path.display().to_string();
        move |error| Error::Storage(format!("cannot load {path}: {error}"))
    };
    let (draft, file) = services.store.draft().map_err(lift)?;
    let imported = File::open(&image.root).and_then(|root| offshoot_store::import(&file, &root));
    let (extents, pages) = imported.map_err(failed(&image.root))?;
    let mut disk = Stack::zeros(pages);
    disk.push(draft.finish(extents));

    let kernel = File::open(image.kernel.elf()).map_err(failed(&image.kernel.elf()))?;
    let initramfs = image.kernel.initramfs(Role::Guest, &[("init", offshoot_payload::AGENT)]);
    Ok((disk, kernel, initramfs.map_err(lift)?))
}

async fn warm(mut channel: Channel, recipe: &Recipe, refresh: &Request) -> Result<(), String> {
    let interpreter = recipe
        .interpreter()
        .map(|(language, code)| protocol::Interpreter { language, warm_up: code.into() });
    carry_out(&mut channel, &Request::Warm(Warm { env: recipe.env(), interpreter }), WARM_UP_LIMIT)
        .await?;

    // A rehearsal of what every child does first brings the code for it into the shared snapshot.
    // An image may have no shell or no interpreter, so those two may fail.
    carry_out(&mut channel, refresh, RESTORE_LIMIT).await?;
    let (timeout, output_limit) = (RESTORE_LIMIT, 1024);
    let args = ["sh", "-c", "env true"].map(String::from).into();
    let exec = Exec {
        args,
        env: Vec::new(),
        cwd: None,
        user: None,
        stdin: Vec::new(),
        timeout,
        output_limit,
    };
    let eval = Eval { code: "[0]".into(), timeout, output_limit };
    for request in [Request::Exec(exec), Request::Eval(eval)] {
        channel.call(&request, WARM_UP_LIMIT).await.map_err(|error| error.to_string())?;
    }
    // Otherwise every child would begin by clearing this connection away.
    tokio::time::timeout(RESTORE_LIMIT, channel.close())
        .await
        .map_err(|_| "its agent does not hang up".into())
}

fn refresh(started: Started, hostname: &str, options: &SpawnOptions) -> Result<Request> {
    let mut entropy = [0; 32];
    getrandom(&mut entropy, GetRandomFlags::empty())
        .map_err(|error| Error::Guest(format!("cannot get entropy for a child: {error}")))?;
    let at = Some(TscReading { ticks: started.tsc, khz: started.tsc_khz });
    Ok(Request::Refresh(Refresh {
        clock: WallClock { since_epoch: started.since_epoch, at },
        entropy,
        hostname: hostname.into(),
        reseed: options.reseed,
        env: options.env.clone().into_iter().collect(),
    }))
}

async fn carry_out(
    channel: &mut Channel,
    request: &Request,
    limit: Duration,
) -> Result<(), String> {
    match channel.call(request, limit).await.map_err(|error| error.to_string())?.reply {
        Reply::Done => Ok(()),
        Reply::Refused(why) => Err(why),
        _ => Err("its agent broke the protocol".into()),
    }
}

/// Ends the guest, and gives an error with the end of its console.
async fn failure(vmm: &Vmm, what: &str) -> Error {
    vmm.kill().await;
    let console = vmm.console().read().unwrap_or_default();
    let console = String::from_utf8_lossy(&console);
    let lines: Vec<_> = console.lines().collect();
    let shown = lines[lines.len().saturating_sub(SHOWN_CONSOLE_LINES)..].join("\n");
    Error::Guest(format!("{what}\nThe guest's console:\n{shown}"))
}
