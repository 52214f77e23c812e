//! A home's secrets. No call gives a value back.

use std::time::SystemTime;

use offshoot_net::{Secret, placeholder};

use super::Runtime;
use crate::model::{Error, Result, lift};
use crate::support::blocking;

/// What is known of a secret, but for its value.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct SecretInfo {
    /// Its name, which is also that of a variable in the sandboxes that have it.
    pub name: String,
    /// Where its value may be sent.
    pub hosts: Vec<String>,
    /// What that variable holds.
    pub placeholder: String,
    /// When it was last set.
    pub updated_at: SystemTime,
}

impl Runtime {
    /// Makes or replaces a secret. The change applies to the next request of every sandbox that
    /// [has it](crate::SpawnOptions::secrets). `hosts` are entries as in [`Egress::Allow`](crate::Egress::Allow).
    pub async fn set_secret(
        &self,
        name: impl Into<String>,
        value: impl Into<String>,
        hosts: impl IntoIterator<Item = impl Into<String>>,
    ) -> Result<SecretInfo> {
        let (services, name, value) = (self.root().services()?, name.into(), value.into());
        let hosts = hosts.into_iter().map(Into::into).collect();
        let secret = blocking(move || services.vault.set(&name, value, hosts).map_err(lift));
        Ok(describe(&*secret.await?))
    }

    /// All secrets, in the order of their names.
    pub fn secrets(&self) -> Result<Vec<SecretInfo>> {
        Ok(self.root().services()?.vault.list().iter().map(|secret| describe(secret)).collect())
    }

    /// The sandboxes that have it send their placeholder from now on.
    pub async fn delete_secret(&self, name: impl Into<String>) -> Result<()> {
        let (services, name) = (self.root().services()?, name.into());
        blocking(move || match services.vault.remove(&name).map_err(lift)? {
            true => Ok(()),
            false => Err(Error::SecretNotFound(name)),
        })
        .await
    }
}

fn describe(secret: &Secret) -> SecretInfo {
    SecretInfo {
        name: secret.name.clone(),
        hosts: secret.hosts.iter().map(ToString::to_string).collect(),
        placeholder: placeholder(&secret.name),
        updated_at: secret.updated_at,
    }
}
