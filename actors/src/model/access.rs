//! What a sandbox may reach outside itself: the network, and host folders.

use std::path::{Component, Path, PathBuf};

use offshoot_agent::protocol::folder;
use offshoot_net::{Gate, InvalidRule, Policy, Rule};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh64::xxh64;

use super::{Error, NetworkUpdate, Result, SpawnOptions, lift};

const MAX_RULES: usize = 256;
const MAX_PATH: usize = 4096;
/// The agent needs these as they are.
const KERNELS_OWN: [&str; 3] = ["/proc", "/sys", "/dev"];

/// Where a sandbox may connect to. It is enforced outside the guest.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Egress {
    /// Nowhere. Tunnels into the sandbox still work.
    None,
    /// Anywhere but the host, private and link-local ranges, and other sandboxes.
    #[default]
    Public,
    /// Only to these: addresses, CIDR ranges and host names, each with an optional `:PORT`.
    Allow(Vec<String>),
    /// As [`Egress::Public`], but not to these: addresses and CIDR ranges, each with an optional `:PORT`.
    Deny(Vec<String>),
}

impl Egress {
    /// [`Egress::Allow`], from any texts.
    pub fn allow(entries: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self::Allow(entries.into_iter().map(Into::into).collect())
    }

    /// [`Egress::Deny`], from any texts.
    pub fn deny(entries: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self::Deny(entries.into_iter().map(Into::into).collect())
    }

    pub(crate) fn policy(&self) -> Result<Option<Policy>> {
        Ok(Some(match self {
            Self::None => return Ok(None),
            Self::Public => Policy::Public,
            Self::Allow(entries) => Policy::Allow(rules("allow", entries, str::parse)?),
            Self::Deny(entries) => Policy::Deny(rules("deny", entries, Rule::denying)?),
        }))
    }

    pub(crate) fn gate(&self) -> Result<Option<Gate>> {
        self.policy()?.map(Gate::new).transpose().map_err(lift)
    }
}

fn rules(
    list: &str,
    entries: &[String],
    parse: fn(&str) -> Result<Rule, InvalidRule>,
) -> Result<Vec<Rule>> {
    if entries.len() > MAX_RULES {
        return Err(Error::InvalidInput(format!("{list} has more than {MAX_RULES} entries")));
    }
    entries.iter().map(|entry| parse(entry).map_err(lift)).collect()
}

/// A host folder inside a sandbox. It is live, and what one fork writes there all others see.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Mount {
    /// An absolute path under one of [`Config::allowed_paths`](crate::Config::allowed_paths).
    pub host: PathBuf,
    /// The absolute path at which it appears. It is made if it is missing.
    pub guest: String,
    /// Whether the host refuses every change.
    pub read_only: bool,
}

impl Mount {
    /// A writable one.
    pub fn new(host: impl Into<PathBuf>, guest: impl Into<String>) -> Self {
        Self { host: host.into(), guest: guest.into(), read_only: false }
    }

    /// Sets whether it is read-only.
    #[must_use]
    pub fn read_only(self, read_only: bool) -> Self {
        Self { read_only, ..self }
    }

    pub(crate) fn for_agent(&self) -> folder::Mount {
        let source = xxh64(self.host.as_os_str().as_encoded_bytes(), 0);
        folder::Mount { at: self.guest.clone(), read_only: self.read_only, source }
    }

    pub(crate) fn check(&self, earlier: &[Self]) -> Result<()> {
        let path = Path::new(&self.guest);
        let overlaps = |other: &&Self| {
            path.starts_with(&other.guest) || Path::new(&other.guest).starts_with(path)
        };
        let why = if !path.is_absolute()
            || path.components().any(|part| part == Component::ParentDir)
        {
            "it must be an absolute path without `..`".into()
        } else if self.guest.len() > MAX_PATH || self.guest.contains('\0') {
            "it is too long, or has a NUL character".into()
        } else if path.parent().is_none() || KERNELS_OWN.iter().any(|own| path.starts_with(own)) {
            "the guest needs /, /proc, /sys and /dev for itself".into()
        } else if let Some(other) = earlier.iter().find(overlaps) {
            format!("it overlaps the mount at {}", other.guest)
        } else if self.host.to_str().is_none() {
            "its host path is not UTF-8".into()
        } else {
            return Ok(());
        };
        Err(Error::InvalidInput(format!("cannot mount at the guest path {:?}: {why}", self.guest)))
    }
}

/// An egress policy, mounts and secrets. They are kept with a snapshot, so that a BRANCH never widens what its children may reach.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Access {
    pub egress: Egress,
    pub mounts: Vec<Mount>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bandwidth_mbps: Option<u32>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub secrets: Vec<String>,
}

impl Access {
    pub fn closed() -> Self {
        Self { egress: Egress::None, ..Self::default() }
    }

    pub fn to_settings(&self) -> serde_json::Value {
        serde_json::to_value(self).unwrap_or_default()
    }

    /// Settings that this release cannot read allow nothing.
    pub fn from_settings(settings: &serde_json::Value) -> Self {
        if settings.is_null() {
            Self::default()
        } else {
            Self::deserialize(settings).unwrap_or_else(|_| Self::closed())
        }
    }

    /// Returns these, with whatever the options name in their place.
    pub fn overridden_by(&self, options: &SpawnOptions) -> Self {
        Self {
            egress: options.egress.as_ref().unwrap_or(&self.egress).clone(),
            mounts: options.mounts.as_ref().unwrap_or(&self.mounts).clone(),
            bandwidth_mbps: self.bandwidth_after(options.bandwidth_mbps),
            secrets: options.secrets.as_ref().unwrap_or(&self.secrets).clone(),
        }
    }

    pub fn change_network(&mut self, update: &NetworkUpdate) {
        self.egress = update.egress.as_ref().unwrap_or(&self.egress).clone();
        self.bandwidth_mbps = self.bandwidth_after(update.bandwidth_mbps);
    }

    fn bandwidth_after(&self, asked: Option<u32>) -> Option<u32> {
        asked.or(self.bandwidth_mbps).filter(|mbps| *mbps > 0)
    }
}
