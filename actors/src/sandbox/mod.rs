//! Sandboxes: the handle here, and the actor behind it.

mod actor;
mod batch;
mod branch;
mod channel;
mod info;
mod options;
mod results;
mod start;

use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, SystemTime};

use offshoot_agent::protocol::{Eval, Exec, Language, Reply, Request};
use ractor::{ActorId, ActorRef};
use tokio::sync::watch;

use self::actor::{SandboxMsg, Standing};
pub(crate) use self::batch::Batch;
pub(crate) use self::branch::Settlement;
use self::channel::{Answer, CallError, OUTPUT_LIMIT};
pub use self::info::{SandboxId, SandboxInfo, SandboxStatus};
pub use self::options::{BranchOptions, Code, Command, SpawnOptions};
pub use self::results::{Evaluation, Output, Pong};
pub(crate) use self::start::Origin;
use crate::error::Result;
use crate::mail::{ask, unix_seconds};
use crate::root::{Root, check_spawn};
use crate::snapshot::{Naming, Reservation};
use crate::{Error, Snapshot, Tag};

/// How much longer than its timeout a call may take. The guest enforces the timeout itself, so this
/// only matters when the guest is stuck.
const GRACE: Duration = Duration::from_secs(20);
/// A VMM's connections close a moment before its actor learns why.
const REASON_WAIT: Duration = Duration::from_secs(2);

/// A running guest. Dropping the handle leaves it running.
#[derive(Debug, Clone)]
pub struct Sandbox {
    id: SandboxId,
    root: Root,
    actor: ActorRef<SandboxMsg>,
    standing: watch::Sender<Standing>,
}

impl Sandbox {
    /// Its name.
    pub fn id(&self) -> &SandboxId {
        &self.id
    }

    /// What is known of it now.
    pub fn info(&self) -> SandboxInfo {
        self.standing.borrow().info.clone()
    }

    /// Checks that its agent answers.
    pub async fn ping(&self) -> Result<Pong> {
        let Reply::Pong(pong) = self.call(Request::Ping, Duration::ZERO).await?.reply else {
            return Err(self.wrong_reply());
        };
        let language = pong.language.map(|Language::Python| "python".into());
        Ok(Pong { language, numpy_version: pong.numpy_version })
    }

    /// Runs a command until its own process ends. What that started in the background lives on.
    pub async fn exec(&self, command: Command) -> Result<Output> {
        command.check()?;
        let Command { args, env, cwd, user, stdin, timeout } = command;
        let env = env.into_iter().collect();
        let exec = Exec { args, env, cwd, user, stdin, timeout, output_limit: OUTPUT_LIMIT };
        let Answer { reply: Reply::Exited(exit), stdout, stderr } =
            self.call(Request::Exec(exec), timeout).await?
        else {
            return Err(self.wrong_reply());
        };
        Ok(Output {
            stdout,
            stderr,
            exit_code: exit.code,
            timed_out: exit.timed_out,
            truncated: exit.truncated,
        })
    }

    /// Runs code in the warm interpreter, whose names persist. Evals run one after another.
    pub async fn eval(&self, code: impl Into<Code>) -> Result<Evaluation> {
        let code: Code = code.into();
        code.check()?;
        let eval = Eval { code: code.source, timeout: code.timeout, output_limit: OUTPUT_LIMIT };
        let Answer { reply: Reply::Evaluated(done), stdout, stderr } =
            self.call(Request::Eval(eval), code.timeout).await?
        else {
            return Err(self.wrong_reply());
        };
        let is_json = |text: &String| serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok();
        Ok(Evaluation {
            result: done.result,
            value_json: done.value.filter(is_json),
            error: done.error,
            stdout,
            stderr,
            timed_out: done.timed_out,
            truncated: done.truncated,
        })
    }

    /// The newest 256 KiB of its console, which is there after a failure too.
    pub async fn logs(&self) -> Result<Vec<u8>> {
        let console = ask(&self.actor, SandboxMsg::Console).await.flatten();
        let bytes = console.ok_or_else(|| self.not_found())?.read();
        bytes.map_err(|error| {
            Error::Guest(format!("cannot read the console of {}: {error}", self.id))
        })
    }

    /// BRANCH: saves its memory and files as they are now, and returns when that is durable. The
    /// sandbox stops only for a moment, and calls in flight go on.
    pub async fn branch(&self, tag: Tag) -> Result<Snapshot> {
        self.branch_with(BranchOptions::default().tag(tag)).await
    }

