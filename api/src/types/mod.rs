//! The bodies of requests and replies. Their comments and attributes go into `/openapi.json`.

mod calls;
mod compare;
mod errors;
mod events;
mod files;
mod jobs;
mod network;
mod nodes;
mod sandboxes;
mod sign_ins;
mod snapshots;
mod streams;
mod tenants;
mod workspaces;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::calls::*;
pub use self::compare::*;
pub use self::errors::*;
pub use self::events::*;
pub use self::files::*;
pub use self::jobs::*;
pub use self::network::*;
pub use self::nodes::*;
pub use self::sandboxes::*;
pub use self::sign_ins::*;
pub use self::snapshots::*;
pub use self::streams::*;
pub use self::tenants::*;
pub use self::workspaces::*;

pub type Strings = BTreeMap<String, String>;

/// The header that makes a spawn, a fork or a branch safe to send again.
pub const IDEMPOTENCY_KEY: &str = "Idempotency-Key";

/// What [`offshoot::Tag`] takes, as far as one simple pattern can say it.
pub(crate) const TAG_PATTERN: &str = "^[A-Za-z0-9_.-]{1,64}$";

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
    /// What it offers beyond the first release, such as `idempotency`.
    #[serde(default)]
    pub features: Vec<String>,
}

/// What the daemon's guests run on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Accel {
    Kvm,
    Emulated,
}
