//! The owner's end of the spawner.

use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::Stdio;

use tokio::net::unix::OwnedWriteHalf;
use tokio::process::{Child, Command};
use tokio::sync::Mutex;

use super::executable::{executable, explain_refusal};
use super::{Forked, pair, send};
use crate::MAX_VCPUS;
use crate::error::{Context, Result};
use crate::jail::cgroup::Cgroup;
use crate::spawner::{LASTING, MAX_TASKS, STRICT};
use crate::wire::Attached;

/// Its vCPUs, its device thread, its twin, and what KVM may add.
const TASKS_OF_A_VMM: u64 = MAX_VCPUS as u64 + 4;
/// The largest bound that a cgroup takes.
const MAX_PIDS: u64 = 4 << 20;

pub struct SpawnerOptions {
    pub home: PathBuf,
    /// Whether its VMMs outlast it.
    pub lasting: bool,
    /// The most VMMs at a time. One that has been taken over cannot fork past the room for so many.
    pub max_vmms: usize,
    /// Whether no VMM starts without every part of the second wall.
    pub requires_walls: bool,
}

/// The process that VMMs are forked from. It starts at first use, and again if it has died.
/// Dropping this ends it, and its VMMs unless it is lasting.
pub struct Spawner {
    program: &'static [u8],
    options: SpawnerOptions,
    running: Mutex<Option<Running>>,
}

struct Running {
    socket: OwnedWriteHalf,
    child: Child,
    _cgroup: Option<Cgroup>,
}

impl Spawner {
    /// `program` is the `offshoot-spawner` executable. It runs from memory, or from a file with no name
    /// in the home on a host that forbids that.
    pub fn new(program: &'static [u8], options: SpawnerOptions) -> Self {
        Self { program, options, running: Mutex::new(None) }
    }

    /// Asks for a VMM process. It creates its VM while the caller goes on.
    pub async fn fork(&self) -> Result<Forked> {
        let (control, theirs) = pair().doing("create a control socket")?;
        let mut running = self.running.lock().await;
        running.take_if(|running| !matches!(running.child.try_wait(), Ok(None)));
        let Running { socket, .. } = match &mut *running {
            Some(running) => running,
            None => running.insert(self.start().doing("start the spawner")?),
        };
        // So short a message goes whole or not at all, even if the caller gives up.
        let mut fds = Attached::default();
        send(socket, &fds.add(theirs), fds).await.doing("reach the spawner")?;
        Ok(Forked(control))
    }

    fn start(&self) -> io::Result<Running> {
        let SpawnerOptions { home, lasting, max_vmms, requires_walls } = &self.options;
        let max_tasks = TASKS_OF_A_VMM.saturating_mul(1 + *max_vmms as u64).min(MAX_PIDS);
        let program = executable(self.program, home)?;
        let (socket, theirs) = pair()?;
        let mut command = Command::new(format!("/proc/self/fd/{}", program.as_raw_fd()));
        command
            .arg0("offshoot-vmm")
            .arg(format!("{MAX_TASKS}{max_tasks}"))
            .args(lasting.then_some(LASTING))
            .args(requires_walls.then_some(STRICT))
            .env_clear()
            .current_dir("/")
            .stdin(theirs)
            .stdout(Stdio::null());
        let child = command.spawn().map_err(|error| explain_refusal(error, home))?;
        let confine = || {
            let cgroup = Cgroup::open(&format!("vmms-{}", home.metadata()?.ino()), max_tasks)?;
            child.id().map_or(Ok(()), |pid| cgroup.take(pid)).map(|()| cgroup)
        };
        let _cgroup = match confine() {
            Err(error) if *requires_walls => {
                return Err(io::Error::other(format!("cannot give it a cgroup: {error}")));
            }
            cgroup => cgroup.ok(),
        };
        Ok(Running { socket: socket.into_split().1, child, _cgroup })
    }

    /// Does what dropping it does, and waits for it.
    pub async fn stop(&self) {
        if let Some(Running { socket, mut child, _cgroup }) = self.running.lock().await.take() {
            drop(socket);
            let _ = child.wait().await;
        }
    }
}
