//! The `status` of the custom resources. It is made from what the nodes say, and not from what they were sent.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use kube::Api;
use kube::api::{DynamicObject, ListParams, PostParams};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::settings::tenant_of;
use super::{Kubernetes, call, unless_conflict};
use crate::cluster::Cluster;
use crate::http::ApiError;

pub const STATUS_EVERY: Duration = Duration::from_secs(3);

/// Why a resource is not ready: one word, and a sentence.
pub type NotReady = (&'static str, String);

/// Says on how many nodes it holds, and else why it is not ready.
pub fn count_nodes(
    cluster: &Cluster,
    holds_on: impl Fn(usize) -> bool,
) -> (Value, Option<NotReady>) {
    let (ready, lacking): (Vec<_>, Vec<_>) =
        cluster.ids().partition(|node| cluster.ensure_up(*node).is_ok() && holds_on(*node));
    let why = match lacking.first() {
        Some(node) if cluster.ensure_up(*node).is_err() => {
            Some(("NodeLost", format!("node {} is lost", cluster.nodes[*node].name)))
        }
        Some(node) => {
            Some(("Pending", format!("node {} does not have it", cluster.nodes[*node].name)))
        }
        None => ready.is_empty().then(|| ("NoNodes", "there is no node".into())),
    };
    (json!({ "nodes": ready.len() + lacking.len(), "readyNodes": ready.len() }), why)
}

/// Writes `status` and its condition `Ready`, if they are news. Returns false if the resource has changed since it was read.
pub async fn write(
    api: &Api<DynamicObject>,
    resource: &mut DynamicObject,
    mut status: Value,
    not_ready: Option<NotReady>,
) -> Result<bool, ApiError> {
    let (old, is_ready) =
        (&resource.data["status"], if not_ready.is_none() { "True" } else { "False" });
    let since = Some(&old["conditions"][0])
        .filter(|old| old["status"] == is_ready)
        .map(|old| old["lastTransitionTime"].clone());
    let (reason, message) = not_ready.unwrap_or(("Ready", "it is on every node".into()));
    status["observedGeneration"] = json!(resource.metadata.generation);
    status["conditions"] = json!([{
        "type": "Ready",
        "status": is_ready,
        "reason": reason,
        "message": String::from_iter(message.chars().take(4096)),
        "observedGeneration": resource.metadata.generation,
        "lastTransitionTime": since.unwrap_or_else(|| format!("{:.0}", Timestamp::now()).into()),
    }]);
    if status == *old {
        return Ok(true);
    }
    resource.data["status"] = status;
    let name = resource.metadata.name.clone().unwrap_or_default();
    let written =
        unless_conflict(call(api.replace_status(&name, &PostParams::default(), resource)).await)?;
    Ok(written.map(|written| *resource = written).is_some())
}

impl Kubernetes {
    pub(super) async fn keep_tenant_statuses(&self, cluster: &Arc<Cluster>) -> Infallible {
        loop {
            sleep(STATUS_EVERY).await;
            if self.settings().tenants.is_empty() {
                continue;
            }
            let turn = cluster.try_turn("tenant-statuses").await;
            if (turn.is_some() || cluster.any_node().is_err())
                && let Err(error) = self.write_tenant_statuses(cluster).await
            {
                cluster.note_failure("statuses", error);
            }
        }
    }

    async fn write_tenant_statuses(&self, cluster: &Arc<Cluster>) -> Result<(), ApiError> {
        let (settings, digest) = self.settings.lock().unwrap().clone();
        let applied = Vec::from_iter(
            cluster
                .index()
                .nodes()
                .iter()
                .map(|it| it.report.as_ref().map(|it| it.settings.clone())),
        );
        let current = |node: usize| applied.get(node)?.as_ref().filter(|it| it.digest == digest);
        for mut resource in call(self.tenants.list(&ListParams::default())).await? {
            let Some((name, wanted)) = tenant_of(&resource) else {
                let why = "its name must be one that a tag can have".into();
                write(&self.tenants, &mut resource, json!({}), Some(("Invalid", why))).await?;
                continue;
            };
            let is_known =
                settings.tenants.get(&name).is_some_and(|known| json!(known) == json!(wanted));
            let problem = |node| current(node)?.problems.get(name.as_str());
            let (mut status, why) = count_nodes(cluster, |node| {
                is_known && current(node).is_some() && problem(node).is_none()
            });
            let refusal = cluster.ids().filter(|_| is_known).find_map(|node| {
                Some(("Refused", format!("node {}: {}", cluster.nodes[node].name, problem(node)?)))
            });
            let used =
                cluster.tenant(&name).and_then(|it| Some(it.tenancy.as_ref()?.usage.total()));
            status["used"] = json!(used.unwrap_or_default());
            write(&self.tenants, &mut resource, status, refusal.or(why)).await?;
        }
        Ok(())
    }
}
