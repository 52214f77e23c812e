//! A sandbox's part in its move to another node.
//!
//! The old node decides. Its record says `Released` only if the sandbox has not changed since it was
//! copied, and the new node lets its copy run only after that. So at most one copy can ever run.

use std::sync::Arc;
use std::time::SystemTime;

use offshoot_store::Saved;

use super::SandboxActor;
use crate::guest::{Ancestors, StartPoint};
use crate::lifecycle::Status;
use crate::lifecycle::machine::Input;
use crate::model::node::{Move, MoveStep, Movement};
use crate::model::{Error, Event, Result};
use crate::records::Profile;
use crate::support::Reply;

pub enum MoveMsg {
    /// Its next suspend is for a move. The reply is false if that was so already.
    Pause(Reply<Result<bool>>),
    /// It is not to be woken after all, so a suspend that it is in counts as any other.
    Unpause(Reply<Result<()>>),
    /// Gives all that the other node needs. It must have no guest.
    Copy(Move, Reply<Result<MovedState>>),
    /// Gives what another node would restart it from. It runs on.
    Checkpoint(Reply<Result<Checkpoint>>),
    /// It has just come, and needs a record. Without one, it ends.
    Arrive(Reply<Result<()>>),
    Step(MoveStep, Reply<Result<()>>),
}

/// All that there is of a sandbox that has no guest.
pub struct MovedState {
    pub profile: Arc<Profile>,
    pub status: Status,
    pub saved: Option<Saved>,
    pub ancestors: Ancestors,
}

/// A sandbox's restart point, if it has one, and all else that there is of it.
pub struct Checkpoint {
    pub point: Option<StartPoint>,
    pub rest: MovedState,
}

impl SandboxActor {
    pub(super) fn is_moving(&self) -> bool {
        self.view.borrow().profile.movement.is_some()
    }

    pub(super) async fn on_move_message(&mut self, message: MoveMsg) {
        match message {
            MoveMsg::Pause(reply) => drop(reply.send(self.pause_for_move().await)),
            MoveMsg::Unpause(reply) => drop(reply.send(self.unpause().await)),
            MoveMsg::Copy(of, reply) => drop(reply.send(self.copy_for(of))),
            MoveMsg::Checkpoint(reply) => drop(reply.send(self.checkpoint())),
            MoveMsg::Arrive(reply) => drop(reply.send(self.arrive().await)),
            MoveMsg::Step(step, reply) => drop(reply.send(self.take_step(step).await)),
        }
    }

    fn ensure_exists(&self) -> Result<()> {
        match &*self.view.borrow() {
            view if view.status == Status::Left => Err(Error::ShutDown),
            view if view.exists() => Ok(()),
            view => Err(Error::SandboxNotFound(view.profile.id.clone())),
        }
    }

    async fn pause_for_move(&mut self) -> Result<bool> {
        self.ensure_exists()?;
        let may_run = *self.machine.status() == Status::Running || self.machine.is_in_transition();
        let is_new = may_run && !self.profile().resumes_after_move;
        if is_new {
            self.change_profile(|profile| profile.resumes_after_move = true).await?;
        }
        Ok(is_new)
    }

    async fn unpause(&mut self) -> Result<()> {
        self.ensure_exists()?;
        if !self.profile().resumes_after_move {
            return Ok(());
        }
        let is_suspended = *self.machine.status() == Status::Suspended;
        let unpause = |profile: &mut Profile| {
            profile.resumes_after_move = false;
            if is_suspended {
                profile.note_suspend(SystemTime::now());
            }
        };
        self.change_profile(unpause).await
    }

    fn is_at_rest(&self) -> bool {
        let status = self.machine.status();
        matches!(status, Status::Suspended | Status::Stopped | Status::Failed(_))
            && !self.machine.is_in_transition()
    }

    fn copy_for(&mut self, of: Move) -> Result<MovedState> {
        self.ensure_exists()?;
        let (profile, id) = (self.profile(), self.id());
        if let Some(damage) = &profile.damage {
            return Err(Error::Unbootable(format!("sandbox {id} cannot be moved: {damage}")));
        }
        if !self.is_at_rest() || self.saved.is_none() && profile.workspace.is_none() {
            return Err(Error::Busy(format!("sandbox {id} has no saved state to move now")));
        }
        self.copied_for = Some(Box::new((of, self.record.revision())));
        Ok(self.moved_state())
    }

    fn moved_state(&self) -> MovedState {
        let (status, saved) = (self.machine.status().clone(), self.saved.clone());
        MovedState { profile: self.profile(), status, saved, ancestors: self.ancestors.clone() }
    }

    fn checkpoint(&self) -> Result<Checkpoint> {
        self.ensure_exists()?;
        Ok(Checkpoint { point: self.restart_point.clone(), rest: self.moved_state() })
    }

    async fn arrive(&mut self) -> Result<()> {
        let recorded = self.change_profile(|_| ()).await;
        if recorded.is_err() {
            self.step(Input::Delete).await;
        }
        recorded
    }

    async fn take_step(&mut self, step: MoveStep) -> Result<()> {
        if *self.machine.status() == Status::Left {
            return Err(Error::ShutDown);
        }
        match (step, self.profile().movement.clone()) {
            (MoveStep::Release(of), None) => {
                let copied = self.copied_for.take_if(|copied| copied.0 == of);
                if copied.is_some_and(|it| it.1 == self.record.revision()) && self.is_at_rest() {
                    self.set_movement(Some(Movement::Released(of))).await?;
                }
            }
            (MoveStep::Abort(of), _) => drop(self.copied_for.take_if(|copied| copied.0 == of)),
            (MoveStep::Accept(of), Some(Movement::Arriving(own))) if of == own => {
                self.set_movement(None).await?;
                self.services.events.announce(Event::SandboxMoved(self.id()));
            }
            (MoveStep::Forget(of), Some(own)) if of == *own.of() => {
                self.step(Input::Delete).await;
                self.record.take_removal_error()?;
            }
            (MoveStep::Discard, _) => {
                // The end of a sandbox that is moving is not announced, and this one lives on elsewhere.
                let gone = Some(Movement::Released(Move::default()));
                self.view.send_modify(|view| Arc::make_mut(&mut view.profile).movement = gone);
                self.step(Input::Delete).await;
                self.record.take_removal_error()?;
            }
            _ => {}
        }
        Ok(())
    }

    async fn set_movement(&mut self, movement: Option<Movement>) -> Result<()> {
        self.change_profile(|profile| profile.movement = movement).await?;
        self.publish_state_tag();
        Ok(())
    }
}
