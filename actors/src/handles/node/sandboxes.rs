//! A node's sandboxes, and their moves.

use std::sync::Arc;

use offshoot_store::Record;
use serde::{Deserialize, Serialize};

use super::parcel::{Contents, State};
use super::{Node, Parcel};
use crate::guest::{Ancestor, OpenedAccess, Services, StartPoint, secrets};
use crate::lifecycle::{Kind, MoveMsg, MovedState, SandboxMsg, SandboxRef, Status};
use crate::model::node::{HeldSandbox, Move, MoveStep, Movement};
use crate::model::{Error, Lineage, Result, SandboxId, Tag, lift};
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
    /// Those of its secrets that the old node has, and the authority that its guest trusts for them.
    secrets: Vec<String>,
    authority: Option<String>,
}

async fn ask<T>(sandbox: &SandboxRef, make: impl FnOnce(Reply<Result<T>>) -> MoveMsg) -> Result<T> {
    sandbox.ask(|reply| SandboxMsg::Move(make(reply))).await
}

fn held(sandbox: &SandboxRef) -> Option<HeldSandbox> {
    let view = sandbox.view.borrow();
    (view.is_claimed && view.status != Status::Ended).then(|| view.held())
}

impl Node {
    pub async fn sandboxes(&self) -> Result<Vec<HeldSandbox>> {
        Ok(self.0.ask(RootMsg::EverySandbox).await?.iter().filter_map(held).collect())
    }

    pub async fn sandbox(&self, id: &SandboxId) -> Result<Option<HeldSandbox>> {
        Ok(self.find(id).await?.as_ref().and_then(held))
    }

    pub async fn workspace(&self, name: Tag) -> Result<Option<HeldSandbox>> {
        let found = self.0.ask(|reply| RootMsg::Workspace(name, reply)).await?;
        Ok(found.as_ref().and_then(held))
    }

    async fn find(&self, id: &SandboxId) -> Result<Option<SandboxRef>> {
        self.0.ask(|reply| RootMsg::HeldSandbox(id.clone(), reply)).await
    }

    /// Suspends it if it runs, and prepares it for a node that holds the layers in `held`.
    pub async fn copy_sandbox(&self, id: SandboxId, of: Move, held: Vec<String>) -> Result<Parcel> {
        let sandbox = self.find(&id).await?.ok_or(Error::SandboxNotFound(id))?;
        let has_paused = ask(&sandbox, MoveMsg::Pause).await?;
        match sandbox.change(Kind::Suspend, None).await {
            Ok(true) => {}
            // Someone else has suspended it, or it has no guest to suspend.
            Ok(false) | Err(Error::SandboxFailed { .. } | Error::SandboxNotFound(_)) => {
                if has_paused {
                    ask(&sandbox, MoveMsg::Unpause).await?;
                }
            }
            Err(error) => return Err(error),
        }
        let moved = ask(&sandbox, |reply| MoveMsg::Copy(of.clone(), reply)).await?;
        let services = self.0.services()?;
        let mut secrets = moved.profile.access.secrets.clone();
        secrets.retain(|name| services.vault.get(name).is_some());
        let contents = SandboxContents {
            profile: Profile { movement: Some(Movement::Arriving(of)), ..(*moved.profile).clone() },
            saved: moved.saved.as_ref().map(|saved| saved.published().record.clone()),
            error: if let Status::Failed(why) = &moved.status { Some(why.clone()) } else { None },
            is_stopped: moved.status == Status::Stopped,
            authority: authority_for(&services, &secrets).await?,
            secrets,
        };
        let contents = Contents::Sandbox(contents.into());
        blocking(move || Parcel::prepare(&services, contents, &states_of(&moved)?, &held)).await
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
            MoveStep::Resume => resume(&sandbox).await,
            step => ask(&sandbox, |reply| MoveMsg::Step(step, reply)).await,
        };
        match done {
            Ok(()) | Err(Error::SandboxNotFound(_)) => Ok(held(&sandbox)),
            Err(error) => Err(error),
        }
    }
}

/// One that cannot be woken stays suspended, like any other.
async fn resume(sandbox: &SandboxRef) -> Result<()> {
    if !sandbox.profile().resumes_after_move {
        return Ok(());
    }
    let woken = match sandbox.status() {
        Status::Suspended => sandbox.change(Kind::Resume { revives: false }, None).await,
        _ => Ok(false),
    };
    ask(sandbox, MoveMsg::Unpause).await?;
    woken.map(drop)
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
            services.store.save(record, &states.next().ok_or_else(lacking)?.1).map_err(lift)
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
