//! The daemon's files in the home, and its claim on the home.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result, bail};
use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::process::{FlockType, Pid, fcntl_getlk};

pub const TOKEN: &str = "token";
pub const LOG: &str = "daemon.log";
pub const AUDIT_LOG: &str = "audit.log";
/// Has files while sandboxes outlast a daemon.
pub const RUNNING: &str = "running";
/// Has a home for each tenant.
pub const TENANTS: &str = "tenants";
/// Locked by the daemon, and holds its URL. A second line tells of the last stop that failed.
const LOCK: &str = "daemon.lock";

pub fn create(home: &Path) -> Result<()> {
    let created = DirBuilder::new().recursive(true).mode(0o700).create(home);
    created.with_context(|| format!("cannot create the home {}", home.display()))
}

/// Whether no daemon has served it yet, on KVM or in the emulated host.
pub fn is_new(home: &Path) -> bool {
    !["store", "emulated.ext4"].iter().any(|name| home.join(name).exists())
}

/// The kernel ends the lock with the process, and can name its holder, so it is never stale.
pub struct Claim {
    file: File,
    url: String,
}

impl Claim {
    pub fn take(home: &Path) -> Result<Self> {
        create(home)?;
        let path = home.join(LOCK);
        let file = File::options().append(true).create(true).open(&path);
        let file = file.with_context(|| format!("cannot open {}", path.display()))?;
        if let Err(error) = fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive) {
            let Some(Holder { pid, url, .. }) = holder(home) else {
                bail!("cannot lock {}: {error}", path.display())
            };
            bail!(
                "a daemon (pid {pid}) already serves {} at {url}; set OFFSHOOT_URL to that, or run `offshoot stop`",
                home.display()
            );
        }
        file.set_len(0)?;
        Ok(Self { file, url: String::new() })
    }

    pub fn announce(&mut self, url: &str) -> Result<()> {
        self.url = url.into();
        Ok(self.file.write_all(url.as_bytes())?)
    }

    /// Tells whoever has sent the signal why the daemon serves on. This file has its block already,
    /// so that works on a full disk too.
    pub fn note_failed_stop(&self, why: &str) -> io::Result<()> {
        // The time sets this failure apart from an earlier one with the same cause.
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        self.file.set_len(self.url.len() as u64)?;
        (&self.file).write_all(format!("\n{time} {why}").as_bytes())
    }
}

pub struct Holder {
    pub pid: Pid,
    /// Empty until the daemon listens.
    pub url: String,
    pub failed_stop: Option<FailedStop>,
}

#[derive(PartialEq, Eq)]
pub struct FailedStop {
    time: String,
    pub why: String,
}

/// The daemon of this home. It must not ask this itself: closing the file would end its lock.
pub fn holder(home: &Path) -> Option<Holder> {
    let path = home.join(LOCK);
    let lock = fcntl_getlk(File::open(&path).ok()?, &FlockType::WriteLock.into()).ok()??;
    let text = fs::read_to_string(path).ok()?;
    let (url, note) = text.split_once('\n').unwrap_or((&text, ""));
    let failed_stop =
        note.split_once(' ').map(|(time, why)| FailedStop { time: time.into(), why: why.into() });
    Some(Holder { pid: lock.pid?, url: url.into(), failed_stop })
}
