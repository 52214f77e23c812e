//! The tools' arguments. The model reads the comments.

use offshoot_api::types::{Network, SpawnRequest, Strings, default_timeout_secs};
use schemars::JsonSchema;
use serde::Deserialize;

fn number<const N: u64>() -> u64 {
    N
}

fn yes() -> bool {
    true
}

#[derive(Deserialize, JsonSchema)]
pub struct OneSandbox {
    pub sandbox_id: String,
}

#[derive(Deserialize, JsonSchema)]
pub struct OneSnapshot {
    pub tag: String,
}

#[derive(Deserialize, JsonSchema)]
pub struct Page {
    /// How many to skip. For the next part of a long list, give the last reply's next_offset.
    #[serde(default)]
    pub offset: usize,
}

#[derive(Deserialize, JsonSchema)]
pub struct CreateSnapshot {
    /// The new snapshot's name.
    pub tag: String,
    /// The path of a kernel on the daemon's host, in a folder that the daemon may read.
    pub kernel: String,
    /// The path of an ext4 file there.
    pub rootfs: String,
    /// Has no effect.
    #[serde(default)]
    pub rw: bool,
    /// Has no effect.
    pub tap: Option<String>,
    /// Has no effect.
    pub boot_wait_secs: Option<u64>,
}

#[derive(Deserialize, JsonSchema)]
pub struct Children {
    /// How many, from 1 to 1000.
    #[serde(default = "number::<1>")]
    n: u64,
    /// A cap on the host memory that each may take. By default there is none.
    memory_limit_mib: Option<u64>,
    /// Each is killed after this many seconds.
    ttl_secs: Option<u64>,
    /// Each is suspended after this many seconds without a call, and then takes no memory. The next call wakes it.
    idle_suspend_secs: Option<u64>,
    /// Texts of your own, by which list_sandboxes can find them.
    labels: Option<Strings>,
    /// Variables for the interpreter and every command.
    env: Option<Strings>,
    /// "none" for no network, or "public" for the internet. By default, as its source has it.
    egress: Option<String>,
    /// Names from list_secrets. The variable of each holds a placeholder, which works as the key in the headers of requests to that secret's hosts.
    secrets: Option<Vec<String>>,
}

impl Children {
    pub fn request(self, snapshot_tag: Option<&str>) -> SpawnRequest {
        let Self { n, memory_limit_mib, ttl_secs, idle_suspend_secs, labels, env, egress, secrets } =
            self;
        let network = Some(Network { egress, ..Network::default() });
        let request = SpawnRequest::new(snapshot_tag, n as usize);
        SpawnRequest {
            memory_limit_mib,
            ttl_secs,
            idle_suspend_secs,
            labels,
            env,
            network,
            secrets,
            ..request
        }
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct Spawn {
    /// A tag from list_snapshots.
    pub snapshot_tag: String,
    #[serde(flatten)]
    pub children: Children,
    /// Has no effect.
    #[serde(default)]
    pub per_child_netns: bool,
    /// Has no effect.
    #[serde(default)]
    pub prewarm: bool,
    /// Has no effect.
    #[serde(default)]
    pub live_fork: bool,
}

#[derive(Deserialize, JsonSchema)]
pub struct Fork {
    pub sandbox_id: String,
    #[serde(flatten)]
    pub children: Children,
    /// With true, the copies keep the source's labels, limits, idle time and deadline.
    pub inherit: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
pub struct ListSandboxes {
    /// Only those that have all of these labels.
    pub labels: Option<Strings>,
    /// Only those that are "running", "suspended", "restarting" or "failed".
    pub status: Option<String>,
    /// With true, each has its last use, CPU time and memory.
    #[serde(default)]
    pub usage: bool,
    #[serde(flatten)]
    pub page: Page,
}

#[derive(Deserialize, JsonSchema)]
pub struct Update {
    pub sandbox_id: String,
    /// Kill it this many seconds from now, in place of any earlier deadline.
    pub ttl_secs: Option<u64>,
    /// With true, remove its deadline.
    #[serde(default)]
    pub no_ttl: bool,
    /// These replace all of its labels.
    pub labels: Option<Strings>,
}

#[derive(Deserialize, JsonSchema)]
pub struct SetNetwork {
    pub sandbox_id: String,
    /// "none" for no network, or "public" for the internet. Leave it out beside allow.
    pub egress: Option<String>,
    /// The only hosts that it may reach, such as "pypi.org:443".
    pub allow: Option<Vec<String>>,
}

#[derive(Deserialize, JsonSchema)]
pub struct ListConnections {
    pub sandbox_id: String,
    #[serde(flatten)]
    pub page: Page,
}

#[derive(Deserialize, JsonSchema)]
pub struct Branch {
    pub sandbox_id: String,
    /// The new snapshot's name: up to 64 letters, digits, "_" and "-". By default one is made up.
    pub tag: Option<String>,
    /// Has no effect.
    #[serde(default)]
    pub diff: bool,
    /// Has no effect.
    #[serde(default)]
    pub measure_diff: bool,
    /// "full", "diff" or "live", which are all equally fast.
    pub mode: Option<String>,
    /// With false, which needs the mode "live", the reply comes before the snapshot is ready.
    #[serde(default = "yes")]
    pub wait: bool,
}

#[derive(Deserialize, JsonSchema)]
pub struct Rollback {
    pub sandbox_id: String,
    /// The snapshot to go back to.
    pub tag: String,
}

#[derive(Deserialize, JsonSchema)]
pub struct Exec {
    pub sandbox_id: String,
    /// The program and its arguments. For a shell, give ["sh", "-c", SCRIPT].
    pub args: Vec<String>,
    /// After this, the program and its descendants are killed.
    #[serde(default = "default_timeout_secs")]
    pub timeout_secs: u64,
    pub env: Option<Strings>,
    pub cwd: Option<String>,
    pub user: Option<String>,
    pub stdin: Option<String>,
    /// The name of a shell session, which keeps its folder and variables between calls. args is then [SCRIPT].
    pub session: Option<String>,
    /// Keep the end of an output of more than 16 MiB.
    #[serde(default)]
    pub keep_tail: bool,
}

#[derive(Deserialize, JsonSchema)]
pub struct Eval {
    pub sandbox_id: String,
    pub code: String,
    /// After this, the code is interrupted.
    #[serde(default = "default_timeout_secs")]
    pub timeout_secs: u64,
}

#[derive(Deserialize, JsonSchema)]
pub struct WaitForText {
    pub sandbox_id: String,
    /// A file in the sandbox. It need not exist yet.
    pub path: String,
    /// The text to find in the file's last 4096 bytes.
    pub marker: String,
    #[serde(default = "seconds_to_wait")]
    pub timeout_secs: f64,
    #[serde(default = "number::<200>")]
    pub poll_interval_ms: u64,
}

fn seconds_to_wait() -> f64 {
    60.0
}

#[derive(Deserialize, JsonSchema)]
pub struct ReadFile {
    pub sandbox_id: String,
    pub path: String,
    /// How many bytes to skip. For the next part of a long file, give the last reply's next_offset.
    #[serde(default)]
    pub offset: u64,
}

#[derive(Deserialize, JsonSchema)]
pub struct WriteFile {
    pub sandbox_id: String,
    pub path: String,
    pub content: String,
    /// Of content: "utf-8", which is the default, or "base64".
    pub encoding: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
pub struct ListFiles {
    pub sandbox_id: String,
    /// A folder in the sandbox.
    pub path: String,
    #[serde(flatten)]
    pub page: Page,
}
