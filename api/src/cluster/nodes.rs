//! The routes about nodes: their list, a drain, and the gateway's metrics.

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use offshoot::node::{HeldSandbox, HeldTag, TenantUse};
use prometheus::{IntGaugeVec, Opts, Registry, TEXT_FORMAT, TextEncoder};
use serde_json::json;
use warp::Reply;
use warp::http::StatusCode;
use warp::reply::Response;

use super::eviction::EVICTION_CLAIM;
use super::index::NodeId;
use super::{Cluster, to_the_end};
use crate::http::reply::{json, no_content};
use crate::http::{ApiError, Outcome};
use crate::types::{self, DrainReply};
use crate::v1::describe_node;

const MOVES_AT_ONCE: usize = 4;
/// A sandbox is tried on this many nodes before its drain fails.
const MAX_TRIES: usize = 3;

impl Cluster {
    /// A tenant learns nothing of the nodes.
    fn describe_nodes(&self) -> Vec<types::Node> {
        let describe = |node: NodeId| {
            let view = self.index().nodes()[node].clone();
            describe_node(&self.nodes[node].name, &view.report.unwrap_or_default(), view.error)
        };
        let mut all = Vec::from_iter(self.ids().filter(|_| self.tenancy.is_none()).map(describe));
        all.sort_by(|a, b| a.name.cmp(&b.name));
        all
    }

    pub fn list_nodes(&self) -> Response {
        json(StatusCode::OK, &self.describe_nodes())
    }

    /// Each node has the figures of its own sandboxes and requests.
    pub fn metrics(self: &Arc<Self>) -> Outcome {
        let encode = || {
            let registry = Registry::new();
            if self.tenancy.is_none() {
                registry.register(Box::new(self.options.upkeep_failures.clone()))?;
            }
            let gauge = |name, help, labels: &[&str]| {
                let gauge = IntGaugeVec::new(Opts::new(name, help), labels)?;
                registry.register(Box::new(gauge.clone())).map(|()| gauge)
            };
            let nodes = gauge("offshoot_nodes", "Nodes", &["status"])?;
            let sandboxes =
                gauge("offshoot_node_sandboxes", "Sandboxes that run or restart", &["node"])?;
            for status in ["ready", "draining", "lost"] {
                nodes.with_label_values(&[status]).set(0);
            }
            let memory = gauge("offshoot_node_memory_mib", "A node's memory", &["node"])?;
            let available =
                gauge("offshoot_node_available_memory_mib", "What is free of that", &["node"])?;
            let most =
                gauge("offshoot_node_max_sandboxes", "A node's cap on sandboxes", &["node"])?;
            for node in self.describe_nodes() {
                memory.with_label_values(&[&node.name]).set(node.memory_mib as i64);
                available.with_label_values(&[&node.name]).set(node.available_memory_mib as i64);
                most.with_label_values(&[&node.name]).set(node.max_sandboxes as i64);
                nodes.with_label_values(&[&node.status]).inc();
                sandboxes.with_label_values(&[&node.name]).set(node.sandboxes as i64);
            }
            let used = gauge(
                "offshoot_cluster_tenant_used",
                "What a tenant takes on all nodes",
                &["tenant", "resource"],
            )?;
            for tenancy in self.scopes().iter().filter_map(|scope| scope.tenancy.as_ref()) {
                let TenantUse { sandboxes, memory_mib, store_mib } = tenancy.usage.total();
                for (resource, value) in
                    [("sandboxes", sandboxes), ("memory_mib", memory_mib), ("store_mib", store_mib)]
                {
                    used.with_label_values(&[tenancy.name.as_str(), resource]).set(value as i64);
                }
            }
            TextEncoder.encode_to_string(&registry.gather())
        };
        let text = encode().map_err(ApiError::internal)?;
        Ok(warp::reply::with_header(text, "content-type", TEXT_FORMAT).into_response())
    }

    async fn set_draining(
        self: &Arc<Self>,
        node: NodeId,
        is_draining: bool,
    ) -> Result<(), ApiError> {
        self.ensure_up(node)?;
        let report = self.nodes[node]
            .call("PUT", "draining", &json!({ "is_draining": is_draining }))
            .await?;
        self.note_report(node, report);
        Ok(())
    }

