//! Deleting the copies of snapshots that their nodes have not used for long.

use std::collections::HashSet;
use std::sync::Arc;

use offshoot::Tag;
use offshoot::node::{HeldSandbox, HeldTag};

use super::Cluster;
use super::index::NodeId;
use crate::http::ApiError;

/// Held on the node whose snapshot an eviction counts on. A drain of that node waits for it.
pub const EVICTION_CLAIM: &str = "eviction";

impl Cluster {
    pub async fn evict_copies(self: Arc<Self>) -> Result<(), ApiError> {
        let everywhere = match self.options.kubernetes.as_ref().filter(|_| self.tenancy.is_none()) {
            Some(kubernetes) => kubernetes.snapshot_tags().await?,
            None => HashSet::new(),
        };
        for node in self.reachable() {
            let mut tags: Vec<HeldTag> = self.nodes[node].get("tags".into()).await?;
            tags.retain(|held| self.is_unused(held) && !everywhere.contains(&held.tag));
            if tags.is_empty() {
                continue;
            }
            let sandboxes: Vec<HeldSandbox> = self.nodes[node].get("sandboxes".into()).await?;
            let in_use: HashSet<_> = sandboxes.into_iter().map(|held| held.snapshot_tag).collect();
            for held in tags.iter().filter(|held| !in_use.contains(&held.tag)) {
                self.evict(node, &held.tag).await?;
            }
        }
        Ok(())
    }

    fn is_unused(&self, held: &HeldTag) -> bool {
        held.is_copy && held.idle_secs >= self.options.keep_copies.as_secs()
    }

    /// A copy goes only for one that comes before it, in an order that all gateways share. So the first stays.
    async fn evict(self: &Arc<Self>, node: NodeId, tag: &Tag) -> Result<(), ApiError> {
        let holders = self.known_holders(tag);
        let place =
            |node: &NodeId| (holders.all.get(node).map(|it| it.is_copy), &self.nodes[*node].name);
        let ready = holders.current.iter().copied().filter(|it| self.index().is_ready(*it));
        let Some(keeper) = ready.min_by_key(place).filter(|keeper| *keeper != node) else {
            return Ok(());
        };
        let administrator = self.administrator();
        let _no_drain = administrator.claim(keeper, EVICTION_CLAIM).await?;
        administrator.read_report(keeper).await?;
        if let (Some(kept), Some(copy)) =
            (self.read_tag(keeper, tag).await?, self.read_tag(node, tag).await?)
            && let Some(revision) = copy.revision.filter(|_| kept.revision == copy.revision)
            && (kept.is_copy, &self.nodes[keeper].name) < (true, &self.nodes[node].name)
            && self.index().is_ready(keeper)
            && self.is_unused(&copy)
        {
            self.delete_revision(node, tag, revision).await?;
            self.read_tag(node, tag).await?;
        }
        Ok(())
    }
}
