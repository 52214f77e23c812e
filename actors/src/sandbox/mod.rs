//! Sandboxes: the handle here, and the actor behind it.

mod actor;
pub(crate) mod adopt;
mod batch;
mod boot;
mod branch;
mod call;
mod changes;
mod channel;
mod command;
mod entry;
mod eval;
mod files;
mod guest;
mod info;
mod jobs;
mod merge;
mod mounts;
mod options;
mod process;
mod rehearsal;
mod restart;
mod results;
mod services;
mod standing;
mod start;
mod tunnel;
mod warm;

use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, SystemTime};

use offshoot_agent::protocol::{Reply, Request};
use offshoot_store::{Contents, Record};
use ractor::{ActorId, ActorRef};
use tokio::sync::watch;

pub(crate) use self::actor::SandboxMsg;
use self::actor::{Beginning, SandboxActor};
pub(crate) use self::batch::Batch;
pub(crate) use self::boot::Blueprint;
pub(crate) use self::branch::Settlement;
pub use self::changes::{Change, ChangeKind, Changes};
use self::channel::{Answer, OUTPUT_LIMIT};
use self::command::DEFAULT_TIMEOUT;
pub use self::command::{Code, Command};
pub use self::eval::{EvalEvent, Evaluating};
pub use self::files::{Download, FileInfo, FileKind, Files, Upload};
use self::guest::Setting;
pub use self::info::{SandboxId, SandboxInfo, SandboxStatus};
pub use self::jobs::{JobInfo, Jobs};
pub(crate) use self::mounts::Bequest;
pub use self::options::{BranchOptions, SpawnOptions};
pub use self::process::{Exit, Process, ProcessControl, ProcessEvent, ProcessInput};
pub(crate) use self::rehearsal::rehearse;
pub use self::restart::Restart;
pub use self::results::{Evaluation, Output, Pong};
use self::standing::Standing;
pub(crate) use self::start::{Origin, Plan};
pub use self::tunnel::Tunnel;
pub(crate) use self::warm::Warming;
use crate::access::Grant;
use crate::error::Result;
use crate::mail::{ask, unix_seconds};
use crate::root::{Root, check_spawn};
use crate::snapshot::{Naming, Reservation};
use crate::{Error, Snapshot, Tag};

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
        let language = pong.language.map(|language| language.name().into());
        Ok(Pong { language, numpy_version: pong.numpy_version })
    }

    /// Runs a command until its own process ends. What that started in the background lives on.
    pub async fn exec(&self, command: Command) -> Result<Output> {
        if command.terminal.is_some() {
            return Err(Error::InvalidInput(
                "a command that has a terminal needs start, not exec".into(),
            ));
        }
        let exec = command.into_request(DEFAULT_TIMEOUT, OUTPUT_LIMIT)?;
        let timeout = exec.timeout;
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

    /// The newest 256 KiB of its console, which is there after a failure too.
    pub async fn logs(&self) -> Result<Vec<u8>> {
        let console =
            ask(&self.actor, SandboxMsg::Console).await.ok_or_else(|| self.not_found())?;
        let bytes = console.map_or(Ok(Vec::new()), |console| console.read());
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
        if options.replace && self.root.snapshot(&tag).await.is_ok() {
            let destination = self.root.destination(tag, true).await?;
            let (record, contents) = self.capture().await?;
            let record = Record { chained: options.parent.is_some(), ..record };
            return destination.store(record, contents).await;
        }
        let naming = if options.wait { Naming::Awaited(tag) } else { Naming::Polled(tag) };
        let (mut reservation, snapshot) = self.root.reserve_branch(naming).await?;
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
        check_spawn(count, &options)?;
        let own = ask(&self.actor, SandboxMsg::Grant).await.ok_or_else(|| self.not_found())?;
        let grant =
            Grant::open(own.access.or_as_in(&options), &self.root.allowed, Some(own)).await?;
        let unnamed = self.capture_unnamed(self.root.reserve_branch(self.unnamed()).await?);
        unnamed.0.spawn_when_written(count, options, grant).await
    }

    /// Goes back to a snapshot, with the same id, egress policy, mounts, labels and deadline. Calls in
    /// flight fail. If the snapshot cannot start, the sandbox runs on as it was. This revives one
    /// that has failed.
    pub async fn rollback(&self, snapshot: &Snapshot) -> Result<()> {
        snapshot.check_written()?;
        let rolled = ask(&self.actor, |reply| SandboxMsg::Rollback(snapshot.clone(), reply)).await;
        rolled.ok_or_else(|| self.not_found())?
    }

    /// Ends it, and returns when its process and its private disk are gone.
    pub async fn kill(&self) -> Result<()> {
        ask(&self.actor, |reply| SandboxMsg::Kill(Some(reply)))
            .await
            .ok_or_else(|| self.not_found())
    }
}

/// Its users keep the layers. The actor goes with this, however its call ends.
struct Unnamed(Snapshot);

impl Drop for Unnamed {
    fn drop(&mut self) {
        self.0.dismiss();
    }
}

impl Sandbox {
    fn begin(setting: Setting, beginning: Beginning) -> Result<Self> {
        let (nursery, standing) = (setting.nursery.clone(), setting.standing.clone());
        let (id, actor) =
            (standing.borrow().info.id.clone(), nursery.spawn(SandboxActor, (setting, beginning))?);
        Ok(Self { id, root: nursery.root, actor, standing })
    }

    pub(crate) fn actor_id(&self) -> ActorId {
        self.actor.get_id()
    }

    pub(crate) fn is_listed(&self) -> bool {
        self.standing.borrow().is_listed()
    }

    /// Whether it runs, is starting, or is about to again.
    pub(crate) fn is_alive(&self) -> bool {
        matches!(
            self.standing.borrow().info.status,
            SandboxStatus::Running | SandboxStatus::Restarting
        )
    }

    pub(crate) async fn detach(&self) {
        ask(&self.actor, SandboxMsg::Detach).await;
        let _ = self.actor.wait(None).await;
    }

    /// Its memory and files as they are now, with no tag.
    pub(crate) async fn capture(&self) -> Result<(Record, Contents)> {
        // The runtime's own captures are few, and are not refused at the cap.
        let unnamed = self.capture_unnamed(self.root.reserve(self.unnamed()).await?);
        unnamed.0.ready().await?;
        unnamed.0.contents().await
    }

    fn unnamed(&self) -> Naming {
        Naming::Unnamed(self.info().snapshot_tag)
    }

    fn capture_unnamed(&self, (reservation, snapshot): (Reservation, Snapshot)) -> Unnamed {
        self.capture_into(reservation);
        Unnamed(snapshot)
    }

    fn capture_into(&self, mut reservation: Reservation) {
        // That is the only way for the message to go unhandled.
        reservation.if_dropped = self.not_found();
        let _ = self.actor.cast(SandboxMsg::Branch(reservation));
    }

    fn branch_tag(&self) -> Result<Tag> {
        let (now, random) = (SystemTime::now(), RandomState::new().hash_one(()) as u16);
        Ok(format!("branch-{}-{}-{random:04x}", self.id, unix_seconds(now)).parse()?)
    }

    pub(super) fn not_found(&self) -> Error {
        Error::SandboxNotFound(self.id.clone())
    }
}