    pub async fn undrain(self: &Arc<Self>, name: &str) -> Outcome {
        self.set_draining(self.named(name)?, false).await.map(|()| no_content())
    }

    pub async fn drain(self: &Arc<Self>, name: &str) -> Outcome {
        let (cluster, node) = (Arc::clone(self), self.named(name)?);
        // Another gateway may have drained a node since its last report.
        self.read_reports().await;
        if !self.ids().any(|other| other != node && self.index().is_ready(other)) {
            return Err(ApiError::busy(format!(
                "no other node is ready to take the sandboxes of {name}"
            )));
        }
        let moved = to_the_end(async move {
            cluster.set_draining(node, true).await?;
            drop(cluster.claim(node, EVICTION_CLAIM).await?);
            let mut moved = Vec::new();
            // The tenants' snapshots may build on shared ones, so the administrator's go first.
            for scope in cluster.scopes() {
                moved.extend(scope.move_sandboxes_from(node).await?);
                scope.copy_tags_from(node).await?;
            }
            moved.sort();
            Ok(moved)
        });
        Ok(json(StatusCode::OK, &DrainReply { moved: moved.await? }))
    }

    /// Its sandboxes may fork meanwhile, so this goes on until a list shows none.
    async fn move_sandboxes_from(self: &Arc<Self>, node: NodeId) -> Result<Vec<String>, ApiError> {
        let mut moved = Vec::new();
        loop {
            let mut left: Vec<HeldSandbox> = self.nodes[node].get("sandboxes".into()).await?;
            left.retain(|held| held.has_state);
            if left.is_empty() {
                return Ok(moved);
            }
            let moves = Vec::from_iter(left.into_iter().map(|held| self.move_away(node, held)));
            let outcomes: Vec<_> =
                stream::iter(moves).buffer_unordered(MOVES_AT_ONCE).collect().await;
            for outcome in outcomes {
                moved.extend(outcome?);
            }
        }
    }

    /// Returns its id if it has been moved.
    async fn move_away(
        self: &Arc<Self>,
        from: NodeId,
        held: HeldSandbox,
    ) -> Result<Option<String>, ApiError> {
        if held.movement.is_some() {
            return self.finish_move(from, held).await.map(|()| None);
        }
        let (mut left_out, mut error) = (vec![from], self.none_ready());
        while left_out.len() <= MAX_TRIES
            && let Some(to) = self.other_node(&held.snapshot_tag, &left_out)
        {
            match self.move_sandbox(&held, from, to).await {
                Ok(has_moved) => return Ok(has_moved.then(|| held.id.to_string())),
                Err(refusal) => error = refusal,
            }
            left_out.push(to);
        }
        Err(ApiError { message: format!("cannot move sandbox {}: {error}", held.id), ..error })
    }

    pub fn other_node(
        self: &Arc<Self>,
        tag: &offshoot::Tag,
        left_out: &[NodeId],
    ) -> Option<NodeId> {
        self.sharer_of(tag)
            .as_ref()
            .unwrap_or(self)
            .index()
            .place(tag, 1, left_out, &mut fastrand::Rng::new())
            .first()
            .map(|(node, _)| *node)
    }

    /// Afterwards the node can go without any snapshot going with it.
    async fn copy_tags_from(self: &Arc<Self>, node: NodeId) -> Result<(), ApiError> {
        let tags: Vec<HeldTag> = self.nodes[node].get("tags".into()).await?;
        for HeldTag { tag, .. } in
            tags.into_iter().filter(|it| it.revision.is_some() && !it.is_state)
        {
            let current = self.look_up(&tag).await?.current;
            if current.is_empty() || current.iter().any(|other| self.index().is_ready(*other)) {
                continue;
            }
            match self
                .bring(&tag, self.other_node(&tag, &[node]).ok_or_else(|| self.none_ready())?)
                .await
            {
                Ok(()) | Err(ApiError { code: types::ErrorCode::SnapshotNotFound, .. }) => {}
                Err(error) => {
                    return Err(ApiError {
                        message: format!("cannot copy snapshot {tag}: {error}"),
                        ..error
                    });
                }
            }
        }
        Ok(())
    }
}
