//! A tag across nodes. The nodes that have it are all that there is of it, and its latest revision counts.

use std::sync::Arc;
use std::time::Instant;

use futures_util::future::try_join_all;
use offshoot::node::{HeldTag, LeftOut, Move};
use offshoot::{Error, Tag};

use super::claim::Claim;
use super::index::{Holders, NodeId};
use super::{Cluster, to_the_end};
use crate::http::ApiError;
use crate::types::ErrorCode;
use crate::v1::node::CopyRequest;

impl Cluster {
    pub async fn read_tag(&self, node: NodeId, tag: &Tag) -> Result<Option<HeldTag>, ApiError> {
        let held: Option<HeldTag> = self.nodes[node].get(format!("tags/{tag}")).await?;
        self.index().note_tag(node, tag, held.clone());
        Ok(held)
    }

    /// What the index has.
    pub fn known_holders(&self, tag: &Tag) -> Holders {
        self.index().holders(tag).cloned().unwrap_or_default()
    }

    /// Asks every node that can be reached. Of the others, it gives what they last said.
    pub async fn look_up(&self, tag: &Tag) -> Result<Holders, ApiError> {
        let answers = self.ask_all(|node| node.get::<Option<HeldTag>>(format!("tags/{tag}"))).await;
        let (mut index, mut failure) = (self.index(), None);
        for (node, answer) in answers {
            match answer {
                Ok(held) => index.note_tag(node, tag, held),
                Err(error) => failure = Some(error),
            }
        }
        // The lock has been held since the answers were noted, so no older answer has replaced them.
        let holders = index.holders(tag).cloned().unwrap_or_default();
        failure.filter(|_| holders.all.is_empty()).map_or(Ok(holders), Err)
    }

    /// Returns the node that speaks for the tag, which may be one that is still writing it.
    pub fn best_of(&self, holders: &Holders) -> Result<Option<NodeId>, ApiError> {
        let mut nodes = holders.current.clone();
        if nodes.is_empty() {
            nodes.extend(holders.all.keys());
            nodes.sort_by_key(|node| !holders.all[node].is_taken);
        }
        match (nodes.iter().find(|node| self.ensure_up(**node).is_ok()), nodes.first()) {
            (Some(node), _) => Ok(Some(*node)),
            (None, Some(lost)) => self.ensure_up(*lost).map(|()| Some(*lost)),
            (None, None) => Ok(None),
        }
    }

    pub async fn holder_of(self: &Arc<Self>, tag: &Tag) -> Result<NodeId, ApiError> {
        let began = Instant::now();
        let mut found = self.best_of(&self.find(tag).await?)?;
        if found.is_none()
            && let Some(sharer) = self.find_sharer(tag).await
        {
            found = self.best_of(&sharer.known_holders(tag))?;
        }
        match found {
            Some(node) => Ok(node),
            None => {
                self.ensure_absent(format_args!("snapshot {tag}"), began)?;
                Err(Error::SnapshotNotFound(tag.clone()).into())
            }
        }
    }

    /// Has `node` hold the tag, if there is such a tag. Otherwise the node will say that there is none.
    pub async fn bring_any(
        self: &Arc<Self>,
        tag: Option<&Tag>,
        node: NodeId,
    ) -> Result<(), ApiError> {
        let Some(tag) = tag else { return Ok(()) };
        if self.read_tag(node, tag).await?.is_some() && self.known_holders(tag).is_current_on(node)
        {
            return Ok(());
        }
        let holders = self.find(tag).await?;
        match self.best_of(&holders)? {
            None if let Some(sharer) = self.find_sharer(tag).await => sharer.bring(tag, node).await,
            Some(other)
                if other != node && holders.current.is_empty() && holders.all[&other].is_taken =>
            {
                let why = format!("snapshot {tag} is not ready on node {}", self.nodes[other].name);
                Err(ApiError::new(ErrorCode::SnapshotWriting, why))
            }
            _ if holders.current.is_empty() => Ok(()),
            _ => self.bring(tag, node).await,
        }
    }

    /// Copies the tag's latest revision to `node`, unless the index has it there.
    pub async fn bring(self: &Arc<Self>, tag: &Tag, node: NodeId) -> Result<(), ApiError> {
        if self.index().holders(tag).is_some_and(|holders| holders.is_current_on(node)) {
            return Ok(());
        }
        let (cluster, tag) = (Arc::clone(self), tag.clone());
        to_the_end(async move { cluster.copy(&tag, node).await }).await
    }

    /// All who want the tag on that node take turns, so only the first copies it.
    async fn copy(self: &Arc<Self>, tag: &Tag, to: NodeId) -> Result<(), ApiError> {
        let _turn = self.claim(to, &format!("copy:{tag}")).await?;
        self.read_tag(to, tag).await?;
        let mut holders = self.known_holders(tag);
        while !holders.is_current_on(to) {
            let reachable =
                holders.current.iter().copied().filter(|it| self.ensure_up(*it).is_ok());
            let Some(from) = fastrand::choice(Vec::from_iter(reachable)) else {
                self.best_of(&holders)?;
                return Err(Error::SnapshotNotFound(tag.clone()).into());
            };
            if holders.all[&from].is_state {
                let name = &self.nodes[from].name;
                let why = format!(
                    "{tag} names a sandbox's saved state, so it can be used only on node {name}; BRANCH that sandbox instead"
                );
                return Err(ApiError::new(ErrorCode::TagHoldsState, why));
            }
            match self.copy_once(tag, from, to).await {
                Ok(true) => {}
                Ok(false) | Err(ApiError { code: ErrorCode::SnapshotNotFound, .. }) => {
                    self.look_up(tag).await?;
                }
                Err(error) => return Err(error),
            }
            holders = self.known_holders(tag);
        }
        Ok(())
    }

