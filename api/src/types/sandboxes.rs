//! The bodies and queries that start, change and describe sandboxes.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use super::{Network, Strings, TAG_PATTERN};

fn one() -> usize {
    1
}

/// The body of a spawn, and without the tag that of a fork.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct SpawnRequest {
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = TAG_PATTERN))]
    pub snapshot_tag: Option<String>,
    /// All start, or none does. A workspace has one.
    #[serde(default = "one")]
    #[schemars(range(min = 1, max = 1000))]
    pub n: usize,
    /// The most host memory that each may have to itself. It does not change the guest's RAM.
    pub memory_limit_mib: Option<u64>,
    /// The most that each may write.
    pub disk_limit_mib: Option<u64>,
    /// 100 is one CPU.
    pub cpu_limit_percent: Option<u32>,
    /// Each is killed this long after the reply.
    pub ttl_secs: Option<u64>,
    /// Each is suspended after this long with no call, stream or connection.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle_suspend_secs: Option<u64>,
    /// For a fork: whether the children keep the source's labels, limits, idle time and deadline.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inherit: Option<bool>,
    /// For the interpreter and every command. Children inherit them.
    pub env: Option<Strings>,
    pub labels: Option<Strings>,
    /// Whether to renew the interpreter's generators. By default they are.
    pub reseed: Option<bool>,

    /// This, `prewarm` and `live_fork` tune forkd, and have no effect here.
    #[serde(default)]
    pub per_child_netns: bool,
    #[serde(default)]
    pub prewarm: bool,
    #[serde(default)]
    pub live_fork: bool,
    /// Whether memory that the snapshot never used gets huge pages, which are faster and cost more.
    #[serde(default)]
    pub hugepages: bool,

    #[schemars(extend("enum" = ["never", "on-failure", null]))]
    pub restart: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network: Option<Network>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mounts: Option<Vec<Mount>>,
    /// The names of their secrets, in place of their source's. Each variable holds a placeholder.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secrets: Option<Vec<String>>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Mount {
    /// A folder under one of the daemon's `--allow-path`.
    pub host: String,
    pub guest: String,
    #[serde(default)]
    pub read_only: bool,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct RollbackRequest {
    #[schemars(regex(pattern = TAG_PATTERN))]
    pub tag: String,
}

impl SpawnRequest {
    pub fn new(snapshot_tag: Option<&str>, n: usize) -> Self {
        Self {
            snapshot_tag: snapshot_tag.map(Into::into),
            n,
            memory_limit_mib: None,
            disk_limit_mib: None,
            cpu_limit_percent: None,
            ttl_secs: None,
            idle_suspend_secs: None,
            inherit: None,
            env: None,
            labels: None,
            reseed: None,
            per_child_netns: false,
            prewarm: false,
            live_fork: false,
            hugepages: false,
            restart: None,
            network: None,
            mounts: None,
            secrets: None,
        }
    }
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Sandbox {
    pub id: String,
    pub snapshot_tag: String,
    pub netns: Option<String>,
    /// For forkd's clients. Nothing listens there.
    pub guest_addr: String,
    pub created_at_unix: u64,
    pub pid: Option<u32>,
    pub memory_limit_mib: Option<u64>,
    pub disk_limit_mib: Option<u64>,
    pub cpu_limit_percent: Option<u32>,
    pub has_branched: bool,
    pub branch_count: u64,
    pub last_branch_memory_path: Option<String>,
    #[serde(default)]
    #[schemars(extend("enum" = ["running", "suspended", "restarting", "failed"]))]
    pub status: String,
    #[serde(default)]
    pub restarts: u64,
    pub error: Option<String>,
    #[serde(default)]
    pub labels: Strings,
    #[serde(default)]
    pub network: Network,
    #[serde(default)]
    pub mounts: Vec<Mount>,
    /// The names of its secrets, if it has any.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub secrets: Vec<String>,
    /// The sandbox that it was forked from.
    pub parent_id: Option<String>,
    /// Its deadline.
    pub expires_at_unix: Option<u64>,
    pub idle_suspend_secs: Option<u64>,
    /// Where it is. Only a gateway says.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// In the reply that starts it: the fields of the request that were ignored.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// In a list that has been asked for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
}

/// What a sandbox takes of its host.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Usage {
    /// When its last call, stream or connection ended. While one is open, this is now.
    pub last_used_unix: u64,
    /// Since it started or last woke. It is 0 while it has no process, and so is its memory.
    pub cpu_ms: u64,
    /// The host memory that it does not share, which is what `memory_limit_mib` limits.
    pub memory_bytes: u64,
}

/// A field that is left out stays as it is.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct UpdateRequest {
    /// The sandbox is killed this long from now. Null removes the deadline.
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub ttl_secs: Option<Option<u64>>,
    /// These replace all of its labels.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub labels: Option<Strings>,
}

/// Tells a field that is null from one that is left out.
fn present<'de, D: Deserializer<'de>>(field: D) -> Result<Option<Option<u64>>, D::Error> {
    Option::deserialize(field).map(Some)
}

/// Filters and pages the list of sandboxes.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct SandboxQuery {
    /// Each is `NAME=VALUE`. A sandbox must have them all.
    #[serde(default)]
    #[schemars(inner(regex(pattern = "=")))]
    pub label: Vec<String>,
    #[schemars(extend("enum" = ["running", "suspended", "restarting", "failed"]))]
    pub status: Option<String>,
    /// The most to list. A page that is shorter than this is the last.
    #[schemars(range(min = 1))]
    pub limit: Option<usize>,
    /// Lists only the sandboxes whose ids come after this one.
    pub after: Option<String>,
    /// Whether each has its `usage`.
    #[serde(default)]
    pub usage: bool,
}
