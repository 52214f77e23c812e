//! Taking a new VMM process through its steps: it is built, loaded with a guest, and run.
//!
//! Only the last step waits for the VMM, which works on the others meanwhile. Dropping any of these
//! values ends the process.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use offshoot_store::View;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use serde::de::DeserializeOwned;
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};

use super::{ENDED, Events, Process, Vmm, receive, send};
use crate::error::{Context, Result, VmmError};
use crate::protocol::{self, Limits, Run, Setup, Shape, Started, VERSION};
use crate::wire::Attached;
use crate::working_set::Pages;

/// How a guest starts.
pub enum Origin<'a> {
    Boot {
        kernel: File,
        initramfs: File,
        cmdline: String,
        /// The level of the x86-64 ABI that the guest is held to, if it is not to take the host's CPU.
        baseline: Option<u8>,
    },
    /// [`Vmm::touched`] will be exact for the `watched` pages.
    Restore { memory: &'a View, saved: &'a [u8], watched: Pages },
}

/// What a guest has of its own.
pub struct Launch {
    /// An empty file.
    pub private_disk: File,
    /// With a listening socket, the VMM outlasts this process, and can be adopted there.
    pub listener: Option<OwnedFd>,
    pub limits: Limits,
    /// Whether RAM that no layer holds gets huge pages.
    pub huge_pages: bool,
    /// The file of its [fence](crate::fence), if it has one.
    pub fence: Option<File>,
}

impl Launch {
    /// For a guest that ends with this process, and has no limits.
    pub fn plain(private_disk: File) -> Self {
        Self {
            private_disk,
            listener: None,
            limits: Limits::default(),
            huge_pages: false,
            fence: None,
        }
    }
}

/// A new VMM process.
pub struct Forked(pub(super) UnixStream);

/// A VMM that has a machine, and no guest yet.
pub struct Built {
    process: Process,
    reader: OwnedReadHalf,
    writer: OwnedWriteHalf,
    shape: Shape,
}

/// A VMM whose guest has not run yet.
pub struct Loaded {
    built: Built,
    console: Arc<File>,
}

async fn answer<T: DeserializeOwned>(reader: &mut OwnedReadHalf) -> Result<T> {
    let answer = receive::<std::result::Result<T, String>>(reader).await;
    answer.map_or_else(|_| Err(ENDED.into()), |(answer, _)| answer).map_err(VmmError::Stopped)
}

impl Forked {
    pub async fn build(self, shape: Shape) -> Result<Built> {
        let (mut reader, mut writer) = self.0.into_split();
        let pid: u32 = answer(&mut reader).await?;
        let process = Pid::from_raw(pid as i32).ok_or("it has no pid").doing("watch the VMM")?;
        let pidfd = pidfd_open(process, PidfdFlags::empty()).doing("watch the VMM")?;
        // That its socket is still open shows that the pid was still its own.
        let sent = send(&mut writer, &Setup::Build(shape), Attached::default()).await;
        sent.doing("send the VMM its guest")?;
        Ok(Built { process: Process::new(pid, pidfd, true)?, reader, writer, shape })
    }
}

impl Built {
    pub async fn load(mut self, origin: Origin<'_>, disk: &View) -> Result<Loaded> {
        let console = memfd_create("offshoot-console", MemfdFlags::CLOEXEC);
        let console = Arc::new(File::from(console.doing("create a console")?));
        let mut fds = Attached::default();
        let origin = match origin {
            Origin::Restore { memory, saved, watched } => {
                protocol::Origin::Restore { memory: fds.view(memory), saved: saved.into(), watched }
            }
            Origin::Boot { kernel, initramfs, cmdline, baseline } => {
                let (kernel, initramfs) = (fds.add(kernel), fds.add(initramfs));
                let vcpus = self.shape.vcpus;
                protocol::Origin::Boot { kernel, initramfs, cmdline, vcpus, baseline }
            }
        };
        let step =
            Setup::Load { origin, disk: fds.view(disk), console: fds.share(Arc::clone(&console)) };
        self.send(&step, fds).await?;
        Ok(Loaded { built: self, console })
    }

    /// A VMM that has failed at an earlier step has said why, and ended.
    async fn send(&mut self, step: &Setup, fds: Attached) -> Result<()> {
        let Err(error) = send(&mut self.writer, step, fds).await else { return Ok(()) };
        if matches!(error.raw_os_error(), Some(libc::EPIPE | libc::ECONNRESET)) {
            answer::<()>(&mut self.reader).await?;
        }
        Err(error).doing("send the VMM its guest")
    }

    /// Returns when it has done its steps so far. It is called `offshoot-spare` until it runs.
    pub async fn set_aside(&mut self) -> Result<()> {
        self.send(&Setup::Wait, Attached::default()).await?;
        answer(&mut self.reader).await
    }

    /// Kills the process, and waits until it has given back all that it held.
    pub async fn kill(&self) {
        self.process.kill().await;
    }
}

impl Loaded {
    pub async fn set_aside(&mut self) -> Result<()> {
        self.built.set_aside().await
    }

    pub async fn kill(&self) {
        self.built.kill().await;
    }

    /// Returns when the guest runs.
    pub async fn run(self, launch: Launch) -> Result<(Vmm, Events, Started)> {
        let Self { mut built, console } = self;
        let Launch { private_disk, listener, limits, huge_pages, fence } = launch;
        let statm =
            limits.memory_mib.map(|_| File::open(format!("/proc/{}/statm", built.process.pid)));
        let mut fds = Attached::default();
        let run = Run {
            private_disk: fds.add(private_disk),
            listener: listener.map(|listener| fds.add(listener)),
            statm: statm.transpose().doing("watch the VMM's memory")?.map(|statm| fds.add(statm)),
            limits,
            huge_pages,
            fence: fence.map(|fence| fds.add(fence)),
        };
        built.send(&Setup::Run(run), fds).await?;
        let Built { process, mut reader, writer, .. } = built;
        let vmm = Vmm::new(process, writer, console, VERSION);
        let started = answer(&mut reader).await?;
        Ok((vmm, Events(reader), started))
    }
}
