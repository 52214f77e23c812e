//! A node's sandboxes, and their moves.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use offshoot_store::Record;
use serde::{Deserialize, Serialize};

use super::parcel::{Contents, State};
use super::{Node, Parcel};
use crate::guest::{Ancestor, NodeFence, OpenedAccess, Services, StartPoint, secrets};
use crate::lifecycle::{Checkpoint, Kind, MoveMsg, MovedState, SandboxMsg, SandboxRef, Status};
use crate::model::node::{HeldSandbox, LeftOut, Move, MoveStep, Movement};
use crate::model::{Error, Lineage, Restart, Result, SandboxId, Tag, lift};
use crate::records::Profile;
use crate::root::RootMsg;
use crate::support::{Reply, blocking};

/// The parcel's states are the saved one, if it has one, and then those of its ancestors.
#[derive(Serialize, Deserialize)]
pub struct SandboxContents {
    pub profile: Profile,
    pub saved: Option<Record>,
    /// How it has failed, if it has.
    error: Option<String>,
    is_stopped: bool,
    /// Whether its first state is a restart point. Other sandboxes may share all of that one's layers.
    #[serde(default)]
    is_checkpoint: bool,
    /// Those of its secrets that the old node has, and the authority that its guest trusts for them.
    secrets: Vec<String>,
    authority: Option<String>,
}

async fn ask<T>(sandbox: &SandboxRef, make: impl FnOnce(Reply<Result<T>>) -> MoveMsg) -> Result<T> {
    sandbox.ask(|reply| SandboxMsg::Move(make(reply))).await
}

/// If it ran, its record then says that it is to be woken.
pub(super) async fn suspend_for_move(sandbox: &SandboxRef) -> Result<()> {
    let has_paused = ask(sandbox, MoveMsg::Pause).await?;
    match sandbox.change(Kind::Suspend, None).await {
        Ok(true) => Ok(()),
        // Someone else has suspended it, or it has no guest to suspend.
        Ok(false) | Err(Error::SandboxFailed { .. } | Error::SandboxNotFound(_)) if has_paused => {
            ask(sandbox, MoveMsg::Unpause).await
        }
        Ok(false) | Err(Error::SandboxFailed { .. } | Error::SandboxNotFound(_)) => Ok(()),
        Err(error) => Err(error),
    }
}

impl Node {
    fn held(&self, sandbox: &SandboxRef) -> Option<HeldSandbox> {
        let (view, services) = (sandbox.view.borrow(), self.0.services().ok()?);
        let is_fenced =
            services.fence_for(&view.profile.options).is_some_and(NodeFence::has_passed);
        (view.is_claimed && view.status != Status::Ended)
            .then(|| HeldSandbox { is_fenced, ..view.held() })
    }

    pub async fn sandboxes(&self) -> Result<Vec<HeldSandbox>> {
        Ok(self.0.ask(RootMsg::EverySandbox).await?.iter().filter_map(|it| self.held(it)).collect())
    }

    pub async fn sandbox(&self, id: &SandboxId) -> Result<Option<HeldSandbox>> {
        Ok(self.find(id).await?.and_then(|it| self.held(&it)))
    }

    pub async fn workspace(&self, name: Tag) -> Result<Option<HeldSandbox>> {
        let found = self.0.ask(|reply| RootMsg::Workspace(name, reply)).await?;
        Ok(found.and_then(|it| self.held(&it)))
    }

    async fn find(&self, id: &SandboxId) -> Result<Option<SandboxRef>> {
        self.0.ask(|reply| RootMsg::HeldSandbox(id.clone(), reply)).await
    }

