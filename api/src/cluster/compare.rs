//! Diffs and merges. Both sides must be on one node, so the other one is copied there.

use std::sync::Arc;

use offshoot::Tag;
use serde::Deserialize;
use serde_json::{Value, json};

use super::forward::{Forwarded, pass_on};
use super::node::whole;
use super::{Cluster, random_id, to_the_end};
use crate::http::reply::JSON;
use crate::http::{ApiError, Outcome};

#[derive(Deserialize)]
struct Against {
    against: String,
}

/// A snapshot that stands for a sandbox on another node, and is deleted when this is dropped.
struct StandIn(Arc<Cluster>, Tag);

impl Drop for StandIn {
    fn drop(&mut self) {
        let (cluster, tag) = (Arc::clone(&self.0), self.1.clone());
        tokio::spawn(async move {
            if let Err(error) = cluster.delete_revisions(&tag, |_| true).await {
                tracing::warn!("snapshot {tag} was made for a comparison, and is left: {error}");
            }
        });
    }
}

impl Cluster {
    pub async fn list_changes(self: &Arc<Self>, id: &str, call: &mut Forwarded) -> Outcome {
        let Ok(Against { against }) = call.request.query() else {
            return self.pass_to_sandbox(id, call).await;
        };
        let stand_in = self.stand_in_for(&against, id).await?;
        if let Some(StandIn(_, tag)) = &stand_in {
            let others = call.request.query_pairs()?.filter(|(name, _)| name != "against");
            let mut query = form_urlencoded::Serializer::new(String::new());
            query.extend_pairs(others).append_pair("against", tag.as_str());
            call.head.target = format!("/v1/sandboxes/{id}/changes?{}", query.finish());
        }
        self.compare(id, &against, stand_in, call).await
    }

    pub async fn merge(self: &Arc<Self>, id: &str, call: &mut Forwarded) -> Outcome {
        let mut body = call.peek::<Value>().await?.unwrap_or_default();
        let from = body["from"].as_str().unwrap_or_default().to_owned();
        let stand_in = self.stand_in_for(&from, id).await?;
        if let Some(StandIn(_, tag)) = &stand_in {
            body["from"] = tag.as_str().into();
            call.replace_body(&body);
        }
        self.compare(id, &from, stand_in, call).await
    }

    async fn compare(
        self: &Arc<Self>,
        id: &str,
        other: &str,
        stand_in: Option<StandIn>,
        call: &mut Forwarded,
    ) -> Outcome {
        let named = other.parse().ok().filter(|_| self.index().node_of(other).is_none());
        let tag = stand_in.as_ref().map(|it| it.1.clone()).or(named);
        let (_, reply) =
            self.send_after(id, call, |node| self.bring_any(tag.as_ref(), node)).await?;
        pass_on(reply).await
    }

    /// BRANCHes `other` if that is a sandbox on another node than `id`.
    async fn stand_in_for(
        self: &Arc<Self>,
        other: &str,
        id: &str,
    ) -> Result<Option<StandIn>, ApiError> {
        let Some(theirs) = self.locate(other).await? else { return Ok(None) };
        if self.locate(id).await?.is_none_or(|ours| ours == theirs) {
            return Ok(None);
        }
        let (cluster, tag): (_, Tag) =
            (Arc::clone(self), format!("compare-{}", random_id()).parse()?);
        let target = format!("/v1/sandboxes/{other}/branch");
        to_the_end(async move {
            let (stand_in, node) = (StandIn(Arc::clone(&cluster), tag), &cluster.nodes[theirs]);
            let request = node.own_request("POST", &target).header("content-type", JSON);
            let body = whole(json!({ "tag": stand_in.1 }).to_string().into());
            node.send(request, body).await?.accepted().await?;
            Ok(Some(stand_in))
        })
        .await
    }
}
