//! Sandboxes that have `restart`: keeping their checkpoints in the shared store, and starting them on
//! another node once their own node's lease has ended.
//!
//! A sandbox's entry in the store names the node that holds it, and changes only by conditional writes.
//! A gateway reads the entry, then sees that the lease has ended, and then writes the new node. A node whose
//! lease has ended gets another only after each of its entries has been written again. So either the first
//! write fails, or the node hears that its copy no longer counts, before that copy can run again.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use offshoot::node::{HeldSandbox, Move, MoveStep};

use super::index::NodeId;
use super::store::{Entry, Holder, Store, Version};
use super::{Cluster, random_id};
use crate::http::ApiError;
use crate::types::ErrorCode;
use crate::v1::node::sandbox_claim;

const AT_ONCE: usize = 4;

/// Runs them all, a few at a time, and gives the first error.
async fn run_all(work: Vec<impl Future<Output = Result<(), ApiError>>>) -> Result<(), ApiError> {
    let outcomes: Vec<_> = stream::iter(work).buffer_unordered(AT_ONCE).collect().await;
    outcomes.into_iter().collect()
}

impl Cluster {
    /// Without leases, nothing says that a lost node's guests have stopped.
    pub fn restarts_store(&self) -> Option<&Store> {
        self.store.as_ref().filter(|_| self.options.kubernetes.is_some())
    }

    async fn held_by(&self, node: NodeId, id: &str) -> Result<Option<HeldSandbox>, ApiError> {
        self.nodes[node].get(format!("sandboxes/{id}")).await
    }

    /// Whether the store is to have a checkpoint of it.
    pub async fn has_checkpoint(&self, node: NodeId, id: &str) -> Result<bool, ApiError> {
        Ok(self.restarts_store().is_some()
            && self.held_by(node, id).await?.is_some_and(|it| it.checkpoint.is_some()))
    }

    pub async fn keep_checkpoints(self: Arc<Self>) -> Result<(), ApiError> {
        let Some(store) = self.restarts_store() else { return Ok(()) };
        let stored = store.holders().await?;
        let mut due = Vec::new();
        for (node, held) in
            self.ask_all(|node| node.get::<Vec<HeldSandbox>>("checkpoints".into())).await
        {
            let Ok(held) = held else { continue };
            let held: HashMap<_, _> =
                held.iter().map(|it| (it.id.as_str(), it.checkpoint)).collect();
            let is_stored = |id: &str| stored.get(id).map(|it| it.checkpoint) == Some(held[id]);
            due.extend(held.keys().filter(|id| !is_stored(id)).map(|id| (node, id.to_string())));
            let own = stored.iter().filter(|(_, holder)| holder.node == self.nodes[node].name);
            due.extend(
                own.filter(|(id, _)| !held.contains_key(id.as_str()))
                    .map(|(id, _)| (node, id.clone())),
            );
        }
        let cluster = &self;
        let work = due
            .into_iter()
            .map(|(node, id)| async move { cluster.store_checkpoint(node, &id).await });
        run_all(Vec::from_iter(work)).await
    }

    /// Has the store say what `node` has of the sandbox now, which may be nothing.
    pub async fn store_checkpoint(
        self: &Arc<Self>,
        node: NodeId,
        id: &str,
    ) -> Result<(), ApiError> {
        let Some(store) = self.restarts_store() else { return Ok(()) };
        let name = &self.nodes[node].name;
        // The entry is read first, so a state never takes the place of a newer one.
        loop {
            let (found, version) = store.sandbox(id).await?;
            let mut entry = found.unwrap_or_else(|| Entry::held_by(name));
            if entry.holder.node != *name {
                return Ok(());
            }
            let upload = match self.held_by(node, id).await? {
                None => return self.forget_checkpoint(store, id, entry, version).await,
                Some(held)
                    if held.movement.is_some() || held.checkpoint == entry.holder.checkpoint =>
                {
                    return Ok(());
                }
                Some(held) => {
                    entry.holder.checkpoint = held.checkpoint;
                    store.upload(&self.nodes[node], &format!("sandboxes/{id}/checkpoint")).await
                }
            };
            let upload = match upload {
                Err(error) if error.code == ErrorCode::SandboxNotFound => continue,
                upload => upload?,
            };
            entry.state = Some(upload.state.clone());
            if store.put_sandbox(id, entry, version).await? {
                return Ok(());
            }
        }
    }

    /// A node that it was taken from must still hear of that, so the entry stays while there is one.
    async fn forget_checkpoint(
        &self,
        store: &Store,
        id: &str,
        entry: Entry,
        version: Version,
    ) -> Result<(), ApiError> {
        if entry.holder.taken_from.iter().any(|name| self.named(name).is_ok()) {
            if entry.state.is_some() {
                store.put_sandbox(id, Entry { state: None, ..entry }, version).await?;
            }
            Ok(())
        } else {
            store.delete_sandbox(id, version).await
        }
    }

