//! Booting an image, until its agent listens.

use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use offshoot_agent::early::MODULES_START;
use offshoot_agent::frame;
use offshoot_agent::protocol::{BUILD_HOSTNAME, READY_PORT};
use offshoot_image::Disk;
use offshoot_store::{Contents, PAGE, Stack, Store, StoreError};
use offshoot_vmm::client::{self, Launch};
use offshoot_vmm::protocol::{Event, Shape};

use super::start::{draft, failure};
use super::{Channel, Mounts, Plan, RESTORE_LIMIT, ReadyGuest, Services, StartPoint};
use crate::model::{Cpu, Error, Result, lift};
use crate::support::blocking;

const BOOT_LIMIT: Duration = Duration::from_secs(300);

/// What a guest boots from. The files are only read.
pub struct BootFiles {
    /// An ELF.
    pub kernel: File,
    pub initramfs: File,
    /// An ext4 file system of all the kernel's modules, if the cache has them.
    pub modules: Option<File>,
    pub root: Root,
    pub vcpus: u8,
    pub memory_mib: u32,
    pub cpu: Cpu,
}

/// An ext4 file system.
pub enum Root {
    Image(Disk),
    /// The user's own.
    File(File),
}

pub async fn boot(
    services: &Arc<Services>,
    plan: &Plan,
    files: &Arc<BootFiles>,
) -> Result<ReadyGuest> {
    let (importer, imported) = (Arc::clone(services), Arc::clone(files));
    let import = move || import_disk(&importer.store, &imported).map_err(lift);
    let (disk, modules_start) = blocking(import).await?;
    let copy = |file: &File| {
        file.try_clone().map_err(|error| Error::Build(format!("cannot open the kernel: {error}")))
    };
    let (kernel, initramfs) = (copy(&files.kernel)?, copy(&files.initramfs)?);
    let memory = Stack::zeros((u64::from(files.memory_mib) << 20) / PAGE);

    let (private_disk, file) = draft(services).await?;
    let mut cmdline = offshoot_image::guest_cmdline(offshoot_vmm::probe::is_emulated());
    cmdline.extend(files.modules.as_ref().map(|_| format!(" {MODULES_START}={modules_start}")));
    let vcpus = files.vcpus;
    let baseline = files.cpu.level();
    let origin = client::Origin::Boot { kernel, initramfs, cmdline, baseline };
    let view = disk.view().map_err(lift)?;
    let launched = async {
        let built = services.spawner.fork().await?.build(Shape { pages: memory.pages(), vcpus });
        built.await?.load(origin, &view).await?.run(Launch::plain(file)).await
    };
    let (vmm, mut events, started) =
        launched.await.map_err(|error| Error::Build(error.to_string()))?;

    // Every agent reads the first version's frames, and answers in its own version.
    let mut agent_protocol = frame::FIRST_VERSION;
    let booted = match tokio::time::timeout(BOOT_LIMIT, events.next()).await {
        Ok(Event::Dialed(READY_PORT)) => {
            let mut channel = Channel::open(&vmm, agent_protocol)?;
            let refresh = plan.refresh(started, BUILD_HOSTNAME)?;
            let refreshed = channel.carry_out(&refresh, RESTORE_LIMIT).await;
            agent_protocol = channel.agent_protocol();
            refreshed
        }
        Ok(Event::Stopped(reason)) => Err(reason),
        _ => Err("its agent did not report that it was ready".into()),
    };
    if let Err(why) = booted {
        return Err(Error::Build(
            failure(&vmm, &format!("cannot boot the image: {why}")).await.to_string(),
        ));
    }
    let contents = Contents { memory, disk, machine: [].into() };
    Ok(ReadyGuest {
        vmm,
        events,
        socket: None,
        channel: None,
        mounts: Mounts::default(),
        point: StartPoint { contents, vcpus, agent_protocol },
        private_disk,
        ancestors: Vec::new(),
        parent: None,
        memory_share: None,
    })
}

/// Takes what the store lacks of the disk, so that the snapshot does not need the cache. Also returns
/// the byte at which the kernel's modules follow the root.
fn import_disk(store: &Store, files: &BootFiles) -> Result<(Stack, u64), StoreError> {
    let root = match &files.root {
        Root::Image(image) => store.import_image(&image.layers)?,
        Root::File(root) => store.append_image(Stack::zeros(0), root)?,
    };
    let modules_start = root.pages() * PAGE;
    let disk = files.modules.iter().try_fold(root, |root, file| store.append_image(root, file))?;
    Ok((disk, modules_start))
}
