//! E2B's network settings, as an egress policy. What cannot be kept is refused, and never ignored.

use std::collections::BTreeMap;

use offshoot::{Egress, NetworkUpdate};
use serde::Deserialize;
use serde_json::Value;

use crate::e2b::E2bError;
use crate::e2b::sandbox::E2bSandbox;

const ALL_TRAFFIC: &str = "0.0.0.0/0";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Network {
    allow_out: Vec<String>,
    deny_out: Vec<String>,
    allow_public_traffic: Option<bool>,
    expose_localhost_ports: Option<bool>,
    #[serde(flatten)]
    others: BTreeMap<String, Value>,
}

impl Network {
    pub fn is_private(&self) -> bool {
        self.allow_public_traffic == Some(false)
    }

    /// `None` leaves the template's.
    pub fn egress(&self, internet: Option<bool>) -> Result<Option<Egress>, E2bError> {
        if let Some((name, _)) = self.others.iter().find(|(_, value)| !value.is_null()) {
            return Err(E2bError::unsupported(format!("the network setting {name}")));
        }
        if self.expose_localhost_ports == Some(false) {
            return Err(E2bError::unsupported("hiding the ports on a guest's loopback"));
        }
        let denies_all =
            internet == Some(false) || self.deny_out.iter().any(|range| range == ALL_TRAFFIC);
        match (denies_all, self.deny_out.is_empty()) {
            (true, _) if self.allow_out.is_empty() => Ok(Some(Egress::None)),
            (true, _) => Ok(Some(Egress::allow(&self.allow_out))),
            (false, true) => Ok(internet.map(|_| Egress::Public)),
            (false, false) if self.allow_out.is_empty() => Ok(Some(Egress::deny(&self.deny_out))),
            (false, false) => Err(E2bError::unsupported(format!(
                "an allow_out beside a deny_out without {ALL_TRAFFIC}"
            ))),
        }
    }
}

#[derive(Deserialize)]
pub struct Update {
    allow_internet_access: Option<bool>,
    #[serde(flatten)]
    network: Network,
}

/// As in E2B, what the update leaves out is cleared.
pub async fn update(found: E2bSandbox, update: Update) -> Result<(), E2bError> {
    let egress = update.network.egress(update.allow_internet_access)?.unwrap_or(Egress::Public);
    Ok(found.sandbox.set_network(NetworkUpdate::default().egress(egress)).await?)
}
