//! A sandbox's network, while it runs.

use std::time::Duration;

use offshoot_agent::protocol::Request;

use super::Sandbox;
use crate::guest::refresh_in_place;
use crate::lifecycle::SandboxMsg;
use crate::model::{ConnectionInfo, Egress, Error, NetworkUpdate, Result};

impl Sandbox {
    /// Changes its policy or its bandwidth, and cuts the connections that are now forbidden. That does
    /// not wake it. Later forks and BRANCHes inherit the change, and earlier ones do not.
    pub async fn set_network(&self, update: NetworkUpdate) -> Result<()> {
        update.egress.iter().try_for_each(|egress| egress.gate().map(drop))?;
        let sandbox = self.without_waking();
        let change = async move {
            let was_online = sandbox.actor.ask(|reply| SandboxMsg::SetNetwork(update, reply));
            sandbox.update_routes(was_online.await?).await
        };
        self.root.services()?.run_to_the_end(change).await
    }

    /// A guest has routes only while it may reach something. The policy holds without this, so a guest
    /// that does not answer cannot keep its network from closing.
    async fn update_routes(&self, mut has_routes: bool) -> Result<()> {
        loop {
            // Another change may have come during the call.
            let profile = self.actor.profile();
            let is_online = profile.access.egress != Egress::None;
            if is_online == has_routes {
                return Ok(());
            }
            let refresh = Request::Refresh(refresh_in_place(self.id(), &profile.access)?);
            match self.call(refresh, Duration::ZERO).await {
                Err(Error::Interrupted(_)) => {}
                Err(Error::Guest(why)) if is_online => {
                    return Err(Error::Guest(format!(
                        "the policy has changed, but the guest has not taken its routes: {why}"
                    )));
                }
                // A guest that does not run gets its routes when it starts.
                _ => has_routes = is_online,
            }
        }
    }

    /// Its newest 256 connections and look-ups since this runtime started, with the oldest first.
    pub async fn connections(&self) -> Result<Vec<ConnectionInfo>> {
        let history = self.actor.mailbox.ask(SandboxMsg::History).await;
        let history = history.ok_or_else(|| self.actor.not_found())?;
        Ok(history.into_iter().map(ConnectionInfo::of).collect())
    }
}
