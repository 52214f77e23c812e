//! Following one node: its events, its load, and whether it answers.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use offshoot::Tag;
use offshoot::node::{HeldSandbox, HeldTag};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::Cluster;
use super::index::NodeId;
use super::node::{Reply, unavailable};
use crate::http::ApiError;
use crate::types::{ErrorCode, Event};
use crate::v1::node::{Report, TimedUse};

const REPORT_EVERY: Duration = Duration::from_secs(1);
const RECONNECT_EVERY: Duration = Duration::from_millis(500);
/// How often moves that a gateway has left half done are looked for.
const TIDY_EVERY: Duration = Duration::from_secs(5);
/// After an upgrade, all of a node's sandboxes wait for that.
const WAKES_AT_ONCE: usize = 8;

/// `tried` is dropped once the node has first answered, or has failed to.
pub async fn follow(cluster: Arc<Cluster>, node: NodeId, tried: oneshot::Sender<()>) {
    let (mut tried, name) = (Some(tried), &cluster.nodes[node].name);
    let (limit, is_administrators) = (cluster.options.node_timeout, cluster.tenancy.is_none());
    let mut changes = cluster.options.changes.subscribe();
    loop {
        let Err(error) = async {
            let events = within(limit, name, cluster.connect(node)).await?;
            cluster.options.changes.send_replace(());
            if let Some(kubernetes) =
                cluster.options.kubernetes.as_ref().filter(|_| is_administrators)
            {
                kubernetes.nodes_changed.notify_one();
            }
            is_administrators.then(|| tracing::info!("node {name} answers"));
            if tried.take().is_none() {
                cluster.events.publish_gap();
            }
            tokio::select! {
                ended = cluster.take_events(node, events) => ended,
                ended = cluster.take_reports(node, limit), if is_administrators => ended,
                never = cluster.tidy(node) => match never {},
            }
        }
        .await;
        let why = match error.code {
            ErrorCode::NodeUnavailable => error.message,
            ErrorCode::Unauthorized => format!("node {name} has another token"),
            ErrorCode::RouteNotFound => format!("node {name} is too old to be in a cluster"),
            _ => format!("node {name} cannot serve: {error}"),
        };
        if cluster.index().note_loss(node, why.clone()) && is_administrators {
            tracing::warn!("{why}");
        }
        cluster.tenancy.iter().for_each(|tenancy| tenancy.usage.forget(node));
        cluster.disconnect(node);
        drop(tried.take());
        sleep(RECONNECT_EVERY).await;
        while cluster.nodes[node].member.url().is_none() {
            let _ = changes.changed().await;
        }
    }
}

async fn within<T>(
    limit: Duration,
    node: &str,
    work: impl Future<Output = Result<T, ApiError>>,
) -> Result<T, ApiError> {
    let silent = |_| unavailable(node, format!("it has not answered for {limit:?}"));
    timeout(limit, work).await.map_err(silent)?
}

impl Cluster {
    /// The events begin before the lists are read, so nothing falls between them.
    async fn connect(self: &Arc<Self>, node: NodeId) -> Result<Reply, ApiError> {
        let report = self.first_report(node).await?;
        let events = self.nodes[node].ask("GET", "/v1/events".into()).await?;
        self.read_holdings(node).await?;
        self.index().note_report(node, report);
        Ok(events)
    }

    /// A node serves only once it has the cluster's tenants, keys and secrets.
    async fn first_report(self: &Arc<Self>, node: NodeId) -> Result<Arc<Report>, ApiError> {
        if self.tenancy.is_some() {
            let administrator = self.administrator();
            administrator.ensure_up(node)?;
            return Ok(administrator.index().nodes()[node].report.clone().unwrap_or_default());
        }
        let mut report: Report = self.nodes[node].get("report".into()).await?;
        if let Some(kubernetes) = &self.options.kubernetes
            && report.settings.digest != kubernetes.digest()
        {
            report = kubernetes.give_settings(self, node, report.settings).await?;
        }
        Ok(self.as_seen(node, report))
    }

    /// A daemon that is being replaced takes no new sandbox.
    fn as_seen(&self, node: NodeId, report: Report) -> Arc<Report> {
        let is_draining = report.is_draining || self.nodes[node].member.is_replaced();
        Arc::new(Report { is_draining, ..report })
    }

