//! What a tenant may have and do.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::{Egress, Error, Result, Tag};

/// What the administrator allows a tenant. By default it has no quota, and may reach what is public.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct TenantLimits {
    /// The most sandboxes that run at a time.
    pub sandboxes: Option<u64>,
    /// The most RAM that their guests have together.
    pub memory_mib: Option<u64>,
    /// The most space that its snapshots and suspended sandboxes take.
    pub store_mib: Option<u64>,
    /// The time to live of a sandbox that is given none, in place of the runtime's.
    pub default_ttl: Option<Duration>,
    /// How far off the deadline of a running sandbox may be. Each then has one.
    pub max_ttl: Option<Duration>,
    /// Its sandboxes reach only what both this and their own policy allow.
    pub egress: Egress,
    /// Where its mounts may lie. Each is under one of [`Config::allowed_paths`](crate::Config::allowed_paths).
    pub folders: Vec<PathBuf>,
    /// Whether it may build images and boot its own kernels. Build steps run on the host's kernel.
    pub may_build: bool,
}

impl TenantLimits {
    pub(crate) fn check(&self) -> Result<()> {
        let why = match (self.default_ttl, self.max_ttl) {
            (Some(Duration::ZERO), _) | (_, Some(Duration::ZERO)) => "a ttl must be above zero",
            (Some(default), Some(most)) if default > most => "the default ttl is above the longest",
            _ => return self.egress.policy().map(drop),
        };
        Err(Error::InvalidInput(why.into()))
    }
}

/// What is known of a tenant at one moment.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct TenantInfo {
    /// Its name.
    pub name: Tag,
    /// What it is allowed.
    pub limits: TenantLimits,
    /// What it takes of [`TenantLimits::sandboxes`].
    pub sandboxes: u64,
    /// What it takes of [`TenantLimits::memory_mib`].
    pub memory_mib: u64,
    /// What it takes of [`TenantLimits::store_mib`], rounded up.
    pub store_mib: u64,
    /// Its keys, with the oldest first.
    pub keys: Vec<KeyInfo>,
}

/// What is known of a tenant's key. Only a hash of its token is kept.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct KeyInfo {
    /// The name by which it is revoked.
    pub id: String,
    /// When it was made.
    pub created_at: SystemTime,
}
