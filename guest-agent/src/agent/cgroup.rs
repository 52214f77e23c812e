//! A cgroup for each command, so that a timeout finds even descendants that left its session.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};

use crate::output::poll_until;

/// How long killed processes get to go. One that is stuck in the kernel must not hold the reply.
const KILL_WAIT: Duration = Duration::from_secs(3);

static NEXT: AtomicU64 = AtomicU64::new(0);
/// The cgroups of ended commands. They are removed once their background processes end too.
static ENDED: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

pub struct Cgroup(PathBuf);

impl Cgroup {
    pub fn new() -> io::Result<Self> {
        let path = format!("/sys/fs/cgroup/exec-{}", NEXT.fetch_add(1, Ordering::Relaxed));
        fs::create_dir(&path)?;
        Ok(Self(path.into()))
    }

    /// The file that a process writes to join.
    pub fn procs(&self) -> io::Result<File> {
        File::options().write(true).open(self.0.join("cgroup.procs"))
    }

    /// Kills every member, and waits until none is left.
    pub fn kill(&self) -> io::Result<()> {
        let events = File::open(self.0.join("cgroup.events"))?;
        fs::write(self.0.join("cgroup.kill"), "1")?;
        let deadline = Instant::now().checked_add(KILL_WAIT);
        loop {
            let mut text = [0; 64];
            events.read_at(&mut text, 0)?;
            if text.starts_with(b"populated 0")
                || !poll_until(&mut [PollFd::new(&events, PollFlags::PRI)], deadline)
            {
                return Ok(());
            }
        }
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let mut ended = ENDED.lock().unwrap();
        ended.push(std::mem::take(&mut self.0));
        ended.retain(|path| fs::remove_dir(path).is_err() && path.exists());
    }
}
