//! The bodies that concern the nodes of a cluster.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A daemon. One that is asked directly lists only itself, as `local`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Node {
    pub name: String,
    /// A node that is `draining` gets no new sandbox. One that is `lost` does not answer.
    #[schemars(extend("enum" = ["ready", "draining", "lost"]))]
    pub status: String,
    /// Why it is lost. Its figures are then the last that it gave.
    pub error: Option<String>,
    /// Those that run or restart.
    pub sandboxes: u64,
    pub max_sandboxes: u64,
    pub memory_mib: u64,
    pub available_memory_mib: u64,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct DrainReply {
    /// The ids of the sandboxes that have been moved.
    pub moved: Vec<String>,
}
