//! Secrets that never enter a guest.
//!
//! A guest holds a placeholder. For a host that one of its secrets names, the relay ends TLS with a
//! certificate from the home's own authority, verifies the real server, and swaps the placeholder in
//! the headers of each request.

mod authority;
mod intercept;
pub(crate) mod opening;
pub(crate) mod swap;
#[cfg(test)]
mod tests;
mod vault;

use std::sync::Arc;
use std::time::SystemTime;

use aws_lc_rs::digest::{SHA256, digest};

pub use self::authority::{Authority, host_roots_pem};
pub(crate) use self::intercept::carry;
pub use self::vault::{Vault, VaultError};
use crate::Rule;
use crate::gate::Target;

/// It has no `Debug`, and only this module reads its value.
#[derive(PartialEq)]
pub struct Secret {
    pub name: String,
    pub hosts: Vec<Rule>,
    pub updated_at: SystemTime,
    value: String,
}

#[cfg(feature = "fuzz")]
impl Secret {
    pub(crate) fn sample(name: &str, value: &str) -> Self {
        let updated_at = SystemTime::UNIX_EPOCH;
        Self { name: name.into(), hosts: Vec::new(), updated_at, value: value.into() }
    }
}

/// What a guest holds in place of the secret of this name. It is the same in every sandbox, so that a
/// snapshot's children can use it, and none is the start of another.
pub fn placeholder(name: &str) -> String {
    format!("offshoot-secret-{}", short_digest(name.as_bytes()))
}

fn short_digest(bytes: &[u8]) -> String {
    digest(&SHA256, bytes).as_ref()[..12].iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The secrets that one sandbox may use. They are looked up for each request, so a change applies at once.
#[derive(Clone)]
pub struct Secrets {
    vault: Arc<Vault>,
    names: Arc<[String]>,
}

impl Secrets {
    pub fn new(vault: &Arc<Vault>, names: &[String]) -> Self {
        Self { vault: Arc::clone(vault), names: names.into() }
    }

    fn all(&self) -> impl Iterator<Item = Arc<Secret>> {
        self.names.iter().filter_map(|name| self.vault.get(name))
    }

    /// Those that may be sent to `host` at this address.
    fn meant_for(&self, target: &Target, host: &str) -> Vec<Arc<Secret>> {
        let names = |rule: &Rule| rule.permits(target.to, Some(target.port), Some(host));
        self.all().filter(|secret| secret.hosts.iter().any(names)).collect()
    }

    /// Whether the start of a connection is worth a look. A guest may use an address that it looked up
    /// before the daemon started, which could be that of any name.
    pub(crate) fn may_concern(&self, target: &Target) -> bool {
        match &target.names[..] {
            [] => self.all().any(|it| it.hosts.iter().any(|rule| rule.has_port(target.port))),
            names => names.iter().any(|name| !self.meant_for(target, name).is_empty()),
        }
    }
}
