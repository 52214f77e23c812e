//! What a cluster sets on each of its nodes: the authority, secrets, tenants and the lease.

use std::time::SystemTime;

use offshoot_net::{Authority, Vault};

use super::Node;
use crate::handles::tenants::checked;
use crate::model::node::TenantUse;
use crate::model::{Error, Result, TenantLimits, lift};
use crate::support::blocking;

/// The time by which a [lease](Node::set_lease) ends, in milliseconds.
pub fn clock_ms() -> u64 {
    offshoot_vmm::fence::now_ms()
}

/// Makes a key for [`Node::set_authority`].
pub fn new_authority_key() -> Result<Vec<u8>> {
    Authority::new_key().map_err(|error| Error::Storage(format!("cannot make a key: {error}")))
}

impl Node {
    /// Its guests that have `restart` may run until then.
    pub fn set_lease(&self, deadline_ms: u64) -> Result<()> {
        let no_fence = || Error::InvalidInput("its daemon was started without --kubernetes".into());
        self.0.services()?.fence.as_ref().ok_or_else(no_fence)?.set(deadline_ms)
    }

    pub async fn set_authority(&self, key: Vec<u8>) -> Result<()> {
        let services = self.0.services()?;
        blocking(move || services.vault.set_authority(key).map_err(lift)).await
    }

    /// It writes nothing if the secret is as given.
    pub async fn keep_secret(
        &self,
        name: String,
        value: String,
        hosts: Vec<String>,
        updated_at: SystemTime,
    ) -> Result<()> {
        let services = self.0.services()?;
        let keep = move || services.vault.set_at(&name, value, hosts, updated_at).map(drop);
        blocking(move || keep().map_err(lift)).await
    }

    pub fn check_secret(&self, name: &str, value: String, hosts: Vec<String>) -> Result<()> {
        Vault::check(name, value, hosts).map_err(lift)
    }

    pub async fn check_limits(&self, limits: TenantLimits) -> Result<()> {
        let allowed = self.0.services()?.allowed();
        blocking(move || checked(limits, &allowed).map(drop)).await
    }

    /// What its tenant takes here. The administrator's node has no tenant.
    pub fn tenant_use(&self) -> Option<TenantUse> {
        Some(self.0.services().ok()?.tenancy.as_ref()?.used())
    }

    /// What its tenant takes on other nodes counts against the quotas here too.
    pub fn set_use_elsewhere(&self, used: TenantUse) {
        if let Some(tenancy) = self.0.services().ok().and_then(|it| it.tenancy.clone()) {
            tenancy.set_use_elsewhere(used);
        }
    }
}
