//! Keeping the shared store and the nodes alike: the store has each named snapshot, and so has at least
//! one node that answers. So all other code looks only at the nodes.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use offshoot::Tag;

use super::index::{Holders, NodeId};
use super::store::{Store, StoredTag};
use super::{Cluster, to_the_end};
use crate::http::ApiError;
use crate::types::ErrorCode;

/// How the tags start that Offshoot has made up itself. Those snapshots stay on their nodes.
const UNNAMED: [&str; 2] = ["branch-sb-", "compare-"];
/// A deletion is remembered for this long, and then for as long as a node is lost.
const DELETION_SECS: u64 = 24 * 3600;

fn revision_of(holders: &Holders) -> Option<u64> {
    holders.latest().filter(|held| !held.is_state)?.revision
}

impl Cluster {
    pub fn store_for(&self, tag: &Tag) -> Option<&Store> {
        self.store.as_ref().filter(|_| !UNNAMED.iter().any(|start| tag.as_str().starts_with(start)))
    }

    fn is_within_reach(&self, holders: &Holders) -> bool {
        let is_up = |node: &usize| self.index().is_up(*node);
        match holders.latest() {
            Some(_) => holders.current.iter().any(is_up),
            None => holders.all.iter().any(|(node, held)| held.is_taken && is_up(node)),
        }
    }

    /// Like [`Self::look_up`], but a snapshot that no node can give is first fetched from the store.
    pub async fn find(self: &Arc<Self>, tag: &Tag) -> Result<Holders, ApiError> {
        let holders = self.look_up(tag).await?;
        let Some(store) = self.store_for(tag).filter(|_| !self.is_within_reach(&holders)) else {
            return Ok(holders);
        };
        match store.tag(tag).await? {
            Some(stored)
                if !stored.is_deleted && Some(stored.revision) >= revision_of(&holders) =>
            {
                let (cluster, own) = (Arc::clone(self), tag.clone());
                to_the_end(async move { cluster.fetch(&own, stored.revision).await }).await?;
                self.look_up(tag).await
            }
            _ => Ok(holders),
        }
    }

    /// All gateways choose the same node and take turns there, so only the first fetches it.
    async fn fetch(self: &Arc<Self>, tag: &Tag, revision: u64) -> Result<(), ApiError> {
        let Some(store) = self.store_for(tag) else { return Ok(()) };
        let ready = self.ids().filter(|node| self.index().is_ready(*node)).collect();
        let node = self.by_hash(tag.as_str(), ready)?;
        let _turn = self.claim(node, &format!("copy:{tag}")).await?;
        if self.read_tag(node, tag).await?.and_then(|held| held.revision) >= Some(revision) {
            return Ok(());
        }
        let Some(state) = store.state_of_tag(tag, revision).await? else { return Ok(()) };
        store.deliver(&state, None, &self.nodes[node]).await?;
        if store.tag(tag).await?.is_some_and(|now| now.is_deleted && now.revision >= revision) {
            self.delete_revision(node, tag, revision).await?;
        }
        self.read_tag(node, tag).await.map(drop)
    }

    /// Returns when the store has the snapshot that `maker` has just written, if that is one for the store.
    pub async fn store_tag(self: &Arc<Self>, tag: &Tag, maker: NodeId) -> Result<(), ApiError> {
        if self.store_for(tag).is_none() {
            return Ok(());
        }
        let (cluster, own) = (Arc::clone(self), tag.clone());
        let upload = async move {
            // If its node is lost by now, a look-up alone would find nothing to store.
            cluster.read_tag(maker, &own).await?;
            cluster.upload_tag(&own).await
        };
        to_the_end(upload).await.map_err(|error| {
            let why = format!(
                "snapshot {tag} has been made, but would not outlive its node yet: {error}"
            );
            ApiError::busy(why)
        })
    }

    async fn upload_tag(self: &Arc<Self>, tag: &Tag) -> Result<(), ApiError> {
        let Some(store) = self.store_for(tag) else { return Ok(()) };
        loop {
            let holders = self.look_up(tag).await?;
            let Some(revision) = revision_of(&holders) else { return Ok(()) };
            let Some(node) = self.best_of(&holders)? else { return Ok(()) };
            let _turn = self.claim(node, &format!("upload:{tag}")).await?;
            if store.tag(tag).await?.is_some_and(|stored| stored.revision >= revision) {
                return Ok(());
            }
            let upload = match store.upload(&self.nodes[node], &format!("tags/{tag}/parcel")).await
            {
                Err(error) if error.code == ErrorCode::SnapshotNotFound => continue,
                upload => upload?,
            };
            if self.read_tag(node, tag).await?.and_then(|held| held.revision) == Some(revision) {
                return store.put_tag(tag, revision, upload).await;
            }
        }
    }

    /// Makes up for lost nodes, and for gateways that have died in the middle of a change.
    pub async fn keep_tags_stored(self: Arc<Self>) -> Result<(), ApiError> {
        let Some(store) = &self.store else { return Ok(()) };
        let stored = store.tags().await?;
        let mut tags = BTreeSet::from_iter(self.index().tags().cloned());
        tags.extend(stored.keys().cloned());
        let mut outcome = Ok(());
        for tag in tags.iter().filter(|tag| self.store_for(tag).is_some()) {
            outcome = outcome.and(self.keep_tag_stored(store, tag, stored.get(tag).copied()).await);
        }
        outcome
    }

    async fn keep_tag_stored(
        self: &Arc<Self>,
        store: &Store,
        tag: &Tag,
        stored: Option<StoredTag>,
    ) -> Result<(), ApiError> {
        let (began, holders) = (Instant::now(), self.known_holders(tag));
        let (held, is_within_reach) = (revision_of(&holders), self.is_within_reach(&holders));
        let Some(stored) = stored.filter(|stored| Some(stored.revision) >= held) else {
            return if is_within_reach { self.upload_tag(tag).await } else { Ok(()) };
        };
        let is_older =
            |node: &usize| holders.all[node].revision.is_some_and(|it| it < stored.revision);
        if stored.is_deleted && held.is_some() {
            self.delete_revisions(tag, |revision| revision <= stored.revision).await
        } else if stored.is_deleted {
            let is_past = stored.age_secs > DELETION_SECS && self.ensure_absent(tag, began).is_ok();
            if is_past { store.forget_tag(tag, stored.revision).await } else { Ok(()) }
        } else if held < Some(stored.revision) || !is_within_reach {
            // The index may be behind, and a node that is being replaced comes back with its copy.
            let holders = self.look_up(tag).await?;
            let is_near = self.is_within_reach(&holders)
                || holders.current.iter().any(|it| self.is_expected(*it));
            if is_near && revision_of(&holders) >= Some(stored.revision) {
                return Ok(());
            }
            self.fetch(tag, stored.revision).await
        } else if holders.all.keys().any(|node| is_older(node) && self.index().is_up(*node)) {
            self.delete_revisions(tag, |revision| revision < stored.revision).await
        } else {
            Ok(())
        }
    }

    pub async fn sweep_store(self: Arc<Self>) -> Result<(), ApiError> {
        let Some(store) = &self.store else { return Ok(()) };
        if let Some(kubernetes) =
            self.options.kubernetes.as_ref().filter(|_| self.tenancy.is_none())
        {
            let stored = store.tenants().await?;
            let settings = kubernetes.read_settings().await?;
            for uid in
                stored.iter().filter(|uid| settings.tenants.values().all(|it| it.uid != **uid))
            {
                store.of_tenant(uid).clear().await?;
            }
        }
        store.sweep().await
    }
}
