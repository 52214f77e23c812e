//! A deadline past which a guest stands still, since another node may then start it.
//!
//! The deadline is in a file that the daemon rewrites. The VMM reads that file itself, so the guest stops
//! even if its daemon has died or hangs. If the deadline moves on, the guest goes on too.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// How often a VMM reads the deadline. A guest may run for this long past it.
pub const PERIOD: Duration = Duration::from_millis(500);

/// The file has one number: the deadline, by [`now_ms`].
pub struct Fence(File);

/// Milliseconds since the host's boot. It counts the time that the host has slept.
pub fn now_ms() -> u64 {
    Duration::try_from(clock_gettime(ClockId::Boottime)).unwrap_or_default().as_millis() as u64
}

impl Fence {
    /// Its deadline has passed. The VMMs of an earlier daemon go on reading the same file.
    pub fn create(path: &Path) -> io::Result<Self> {
        let fence =
            Self(File::options().read(true).write(true).create(true).truncate(false).open(path)?);
        fence.set(0).map(|()| fence)
    }

    pub fn set(&self, deadline_ms: u64) -> io::Result<()> {
        self.0.write_all_at(&deadline_ms.to_le_bytes(), 0)
    }

    /// A file that cannot be read allows nothing.
    pub fn has_passed(&self) -> bool {
        let mut bytes = [0; 8];
        self.0.read_exact_at(&mut bytes, 0).is_err() || u64::from_le_bytes(bytes) <= now_ms()
    }
}

impl From<File> for Fence {
    fn from(file: File) -> Self {
        Self(file)
    }
}
