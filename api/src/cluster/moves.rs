//! Moving a sandbox, so that it is never lost and never runs twice, whichever step is the last.
//!
//! 1. The old node suspends it and sends a copy, which the new node keeps as `Arriving`.
//! 2. The old node records that it is `Released`. This step decides the move.
//! 3. The new node accepts it.
//! 4. The old node forgets it, and the new one wakes it.
//!
//! The two records say how far a move has come, so any gateway can finish it or undo it. The claim on
//! the sandbox only makes calls wait. Nothing that is said above depends on it.

use std::sync::Arc;

use offshoot::node::{HeldSandbox, Move, MoveStep, Movement};

use super::claim::Claim;
use super::index::NodeId;
use super::{Cluster, random_id, to_the_end};
use crate::http::ApiError;
use crate::types::ErrorCode;
use crate::v1::node::sandbox_claim;

impl Cluster {
    async fn step(
        &self,
        node: NodeId,
        id: &str,
        step: MoveStep,
    ) -> Result<Option<HeldSandbox>, ApiError> {
        self.ensure_up(node)?;
        self.nodes[node].step(id, step).await
    }

    /// Returns false if the sandbox has ended or changed meanwhile. It is then where it was.
    pub async fn move_sandbox(
        self: &Arc<Self>,
        held: &HeldSandbox,
        from: NodeId,
        to: NodeId,
    ) -> Result<bool, ApiError> {
        // With its snapshot there, only its own layers travel. It can do without.
        let _ = self.bring_any(Some(&held.snapshot_tag), to).await;
        let (id, claim) = (held.id.as_str(), sandbox_claim(held.id.as_str()));
        let _calls_wait =
            (self.claim(from, &claim).await?, self.claim_at_arrival(to, &claim).await?);
        let name = |node: NodeId| self.nodes[node].name.clone();
        let of = Move { id: random_id(), from: name(from), to: name(to), is_restart: false };
        let released = async {
            self.carry(&format!("sandboxes/{id}/parcel"), Some(&of), from, to).await?;
            self.step(from, id, MoveStep::Release(of.clone())).await
        };
        let failure = released.await.err().filter(|it| it.code != ErrorCode::SandboxNotFound);
        match (self.conclude(id, &of).await, failure) {
            (Ok(true), _) => Ok(true),
            (concluded, None) => concluded,
            (_, Some(failure)) => Err(failure),
        }
    }

    /// A call that found it there before its wake would see it as paused. This does not wait for long,
    /// since whoever has the claim may be waiting for the old node's.
    async fn claim_at_arrival(
        self: &Arc<Self>,
        to: NodeId,
        claim: &str,
    ) -> Result<Claim, ApiError> {
        self.try_claim(to, claim)
            .await?
            .ok_or_else(|| ApiError::busy("another move of it has not ended"))
    }

    /// Completes the move if the old node has released the sandbox, and else undoes it. Returns which.
    async fn conclude(&self, id: &str, of: &Move) -> Result<bool, ApiError> {
        if of.is_restart {
            return self.conclude_restart(id, of).await;
        }
        let (from, to) = (self.named(&of.from)?, self.named(&of.to)?);
        let old = self.step(from, id, MoveStep::Abort(of.clone())).await?;
        let Some(old) = old.filter(|held| held.movement == Some(Movement::Released(of.clone())))
        else {
            let resumed = self.step(from, id, MoveStep::Resume).await;
            self.step(to, id, MoveStep::Forget(of.clone())).await?;
            return resumed.map(|_| false);
        };
        if self.pass_checkpoint(&old, of).await? {
            self.accept(to, id, of).await?;
        } else {
            self.step(to, id, MoveStep::Forget(of.clone())).await?;
        }
        self.step(from, id, MoveStep::Forget(of.clone())).await?;
        self.wake_after(to, id).await;
        Ok(true)
    }

    pub async fn accept(&self, to: NodeId, id: &str, of: &Move) -> Result<(), ApiError> {
        if self
            .step(to, id, MoveStep::Accept(of.clone()))
            .await?
            .is_some_and(|held| held.is_visible)
        {
            self.index().note_sandbox(to, id);
        }
        Ok(())
    }

    pub async fn wake_after(&self, to: NodeId, id: &str) {
        if let Err(error) = self.step(to, id, MoveStep::Resume).await {
            tracing::warn!(
                "sandbox {id} has moved to node {}, and is not awake: {error}",
                self.nodes[to].name
            );
        }
    }

    /// For a sandbox that `node` holds in the middle of a move. It waits for a gateway that is still at work on it.
    pub async fn finish_move(
        self: &Arc<Self>,
        node: NodeId,
        held: HeldSandbox,
    ) -> Result<(), ApiError> {
        let cluster = Arc::clone(self);
        to_the_end(async move {
            let id = held.id.as_str();
            let _claim = cluster.claim(node, &sandbox_claim(id)).await?;
            let now: Option<HeldSandbox> =
                cluster.nodes[node].get(format!("sandboxes/{id}")).await?;
            match now.and_then(|held| held.movement) {
                Some(movement) => cluster.conclude(id, movement.of()).await.map(drop),
                None => cluster.step(node, id, MoveStep::Resume).await.map(drop),
            }
        })
        .await
    }
}
