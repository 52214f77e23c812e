//! A handle's conversations with the agent, and what their failures mean.

mod changes;
mod eval;
mod exec;
mod files;
mod job;
mod jobs;
mod process;
mod sessions;
mod tunnel;

use std::time::{Duration, Instant};

use offshoot_agent::protocol::{Reply, Request};
use tokio::sync::oneshot;

pub use self::changes::{Change, ChangeKind, Changes};
pub use self::eval::{EvalEvent, Evaluating};
pub use self::exec::{ExecEvent, Executing};
pub(super) use self::files::checked as checked_path;
pub use self::files::{Download, FileInfo, FileKind, Files, Upload};
pub use self::job::{Job, JobOutput, JobStatus};
pub use self::jobs::{JobInfo, Jobs};
pub use self::process::{Exit, Process, ProcessControl, ProcessEvent, ProcessInput};
pub use self::sessions::SessionInfo;
pub use self::tunnel::Tunnel;
use super::Sandbox;
use crate::guest::{Answer, CallError, CallKind, Channel, OpenCall, OutputCount, within};
use crate::lifecycle::{Connection, GuestMsg, GuestRef, Kind, SandboxMsg, Waiter};
use crate::model::{Error, Pong, Result};

/// How much longer than its timeout a call may take. The guest enforces the timeout itself, so this
/// only matters when the guest is stuck.
const GRACE: Duration = Duration::from_secs(20);

/// The guest at the other end of a channel. The call counts as open while this lives.
#[derive(Debug)]
struct Peer {
    sandbox: Sandbox,
    guest: GuestRef,
    open: OpenCall,
}

impl Sandbox {
    /// Checks that its agent answers.
    pub async fn ping(&self) -> Result<Pong> {
        let Reply::Pong(pong) = self.call(Request::Ping, Duration::ZERO).await?.reply else {
            return Err(self.wrong_reply());
        };
        let language = pong.language.map(|language| language.name().into());
        Ok(Pong { language, numpy_version: pong.numpy_version })
    }

    /// Wakes the sandbox if need be.
    pub(super) async fn connect_to_agent(&self, kind: CallKind) -> Result<Connection> {
        let request = Kind::Call { wakes: self.wakes };
        self.actor.ask(|reply| SandboxMsg::Request(request, Waiter::Call(kind, reply))).await
    }

    /// Connects for a request, unless the guest's agent is older than that.
    async fn connect_for(&self, request: &Request) -> Result<(Channel, Peer)> {
        let kind =
            if let Request::Control(..) = request { CallKind::Signal } else { CallKind::Call };
        let Connection { channel, open, guest } = self.connect_to_agent(kind).await?;
        if let Err(error) = self.ensure_agent_knows(request, channel.agent_protocol()) {
            guest.send(GuestMsg::ReturnChannel(channel));
            return Err(error);
        }
        Ok((channel, Peer { sandbox: self.clone(), guest, open }))
    }

    pub(super) fn ensure_agent_knows(&self, request: &Request, agent_protocol: u16) -> Result<()> {
        if let Some(feature) = request.needs().filter(|it| it.since > agent_protocol) {
            return Err(Error::AgentTooOld(format!(
                "the agent in sandbox {} is too old for {}; rebuild the snapshot {} from its recipe \
                 or image with this release, and spawn from that",
                self.id(),
                feature.name,
                self.actor.profile().snapshot_tag
            )));
        }
        Ok(())
    }

    /// Gives `talk` a channel of its own, for several requests like this one.
    pub(super) async fn converse<T, F: Future<Output = Result<T>>>(
        &self,
        request: &Request,
        talk: impl FnOnce(Channel) -> F,
    ) -> Result<T> {
        let (channel, peer) = self.connect_for(request).await?;
        talk(channel).await.map_err(|error| match error {
            Error::Guest(_) if peer.open.is_cut() => Error::SandboxSuspended(self.id().clone()),
            Error::Guest(_) => peer.open.ending().unwrap_or(error),
            error => error,
        })
    }

    /// Sends a request, and keeps the channel. A refusal is an error.
    async fn open(&self, request: &Request, timeout: Duration) -> Result<(Answer, Channel, Peer)> {
        let (mut channel, peer) = self.connect_for(request).await?;
        let answer = channel.call(request, timeout.saturating_add(GRACE)).await;
        let answer = peer.explain(answer).await?;
        Ok((Answer { reply: accepted(answer.reply)?, ..answer }, channel, peer))
    }

