//! Holding a name on a node, against other requests and other gateways.

use std::sync::Arc;

use tokio::sync::oneshot;
use tokio::time::timeout;

use super::index::NodeId;
use super::{Cluster, random_id};
use crate::http::ApiError;
use crate::v1::node::CLAIM_LIFETIME;

/// It is renewed until it is dropped.
pub struct Claim {
    _until_dropped: oneshot::Sender<()>,
}

impl Cluster {
    /// Waits for as long as another holds it. `name` must need no escaping in a path.
    pub async fn claim(self: &Arc<Self>, node: NodeId, name: &str) -> Result<Claim, ApiError> {
        loop {
            if let Some(claim) = self.try_claim(node, name).await? {
                return Ok(claim);
            }
        }
    }

    /// For work that one gateway at a time is to do.
    pub async fn try_turn(self: &Arc<Self>, work: &str) -> Option<Claim> {
        self.try_claim(self.home_of(work).ok()?, &format!("turn:{work}")).await.ok()?
    }

    /// Waits only for a moment. A task does the asking, so that a caller who gives up leaves no claim.
    pub async fn try_claim(
        self: &Arc<Self>,
        node: NodeId,
        name: &str,
    ) -> Result<Option<Claim>, ApiError> {
        let (cluster, route) = (Arc::clone(self), format!("claims/{name}/{}", random_id()));
        let ((report, outcome), (until_dropped, mut dropped)) =
            (oneshot::channel(), oneshot::channel());
        tokio::spawn(async move {
            let node = &cluster.nodes[node];
            let taken = node.call::<bool>("PUT", &route, &()).await;
            let is_held = matches!(taken, Ok(true));
            let _ = report.send(taken);
            if is_held {
                while timeout(CLAIM_LIFETIME / 5, &mut dropped).await.is_err() {
                    let _ = node.call::<bool>("PUT", &route, &()).await;
                }
                let _ = node.call::<()>("DELETE", &route, &()).await;
            }
        });
        let is_held = outcome.await.map_err(ApiError::internal)??;
        Ok(is_held.then_some(Claim { _until_dropped: until_dropped }))
    }
}
