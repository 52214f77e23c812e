//! The tenants and secrets that Kubernetes has, as a gateway gives them to each node.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use offshoot::{Runtime, Tag, Tenant, TenantLimits};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::http::ApiError;
use crate::v1::tenants::limits_of;

/// All that is to hold on a node. It has no `Debug`, so that it cannot slip into a log.
#[derive(Default, Serialize, Deserialize)]
pub struct Settings {
    pub authority: Option<Vec<u8>>,
    pub tenants: BTreeMap<Tag, TenantSettings>,
    pub secrets: Vec<SecretSettings>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct TenantSettings {
    /// A tenant that is made again under its old name has another.
    pub uid: String,
    /// As in the body of a request for a new tenant.
    pub limits: Value,
    pub keys: Vec<KeySettings>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct KeySettings {
    pub id: String,
    pub sha256: String,
    #[serde(default)]
    pub created_at_unix: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct SecretSettings {
    pub tenant: Option<Tag>,
    pub name: String,
    pub value: String,
    pub hosts: Vec<String>,
    pub updated_at_unix: u64,
}

/// How far a node has come with them.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Applied {
    /// It changes with each try. Settings are taken only with the serial that the node had before they
    /// were read from Kubernetes, so older ones never take the place of newer ones.
    pub serial: u64,
    /// Of the settings of the last try.
    pub digest: String,
    /// Why parts of those do not hold: a tenant's by its name, and the others under the empty name.
    pub problems: BTreeMap<String, String>,
}

#[derive(Serialize, Deserialize)]
pub struct SettingsRequest<S> {
    pub serial: u64,
    pub settings: S,
}

fn time(unix: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(unix)).unwrap_or(SystemTime::UNIX_EPOCH)
}

impl Settings {
    pub fn digest(&self) -> String {
        let bytes = serde_json::to_vec(self).expect("they have only text and numbers");
        format!("{:x}", Sha256::digest(bytes))
    }

    /// Gives the error that the daemon's own routes would.
    pub async fn check(self, runtime: &Runtime) -> Result<(), ApiError> {
        for tenant in self.tenants.into_values() {
            runtime.as_node().check_limits(limits_of(tenant.limits)?).await?;
        }
        for SecretSettings { name, value, hosts, .. } in self.secrets {
            runtime.as_node().check_secret(&name, value, hosts)?;
        }
        Ok(())
    }

    /// One part that fails does not keep the others from holding. Returns the problems.
    pub async fn apply(self, runtime: &Runtime) -> BTreeMap<String, String> {
        let mut outcomes = Vec::new();
        if let Some(key) = self.authority.clone() {
            outcomes.push((
                String::new(),
                runtime.as_node().set_authority(key).await.map_err(Into::into),
            ));
        }
        outcomes.push((String::new(), self.keep_secrets(runtime, None).await));
        // A tenant that no resource has ever stood for is left alone.
        for tenant in runtime.tenants() {
            let wanted = self.tenants.get(tenant.name()).map(|wanted| &wanted.uid);
            if tenant.uid().is_some_and(|uid| Some(&uid) != wanted) {
                let deleted = runtime.delete_tenant(tenant.name(), true).await;
                outcomes.push((tenant.name().to_string(), deleted.map_err(Into::into)));
            }
        }
        for (name, wanted) in &self.tenants {
            outcomes.push((name.to_string(), keep_tenant(runtime, name, wanted).await));
            if let Ok(tenant) = runtime.tenant(name) {
                outcomes.push((
                    name.to_string(),
                    self.keep_secrets(tenant.runtime(), Some(name)).await,
                ));
            }
        }
        let problems = outcomes.into_iter().rev();
        problems.filter_map(|(name, outcome)| Some((name, outcome.err()?.message))).collect()
    }

    async fn keep_secrets(&self, runtime: &Runtime, tenant: Option<&Tag>) -> Result<(), ApiError> {
        let wanted = Vec::from_iter(self.secrets.iter().filter(|it| it.tenant.as_ref() == tenant));
        let mut outcome = Ok(());
        for secret in runtime.secrets()? {
            if wanted.iter().all(|other| other.name != secret.name) {
                outcome = outcome.and(runtime.delete_secret(secret.name).await.map_err(Into::into));
            }
        }
        for secret in wanted {
            let SecretSettings { name, value, hosts, updated_at_unix, .. } = secret.clone();
            let kept =
                runtime.as_node().keep_secret(name, value, hosts, time(updated_at_unix)).await;
            let named = |error| ApiError::invalid_input(format!("secret {}: {error}", secret.name));
            outcome = outcome.and(kept.map_err(named));
        }
        outcome
    }
}

/// Limits that cannot hold make no tenant, and leave those of an old one. Its keys change in any case.
async fn keep_tenant(
    runtime: &Runtime,
    name: &Tag,
    wanted: &TenantSettings,
) -> Result<(), ApiError> {
    let limits = limits_of(wanted.limits.clone());
    let tenant = match runtime.tenant(name) {
        Ok(tenant) if tenant.uid().is_some_and(|uid| uid != wanted.uid) => {
            return Err(ApiError::busy("the last tenant of this name has not been deleted yet"));
        }
        Ok(tenant) => tenant,
        Err(_) => {
            let tenant = runtime.create_tenant(name.clone(), limits?).await?;
            return set_keys(&tenant, wanted).await;
        }
    };
    set_keys(&tenant, wanted).await?;
    let limits = limits?;
    Ok(tenant.update(|own: &mut TenantLimits| *own = limits).await?)
}

async fn set_keys(tenant: &Tenant, wanted: &TenantSettings) -> Result<(), ApiError> {
    let keys = wanted.keys.iter().cloned().map(|it| (it.id, time(it.created_at_unix), it.sha256));
    Ok(tenant.stand_for(wanted.uid.clone(), keys.collect()).await?)
}
