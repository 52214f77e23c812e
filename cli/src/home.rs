//! The daemon's files in the home, and its claim on the home.

use std::fs::{self, DirBuilder, File};
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use anyhow::{Context, Result, bail};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::io::retry_on_intr;
use rustix::process::{
    FlockType, Pid, PidfdFlags, Signal, fcntl_getlk, pidfd_open, pidfd_send_signal,
};

pub const TOKEN: &str = "token";
pub const LOG: &str = "daemon.log";
pub const AUDIT_LOG: &str = "audit.log";
/// Has files while sandboxes outlast a daemon.
pub const RUNNING: &str = "running";
/// Locked by the daemon, and holds its URL.
const LOCK: &str = "daemon.lock";

pub fn create(home: &Path) -> Result<()> {
    let created = DirBuilder::new().recursive(true).mode(0o700).create(home);
    created.with_context(|| format!("cannot create the home {}", home.display()))
}

/// The kernel ends the lock with the process, and can name its holder, so it is never stale.
pub struct Claim(File);

impl Claim {
    pub fn take(home: &Path) -> Result<Self> {
        create(home)?;
        let path = home.join(LOCK);
        let file = File::options().append(true).create(true).open(&path);
        let file = file.with_context(|| format!("cannot open {}", path.display()))?;
        if let Err(error) = fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive) {
            let Some(Holder { pid, url }) = holder(home) else {
                bail!("cannot lock {}: {error}", path.display())
            };
            bail!(
                "a daemon (pid {pid}) already serves {} at {url}; set OFFSHOOT_URL to that, or run `offshoot stop`",
                home.display()
            );
        }
        file.set_len(0)?;
        Ok(Self(file))
    }

    pub fn announce(&mut self, url: &str) -> Result<()> {
        Ok(self.0.write_all(url.as_bytes())?)
    }
}

pub struct Holder {
    pub pid: Pid,
    /// Empty until the daemon listens.
    pub url: String,
}

/// The daemon of this home. It must not ask this itself: closing the file would end its lock.
pub fn holder(home: &Path) -> Option<Holder> {
    let path = home.join(LOCK);
    let lock = fcntl_getlk(File::open(&path).ok()?, &FlockType::WriteLock.into()).ok()??;
    Some(Holder { pid: lock.pid?, url: fs::read_to_string(path).ok()? })
}

/// Ends the daemon of this home with its sandboxes, and waits until it has gone. Gives whether there was one.
pub fn stop(home: &Path) -> Result<bool> {
    let daemon = holder(home).and_then(|Holder { pid, .. }| {
        let pidfd = pidfd_open(pid, PidfdFlags::empty()).ok()?;
        // Had the daemon ended just now, its pid could be another process's.
        holder(home).filter(|still| still.pid == pid).map(|_| (pid, pidfd))
    });
    let Some((pid, pidfd)) = daemon else {
        return Ok(false);
    };
    pidfd_send_signal(&pidfd, Signal::INT)
        .with_context(|| format!("cannot stop the daemon (pid {pid})"))?;
    retry_on_intr(|| poll(&mut [PollFd::new(&pidfd, PollFlags::IN)], None))?;
    eprintln!("Stopped the daemon (pid {pid}).");
    Ok(true)
}
