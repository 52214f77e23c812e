//! Sandboxes that are asked for together, and are given out all or none.

use std::sync::Arc;
use std::time::SystemTime;

use futures_util::future::{join_all, try_join_all};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::oneshot;

use crate::guest::{Plan, Services};
use crate::lifecycle::{Kind, SandboxMsg, SandboxRef, Waiter};
use crate::model::{Error, Result, SandboxId, Tag, WorkspaceName};
use crate::records::Profile;

/// Each writes a file in one folder. More would only start threads that wait for its lock.
const CLAIMS_AT_ONCE: usize = 2;

pub struct BatchRequest {
    pub plan: Arc<Plan>,
    pub count: usize,
    /// The source of a fork.
    pub parent_id: Option<SandboxId>,
    /// The deadline that they inherit, if their options have no time to live.
    pub deadline: Option<SystemTime>,
    /// Makes the one sandbox a workspace of this name.
    pub workspace: Option<Tag>,
}

impl BatchRequest {
    pub fn new(mut plan: Plan, count: usize) -> Self {
        plan.count = count;
        Self { plan: Arc::new(plan), count, parent_id: None, deadline: None, workspace: None }
    }

    pub(super) fn new_profile(&self, services: &Services) -> Profile {
        let Plan { origin, options, access, .. } = &*self.plan;
        let id = services.new_id();
        let mut profile = Profile::new(id, origin.tag(), options.clone(), access.access.clone());
        profile.parent_id = self.parent_id.clone();
        profile.deadline = self.deadline;
        if let Some(name) = self.workspace.clone() {
            let id = format!("ws-{}", profile.id);
            profile.make_workspace(WorkspaceName { id, name, source: origin.tag() });
            // A deadline that only its tenant's limit gives it must not cost it its state.
            if services.tenancy.is_some() && options.ttl.is_none() {
                profile.options.pause_policy.get_or_insert_default().at_deadline = true;
            }
        }
        profile
    }
}

/// Until it is claimed, its sandboxes are not listed, and dropping it kills them.
#[derive(Default)]
pub struct Batch {
    sandboxes: Vec<SandboxRef>,
    starts: Vec<oneshot::Receiver<Result<bool>>>,
}

impl Batch {
    pub(super) fn start(&mut self, sandbox: SandboxRef, plan: &Arc<Plan>) {
        let (reply, started) = oneshot::channel();
        let waiter = Waiter::Start(Arc::clone(plan), reply);
        sandbox.mailbox.send(SandboxMsg::Request(Kind::Start, waiter));
        self.sandboxes.push(sandbox);
        self.starts.push(started);
    }

    /// Waits until all run. If one cannot, the others are gone by the time of the error.
    pub(super) async fn started(mut self) -> Result<Self> {
        let starts = std::mem::take(&mut self.starts).into_iter();
        let starts = starts.map(|start| async { start.await.map_err(|_| Error::ShutDown)? });
        match try_join_all(starts).await {
            Ok(_) => Ok(self),
            Err(error) => {
                // Nobody knows their ids yet, so only a shutdown can have killed one of them.
                let was_killed = matches!(&error, Error::SandboxNotFound(id)
                    if self.sandboxes.iter().any(|sandbox| sandbox.id == *id));
                self.discard().await;
                Err(if was_killed { Error::ShutDown } else { error })
            }
        }
    }

    pub fn first(&self) -> &SandboxRef {
        &self.sandboxes[0]
    }

    /// Lists the sandboxes, which from now on live until they are killed.
    pub async fn claim(mut self) -> Result<Vec<SandboxRef>> {
        let claim = |sandbox: SandboxRef| async move { sandbox.ask(SandboxMsg::Claim).await };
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
        join_all(self.sandboxes.iter().map(|sandbox| sandbox.ask(SandboxMsg::Delete))).await;
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        for sandbox in &self.sandboxes {
            sandbox.mailbox.send(SandboxMsg::Delete(oneshot::channel().0));
        }
    }
}
