//! Following one node: its events, its load, and whether it answers.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use offshoot::Tag;
use offshoot::node::{HeldSandbox, HeldTag};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::Cluster;
use super::index::NodeId;
use super::node::{Reply, unavailable};
use crate::http::ApiError;
use crate::types::{ErrorCode, Event};

const REPORT_EVERY: Duration = Duration::from_secs(1);
const RECONNECT_EVERY: Duration = Duration::from_millis(500);
/// How often moves that a gateway has left half done are looked for.
const TIDY_EVERY: Duration = Duration::from_secs(5);

/// `tried` is dropped once the node has first answered, or has failed to.
pub async fn follow(
    cluster: Arc<Cluster>,
    node: NodeId,
    limit: Duration,
    tried: oneshot::Sender<()>,
) {
    let (mut tried, name) = (Some(tried), &cluster.nodes[node].name);
    loop {
        let Err(error) = async {
            let events = within(limit, name, cluster.connect(node)).await?;
            tracing::info!("node {name} answers");
            if tried.take().is_none() {
                cluster.events.publish_gap();
            }
            tokio::select! {
                ended = cluster.take_events(node, events) => ended,
                ended = cluster.take_reports(node, limit) => ended,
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
        if cluster.index().note_loss(node, why.clone()) {
            tracing::warn!("{why}");
        }
        cluster.nodes[node].disconnect();
        drop(tried.take());
        sleep(RECONNECT_EVERY).await;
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
    async fn connect(&self, node: NodeId) -> Result<Reply, ApiError> {
        let events = self.nodes[node].ask("GET", "/v1/events".into()).await?;
        self.read_holdings(node).await?;
        let report = self.nodes[node].get("report".into()).await?;
        self.index().note_report(node, report);
        Ok(events)
    }

    async fn read_holdings(&self, node: NodeId) -> Result<(), ApiError> {
        let sandboxes: Vec<HeldSandbox> = self.nodes[node].get("sandboxes".into()).await?;
        let tags: Vec<HeldTag> = self.nodes[node].get("tags".into()).await?;
        let (mut index, visible) = (self.index(), sandboxes.iter().filter(|held| held.is_visible));
        index.note_sandboxes(node, visible.map(|held| held.id.as_str()));
        self.events.note_tags(node, &tags);
        index.note_tags(node, tags);
        Ok(())
    }

    async fn take_reports(&self, node: NodeId, limit: Duration) -> Result<Infallible, ApiError> {
        loop {
            sleep(REPORT_EVERY).await;
            let report = self.nodes[node].get("report".into());
            let report = within(limit, &self.nodes[node].name, report).await?;
            self.index().note_report(node, report);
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
            let unfinished = self.nodes[node].get::<Vec<HeldSandbox>>("moves".into()).await;
            for held in unfinished.unwrap_or_default() {
                if let Err(error) = self.finish_move(node, held).await {
                    tracing::debug!("a move cannot be finished yet: {error}");
                }
            }
            sleep(TIDY_EVERY).await;
        }
    }
}