    /// For a move that its old node has released. Returns false if the sandbox has been restarted elsewhere since.
    pub async fn pass_checkpoint(&self, held: &HeldSandbox, of: &Move) -> Result<bool, ApiError> {
        let Some(store) = self.restarts_store().filter(|_| held.checkpoint.is_some()) else {
            return Ok(true);
        };
        loop {
            let (found, version) = store.sandbox(held.id.as_str()).await?;
            let mut entry = found.unwrap_or_else(|| Entry::held_by(&of.from));
            if entry.holder.node != of.from {
                return Ok(entry.holder.moved_by == of.id);
            }
            entry.holder.pass_by(of);
            if store.put_sandbox(held.id.as_str(), entry, version).await? {
                return Ok(true);
            }
        }
    }

    /// For a node that is to get a new lease. It discards what has been restarted, and keeps the rest for good.
    pub async fn settle_checkpoints(&self, node: NodeId) -> Result<(), ApiError> {
        let Some(store) = self.restarts_store() else { return Ok(()) };
        let held: Vec<HeldSandbox> = match self.nodes[node].get("checkpoints".into()).await {
            Err(error) if error.code == ErrorCode::TenantNotFound => return Ok(()),
            held => held?,
        };
        let (name, mut ids) =
            (&self.nodes[node].name, Vec::from_iter(held.iter().map(|it| it.id.to_string())));
        // These only tidy up, so a node that has no such sandbox does not need the store.
        let taken = store.holders().await.unwrap_or_default().into_iter();
        ids.extend(taken.filter(|(_, holder)| holder.taken_from.contains(name)).map(|(id, _)| id));
        ids.sort();
        ids.dedup();
        run_all(Vec::from_iter(ids.iter().map(|id| self.settle_checkpoint(store, node, id)))).await
    }

    async fn settle_checkpoint(
        &self,
        store: &Store,
        node: NodeId,
        id: &str,
    ) -> Result<(), ApiError> {
        while let (Some(mut entry), version) = store.sandbox(id).await? {
            if entry.holder.taken_from.remove(&self.nodes[node].name) {
                self.nodes[node].step(id, MoveStep::Discard).await?;
            }
            if store.put_sandbox(id, entry, version).await? {
                break;
            }
        }
        Ok(())
    }

    /// Restarts the sandboxes of a node whose lease has ended. Returns when no entry with a state names it.
    pub async fn restart_from(self: &Arc<Self>, name: &str) -> Result<(), ApiError> {
        let Some(store) = self.restarts_store() else { return Ok(()) };
        let mut holders = store.holders().await?;
        holders.retain(|_, holder| holder.node == name);
        if !holders.is_empty() {
            store.ensure_conditional_writes().await?;
        }
        run_all(Vec::from_iter(holders.keys().map(|id| self.restart(store, id, name)))).await
    }

    async fn restart(
        self: &Arc<Self>,
        store: &Store,
        id: &str,
        from: &str,
    ) -> Result<(), ApiError> {
        let (Some(mut entry), version) = store.sandbox(id).await? else { return Ok(()) };
        let Some(state) =
            entry.state.as_ref().filter(|it| entry.holder.node == from && it.can_start())
        else {
            return Ok(());
        };
        let tag = state.snapshot_tag()?;
        // A node that it was taken from before may still have a copy.
        let left_out = entry.holder.taken_from.iter().map(String::as_str).chain([from]);
        let left_out = Vec::from_iter(left_out.filter_map(|name| self.named(name).ok()));
        let to = self.other_node(&tag, &left_out).ok_or_else(|| self.none_ready())?;
        let of = Move {
            id: random_id(),
            from: from.into(),
            to: self.nodes[to].name.clone(),
            is_restart: true,
        };
        let _calls_wait = self.claim(to, &sandbox_claim(id)).await?;
        let _ = self.bring_any(Some(&tag), to).await;
        let taken = async {
            store.deliver(state, Some(&of), &self.nodes[to]).await?;
            let leases = self
                .options
                .kubernetes
                .as_ref()
                .ok_or_else(|| ApiError::internal("there is no lease"))?;
            leases.has_lease_ended(from).await
        };
        let taken = taken.await;
        if let Ok(true) = taken {
            entry.holder.pass_by(&of);
            entry.holder.taken_from.insert(from.into());
            store.put_sandbox(id, entry, version).await?;
        }
        if self.conclude_restart(id, &of).await? {
            tracing::info!("sandbox {id} of the lost node {from} is now on node {}", of.to);
        }
        taken.map(drop).map_err(|error| ApiError {
            message: format!("cannot restart sandbox {id}: {error}"),
            ..error
        })
    }

    /// Completes the restart if the entry says so. Else it writes the entry again, so that it never will.
    pub async fn conclude_restart(&self, id: &str, of: &Move) -> Result<bool, ApiError> {
        let store = self
            .restarts_store()
            .ok_or_else(|| ApiError::busy("this gateway has no shared store"))?;
        let to = self.named(&of.to)?;
        while let (Some(entry), version) = store.sandbox(id).await? {
            if entry.holder.moved_by == of.id {
                self.accept(to, id, of).await?;
                self.wake_after(to, id).await;
                return Ok(true);
            }
            if store.put_sandbox(id, entry, version).await? {
                break;
            }
        }
        self.nodes[to].step(id, MoveStep::Forget(of.clone())).await.map(|_| false)
    }
}

impl Holder {
    fn pass_by(&mut self, of: &Move) {
        self.node = of.to.clone();
        self.moved_by = of.id.clone();
        self.checkpoint = None;
    }
}
