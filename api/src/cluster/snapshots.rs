//! The routes that make and delete snapshots.

use std::sync::Arc;

use futures_util::future::join_all;
use futures_util::{StreamExt, TryStreamExt};
use offshoot::node::tag_of_pack;
use offshoot::{Error, Tag};
use serde::Deserialize;
use warp::http::StatusCode;
use warp::http::header::CACHE_CONTROL;

use super::claim::Claim;
use super::forward::{Forwarded, pass_on};
use super::index::NodeId;
use super::{Cluster, to_the_end};
use crate::http::reply::{self, no_content};
use crate::http::{ApiError, Outcome};
use crate::types::{BuildEvent, CompactRequest, DeleteQuery, ErrorCode, ShareRequest, UnpackQuery};

/// What every request for a build has.
#[derive(Deserialize)]
struct Wanted {
    tag: String,
    #[serde(default)]
    force: bool,
}

impl Cluster {
    pub async fn pass_to_holder(self: &Arc<Self>, tag: &Tag, call: &mut Forwarded) -> Outcome {
        call.pass_to(&self.nodes[self.holder_of(tag).await?]).await
    }

    /// A tag is built where it was last built, or else by its hash, so that the node's cache serves it.
    pub async fn builder_of(&self, tag: &Tag) -> Result<NodeId, ApiError> {
        let holders = self.look_up(tag).await?;
        let ready = Vec::from_iter(self.ids().filter(|node| self.index().is_ready(*node)));
        let is_state = holders.latest().is_some_and(|held| held.is_state);
        match self.best_of(&holders) {
            Ok(Some(node)) if is_state || ready.contains(&node) => Ok(node),
            _ => self.by_hash(tag.as_str(), ready),
        }
    }

    /// Checks that `node` may write the tag.
    async fn reserve(
        self: &Arc<Self>,
        tag: &Tag,
        force: bool,
        node: NodeId,
    ) -> Result<Option<Claim>, ApiError> {
        if !force {
            return self.claim_tag(tag, node).await;
        }
        let holders = self.look_up(tag).await?;
        // A snapshot that replaces a shared one is shared too, which only a node that has the old one knows.
        if holders.latest().is_some_and(|held| held.is_shared) {
            self.bring_any(Some(tag), node).await?;
        }
        if holders.all.iter().any(|(other, held)| *other != node && held.is_state) {
            let why = format!("{tag} names a sandbox's saved state, and cannot be replaced");
            return Err(ApiError::new(ErrorCode::TagHoldsState, why));
        }
        Ok(None)
    }

    /// Has `node` write the tag, and replies once no node has an older snapshot under it.
    async fn write_tag(
        self: &Arc<Self>,
        tag: &Tag,
        force: bool,
        node: NodeId,
        call: &mut Forwarded,
    ) -> Outcome {
        let _claim = self.reserve(tag, force, node).await?;
        let reply = call.send(&self.nodes[node], None).await?;
        match reply.status().is_success() {
            true if force => self.settle(tag, node).await?,
            true => self.store_tag(tag, node).await?,
            false => {}
        }
        pass_on(reply).await
    }

    /// `if_taken` is the route's status for a tag that is taken.
    pub async fn build(self: &Arc<Self>, if_taken: StatusCode, call: &mut Forwarded) -> Outcome {
        let wanted =
            call.peek::<Wanted>().await?.and_then(|it| Some((it.tag.parse().ok()?, it.force)));
        let Some((tag, force)) = wanted else {
            return call.pass_to(&self.nodes[self.any_node()?]).await;
        };
        match self.write_tag(&tag, force, self.builder_of(&tag).await?, call).await {
            Err(error) if error.code == ErrorCode::TagTaken => {
                Err(ApiError { status: if_taken, ..error })
            }
            outcome => outcome,
        }
    }

    pub async fn build_context(self: &Arc<Self>, call: &mut Forwarded) -> Outcome {
        let Wanted { tag, force } = call.request.query()?;
        let tag: Tag = tag.parse()?;
        let node = self.builder_of(&tag).await?;
        let claim = self.reserve(&tag, force, node).await?;
        let reply = call.send(&self.nodes[node], None).await?;
        if !reply.status().is_success() {
            return pass_on(reply).await;
        }
        let build = Arc::new((Arc::clone(self), tag, claim));
        let lines = reply.lines().map_err(ApiError::internal).and_then(move |line| {
            let build = Arc::clone(&build);
            async move {
                let event =
                    line.strip_prefix("data: ").and_then(|it| serde_json::from_str(it).ok());
                if let Some(BuildEvent { snapshot: Some(_), .. }) = event {
                    build.0.settle(&build.1, node).await?;
                }
                Ok(line + "\n")
            }
        });
        let mut response = reply::stream("text/event-stream", lines.boxed());
        response
            .headers_mut()
            .insert(CACHE_CONTROL, "no-cache".try_into().map_err(ApiError::internal)?);
        Ok(response)
    }