    /// Like [`Self::branch`], with options.
    pub async fn branch_with(&self, options: BranchOptions) -> Result<Snapshot> {
        let origin = self.info().snapshot_tag;
        if let Some(parent) = options.parent.as_ref().filter(|parent| **parent != origin) {
            return Err(Error::InvalidInput(format!(
                "the parent tag {parent} is not {origin}, which sandbox {} started from",
                self.id
            )));
        }
        let tag = options.tag.map_or_else(|| self.branch_tag(), Ok)?;
        let naming = if options.wait { Naming::Awaited(tag) } else { Naming::Polled(tag) };
        let (mut reservation, snapshot) = self.root.reserve(naming).await?;
        reservation.chained = options.parent.is_some();

        self.capture_into(reservation);
        if options.wait {
            snapshot.ready().await?
        } else {
            snapshot.captured().await?
        }
        Ok(snapshot)
    }

    /// BRANCH and spawn in one: `count` children that go on from this very moment. It makes no tag,
    /// and does not wait for the disk.
    pub async fn fork(&self, count: usize) -> Result<Vec<Sandbox>> {
        self.fork_with(count, SpawnOptions::default()).await
    }

    /// Like [`Self::fork`], with options.
    pub async fn fork_with(&self, count: usize, options: SpawnOptions) -> Result<Vec<Sandbox>> {
        /// The children keep the layers. The actor goes with this call, however that ends.
        struct Unnamed(Snapshot);
        impl Drop for Unnamed {
            fn drop(&mut self) {
                self.0.dismiss();
            }
        }

        check_spawn(count, &options)?;
        let (reservation, snapshot) =
            self.root.reserve(Naming::Unnamed(self.info().snapshot_tag)).await?;
        let snapshot = Unnamed(snapshot);
        self.capture_into(reservation);
        snapshot.0.spawn_when_written(count, options).await
    }

    /// Ends it, and returns when its process and its private disk are gone.
    pub async fn kill(&self) -> Result<()> {
        ask(&self.actor, |reply| SandboxMsg::Kill(Some(reply)))
            .await
            .ok_or_else(|| self.not_found())
    }
}

impl Sandbox {
    pub(crate) fn actor_id(&self) -> ActorId {
        self.actor.get_id()
    }

    pub(crate) fn is_listed(&self) -> bool {
        let standing = self.standing.borrow();
        standing.claimed && standing.info.status != SandboxStatus::Killed
    }

    pub(crate) fn capture_into(&self, mut reservation: Reservation) {
        // That is the only way for the message to go unhandled.
        reservation.if_dropped = self.not_found();
        let _ = self.actor.cast(SandboxMsg::Branch(reservation));
    }

    async fn call(&self, request: Request, timeout: Duration) -> Result<Answer> {
        let mut channel =
            ask(&self.actor, SandboxMsg::Lend).await.ok_or_else(|| self.not_found())??;
        let answer = match channel.call(&request, timeout.saturating_add(GRACE)).await {
            Ok(answer) => answer,
            Err(error) => return Err(self.explain(error).await),
        };
        let _ = self.actor.cast(SandboxMsg::Return(channel));
        match answer.reply {
            Reply::Refused(why) => Err(Error::InvalidInput(why)),
            _ => Ok(answer),
        }
    }

    async fn explain(&self, error: CallError) -> Error {
        if matches!(error, CallError::Closed) {
            let mut standing = self.standing.subscribe();
            let _ =
                tokio::time::timeout(REASON_WAIT, standing.wait_for(|now| now.ending().is_some()))
                    .await;
        }
        let ending = self.standing.borrow().ending();
        ending.unwrap_or_else(|| Error::Guest(format!("sandbox {}: {error}", self.id)))
    }

    fn branch_tag(&self) -> Result<Tag> {
        let (now, random) = (SystemTime::now(), RandomState::new().hash_one(()) as u16);
        Ok(format!("branch-{}-{}-{random:04x}", self.id, unix_seconds(now)).parse()?)
    }

    fn not_found(&self) -> Error {
        Error::SandboxNotFound(self.id.clone())
    }

    fn wrong_reply(&self) -> Error {
        Error::Guest(format!("sandbox {}: its agent gave the wrong kind of reply", self.id))
    }
}
