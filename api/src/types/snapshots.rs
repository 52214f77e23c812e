//! The bodies that concern snapshots.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Mount, TAG_PATTERN};

fn yes() -> bool {
    true
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct BuildRequest {
    #[schemars(regex(pattern = TAG_PATTERN))]
    pub tag: String,
    /// The text of a `recipe.toml`.
    pub recipe: String,
    /// `host`, or a baseline that restores on other CPUs: `x86-64-v2` or `x86-64-v3`. It overrides the recipe's.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("enum" = ["host", "x86-64-v2", "x86-64-v3", null]))]
    pub cpu: Option<String>,
    /// The id of its image, if that has been prepared in the daemon's cache.
    pub image: Option<String>,
    #[serde(default)]
    pub detect_python: bool,
    #[serde(default)]
    pub force: bool,
}

/// How a context is built. What is given here overrides its `recipe.toml`.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct ContextQuery {
    #[schemars(regex(pattern = TAG_PATTERN))]
    pub tag: String,
    /// A path in the context. By default `recipe.toml` is built, or else `Dockerfile`.
    pub dockerfile: Option<String>,
    /// Each is `NAME=VALUE`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(inner(regex(pattern = "=")))]
    pub build_arg: Vec<String>,
    /// The Dockerfile's stage to build.
    pub target: Option<String>,
    /// Whether the image's `ENTRYPOINT` and `CMD` run before the snapshot.
    pub start: Option<bool>,
    /// Whether the steps have a network.
    pub network: Option<bool>,
    #[schemars(range(min = 1, max = 8))]
    pub vcpus: Option<u8>,
    #[schemars(range(min = 128, max = 262_144))]
    pub memory_mib: Option<u32>,
    #[schemars(range(min = 256, max = 1_048_576))]
    pub disk_mib: Option<u32>,
    #[schemars(extend("enum" = ["host", "x86-64-v2", "x86-64-v3"]))]
    pub cpu: Option<String>,
    #[serde(default)]
    pub force: bool,
}

impl ContextQuery {
    pub(crate) const FIELDS: [&str; 11] = [
        "tag",
        "dockerfile",
        "build_arg",
        "target",
        "start",
        "network",
        "vcpus",
        "memory_mib",
        "disk_mib",
        "cpu",
        "force",
    ];
}

/// A line of a build's log, or last of all its snapshot or its error.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct BuildEvent {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub log: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<Snapshot>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<String>,
    /// The HTTP status that goes with the code.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct DeleteQuery {
    /// Delete its dependents too.
    pub cascade: bool,
    /// Leave its dependents, which go on working.
    pub force: bool,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Snapshot {
    pub tag: String,
    pub dir: String,
    pub created_at_unix: u64,
    #[schemars(extend("enum" = ["writing", "ready", "failed"]))]
    pub status: String,
    pub bootable: bool,
    /// It is there, and true, if the administrator lets every tenant use the snapshot.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shared: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vcpus: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_mib: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub branched_from: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pause_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pause_us: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub diff_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub diff_physical_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub diff_logical_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
    /// In the reply that makes it: what was ignored of the request or the image.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct BranchRequest {
    #[schemars(regex(pattern = TAG_PATTERN))]
    pub tag: Option<String>,
    pub mode: Option<BranchMode>,
    #[serde(default)]
    pub diff: bool,
    #[serde(default)]
    pub live: bool,
    #[serde(default)]
    pub measure_diff: bool,
    /// With false, which needs the mode `live`, the reply comes right after the pause.
    #[serde(default = "yes")]
    pub wait: bool,
    #[schemars(regex(pattern = TAG_PATTERN))]
    pub parent_tag: Option<String>,
}

/// forkd's ways to branch. All take the same path here.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum BranchMode {
    Full,
    Diff,
    Live,
}

impl BranchRequest {
    pub fn new(tag: Option<&str>, wait: bool) -> Self {
        let (tag, mode) =
            (tag.map(Into::into), Some(if wait { BranchMode::Diff } else { BranchMode::Live }));
        Self { tag, mode, diff: false, live: false, measure_diff: false, wait, parent_tag: None }
    }
}

/// A snapshot from a kernel and a root on the daemon's host.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct BootRequest {
    #[schemars(regex(pattern = TAG_PATTERN))]
    pub tag: String,
    pub kernel: String,
    pub rootfs: String,
    #[schemars(range(min = 1, max = 8))]
    pub vcpus: Option<u8>,
    #[schemars(range(min = 128, max = 262_144))]
    pub memory_mib: Option<u32>,
    /// `host`, or a baseline that restores on other CPUs: `x86-64-v2` or `x86-64-v3`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("enum" = ["host", "x86-64-v2", "x86-64-v3", null]))]
    pub cpu: Option<String>,
    pub mounts: Option<Vec<Mount>>,
    #[serde(default)]
    pub force: bool,
    /// This, `tap` and `boot_wait_secs` are forkd's. A guest always has a private disk and a link,
    /// and says when it is ready.
    #[serde(default)]
    pub rw: bool,
    pub tap: Option<String>,
    #[schemars(range(max = 60))]
    pub boot_wait_secs: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct CompactRequest {
    #[schemars(regex(pattern = TAG_PATTERN))]
    pub to: String,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct PackQuery {
    pub description: Option<String>,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct UnpackQuery {
    #[schemars(regex(pattern = TAG_PATTERN))]
    pub tag: Option<String>,
    pub force: bool,
    /// Only look at the head, and change nothing.
    pub check: bool,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Detail {
    pub tag: String,
    pub dir: String,
    #[schemars(extend("enum" = ["writing", "ready", "failed"]))]
    pub status: String,
    pub created_at_unix: u64,
    pub memory_logical_bytes: u64,
    pub memory_physical_bytes: u64,
    pub disk_physical_bytes: u64,
    pub vmstate_bytes: u64,
    pub exclusive_bytes: u64,
    pub memory_layers: usize,
    pub disk_layers: usize,
    pub chain_depth: usize,
    pub ancestors: Vec<String>,
    pub dependents: Vec<String>,
    pub branches: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origin_tag: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent_tag: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent_content_hash: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content_hash: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
}
