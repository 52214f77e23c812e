//! Sandboxes that are asked for together, and are given out all or none.

use std::sync::Arc;
use std::time::SystemTime;

use futures_util::future::{join_all, try_join_all};
use tokio::sync::{oneshot, watch};

use super::actor::{SandboxActor, SandboxMsg, Seed, Standing};
use super::start::Plan;
use crate::error::Result;
use crate::root::Nursery;
use crate::{Error, Sandbox, SandboxId, SandboxInfo, SandboxStatus};

/// Until it is claimed, its sandboxes are not listed, and dropping it kills them.
pub struct Batch {
    plan: Arc<Plan>,
    sandboxes: Vec<Sandbox>,
    starts: Vec<oneshot::Receiver<Result<()>>>,
}

impl Batch {
    pub fn new(plan: Plan) -> Self {
        Self { plan: Arc::new(plan), sandboxes: Vec::new(), starts: Vec::new() }
    }

    pub fn add(&mut self, nursery: &Nursery, id: SandboxId) -> Result<Sandbox> {
        let info = SandboxInfo {
            id: id.clone(),
            snapshot_tag: self.plan.origin.tag(),
            status: SandboxStatus::Running,
            error: None,
            created_at: SystemTime::now(),
            pid: None,
            branch_count: 0,
            labels: self.plan.options.labels.clone(),
            memory_limit_mib: self.plan.options.memory_limit_mib,
            egress: self.plan.grant.access.egress.clone(),
            network_error: None,
            mounts: self.plan.grant.access.mounts.clone(),
        };
        let standing = watch::Sender::new(Standing { info, claimed: false, incarnation: 0 });
        let (started, start) = oneshot::channel();
        let plan = Arc::clone(&self.plan);
        let seed = Seed { nursery: nursery.clone(), plan, standing: standing.clone(), started };
        let actor = nursery.spawn(SandboxActor, seed)?;
        let sandbox = Sandbox { id, root: nursery.root.clone(), actor, standing };
        self.sandboxes.push(sandbox.clone());
        self.starts.push(start);
        Ok(sandbox)
    }

    /// Waits until all run. If one cannot, the others are gone by the time of the error.
    pub async fn started(mut self) -> Result<Self> {
        let starts = std::mem::take(&mut self.starts).into_iter();
        match try_join_all(starts.map(|start| async { start.await.map_err(|_| Error::ShutDown)? }))
            .await
        {
            Ok(_) => Ok(self),
            Err(error) => {
                self.discard().await;
                Err(error)
            }
        }
    }

    pub fn first(&self) -> &Sandbox {
        &self.sandboxes[0]
    }

    /// Lists the sandboxes, which from now on live until they are killed.
    pub fn claim(mut self) -> Vec<Sandbox> {
        for sandbox in &self.sandboxes {
            sandbox.standing.send_modify(|now| now.claimed = true);
            self.plan.options.ttl.map(|ttl| sandbox.actor.cast(SandboxMsg::Expire(ttl)));
        }
        std::mem::take(&mut self.sandboxes)
    }

    pub async fn discard(self) {
        join_all(self.sandboxes.iter().map(Sandbox::kill)).await;
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        for sandbox in &self.sandboxes {
            let _ = sandbox.actor.cast(SandboxMsg::Kill(None));
        }
    }
}