    /// For the administrator's cluster, which tells the tenants'.
    pub fn note_report(self: &Arc<Self>, node: NodeId, report: Report) {
        let report = self.as_seen(node, report);
        for scope in self.scopes() {
            scope.index().update_report(node, Arc::clone(&report));
            if let Some(tenancy) = &scope.tenancy
                && let Some(&used) = report.tenants.get(&tenancy.name)
            {
                tenancy.usage.note(node, TimedUse { clock_ms: report.ticket.clock_ms, used });
            }
        }
    }

    pub async fn read_report(self: &Arc<Self>, node: NodeId) -> Result<(), ApiError> {
        let administrator = self.administrator();
        administrator.note_report(node, administrator.nodes[node].get("report".into()).await?);
        Ok(())
    }

    pub async fn read_reports(self: &Arc<Self>) {
        join_all(Vec::from_iter(self.reachable().into_iter().map(|node| self.read_report(node))))
            .await;
    }

    async fn read_holdings(&self, node: NodeId) -> Result<(), ApiError> {
        let mut sandboxes: Vec<HeldSandbox> = self.nodes[node].get("sandboxes".into()).await?;
        let tags: Vec<HeldTag> = self.nodes[node].get("tags".into()).await?;
        let mut index = self.index();
        // One that stands still may have been restarted elsewhere.
        let is_elsewhere = |id: &str| index.node_of(id).is_some_and(|other| other != node);
        sandboxes
            .retain(|held| held.is_visible && !(held.is_fenced && is_elsewhere(held.id.as_str())));
        index.note_sandboxes(node, sandboxes.iter().map(|held| held.id.as_str()));
        self.events.note_tags(node, &tags);
        index.note_tags(node, tags);
        Ok(())
    }

    async fn take_reports(
        self: &Arc<Self>,
        node: NodeId,
        limit: Duration,
    ) -> Result<Infallible, ApiError> {
        loop {
            sleep(REPORT_EVERY).await;
            within(limit, &self.nodes[node].name, self.read_report(node)).await?;
        }
    }

    async fn take_events(&self, node: NodeId, events: Reply) -> Result<Infallible, ApiError> {
        let (mut lines, name) = (events.lines().boxed(), &self.nodes[node].name);
        while let Some(line) = lines.try_next().await.map_err(|error| unavailable(name, error))? {
            let Some(data) = line.strip_prefix("data: ") else { continue };
            let event = serde_json::from_str(data).map_err(|error| unavailable(name, error))?;
            if self.take_event(node, &event).await? {
                self.events.publish(data.into());
            }
        }
        Err(unavailable(name, "its daemon has ended"))
    }

    /// Returns whether clients are to see it. They do not hear of a snapshot's copies.
    async fn take_event(&self, node: NodeId, event: &Event) -> Result<bool, ApiError> {
        let tag = event.tag.as_ref().and_then(|tag| tag.parse::<Tag>().ok());
        match (event.kind.as_str(), &event.sandbox_id, tag) {
            ("sandbox_started" | "sandbox_moved" | "sandbox_resumed", Some(id), _) => {
                self.index().note_sandbox(node, id)
            }
            ("sandbox_ended", Some(id), _) => self.index().note_end(node, id),
            ("snapshot_ready", _, Some(tag)) => {
                let held = self.read_tag(node, &tag).await?;
                let is_new = self.events.note_tag(node, tag);
                return Ok(held.map_or(is_new, |held| !held.is_copy));
            }
            ("snapshot_deleted", _, Some(tag)) => {
                self.read_tag(node, &tag).await?;
                return Ok(self.events.forget_tag(node, &tag));
            }
            ("missed", ..) => self.read_holdings(node).await?,
            _ => {}
        }
        Ok(true)
    }

    async fn tidy(self: &Arc<Self>, node: NodeId) -> Infallible {
        loop {
            self.finish_moves(node).await;
            sleep(TIDY_EVERY).await;
        }
    }

    async fn finish_moves(self: &Arc<Self>, node: NodeId) {
        if self.nodes[node].member.is_replaced() {
            return;
        }
        let unfinished = self.nodes[node].get::<Vec<HeldSandbox>>("moves".into()).await;
        let work =
            unfinished.unwrap_or_default().into_iter().map(|held| self.finish_move(node, held));
        let mut outcomes = stream::iter(Vec::from_iter(work)).buffer_unordered(WAKES_AT_ONCE);
        while let Some(outcome) = outcomes.next().await {
            if let Err(error) = outcome {
                tracing::debug!("a move cannot be finished yet: {error}");
            }
        }
    }
}
