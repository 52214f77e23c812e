//! A node's Lease. Any gateway that reaches the node renews it, and then tells the node for how long its
//! guests that have `restart` may run. One that has ended has no holder.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::api::{DeleteParams, PostParams, Preconditions};

use super::{Kubernetes, call, unless_conflict};
use crate::cluster::Cluster;
use crate::cluster::index::NodeId;
use crate::http::ApiError;
use crate::v1::node::{Grant, Report};

pub const LABEL: &str = "offshoot.internal/node";
const PREFIX: &str = "offshoot-";

pub fn node_of(lease: &Lease) -> Option<String> {
    lease.name_any().strip_prefix(PREFIX).map(String::from)
}

/// The uid of the daemon's pod.
pub fn holder_of(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref()
}

pub fn term_of(lease: &Lease) -> Option<i64> {
    Some(lease.spec.as_ref()?.acquire_time.as_ref()?.0.as_microsecond())
}

pub fn duration_of(lease: &Lease) -> Duration {
    let secs = lease.spec.as_ref().and_then(|spec| spec.lease_duration_seconds);
    Duration::from_secs(secs.unwrap_or(0).unsigned_abs().into())
}

impl Kubernetes {
    /// `report` is from before this call, so the node's time runs out before the Lease does.
    pub(super) async fn renew(
        &self,
        cluster: &Arc<Cluster>,
        node: NodeId,
        old: Option<Lease>,
        pod: String,
        report: Arc<Report>,
    ) -> Result<(), ApiError> {
        let (now, is_new) = (Some(MicroTime(Timestamp::now())), old.is_none());
        let mut lease = old.unwrap_or_default();
        let held = lease.spec.take().filter(|spec| spec.holder_identity.is_some());
        lease.metadata.name = Some(format!("{PREFIX}{}", cluster.nodes[node].name));
        lease.labels_mut().insert(LABEL.into(), "true".into());
        lease.spec = Some(LeaseSpec {
            holder_identity: Some(pod),
            acquire_time: held.and_then(|spec| spec.acquire_time).or(now.clone()),
            renew_time: now,
            lease_duration_seconds: Some(self.lease_duration.as_secs() as i32),
            ..LeaseSpec::default()
        });
        let (name, params) = (lease.name_any(), PostParams::default());
        let written = match is_new {
            true => call(self.leases.create(&params, &lease)).await,
            false => call(self.leases.replace(&name, &params, &lease)).await,
        };
        // Without a store nothing is restarted elsewhere, and so no guest need stop.
        let duration = cluster.store.as_ref().map_or(Duration::MAX, |_| self.lease_duration);
        let Some(term) = unless_conflict(written)?.as_ref().and_then(term_of) else {
            return Ok(());
        };
        if report.term != Some(term) {
            // No tenant may be left out.
            self.spread_settings(cluster).await?;
            for scope in cluster.scopes() {
                scope.settle_checkpoints(node).await?;
            }
        }
        let duration_ms = duration.as_millis().try_into().unwrap_or(u64::MAX);
        let grant = Grant { ticket: report.ticket, duration_ms, term };
        cluster.note_report(node, cluster.nodes[node].call("PUT", "lease", &grant).await?);
        if report.term != Some(term) {
            self.nodes_changed.notify_one();
        }
        Ok(())
    }

    /// For a Lease that has run out. `is_awaited` says that the node's next daemon may still come.
    pub(super) async fn end(
        &self,
        cluster: &Arc<Cluster>,
        node: NodeId,
        mut lease: Lease,
        is_awaited: bool,
    ) -> Result<(), ApiError> {
        let name = &cluster.nodes[node].name;
        let is_gone = call(self.machines.get_metadata_opt(name)).await?.is_none();
        if is_awaited && !is_gone {
            return Ok(());
        }
        if lease.spec.as_mut().and_then(|spec| spec.holder_identity.take()).is_some() {
            let ended =
                call(self.leases.replace(&lease.name_any(), &PostParams::default(), &lease)).await;
            let Some(ended) = unless_conflict(ended)? else { return Ok(()) };
            tracing::warn!("the lease of node {name} has ended");
            lease = ended;
        }
        if cluster.store.is_some() {
            let Some(_turn) = cluster.try_turn(&format!("restarts:{name}")).await else {
                return Ok(());
            };
            let mut outcome = Ok(());
            for scope in cluster.scopes() {
                outcome = outcome.and(scope.restart_from(name).await);
            }
            outcome?;
        }
        if is_gone {
            let as_read = Preconditions { resource_version: lease.resource_version(), uid: None };
            let params = DeleteParams::default().preconditions(as_read);
            unless_conflict(call(self.leases.delete_opt(&lease.name_any(), &params)).await)?;
        }
        Ok(())
    }

    /// Asks Kubernetes itself.
    pub async fn has_lease_ended(&self, node: &str) -> Result<bool, ApiError> {
        let lease = call(self.leases.get_opt(&format!("{PREFIX}{node}"))).await?;
        Ok(lease.is_some_and(|lease| holder_of(&lease).is_none()))
    }
}
