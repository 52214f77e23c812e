//! Reading the tenants and the secrets, and giving them to the nodes.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use kube::api::{DynamicObject, ListParams, PostParams};
use offshoot::Tag;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use super::{Kubernetes, call, unless_conflict, watch};
use crate::cluster::Cluster;
use crate::cluster::index::NodeId;
use crate::cluster::tenants::hash_of_key;
use crate::http::ApiError;
use crate::v1::node::{Applied, Report, SecretSettings, Settings, SettingsRequest, TenantSettings};

pub const SECRET_LABEL: &str = "offshoot.internal/secret";
const AUTHORITY: &str = "offshoot-authority";
const PAUSE: Duration = Duration::from_millis(200);
/// Each try that fails has lost to another gateway's.
const MAX_TRIES: usize = 16;

pub fn tenant_of(resource: &DynamicObject) -> Option<(Tag, TenantSettings)> {
    let mut limits = resource.data["spec"].as_object().cloned().unwrap_or_default();
    let keys = limits.remove("keys").and_then(|keys| serde_json::from_value(keys).ok());
    let settings = TenantSettings {
        uid: resource.uid()?,
        limits: limits.into(),
        keys: keys.unwrap_or_default(),
    };
    Some((resource.name_any().parse().ok()?, settings))
}

/// Gives `None` for one of a tenant that does not exist, or of an earlier tenant of its name.
pub fn secret_of(
    object: &Secret,
    tenants: &BTreeMap<Tag, TenantSettings>,
) -> Option<SecretSettings> {
    let text = |key: &str| {
        let bytes = object.data.as_ref()?.get(key)?;
        Some(String::from_utf8_lossy(&bytes.0).trim_end_matches(['\r', '\n']).to_owned())
    };
    let tenant = text("tenant").map(|name| name.parse::<Tag>()).transpose().ok()?;
    if let Some(name) = &tenant {
        let (uid, mut owners) = (&tenants.get(name)?.uid, object.owner_references().iter());
        if owners.any(|owner| owner.kind == "Tenant" && owner.uid != *uid) {
            return None;
        }
    }
    let times = object.managed_fields().iter().filter_map(|fields| fields.time.as_ref());
    let updated_at =
        times.chain(&object.metadata.creation_timestamp).map(|it| it.0.as_second()).max();
    let hosts = text("hosts").unwrap_or_default();
    let hosts =
        hosts.split(|c: char| c == ',' || c.is_whitespace()).filter(|host| !host.is_empty());
    Some(SecretSettings {
        tenant,
        name: text("name").unwrap_or_else(|| object.name_any()),
        value: text("value").unwrap_or_default(),
        hosts: hosts.map(String::from).collect(),
        updated_at_unix: updated_at.unwrap_or(0).unsigned_abs(),
    })
}

impl Kubernetes {
    /// The last that were read.
    pub fn settings(&self) -> Arc<Settings> {
        Arc::clone(&self.settings.lock().unwrap().0)
    }

    pub fn digest(&self) -> String {
        self.settings.lock().unwrap().1.clone()
    }

    /// Gives those of a read that has begun after this call. Callers that wait together share one.
    pub async fn read_settings(&self) -> Result<Arc<Settings>, ApiError> {
        let asked = Instant::now();
        let mut last = self.reading.lock().await;
        if last.as_ref().is_none_or(|(began, _)| *began <= asked) {
            let began = Instant::now();
            let read = self.list_settings().await.map(|settings| {
                let digest = settings.digest();
                *self.settings.lock().unwrap() = (Arc::new(settings), digest);
            });
            *last = Some((began, read.err().map(|error| error.message)));
        }
        let error = last.as_ref().and_then(|(_, error)| error.clone());
        error.map_or_else(|| Ok(self.settings()), |why| Err(ApiError::busy(why)))
    }

    async fn list_settings(&self) -> Result<Settings, ApiError> {
        let (all, ours) = (ListParams::default(), ListParams::default().labels(SECRET_LABEL));
        let (tenants, secrets, authority) = tokio::try_join!(
            call(self.tenants.list(&all)),
            call(self.secrets.list(&ours)),
            self.authority()
        )?;
        let tenants = tenants.iter().filter_map(tenant_of).collect();
        let secrets = secrets.iter().filter_map(|secret| secret_of(secret, &tenants)).collect();
        Ok(Settings { authority: Some(authority), tenants, secrets })
    }

    /// The first gateway makes it.
    async fn authority(&self) -> Result<Vec<u8>, ApiError> {
        let mut secret = call(self.secrets.get_opt(AUTHORITY)).await?;
        if secret.is_none() {
            let data = [("key".into(), ByteString(offshoot::node::new_authority_key()?))];
            let mut new =
                Secret { data: Some(data.into()), immutable: Some(true), ..Secret::default() };
            new.metadata.name = Some(AUTHORITY.into());
            unless_conflict(call(self.secrets.create(&PostParams::default(), &new)).await)?;
            secret = call(self.secrets.get_opt(AUTHORITY)).await?;
        }
        let key = secret.and_then(|secret| secret.data?.remove("key"));
        key.map(|key| key.0)
            .ok_or_else(|| ApiError::busy(format!("the Secret {AUTHORITY} has no key")))
    }