    /// Returns false if the tag was deleted or replaced meanwhile. Whoever did that has not seen the
    /// copy, so it is deleted here.
    async fn copy_once(&self, tag: &Tag, from: NodeId, to: NodeId) -> Result<bool, ApiError> {
        self.carry(&format!("tags/{tag}/parcel"), None, from, to).await?;
        let source = self.read_tag(from, tag).await?.and_then(|held| held.revision);
        let Some(HeldTag { revision: Some(copied), is_copy, .. }) = self.read_tag(to, tag).await?
        else {
            return Ok(false);
        };
        if is_copy && source != Some(copied) {
            self.delete_revision(to, tag, copied).await?;
        }
        Ok(source == Some(copied))
    }

    /// Takes the parcel that `route` gives to another node. That node does not keep the layers that it
    /// lists. If it has let one go by then, it gets a parcel that leaves nothing out.
    pub async fn carry(
        &self,
        route: &str,
        of: Option<&Move>,
        from: NodeId,
        to: NodeId,
    ) -> Result<(), ApiError> {
        let held = self.nodes[to].get("layers".into()).await?;
        for held in [held, Vec::new()] {
            let request = CopyRequest { left_out: LeftOut { held, all: false }, of: of.cloned() };
            let parcel = self.nodes[from].open("POST", route, &request).await?;
            if self.nodes[to]
                .take_parcel(parcel.pieces())
                .await
                .map_err(|error| self.on_node(to, error))?
            {
                return Ok(());
            }
        }
        Err(ApiError::internal("a parcel that should be whole lacks a layer"))
    }

    /// Names the node in an error that the client could not place otherwise.
    fn on_node(&self, node: NodeId, error: ApiError) -> ApiError {
        match error.code {
            ErrorCode::NodeUnavailable => error,
            _ => ApiError { message: format!("node {}: {error}", self.nodes[node].name), ..error },
        }
    }

    pub async fn delete_revision(
        &self,
        node: NodeId,
        tag: &Tag,
        revision: u64,
    ) -> Result<(), ApiError> {
        self.nodes[node].call("DELETE", &format!("tags/{tag}/revisions/{revision}"), &()).await
    }

    /// Deletes the revisions that `picks` chooses. A copy may be on its way, so this ends only once a
    /// look-up finds none.
    pub async fn delete_revisions(
        &self,
        tag: &Tag,
        picks: impl Fn(u64) -> bool,
    ) -> Result<(), ApiError> {
        loop {
            let holders = self.look_up(tag).await?.all;
            let own = holders
                .iter()
                .filter(|(node, held)| !held.is_state && self.ensure_up(**node).is_ok());
            let picked = own
                .filter_map(|(node, held)| Some((*node, held.revision.filter(|it| picks(*it))?)));
            let deletions =
                Vec::from_iter(picked.map(|(node, it)| self.delete_revision(node, tag, it)));
            if try_join_all(deletions).await?.is_empty() {
                return Ok(());
            }
        }
    }

    /// After a tag has been replaced on `maker`, deletes what the others have, and stores the new one.
    pub async fn settle(self: &Arc<Self>, tag: &Tag, maker: NodeId) -> Result<(), ApiError> {
        let (cluster, tag) = (Arc::clone(self), tag.clone());
        to_the_end(async move {
            // A look-up does without a node that fails, and would then take an older revision for the latest.
            cluster.read_tag(maker, &tag).await.map_err(|error| {
                ApiError::busy(format!(
                    "snapshot {tag} has been made, but has not replaced the old one yet: {error}"
                ))
            })?;
            let latest = cluster.look_up(&tag).await?.latest().and_then(|held| held.revision);
            cluster.delete_revisions(&tag, |revision| Some(revision) < latest).await?;
            cluster.store_tag(&tag, maker).await
        })
        .await
    }

    /// For a new snapshot on `node`. It fails if another node has the tag. If `node` has it, there is
    /// nothing to claim, and the node will refuse or repeat the request itself.
    pub async fn claim_tag(
        self: &Arc<Self>,
        tag: &Tag,
        node: NodeId,
    ) -> Result<Option<Claim>, ApiError> {
        let name = format!("tag:{tag}");
        loop {
            let claim = self.try_claim(self.home_of(&name)?, &name).await?;
            let holders = self.find(tag).await?.all;
            if holders.get(&node).is_some_and(|held| held.is_taken) {
                return Ok(None);
            }
            if holders.values().any(|held| held.is_taken) {
                return Err(Error::TagExists(tag.clone()).into());
            }
            if claim.is_some() {
                // A lost node's tags are taken to be those that it last had, if it has ever said.
                // With a store, that has them all.
                let is_unheard = |node: &NodeId| self.index().nodes()[*node].report.is_none();
                let unheard = self.ids().filter(|_| self.store.is_none()).find(is_unheard);
                return unheard.map_or(Ok(()), |node| self.ensure_up(node)).map(|()| claim);
            }
        }
    }
}
