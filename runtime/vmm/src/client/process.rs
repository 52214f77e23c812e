//! A VMM's process.

use std::os::fd::OwnedFd;

use rustix::process::{Signal, pidfd_send_signal};
use tokio::io::unix::AsyncFd;

use crate::error::{Context, Result};

pub struct Process {
    pub pid: u32,
    pidfd: AsyncFd<OwnedFd>,
    pub kill_on_drop: bool,
}

impl Process {
    pub fn new(pid: u32, pidfd: OwnedFd, kill_on_drop: bool) -> Result<Self> {
        // SAFETY: an `OwnedFd` keeps its one descriptor open until it is dropped.
        let pidfd = unsafe { AsyncFd::register(pidfd) }.doing("watch the VMM")?;
        Ok(Self { pid, pidfd, kill_on_drop })
    }

    /// Kills the process, and waits until it has given back all that it held.
    pub async fn kill(&self) {
        let _ = pidfd_send_signal(self.pidfd.get_ref(), Signal::KILL);
        let _ = self.pidfd.readable().await;
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.kill_on_drop {
            let _ = pidfd_send_signal(self.pidfd.get_ref(), Signal::KILL);
        }
    }
}
