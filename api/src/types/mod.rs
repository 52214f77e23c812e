//! The bodies of requests and replies. Their comments and attributes go into `/openapi.json`.

mod files;
mod snapshots;
mod streams;
mod workspaces;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

pub use self::files::*;
pub use self::snapshots::*;
pub use self::streams::*;
pub use self::workspaces::*;

pub type Strings = BTreeMap<String, String>;

/// What [`offshoot::Tag`] takes, as far as one simple pattern can say it.
pub(crate) const TAG_PATTERN: &str = "^[A-Za-z0-9_.-]{1,64}$";

fn one() -> usize {
    1
}

fn yes() -> bool {
    true
}

pub fn default_timeout_secs() -> u64 {
    30
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Problem {
    pub error: String,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Health {
    pub ok: bool,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Version {
    pub version: String,
    pub api: String,
    /// Other servers of this API do not say.
    pub accel: Option<Accel>,
}

/// What the daemon's guests run on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Accel {
    Kvm,
    Emulated,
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
    /// For the interpreter and every command. Children inherit them.
    pub env: Option<Strings>,
    pub labels: Option<Strings>,
    /// Whether to renew the interpreter's generators. By default they are.
    pub reseed: Option<bool>,

    /// This and `prewarm`, `live_fork` and `hugepages` tune forkd, and have no effect here.
    #[serde(default)]
    pub per_child_netns: bool,
    #[serde(default)]
    pub prewarm: bool,
    #[serde(default)]
    pub live_fork: bool,
    #[serde(default)]
    pub hugepages: bool,

    #[schemars(extend("enum" = ["never", "on-failure", null]))]
    pub restart: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network: Option<Network>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mounts: Option<Vec<Mount>>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Network {
    /// `none`, `public` or `allow`. It may be left out beside a list.
    #[schemars(extend("enum" = ["none", "public", "allow", null]))]
    pub egress: Option<String>,
    /// Each is a CIDR or a host name, with a port or without.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allow: Option<Vec<String>>,
    /// In a reply: why the host could not give the sandbox a link.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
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
        }
    }
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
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
    #[schemars(extend("enum" = ["running", "restarting", "failed"]))]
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
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Pong {
    pub pong: bool,
    pub numpy_version: String,
    pub pid: u32,
    pub agent_lang: String,
    pub warmup_ready: bool,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct ExecRequest {
    /// The program and its arguments. There is no shell.
    #[schemars(length(min = 1))]
    pub args: Vec<String>,
    #[serde(default = "default_timeout_secs")]
    pub timeout_secs: u64,
    pub env: Option<Strings>,
    pub cwd: Option<String>,
    pub user: Option<String>,
    pub stdin: Option<String>,
}

impl ExecRequest {
    pub fn new(args: Vec<String>) -> Self {
        Self {
            args,
            timeout_secs: default_timeout_secs(),
            env: None,
            cwd: None,
            user: None,
            stdin: None,
        }
    }
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct ExecReply {
    pub stdout: String,
    pub stderr: String,
    /// -N after signal N, 124 after the timeout, and 126 or 127 if it could not be run.
    pub exit_code: i32,
    #[serde(default)]
    pub timed_out: bool,
    #[serde(default)]
    pub truncated: bool,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct EvalRequest {
    pub code: String,
    #[serde(default = "default_timeout_secs")]
    pub timeout_secs: u64,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct EvalReply {
    /// The `repr` of a final expression.
    pub result: Option<String>,
    pub error: Option<String>,
    pub exit_code: i32,
    /// The JSON form of `result`, where it has one.
    // Kept as text, so that no large number loses digits.
    #[schemars(with = "serde_json::Value")]
    pub value: Option<Box<RawValue>>,
    pub stdout: String,
    pub stderr: String,
    pub timed_out: bool,
    pub truncated: bool,
}