    /// The same for a request after which the channel may stay open for ever.
    async fn open_stream(
        &self,
        request: &Request,
        timeout: Duration,
    ) -> Result<(Answer, Channel, Peer)> {
        let (answer, channel, mut peer) = self.open(request, timeout).await?;
        peer.open.become_stream();
        Ok((answer, channel, peer))
    }

    pub(super) async fn call(&self, request: Request, timeout: Duration) -> Result<Answer> {
        let (answer, channel, peer) = self.open(&request, timeout).await?;
        peer.guest.send(GuestMsg::ReturnChannel(channel));
        Ok(answer)
    }

    /// Like [`Self::call`], but the replies are taken one at a time.
    async fn start_call(&self, request: Request, timeout: Duration) -> Result<Replies> {
        let (mut channel, peer) = self.connect_for(&request).await?;
        let limit = timeout.saturating_add(GRACE);
        let began = Instant::now();
        peer.explain(within(limit, channel.sender.send(&request)).await).await?;
        Ok(Replies { channel: Some(channel), peer, began, limit, output: OutputCount::default() })
    }

    fn wrong_reply(&self) -> Error {
        Error::Guest(format!("sandbox {}: its agent gave the wrong kind of reply", self.id()))
    }
}

fn accepted(reply: Reply) -> Result<Reply> {
    match reply {
        Reply::Refused(why) => Err(Error::InvalidInput(why)),
        Reply::Missing(what) => Err(Error::NotFound(what)),
        Reply::Denied(why) => Err(Error::PermissionDenied(why)),
        reply => Ok(reply),
    }
}

/// The output of a call, and then its last reply.
#[derive(Debug)]
struct Replies {
    /// `None` after the last reply.
    channel: Option<Channel>,
    peer: Peer,
    began: Instant,
    limit: Duration,
    output: OutputCount,
}

impl Replies {
    /// Giving up loses nothing.
    async fn next(&mut self) -> Result<Reply> {
        let ended = || Error::InvalidInput("the call has ended already".into());
        let channel = self.channel.as_mut().ok_or_else(ended)?;
        // A guest that has been kept waiting by a slow reader is not stuck.
        let left = self.limit.saturating_sub(self.began.elapsed()).max(GRACE);
        let reply = within(left, channel.receiver.receive()).await;
        let reply = reply.and_then(|reply| self.output.add(&reply).map(|()| reply));
        let reply = self.peer.explain(reply).await?;
        if !matches!(reply, Reply::Stdout(_) | Reply::Stderr(_)) {
            self.channel.take().into_iter().for_each(|channel| {
                self.peer.guest.send(GuestMsg::ReturnChannel(channel));
            });
            self.peer.open.close();
        }
        accepted(reply)
    }

    /// Has the guest end an exec that is still running. An older agent lets it run on.
    fn cancel(&mut self) {
        let Some(mut channel) = self.channel.take() else { return };
        let Ok(tokio) = tokio::runtime::Handle::try_current() else { return };
        let is_understood =
            Request::Cancel.needs().is_none_or(|it| it.since <= channel.agent_protocol());
        // A command that a suspend or a runtime's end has cut off goes on.
        if !is_understood || self.peer.open.is_cut() || self.peer.open.ending().is_some() {
            return;
        }
        // The agent may be waiting to send, and reads the request only when that is done.
        tokio.spawn(within(GRACE, async move {
            channel.sender.send(&Request::Cancel).await?;
            while let Reply::Stdout(_) | Reply::Stderr(_) = channel.receiver.receive().await? {}
            Ok(())
        }));
    }
}

impl Peer {
    async fn is_alive(&self) -> Option<()> {
        let (reply, channel) = oneshot::channel();
        self.guest.send(GuestMsg::Probe(reply));
        channel.await.ok()?.ok()?.call(&Request::Ping, GRACE).await.ok().map(drop)
    }

    /// Puts the cause in place of a channel's error.
    async fn explain<T>(&self, result: Result<T, CallError>) -> Result<T> {
        let id = self.sandbox.id();
        let error = match result {
            _ if self.open.is_cut() => return Err(Error::SandboxSuspended(id.clone())),
            Ok(value) => return Ok(value),
            Err(error) => error,
        };
        if matches!(error, CallError::Closed) {
            // A guest's connections close before its actor learns why. One that still answers has not ended.
            let settled = async {
                tokio::select! {
                    () = self.open.wait_for_ending() => {}
                    Some(()) = self.is_alive() => {}
                }
            };
            let _ = tokio::time::timeout(GRACE, settled).await;
        }
        Err(self.open.ending().unwrap_or_else(|| Error::Guest(format!("sandbox {id}: {error}"))))
    }
}
