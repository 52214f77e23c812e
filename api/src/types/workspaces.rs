//! The bodies that concern workspaces.

use serde::{Deserialize, Serialize};

use super::SpawnRequest;

#[derive(Debug, Serialize, Deserialize)]
pub struct WorkspaceRequest {
    pub name: String,
    #[serde(flatten)]
    pub spawn: SpawnRequest,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Workspace {
    pub id: String,
    pub name: String,
    pub source_snapshot_tag: String,
    pub status: String,
    pub created_at_unix: u64,
    pub last_active_unix: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub current_state_tag: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub live_sandbox_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}
