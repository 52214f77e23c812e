//! The bodies that concern tenants.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Network, TAG_PATTERN};

/// A field that is left out is no limit.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Quota {
    /// The most that run at a time.
    pub sandboxes: Option<u64>,
    /// The most RAM that their guests have together.
    pub memory_mib: Option<u64>,
    /// The most space that its snapshots and suspended sandboxes take.
    pub store_mib: Option<u64>,
}

// A misspelt limit must not pass for none, so unknown fields are refused.
/// In a change, a field that is left out stays as it is.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TenantRequest {
    /// Only for a new tenant.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = TAG_PATTERN))]
    pub name: Option<String>,
    /// It replaces all three numbers.
    pub quota: Option<Quota>,
    /// For a sandbox that is given no deadline. 0 leaves it to the daemon.
    pub default_ttl_secs: Option<u64>,
    /// How far off the deadline of a running sandbox may be. 0 is no limit.
    pub max_ttl_secs: Option<u64>,
    /// The widest policy. Its sandboxes reach only what both this and their own allow.
    pub network: Option<Network>,
    /// The host folders under which its mounts may lie.
    pub folders: Option<Vec<String>>,
    /// Whether it may build images, whose steps run on the host's kernel.
    pub may_build: Option<bool>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Tenant {
    pub name: String,
    pub quota: Quota,
    pub used: QuotaUse,
    pub default_ttl_secs: Option<u64>,
    pub max_ttl_secs: Option<u64>,
    pub network: Network,
    pub folders: Vec<String>,
    pub may_build: bool,
    pub keys: Vec<Key>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct QuotaUse {
    pub sandboxes: u64,
    pub memory_mib: u64,
    pub store_mib: u64,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Key {
    pub id: String,
    pub created_at_unix: u64,
}

// It has no `Debug`, so that it cannot slip into a log.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct NewKey {
    pub id: String,
    /// No other reply has it.
    pub token: String,
}

#[derive(Debug, Deserialize, JsonSchema)]
pub struct DeleteTenantQuery {
    /// Also delete its sandboxes, workspaces and snapshots.
    #[serde(default)]
    pub force: bool,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct ShareRequest {
    /// Whether every tenant may start sandboxes from it.
    pub shared: bool,
}
