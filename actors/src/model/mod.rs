//! Plain data: ids, options, what is known of things, errors and events.

mod access;
mod command;
mod config;
mod difference;
mod error;
mod events;
mod lineage;
mod network;
#[doc(hidden)]
pub mod node;
mod options;
mod policy;
mod recipe;
mod results;
mod sandbox;
mod session;
mod snapshot;
mod tenant;
mod workspace;

pub use offshoot_image::{Cpu, Overrides as RecipeOverrides};
pub use offshoot_store::{InvalidTag, Tag};

pub(crate) use self::access::Access;
pub use self::access::{Egress, Mount};
pub(crate) use self::command::DEFAULT_TIMEOUT;
pub use self::command::{Code, Command};
pub use self::config::Config;
pub use self::difference::{Difference, DifferenceKind};
pub use self::error::Error;
pub(crate) use self::error::{Result, lift};
pub(crate) use self::events::EventLog;
pub use self::events::{EndReason, Event, EventRecord, Events};
pub(crate) use self::lineage::Lineage;
pub use self::network::{ConnectionInfo, ConnectionStatus, NetworkUpdate};
pub use self::options::{BranchOptions, SandboxUpdate, SpawnOptions};
pub use self::policy::{PausePolicy, Restart};
pub use self::recipe::Recipe;
pub use self::results::{Evaluation, Output, Pong};
pub(crate) use self::sandbox::IdSource;
pub use self::sandbox::{SandboxFilter, SandboxId, SandboxInfo, SandboxStatus};
pub(crate) use self::session::{SESSION_PREFIX, SESSIONS_DIR, session_folder};
pub use self::snapshot::{SnapshotInfo, SnapshotStatus};
pub use self::tenant::{KeyInfo, TenantInfo, TenantLimits};
pub(crate) use self::workspace::{StateOwner, WorkspaceName};
pub use self::workspace::{WorkspaceInfo, WorkspaceStatus};

pub(crate) fn unix_seconds(time: std::time::SystemTime) -> u64 {
    time.duration_since(std::time::SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs()
}
