//! What a node of a cluster tells its gateways. Nodes and gateways of different releases work together
//! during an upgrade, so only add fields, each with a default.

use serde::{Deserialize, Serialize};

use super::{SandboxId, Tag};

/// How full a node is.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Load {
    pub memory_mib: u64,
    pub available_mib: u64,
    /// Those that have a guest.
    pub sandboxes: u64,
    pub max_sandboxes: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct HeldTag {
    pub tag: Tag,
    /// It is `None` unless the snapshot is ready. All copies of one snapshot have the same.
    pub revision: Option<u64>,
    /// It is false for a failure that is only still listed.
    pub is_taken: bool,
    pub is_copy: bool,
    /// Whether it names a sandbox's saved state. That changes with the sandbox, so it is never copied.
    pub is_state: bool,
    pub parent: Option<Tag>,
    /// Whether the tenants may use it.
    #[serde(default)]
    pub is_shared: bool,
    #[serde(default)]
    pub memory_mib: u64,
    /// Since a guest last started from it, or else since this runtime first had it.
    #[serde(default)]
    pub idle_secs: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct HeldSandbox {
    pub id: SandboxId,
    pub snapshot_tag: Tag,
    /// It is false for a workspace that has been stopped, and during a move.
    pub is_visible: bool,
    /// It is false for a failure that has no saved state, and so nothing to take along.
    pub has_state: bool,
    pub movement: Option<Movement>,
    /// Whether it has been suspended only to be moved.
    pub resumes_after_move: bool,
    /// Only a sandbox that has `restart` has this. It changes with what that would restart from.
    #[serde(default)]
    pub checkpoint: Option<u64>,
    /// Whether it stands still, since the node's lease has not been renewed.
    #[serde(default)]
    pub is_fenced: bool,
}

/// What a tenant takes of its quotas.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TenantUse {
    pub sandboxes: u64,
    pub memory_mib: u64,
    pub store_mib: u64,
}

/// What a parcel leaves out.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct LeftOut {
    /// The digests of the layers that its receiver has.
    pub held: Vec<String>,
    /// Leave out every layer, so that the parcel only names them.
    #[serde(default)]
    pub all: bool,
}

/// The line of JSON that a parcel starts with. A pack for each of its states follows.
#[derive(Serialize, Deserialize)]
pub struct ParcelLine<C> {
    pub contents: C,
    pub pack_sizes: Vec<u64>,
    /// For a sandbox's checkpoint: the move by which it is restarted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restart: Option<Move>,
}

/// One try to move a sandbox. The nodes have the names that the gateways know them by.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Move {
    pub id: String,
    pub from: String,
    pub to: String,
    /// Whether the old node is lost, and the sandbox comes from the shared store.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_restart: bool,
}

/// Why a sandbox that a node holds may not run there.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Movement {
    /// The node that it comes from may not have released it.
    Arriving(Move),
    /// It belongs to the other node, which may not know that yet.
    Released(Move),
}

/// The steps that follow the copy of a sandbox's state. Each names its move, does nothing if the
/// sandbox is not part of that move, and can be repeated.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MoveStep {
    /// For the old node, which gives the sandbox up for good unless that has changed since the copy.
    Release(Move),
    /// For the old node, which will never release it in this move unless it has already.
    Abort(Move),
    /// For the new node, once the old one has released it.
    Accept(Move),
    /// For the node whose copy does not count.
    Forget(Move),
    /// For the node that has it in the end, which wakes it if it ran before.
    Resume,
    /// For a node that was lost, and whose sandbox another has restarted.
    Discard,
}

impl Movement {
    pub fn of(&self) -> &Move {
        let (Self::Arriving(of) | Self::Released(of)) = self;
        of
    }
}