    /// Returns the node's report once it has the settings. `applied` is from a report before this call.
    pub async fn give_settings(
        &self,
        cluster: &Cluster,
        node: NodeId,
        mut applied: Applied,
    ) -> Result<Report, ApiError> {
        for _ in 0..MAX_TRIES {
            let settings = self.read_settings().await?;
            let request = SettingsRequest { serial: applied.serial, settings: &*settings };
            let report: Report = cluster.nodes[node].call("PUT", "settings", &request).await?;
            if report.settings.digest == settings.digest() {
                return Ok(report);
            }
            applied = report.settings;
        }
        Err(ApiError::busy("the tenants and the secrets keep changing"))
    }

    /// Returns when all that Kubernetes has now holds on this gateway, and on each node that answers.
    /// A lost node gets it before it serves again.
    pub async fn spread_settings(&self, cluster: &Arc<Cluster>) -> Result<(), ApiError> {
        self.read_settings().await?;
        let (digest, mut work) = (self.digest(), Vec::new());
        for node in cluster.reachable() {
            let report = cluster.index().nodes()[node].report.clone();
            let applied = report.map(|report| report.settings.clone()).unwrap_or_default();
            // A problem may have passed, such as a full disk.
            if applied.digest != digest || !applied.problems.is_empty() {
                work.push(self.give_or_lose(cluster, node, applied));
            }
        }
        join_all(work).await;
        self.adopt_settings(cluster).await;
        Ok(())
    }

    async fn give_or_lose(&self, cluster: &Arc<Cluster>, node: NodeId, applied: Applied) {
        match self.give_settings(cluster, node, applied).await {
            Ok(report) => cluster.note_report(node, report),
            Err(error) => {
                tracing::warn!(
                    "node {} lacks the newest tenants and secrets: {error}",
                    cluster.nodes[node].name
                );
                cluster.disconnect(node);
            }
        }
    }

    pub(super) async fn adopt_settings(&self, cluster: &Arc<Cluster>) {
        let _alone = self.adopting.lock().await;
        cluster.keep_tenants(&self.settings()).await;
    }

    pub(super) async fn follow_settings(&self, cluster: &Arc<Cluster>) -> Infallible {
        let changed = Notify::new();
        let spread = async {
            loop {
                changed.notified().await;
                if let Err(error) = self.spread_settings(cluster).await {
                    cluster.note_failure("tenants-and-secrets", error);
                }
                sleep(PAUSE).await;
            }
        };
        tokio::select! {
            never = spread => never,
            never = watch(&self.tenants, "", &changed) => never,
            never = watch(&self.secrets, SECRET_LABEL, &changed) => never,
        }
    }

    /// A key that another gateway has just made is not known here yet, so Kubernetes has the last word.
    pub async fn tenant_with_key(
        &self,
        cluster: &Arc<Cluster>,
        key: &str,
    ) -> Result<Option<Arc<Cluster>>, ApiError> {
        let hash = hash_of_key(key);
        let owner = |settings: &Settings| {
            let found = settings
                .tenants
                .iter()
                .find(|(_, it)| it.keys.iter().any(|key| key.sha256 == hash));
            found.map(|(name, tenant)| (name.clone(), tenant.uid.clone()))
        };
        let scope = |(name, uid): (Tag, String)| {
            cluster.tenant(&name).filter(|it| it.tenancy.as_ref().is_some_and(|it| it.uid == uid))
        };
        if let Some(found) = owner(&self.settings()).and_then(scope) {
            return Ok(Some(found));
        }
        let Some(found) = owner(&*self.read_settings().await?) else { return Ok(None) };
        self.spread_settings(cluster).await?;
        Ok(scope(found))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_secret_as_kubectl_makes_it_from_files_is_read_unless_its_tenant_is_another() {
        let tenants =
            [("team".parse().unwrap(), TenantSettings { uid: "new".into(), ..Default::default() })]
                .into();
        let read = |tenant: &str, owner: &str| {
            let owner =
                json!({ "apiVersion": "v1", "kind": "Tenant", "name": "team", "uid": owner });
            let mut object: Secret =
                serde_json::from_value(json!({ "metadata": { "ownerReferences": [owner] } }))
                    .unwrap();
            let data = [
                ("name", "KEY\n"),
                ("value", "v\r\n"),
                ("hosts", "a.test, b.test\nc.test\n"),
                ("tenant", tenant),
            ];
            object.data =
                Some(data.map(|(key, text)| (key.into(), ByteString(text.into()))).into());
            secret_of(&object, &tenants)
                .map(|it| format!("{}={} {}", it.name, it.value, it.hosts.join("+")))
        };

        assert_eq!(read("team", "new").unwrap(), "KEY=v a.test+b.test+c.test");
        assert_eq!((read("team", "old"), read("other", "new")), (None, None));
    }
}