    /// Suspends it if it runs.
    pub async fn copy_sandbox(&self, id: SandboxId, of: Move, left_out: LeftOut) -> Result<Parcel> {
        let sandbox = self.find(&id).await?.ok_or(Error::SandboxNotFound(id))?;
        suspend_for_move(&sandbox).await?;
        let moved = ask(&sandbox, |reply| MoveMsg::Copy(of.clone(), reply)).await?;
        let services = self.0.services()?;
        let mut contents = SandboxContents::of(&services, &moved).await?;
        contents.profile.movement = Some(Movement::Arriving(of));
        let contents = Contents::Sandbox(contents.into());
        blocking(move || Parcel::prepare(&services, contents, &states_of(&moved)?, &left_out)).await
    }

    /// What another node would restart it from, which is its last BRANCH, fork or suspend, or its start.
    pub async fn copy_checkpoint(&self, id: SandboxId, left_out: LeftOut) -> Result<Parcel> {
        let sandbox = self.find(&id).await?.ok_or(Error::SandboxNotFound(id))?;
        let Checkpoint { point, mut rest } = ask(&sandbox, MoveMsg::Checkpoint).await?;
        let services = self.0.services()?;
        let mut contents = SandboxContents::of(&services, &rest).await?;
        contents.is_checkpoint = true;
        let point = point.map(|StartPoint { contents, vcpus, agent_protocol }| {
            let lineage = rest.profile.lineage.captured().0;
            (Record { vcpus, agent_protocol, lineage, ..Record::default() }, contents)
        });
        if let Some((record, _)) = &point {
            rest.saved = None;
            contents.saved = Some(record.clone());
            contents.error = Some("its node was lost".into());
            contents.profile.resumes_after_move = true;
        }
        let contents = Contents::Sandbox(contents.into());
        blocking(move || {
            let states = Vec::from_iter(point.into_iter().chain(states_of(&rest)?));
            Parcel::prepare(&services, contents, &states, &left_out)
        })
        .await
    }

    pub(super) async fn keep_sandbox(
        &self,
        sandbox: SandboxContents,
        states: Vec<State>,
    ) -> Result<()> {
        let services = self.0.services()?;
        sandbox.check_fits(&services).await?;
        let moved = blocking(move || sandbox.store(&services, states)).await?;
        let sandbox = self.0.ask(|reply| RootMsg::Arrive(moved, reply)).await??;
        ask(&sandbox, MoveMsg::Arrive).await
    }

    /// Returns what the node holds of the sandbox afterwards.
    pub async fn step(&self, id: &SandboxId, step: MoveStep) -> Result<Option<HeldSandbox>> {
        let Some(sandbox) = self.find(id).await? else { return Ok(None) };
        let done = match step {
            MoveStep::Resume => self.resume(&sandbox).await,
            step => ask(&sandbox, |reply| MoveMsg::Step(step, reply)).await,
        };
        match done {
            Ok(()) | Err(Error::SandboxNotFound(_)) => Ok(self.held(&sandbox)),
            Err(error) => Err(error),
        }
    }

    /// One that cannot be woken stays as it is, like any other. One that is fenced is woken at a later try.
    async fn resume(&self, sandbox: &SandboxRef) -> Result<()> {
        let (profile, services) = (sandbox.profile(), self.0.services()?);
        if !profile.resumes_after_move {
            return Ok(());
        }
        services.fence_for(&profile.options).map_or(Ok(()), |it| it.ensure_may_run(&profile.id))?;
        let woken = match sandbox.status() {
            Status::Suspended => sandbox.change(Kind::Resume { revives: false }, None).await,
            Status::Failed(_) if profile.options.restart == Restart::OnFailure => {
                sandbox.change(Kind::Resume { revives: true }, None).await
            }
            _ => Ok(false),
        };
        // The next runtime of the home is to wake it.
        if services.is_leaving.load(Ordering::SeqCst) {
            return Err(Error::ShutDown);
        }
        ask(sandbox, MoveMsg::Unpause).await?;
        woken.map(drop)
    }
}

async fn authority_for(services: &Arc<Services>, secrets: &[String]) -> Result<Option<String>> {
    if secrets.is_empty() {
        return Ok(None);
    }
    Ok(Some(secrets::authority(services).await?.id.clone()))
}

