//! A handle's conversation with the agent, and what its failure means.

use std::time::Duration;

use offshoot_agent::protocol::{Reply, Request};

use super::actor::SandboxMsg;
use super::channel::{Answer, CallError, Channel};
use super::guest::{GuestMsg, GuestRef};
use crate::error::Result;
use crate::mail::ask;
use crate::{Error, Sandbox};

/// How much longer than its timeout a call may take. The guest enforces the timeout itself, so this
/// only matters when the guest is stuck.
const GRACE: Duration = Duration::from_secs(20);

/// Whom a channel leads to.
#[derive(Debug, Clone)]
pub struct Peer {
    pub sandbox: Sandbox,
    guest: GuestRef,
}

impl Sandbox {
    pub(super) async fn lend(&self) -> Result<(Channel, Peer)> {
        let (channel, guest) =
            ask(&self.actor, SandboxMsg::Lend).await.ok_or_else(|| self.not_found())??;
        Ok((channel, Peer { sandbox: self.clone(), guest }))
    }

    /// Sends a request, and keeps the channel. A refusal is an error.
    pub(super) async fn open(
        &self,
        request: &Request,
        timeout: Duration,
    ) -> Result<(Answer, Channel, Peer)> {
        let (mut channel, peer) = self.lend().await?;
        let answer = peer.heard(channel.call(request, timeout.saturating_add(GRACE)).await).await?;
        Ok((Answer { reply: accepted(answer.reply)?, ..answer }, channel, peer))
    }

    pub(super) async fn call(&self, request: Request, timeout: Duration) -> Result<Answer> {
        let (answer, channel, peer) = self.open(&request, timeout).await?;
        peer.guest.tell(GuestMsg::Return(channel));
        Ok(answer)
    }

    pub(super) fn wrong_reply(&self) -> Error {
        Error::Guest(format!("sandbox {}: its agent gave the wrong kind of reply", self.id))
    }
}

pub fn accepted(reply: Reply) -> Result<Reply> {
    match reply {
        Reply::Refused(why) => Err(Error::InvalidInput(why)),
        Reply::Missing(what) => Err(Error::NotFound(what)),
        reply => Ok(reply),
    }
}

impl Peer {
    /// Whether the sandbox still has the guest that the channel leads to.
    pub fn is_current(&self) -> bool {
        self.sandbox.standing.borrow().incarnation == self.guest.incarnation
    }

    async fn answers(&self) -> Option<()> {
        let (mut channel, guest) = ask(&self.sandbox.actor, SandboxMsg::Lend).await?.ok()?;
        channel
            .call(&Request::Ping, GRACE)
            .await
            .ok()
            .filter(|_| guest.incarnation == self.guest.incarnation)
            .map(drop)
    }

    /// Puts the cause in place of a channel's error.
    pub async fn heard<T>(&self, result: Result<T, CallError>) -> Result<T> {
        let error = match result {
            Ok(value) => return Ok(value),
            Err(error) => error,
        };
        let mut standing = self.sandbox.standing.subscribe();
        if matches!(error, CallError::Closed) {
            let known = standing.wait_for(|now| now.ending_of(self.guest.incarnation).is_some());
            // A guest's connections close before its actor learns why. One that still answers has not ended.
            let settled = async {
                tokio::select! { _ = known => {} Some(()) = self.answers() => {} }
            };
            let _ = tokio::time::timeout(GRACE, settled).await;
        }
        let ending = standing.borrow().ending_of(self.guest.incarnation);
        Err(ending.unwrap_or_else(|| Error::Guest(format!("sandbox {}: {error}", self.sandbox.id))))
    }
}