    pub async fn compact(self: &Arc<Self>, from: &Tag, call: &mut Forwarded) -> Outcome {
        let to = call.peek::<CompactRequest>().await?.and_then(|it| it.to.parse().ok());
        let node = self.holder_of(from).await?;
        match to {
            Some(to) => self.write_tag(&to, false, node, call).await,
            None => call.pass_to(&self.nodes[node]).await,
        }
    }

    /// A client leaves out the layers that `/v1/layers` has listed, so that node must take its pack.
    pub fn node_for_packs(&self) -> Result<NodeId, ApiError> {
        self.by_hash("packs", self.ids().filter(|node| self.index().is_ready(*node)).collect())
    }

    pub async fn unpack(self: &Arc<Self>, call: &mut Forwarded) -> Outcome {
        let (UnpackQuery { tag, force, check }, node) =
            (call.request.query()?, self.node_for_packs()?);
        let tag = match tag {
            Some(tag) => Some(tag.parse()?),
            None => loop {
                match tag_of_pack(&call.body()) {
                    Err(true) if call.read_more().await? => {}
                    found => break found.ok(),
                }
            },
        };
        match tag {
            Some(tag) if check => {
                let _claim = self.reserve(&tag, force, node).await?;
                call.pass_to(&self.nodes[node]).await
            }
            Some(tag) => self.write_tag(&tag, force, node, call).await,
            None => call.pass_to(&self.nodes[node]).await,
        }
    }

    pub async fn update_snapshot(self: &Arc<Self>, tag: Tag, call: &mut Forwarded) -> Outcome {
        if let Some(ShareRequest { shared }) = call.peek().await?.filter(|_| self.tenancy.is_none())
        {
            self.share(&tag, shared).await?;
        }
        self.pass_to_holder(&tag, call).await
    }

    /// The change is a new revision. The other nodes that have the snapshot get that without its layers.
    pub async fn share(self: &Arc<Self>, tag: &Tag, shared: bool) -> Result<(), ApiError> {
        let (cluster, node, tag) = (Arc::clone(self), self.holder_of(tag).await?, tag.clone());
        to_the_end(async move {
            let target = format!("/v1/snapshots/{tag}");
            cluster.nodes[node].send_json("PATCH", &target, &ShareRequest { shared }).await?;
            let holders = cluster.look_up(&tag).await?.all.into_keys();
            // A copy that fails is deleted below.
            join_all(Vec::from_iter(holders.map(|other| cluster.bring(&tag, other)))).await;
            cluster.settle(&tag, node).await
        })
        .await
    }

    pub async fn delete_snapshot(self: &Arc<Self>, tag: Tag, call: &mut Forwarded) -> Outcome {
        let DeleteQuery { cascade, force } = call.request.query()?;
        let node = self.holder_of(&tag).await?;
        let latest = self.known_holders(&tag).latest().cloned();
        // Such a tag is on one node, which has the rules for it.
        if cascade && force || latest.is_none_or(|held| held.is_state) {
            return call.pass_to(&self.nodes[node]).await;
        }
        let mut family = vec![tag];
        if !force {
            let (details, mut next) = (self.details().await?, 0);
            while let Some(parent) = family.get(next) {
                let named = details.get(parent.as_str()).into_iter().flat_map(|it| &it.dependents);
                let named = named.map(|tag| tag.parse()).collect::<Result<Vec<Tag>, _>>()?;
                if !cascade && !named.is_empty() {
                    return Err(Error::has_dependents(parent.clone(), named).into());
                }
                let new = Vec::from_iter(named.into_iter().filter(|tag| !family.contains(tag)));
                family.extend(new);
                next += 1;
            }
        }
        self.delete_everywhere(family).await.map(|()| no_content())
    }

    /// Deletes the last first. A copy on a lost node would come back with it, so nothing is deleted then.
    pub async fn delete_everywhere(self: &Arc<Self>, tags: Vec<Tag>) -> Result<(), ApiError> {
        let mut latest = Vec::new();
        for tag in tags {
            let holders = self.find(&tag).await?;
            holders.all.keys().try_for_each(|node| self.ensure_up(*node))?;
            latest.push((holders.latest().and_then(|held| held.revision), tag));
        }
        let cluster = Arc::clone(self);
        to_the_end(async move {
            for (latest, tag) in latest.into_iter().rev() {
                if let Some((store, revision)) = cluster.store_for(&tag).zip(latest) {
                    store.delete_tag(&tag, revision).await?;
                }
                cluster.delete_revisions(&tag, |revision| Some(revision) <= latest).await?;
            }
            Ok(())
        })
        .await
    }
}