fn states_of(moved: &MovedState) -> Result<Vec<State>> {
    let mut states = Vec::new();
    if let Some(saved) = moved.saved.as_ref().map(|saved| saved.published()) {
        states.push((saved.record.clone(), saved.contents().map_err(lift)?));
    }
    for ancestor in &moved.ancestors {
        let StartPoint { contents, vcpus, agent_protocol } = ancestor.point.clone();
        let lineage = ancestor.lineage.0.clone();
        states.push((Record { vcpus, agent_protocol, lineage, ..Record::default() }, contents));
    }
    Ok(states)
}

impl SandboxContents {
    async fn of(services: &Arc<Services>, moved: &MovedState) -> Result<Self> {
        let mut secrets = moved.profile.access.secrets.clone();
        secrets.retain(|name| services.vault.get(name).is_some());
        Ok(Self {
            profile: (*moved.profile).clone(),
            saved: moved.saved.as_ref().map(|saved| saved.published().record.clone()),
            error: if let Status::Failed(why) = &moved.status { Some(why.clone()) } else { None },
            is_stopped: moved.status == Status::Stopped,
            is_checkpoint: false,
            authority: authority_for(services, &secrets).await?,
            secrets,
        })
    }

    /// Whether its first state must own its newest layer.
    pub fn has_saved_state(&self) -> bool {
        self.saved.is_some() && !self.is_checkpoint
    }

    /// A secret that has been deleted since its checkpoint does not hold it up.
    pub fn restart_by(&mut self, restart: Move, services: &Services) {
        self.profile.movement = Some(Movement::Arriving(restart));
        self.profile.restarts += 1;
        self.secrets.retain(|name| services.vault.get(name).is_some());
        self.authority.take_if(|_| self.secrets.is_empty());
    }

    /// Refuses a sandbox that would lose its mounts or its secrets here, or could not run on.
    async fn check_fits(&self, services: &Arc<Services>) -> Result<()> {
        let id = &self.profile.id;
        if id.as_str().parse::<Tag>().is_err() || self.profile.movement.is_none() {
            return Err(Error::InvalidInput("the parcel's sandbox is not on a move".into()));
        }
        if self.profile.resumes_after_move {
            services.admit(1)?;
        }
        OpenedAccess::open(self.profile.access.clone(), &services.allowed(), None).await?;
        if let Some(name) = self.secrets.iter().find(|name| services.vault.get(name).is_none()) {
            return Err(Error::SecretNotFound(name.clone()));
        }
        if authority_for(services, &self.secrets).await? != self.authority {
            return Err(Error::AuthorityNotTrusted(self.profile.snapshot_tag.clone()));
        }
        Ok(())
    }

    /// Makes its states durable. It blocks.
    fn store(self, services: &Services, states: Vec<State>) -> Result<MovedState> {
        let mut states = states.into_iter();
        let saved = self.saved.map(|record| {
            let lacking = || Error::InvalidInput("the parcel lacks the saved state".into());
            let (_, mut contents) = states.next().ok_or_else(lacking)?;
            if self.is_checkpoint {
                // A saved state's machine is kept beside a layer of its own.
                contents.memory.push(services.store.draft().map_err(lift)?.0.finish(Vec::new()));
            }
            services.store.save(record, &contents).map_err(lift)
        });
        let (saved, mut ancestors) = (saved.transpose()?, Vec::new());
        for (record, contents) in states {
            contents.persist().map_err(lift)?;
            let point = StartPoint::new(&record, contents);
            ancestors = Ancestor::after(&ancestors, point, Lineage(record.lineage));
        }
        let status = match self.error {
            Some(why) => Status::Failed(why),
            None if self.is_stopped => Status::Stopped,
            None => Status::Suspended,
        };
        Ok(MovedState { profile: Arc::new(self.profile), status, saved, ancestors })
    }
}
