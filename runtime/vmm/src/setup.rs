//! A new VMM's steps, from its `fork()` until its guest runs.

use std::fs::File;
use std::io;
use std::os::unix::net::UnixStream;

use offshoot_store::{PrivateDisk, View};

use crate::error::{Context, Result};
use crate::fence::Fence;
use crate::host::Host;
use crate::limits::Governor;
use crate::machine::{Boot, Built, Loaded, Machine};
use crate::owner::Owner;
use crate::protocol::{Origin, Setup, Started};
use crate::wire::{self, Attached, Received};

const HEAR: &str = "hear what to start";
const TAKE: &str = "take the guest's files";
const OUT_OF_ORDER: &str = "the steps are out of order";

pub struct Running {
    pub machine: Machine,
    pub owner: Owner,
    pub governor: Governor,
    pub fence: Option<Fence>,
}

pub fn start(host: &'static Host, control: &UnixStream) -> Result<(Running, Started)> {
    // The owner finds the guest's layers meanwhile.
    let vm = host.create_vm();
    let mut steps = Steps { control, has_waited: false };
    let (Setup::Build(shape), _) = steps.next()? else { return Err(OUT_OF_ORDER).doing(HEAR) };
    let built = Built::new(host, vm?, shape)?;
    let (loaded, disk, console) = load(built, &mut steps)?;

    let (Setup::Run(run), mut fds) = steps.next()? else { return Err(OUT_OF_ORDER).doing(HEAR) };
    if steps.has_waited {
        let _ = rustix::thread::set_name(c"offshoot-vmm");
    }
    let successors = run.listener.map(|listener| Ok((fds.take(listener)?, console.try_clone()?)));
    let successors = successors.transpose().map_err(|error: io::Error| error).doing(TAKE)?;
    let owner = Owner::new(control.try_clone().doing(TAKE)?, successors);
    let statm = run.statm.map(|statm| fds.take(statm)).transpose().doing(TAKE)?;
    let governor = Governor::new(run.limits, statm)?;
    let fence = run.fence.map(|fence| fds.take::<File>(fence)).transpose().doing(TAKE)?;
    if run.huge_pages {
        loaded.use_huge_pages();
    }
    let disk = PrivateDisk::new(disk, fds.take(run.private_disk).doing(TAKE)?);
    let (machine, started) = loaded.run(disk, console)?;
    Ok((Running { machine, owner, governor, fence: fence.map(Fence::from) }, started))
}

/// Also returns the guest's disk and its console.
fn load(built: Built, steps: &mut Steps<'_>) -> Result<(Loaded, View, File)> {
    let (Setup::Load { origin, disk, console }, mut fds) = steps.next()? else {
        return Err(OUT_OF_ORDER).doing(HEAR);
    };
    let loaded = match origin {
        Origin::Restore { memory, saved, watched } => {
            built.restore(fds.view(memory).doing(TAKE)?, &saved, &watched)
        }
        Origin::Boot { kernel, initramfs, cmdline, vcpus, baseline } => {
            let (kernel, initramfs) =
                (fds.take(kernel).doing(TAKE)?, fds.take(initramfs).doing(TAKE)?);
            built.boot(Boot { kernel, initramfs, cmdline, vcpus, baseline })
        }
    };
    Ok((loaded?, fds.view(disk).doing(TAKE)?, fds.take(console).doing(TAKE)?))
}

struct Steps<'a> {
    control: &'a UnixStream,
    has_waited: bool,
}

impl Steps<'_> {
    fn next(&mut self) -> Result<(Setup, Received)> {
        loop {
            let (step, fds) = wire::receive(self.control).doing(HEAR)?;
            if !matches!(step, Setup::Wait) {
                return Ok((step, fds));
            }
            self.has_waited = true;
            let _ = rustix::thread::set_name(c"offshoot-spare");
            wire::send(self.control, &Ok::<_, String>(()), &Attached::default()).doing(HEAR)?;
        }
    }
}
