//! Sandboxes that are asked for together, and are given out all or none.

use std::sync::Arc;

use futures_util::future::{join_all, try_join_all};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::{oneshot, watch};

use super::actor::{Beginning, SandboxMsg};
use super::guest::Setting;
use super::standing::Standing;
use super::start::Plan;
use crate::error::Result;
use crate::mail::ask;
use crate::root::Nursery;
use crate::{Error, Sandbox, SandboxId, SandboxInfo};

/// Each writes a file in one folder. More would only start threads that wait for its lock.
const CLAIMS_AT_ONCE: usize = 2;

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
        let Plan { origin, options, grant, .. } = &*self.plan;
        let info = SandboxInfo::new(id, origin.tag(), options, &grant.access);
        let setting = Setting {
            nursery: nursery.clone(),
            grant: grant.clone(),
            options: options.clone(),
            deadline: None,
            fallback: None,
            entry: None,
            standing: watch::Sender::new(Standing { info, claimed: false, incarnation: 0 }),
        };
        let (started, start) = oneshot::channel();
        let sandbox = Sandbox::begin(setting, Beginning::Start(Arc::clone(&self.plan), started))?;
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
    pub async fn claim(mut self) -> Result<Vec<Sandbox>> {
        let claim = async |sandbox: Sandbox| {
            ask(&sandbox.actor, SandboxMsg::Claim).await.ok_or_else(|| sandbox.not_found())?
        };
        let claims = stream::iter(self.sandboxes.clone()).map(Ok);
        match claims.try_for_each_concurrent(CLAIMS_AT_ONCE, claim).await {
            Ok(()) => Ok(std::mem::take(&mut self.sandboxes)),
            Err(error) => {
                self.discard().await;
                Err(error)
            }
        }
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
