use std::collections::BTreeMap;
use std::fmt;
use std::time::SystemTime;

use crate::access::Access;
use crate::{Egress, Mount, SpawnOptions, Tag};

/// The name of a sandbox, which is also its hostname.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SandboxId(String);

impl SandboxId {
    pub(crate) fn new(unix_seconds: u64, count: u64) -> Self {
        Self(format!("sb-{unix_seconds:x}-{count:04x}"))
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
    /// How it failed.
    pub error: Option<String>,
    /// When it was asked for.
    pub created_at: SystemTime,
    /// Its VMM process, while there is one.
    pub pid: Option<u32>,
    /// How often it has been branched or forked.
    pub branch_count: u64,
    /// How often it has come back after a failure.
    pub restarts: u64,
    /// As given to the spawn.
    pub labels: BTreeMap<String, String>,
    /// As given to the spawn.
    pub memory_limit_mib: Option<u64>,
    /// As given to the spawn.
    pub disk_limit_mib: Option<u64>,
    /// As given to the spawn.
    pub cpu_limit_percent: Option<u32>,
    /// Where it may connect to.
    pub egress: Egress,
    /// Why this host could not give it a link, when it last tried to use the network.
    pub network_error: Option<String>,
    /// Its host folders.
    pub mounts: Vec<Mount>,
}

impl SandboxInfo {
    pub(super) fn new(
        id: SandboxId,
        snapshot_tag: Tag,
        options: &SpawnOptions,
        access: &Access,
    ) -> Self {
        Self {
            id,
            snapshot_tag,
            status: SandboxStatus::Running,
            error: None,
            created_at: SystemTime::now(),
            pid: None,
            branch_count: 0,
            restarts: 0,
            labels: options.labels.clone(),
            memory_limit_mib: options.memory_limit_mib,
            disk_limit_mib: options.disk_limit_mib,
            cpu_limit_percent: options.cpu_limit_percent,
            egress: access.egress.clone(),
            network_error: None,
            mounts: access.mounts.clone(),
        }
    }
}
