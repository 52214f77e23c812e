//! What `/v1/events` sends.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The data of one server-sent event. Later releases may add types.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Event {
    #[serde(rename = "type")]
    #[schemars(extend("enum" = [
        "sandbox_started", "sandbox_suspended", "sandbox_resumed", "sandbox_rolled_back",
        "sandbox_branched", "sandbox_failed", "sandbox_restarted", "sandbox_ended",
        "sandbox_moved",
        "snapshot_ready", "snapshot_failed", "snapshot_deleted", "missed",
    ]))]
    pub kind: String,
    pub time_unix_ms: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sandbox_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tag: Option<String>,
    /// For `sandbox_ended`: `killed`, `expired`, `stopped` or `evicted`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// For `sandbox_failed`: how its guest ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// For `sandbox_started`: how long that took. For `sandbox_branched`: the pause.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duration_us: Option<u64>,
    /// For `missed`: how many events were lost, if that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
}
