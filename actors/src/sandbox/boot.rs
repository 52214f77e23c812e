//! Booting an image, until its agent listens.

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use offshoot_agent::protocol::READY_PORT;
use offshoot_store::{PAGE, Stack};
use offshoot_vmm::client::{self, Launch};
use offshoot_vmm::protocol::{Event, Limits};

use super::branch::Lineage;
use super::channel::Channel;
use super::mounts::Mounts;
use super::start::{Plan, RESTORE_LIMIT, Ready, draft, failure};
use crate::Error;
use crate::error::{Result, lift};
use crate::mail::blocking;
use crate::root::Services;

const BOOT_LIMIT: Duration = Duration::from_secs(300);

/// What a guest boots from. The files are only read.
pub struct Blueprint {
    /// An ELF.
    pub kernel: File,
    pub initramfs: File,
    /// An ext4 file system.
    pub root: File,
    pub vcpus: u8,
    pub memory_mib: u32,
}

pub async fn boot(
    services: &Arc<Services>,
    plan: &Plan,
    blueprint: &Arc<Blueprint>,
) -> Result<Ready> {
    let (importer, imported) = (Arc::clone(services), Arc::clone(blueprint));
    let (disk, kernel, initramfs) = blocking(move || load(&importer, &imported)).await?;
    let memory = Stack::zeros((u64::from(blueprint.memory_mib) << 20) / PAGE);

    let (private_disk, file) = draft(services).await?;
    let cmdline = offshoot_image::guest_cmdline(offshoot_vmm::probe::is_emulated());
    let vcpus = blueprint.vcpus;
    let origin = client::Origin::Boot { kernel, initramfs, cmdline, vcpus };
    let views = (memory.view().map_err(lift)?, disk.view().map_err(lift)?);
    let launch = Launch {
        origin,
        memory: &views.0,
        disk: &views.1,
        private_disk: file,
        listener: None,
        limits: Limits::default(),
    };
    let launched = async { services.spawner.fork().await?.launch(launch).await }.await;
    let (vmm, mut events, started) = launched.map_err(|error| Error::Build(error.to_string()))?;

    let booted = match tokio::time::timeout(BOOT_LIMIT, events.next()).await {
        Ok(Event::Dialed(READY_PORT)) => {
            Channel::open(&vmm)?.carry_out(&plan.refresh(started, "offshoot")?, RESTORE_LIMIT).await
        }
        Ok(Event::Stopped(reason)) => Err(reason),
        _ => Err("its agent did not report that it was ready".into()),
    };
    if let Err(why) = booted {
        return Err(Error::Build(
            failure(&vmm, &format!("cannot boot the image: {why}")).await.to_string(),
        ));
    }
    let lineage = Lineage::new(memory, disk, private_disk, vcpus, None);
    Ok(Ready {
        vmm,
        events,
        socket: None,
        channel: None,
        lineage,
        mounts: Mounts::default(),
        fallback: None,
    })
}

/// Copies the root into the store, so that the snapshot does not need the cache.
fn load(services: &Services, blueprint: &Blueprint) -> Result<(Stack, File, File)> {
    let failed =
        |error: io::Error| Error::Storage(format!("cannot copy the image into the store: {error}"));
    let (draft, file) = services.store.draft().map_err(lift)?;
    let (extents, pages) = offshoot_store::import(&file, &blueprint.root).map_err(failed)?;
    let mut disk = Stack::zeros(pages);
    disk.push(draft.finish(extents));
    Ok((
        disk,
        blueprint.kernel.try_clone().map_err(failed)?,
        blueprint.initramfs.try_clone().map_err(failed)?,
    ))
}
