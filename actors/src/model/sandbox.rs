use std::collections::BTreeMap;
use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::{Egress, Mount, Tag, unix_seconds};

/// The name of a sandbox, which is also its hostname. It is the same for life, and unique across machines.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SandboxId(String);

/// Its ids have the time, and then a number that counts up from a random start. So they sort by age.
pub(crate) struct IdSource(AtomicU64);

impl IdSource {
    pub fn new() -> Self {
        Self((RandomState::new().hash_one(()) >> 1).into())
    }

    pub fn next(&self) -> SandboxId {
        let number = self.0.fetch_add(1, Ordering::Relaxed);
        SandboxId(format!("sb-{:x}-{number:016x}", unix_seconds(SystemTime::now())))
    }
}

impl SandboxId {
    pub(crate) fn generate() -> Self {
        static SOURCE: LazyLock<IdSource> = LazyLock::new(IdSource::new);
        SOURCE.next()
    }

    /// The id as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// Any text can be looked up. One that is no sandbox's id is not found.
impl From<String> for SandboxId {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl From<&str> for SandboxId {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl fmt::Display for SandboxId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// Whether a sandbox works.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum SandboxStatus {
    /// Its guest runs.
    Running,
    /// It has failed, and is about to come back by its [`Restart`](crate::Restart) policy.
    Restarting,
    /// Its guest or VMM has ended by itself. [`SandboxInfo::error`] says how.
    Failed,
    /// It has been killed, or its runtime has let go of it. Only a handle from before that can show this.
    Killed,
    /// Its memory and files are saved, and it has no process. A call wakes it.
    Suspended,
}

/// What is known of a sandbox at one moment.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct SandboxInfo {
    /// Its name.
    pub id: SandboxId,
    /// The snapshot that it started from, or was last rolled back to. A child of `fork` shows its source's.
    pub snapshot_tag: Tag,
    /// Whether it works.
    pub status: SandboxStatus,
    /// What `status` was before it became [`SandboxStatus::Killed`], for a reply that races the end.
    #[doc(hidden)]
    pub last_status: SandboxStatus,
    /// How it failed.
    pub error: Option<String>,
    /// When it was asked for.
    pub created_at: SystemTime,
    /// The sandbox that it was forked from.
    pub parent_id: Option<SandboxId>,
    /// Its deadline.
    pub expires_at: Option<SystemTime>,
    /// How long it may be idle before it is suspended.
    pub idle_suspend: Option<Duration>,
    /// When it was last suspended.
    pub suspended_at: Option<SystemTime>,
    /// When it last woke.
    pub resumed_at: Option<SystemTime>,
    /// Its VMM process, while there is one.
    pub pid: Option<u32>,
    /// How often it has been branched or forked.
    pub branch_count: u64,
    /// How often it has come back after a failure.
    pub restarts: u64,
    /// As given to the spawn, or to the last update.
    pub labels: BTreeMap<String, String>,
    /// As given to the spawn.
    pub memory_limit_mib: Option<u64>,
    /// As given to the spawn.
    pub disk_limit_mib: Option<u64>,
    /// As given to the spawn.
    pub cpu_limit_percent: Option<u32>,
    /// Where it may connect to.
    pub egress: Egress,
    /// Its limit in each direction, in megabits a second.
    pub bandwidth_mbps: Option<u32>,
    /// The names of its secrets.
    pub secrets: Vec<String>,
    /// Why this host could not give it a link, when it last tried to use the network.
    pub network_error: Option<String>,
    /// Its host folders.
    pub mounts: Vec<Mount>,
}

/// Which sandboxes to list. They come in the order of their ids.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct SandboxFilter {
    pub(crate) labels: Vec<(String, String)>,
    pub(crate) status: Option<SandboxStatus>,
    pub(crate) after: Option<SandboxId>,
    pub(crate) limit: Option<usize>,
    pub(crate) includes_paused: bool,
}

impl SandboxFilter {
    /// Only those that have this label, and any others that are given.
    pub fn label(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.labels.push((name.into(), value.into()));
        self
    }

    /// Only those that have this status. With [`SandboxStatus::Suspended`], the list also has
    /// suspended workspaces and paused E2B sandboxes.
    pub fn status(self, status: SandboxStatus) -> Self {
        Self { status: Some(status), includes_paused: status == SandboxStatus::Suspended, ..self }
    }

    /// Only those whose ids come after this one, which need not exist any more.
    pub fn after(self, id: SandboxId) -> Self {
        Self { after: Some(id), ..self }
    }

    /// At most this many.
    pub fn limit(self, limit: usize) -> Self {
        Self { limit: Some(limit), ..self }
    }
}
