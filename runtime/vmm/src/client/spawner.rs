//! The owner's end of the spawner.

use std::io;
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::process::Stdio;

use tokio::net::unix::OwnedWriteHalf;
use tokio::process::{Child, Command};
use tokio::sync::Mutex;

use super::executable::{executable, explain_refusal};
use super::{Forked, pair, send};
use crate::error::{Context, Result};
use crate::spawner::LASTING;
use crate::wire::Attached;

/// The process that VMMs are forked from. It starts at first use, and again if it has died.
/// Dropping this ends it, and its VMMs unless it is lasting.
pub struct Spawner {
    program: &'static [u8],
    home: PathBuf,
    lasting: bool,
    running: Mutex<Option<(OwnedWriteHalf, Child)>>,
}

impl Spawner {
    /// `program` is the `offshoot-spawner` executable. It runs from memory, or from a file with no name
    /// in `home` on a host that forbids that.
    pub fn new(program: &'static [u8], home: PathBuf, lasting: bool) -> Self {
        Self { program, home, lasting, running: Mutex::new(None) }
    }

    /// Asks for a VMM process. It creates its VM while the caller goes on.
    pub async fn fork(&self) -> Result<Forked> {
        let (control, theirs) = pair().doing("create a control socket")?;
        let mut running = self.running.lock().await;
        running.take_if(|(_, child)| !matches!(child.try_wait(), Ok(None)));
        let (socket, _) = match &mut *running {
            Some(running) => running,
            None => running.insert(self.start().doing("start the spawner")?),
        };
        // So short a message goes whole or not at all, even if the caller gives up.
        let mut fds = Attached::default();
        send(socket, &fds.add(theirs), fds).await.doing("reach the spawner")?;
        Ok(Forked(control))
    }

    fn start(&self) -> io::Result<(OwnedWriteHalf, Child)> {
        let program = executable(self.program, &self.home)?;
        let (socket, theirs) = pair()?;
        let mut command = Command::new(format!("/proc/self/fd/{}", program.as_raw_fd()));
        command
            .arg0("offshoot-vmm")
            .args(self.lasting.then_some(LASTING))
            .env_clear()
            .current_dir("/")
            .stdin(theirs)
            .stdout(Stdio::null());
        let child = command.spawn().map_err(|error| explain_refusal(error, &self.home))?;
        Ok((socket.into_split().1, child))
    }

    /// Does what dropping it does, and waits for it.
    pub async fn stop(&self) {
        if let Some((socket, mut child)) = self.running.lock().await.take() {
            drop(socket);
            let _ = child.wait().await;
        }
    }
}
