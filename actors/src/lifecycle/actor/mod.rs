//! The actor that owns one sandbox. It turns messages into the machine's inputs, and runs the effects.
//!
//! Slow work runs in a task that reports back, so a kill is taken at any time. The actor itself waits
//! only for its record, which keeps those writes in order.

mod guest_events;
mod moving;
mod network;
mod record;
mod timers;
mod transitions;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use offshoot_net::Traffic;
use offshoot_store::{Saved, Stack};
use offshoot_vmm::client::Console;
use tokio::sync::watch;

pub use self::moving::{Checkpoint, MoveMsg, MovedState};
use self::record::RecordFile;
use self::timers::Timers;
use self::transitions::InProgress;
use super::guest::Guest;
use super::machine::{Cause, Change, Effect, Input, Kind, Machine, Request, Rules};
use super::{GuestRef, InitialState, LastUse, Notice, SandboxMsg, SandboxView, Status, Waiter};
use crate::guest::{Ancestors, LinkMsg, OpenedAccess, Permit, Services, StartPoint};
use crate::model::node::Move;
use crate::model::{EndReason, Error, Event, Restart, Result, SandboxId};
use crate::records::Profile;
use crate::support::{Behavior, Mailbox, Next, Sender, discard};

pub struct SandboxActor {
    myself: Mailbox<Self>,
    services: Arc<Services>,
    notify: Sender<Notice>,
    view: watch::Sender<SandboxView>,
    machine: Machine<Waiter>,
    record: RecordFile,
    timers: Timers,
    /// Its folders are open only while it has a guest.
    access: Option<OpenedAccess>,
    /// It has none until its first link.
    traffic: Option<Traffic>,
    permit: Option<Permit>,
    guest: Option<Box<Guest>>,
    /// The console of its last guest, after a failure.
    console: Option<Console>,
    /// The state of its last suspend. It is pinned.
    saved: Option<Saved>,
    /// It has none while it has nothing to compare with them.
    ancestors: Ancestors,
    /// Only a sandbox that is to be restarted has one.
    restart_point: Option<StartPoint>,
    /// The guest that failed while a capture of it was being written. A restart waits for that.
    unsettled_guest: Option<u64>,
    in_progress: Option<InProgress>,
    /// How many transitions have begun. A guest has the number of the one that started it.
    transitions: u64,
    /// The move that has copied it, and the revision that its record had then.
    copied_for: Option<Box<(Move, Option<u64>)>>,
}

impl SandboxActor {
    pub fn new(
        myself: Mailbox<Self>,
        services: &Arc<Services>,
        notify: &Sender<Notice>,
        view: watch::Sender<SandboxView>,
        initial: InitialState,
    ) -> Self {
        let InitialState {
            profile,
            status,
            revision,
            access,
            permit,
            guest,
            restart_point,
            saved,
            ancestors,
        } = initial;
        let policy = profile.options.pause_policy.as_ref();
        let rules = Rules {
            is_workspace: profile.workspace.is_some(),
            suspends_at_deadline: policy.is_some_and(|policy| policy.at_deadline),
            restarts: profile.options.restart == Restart::OnFailure,
            is_damaged: profile.damage.is_some(),
        };
        let address = GuestRef { sandbox: myself.clone(), number: 0 };
        let permit = permit.or_else(|| guest.as_ref().map(|_| services.admit_adopted()));
        if let Some((tenancy, saved)) = services.tenancy.as_ref().zip(saved.as_ref()) {
            tenancy.store_anyway(&[&saved.published().memory, &saved.published().disk]);
            ancestors.iter().for_each(|ancestor| tenancy.store_anyway(&ancestor.stacks()));
        }
        let mut actor = Self {
            machine: Machine::new(profile.id.clone(), rules, status, saved.is_some()),
            guest: guest.map(|ready| Guest::new(services, *ready, address)),
            record: RecordFile::new(revision, ancestors.clone()),
            services: Arc::clone(services),
            notify: Arc::clone(notify),
            timers: Timers::default(),
            traffic: None,
            console: None,
            unsettled_guest: None,
            in_progress: None,
            transitions: 0,
            copied_for: None,
            myself,
            view,
            access,
            permit,
            saved,
            restart_point,
            ancestors,
        };
        actor.show_activity();
        if revision.is_some() {
            actor.restart_timers(false);
            actor.publish_state_tag();
        }
        actor
    }

    fn id(&self) -> SandboxId {
        self.view.borrow().profile.id.clone()
    }

    fn profile(&self) -> Arc<Profile> {
        Arc::clone(&self.view.borrow().profile)
    }

    fn show_activity(&self) {
        if let Some(guest) = &self.guest {
            self.view.send_modify(|view| view.last_use = LastUse::Of(guest.activity.clone()));
        }
    }

    fn is_held_by_stop(&self) -> bool {
        self.profile().workspace.is_some() && !self.services.stops.is_closed()
            || self.services.is_leaving.load(Ordering::SeqCst)
    }

    fn ensure_unfenced(&self) -> Result<()> {
        let profile = self.profile();
        let fence = self.services.fence_for(&profile.options);
        fence.map_or(Ok(()), |fence| fence.ensure_may_run(&profile.id))
    }

    /// Gives the machine an input, and then the result of each effect that has one at once.
    async fn step(&mut self, input: Input<Waiter>) {
        let mut next = Some(input);
        while let Some(input) = next.take() {
            let effects = self.machine.step(input, Instant::now());
            // Callers that the effects turn away ask why, and the announcement is the last of them.
            if let Some(reason) = effects.iter().find_map(Effect::end_reason) {
                self.services.events.note_end(self.id(), reason);
            }
            for effect in effects {
                next = self.run(effect).await.or(next);
            }
        }
    }

    async fn run(&mut self, effect: Effect<Waiter>) -> Option<Input<Waiter>> {
        match effect {
            Effect::Serve(waiter) => self.serve(waiter),
            Effect::Answer(waiter, result) => waiter.answer(result),
            Effect::StartGuest(cause) => {
                return self.start_guest(cause).err().map(|error| Input::Prepared(Err(error)));
            }
            Effect::Save { suspends } => self.start_save(suspends),
            Effect::RecordGuest(cause) => {
                return Some(Input::Recorded(self.record_guest(cause).await));
            }
            Effect::RecordSave { suspends } => {
                return Some(Input::Recorded(self.record_save(suspends).await));
            }
            Effect::UseGuest(cause) => self.use_guest(cause).await,
            Effect::Cancel => self.cancel().await,
            Effect::EndGuest(why) => self.end_guest(why).await,
            Effect::Show(status) => self.show(status).await,
            Effect::RecordStatus => self.record_status().await,
            Effect::RemoveRecord => self.remove_record().await,
            Effect::Announce(change) => self.announce(change),
            Effect::ScheduleRestart(wait) => self.schedule_restart(wait),
            Effect::RestartTimers { after_failed_save } => self.restart_timers(after_failed_save),
        }
        None
    }

    async fn show(&mut self, status: Status) {
        let pid = self.guest.as_ref().map(|guest| guest.vmm.pid());
        let had_state_tag = self.view.borrow().listed_state_tag().is_some();
        self.view.send_modify(|view| {
            view.pid = pid.filter(|_| status == Status::Running);
            if status == Status::Stopped {
                Arc::make_mut(&mut view.profile).deadline = None;
            }
            if !matches!(status, Status::Left | Status::Ended) {
                view.last_status = status.clone();
            }
            view.status = status.clone();
        });
        if status == Status::Left {
            return self.leave_guest().await;
        }
        if had_state_tag != self.view.borrow().listed_state_tag().is_some() {
            self.publish_state_tag();
        }
        if !matches!(status, Status::Restarting(_) | Status::Failed(_)) {
            self.console = None;
        }
    }

    /// Has the root list the saved state under its tag, or stop doing so.
    fn publish_state_tag(&self) {
        let view = self.view.borrow();
        let Some(tag) = view.profile.state_tag.clone() else { return };
        let saved = self.saved.as_ref().filter(|_| view.listed_state_tag().is_some());
        let published = saved.map(|saved| Arc::clone(saved.published()));
        (self.notify)(Notice::StateTag(tag, view.profile.state_owner(), published));
    }

    fn announce(&self, change: Change) {
        let (id, events) = (self.id(), &self.services.events);
        if !self.view.borrow().is_claimed || self.profile().movement.is_some() {
            return;
        }
        match change {
            // Its claim announces it.
            Change::Started(Cause::Spawn) => {}
            Change::Started(Cause::Wake | Cause::Revival) => {
                events.announce(Event::SandboxResumed(id))
            }
            Change::Started(Cause::Restart) => events.announce(Event::SandboxRestarted(id)),
            Change::Started(Cause::Rollback) => events.announce(Event::SandboxRolledBack(id)),
            Change::Suspended => events.announce(Event::SandboxSuspended(id)),
            Change::Ended(reason) => events.announce_end(id, reason),
            Change::Failed(reason) => {
                // The rest is the guest's console, which may hold its secrets.
                tracing::warn!(sandbox = %id, "{}", reason.lines().next().unwrap_or_default());
                (self.notify)(Notice::Failed(id.clone()));
                events.announce(Event::SandboxFailed { id, reason });
            }
        }
    }

    async fn end_guest(&mut self, why: Error) {
        if let Some(guest) = self.guest.take() {
            if let Error::SandboxFailed { .. } = why {
                self.console = Some(guest.vmm.console());
                self.unsettled_guest = guest.layers.is_writing().then_some(guest.address.number);
            }
            self.view.send_modify(|view| view.last_use = LastUse::At(view.last_used_at()));
            guest.end(why).await;
        }
        if !matches!(self.machine.status(), Status::Restarting(_)) {
            self.release_what_a_guest_needs().await;
        }
    }

    async fn release_what_a_guest_needs(&mut self) {
        if !self.machine.is_in_transition() {
            self.permit = None;
        }
        // The gate stays, since the saved guest remembers what its names resolved to.
        self.access.iter_mut().for_each(|opened| opened.folders = Vec::new());
        self.saved.iter().for_each(Saved::close);
        self.ancestors.iter().flat_map(|ancestor| ancestor.stacks()).for_each(Stack::close);
        let unneeded = self.saved.is_none().then(|| std::mem::take(&mut self.ancestors));
        let unneeded = (self.restart_point.take(), unneeded.filter(|all| !all.is_empty()));
        if !matches!(unneeded, (None, None)) {
            discard(unneeded).await;
        }
    }

    /// A VMM that can wait for the next runtime runs on.
    async fn leave_guest(&mut self) {
        self.timers = Timers::default();
        match &mut self.guest {
            Some(guest) if guest.describe(None).is_some() => {
                guest.vmm.set_kill_on_drop(false);
                guest.layers.abandon(&Error::ShutDown);
                guest.activity.end(Error::ShutDown);
            }
            Some(_) => self.end_guest(Error::ShutDown).await,
            None => {}
        }
    }

    async fn kill(&mut self, input: Input<Waiter>) -> Result<()> {
        match (self.machine.status(), &input) {
            (Status::Left, _) => return Err(Error::ShutDown),
            (Status::Stopped, Input::Kill(_)) => return Err(Error::SandboxNotFound(self.id())),
            _ => self.step(input).await,
        }
        self.record.take_removal_error()
    }

    /// A saved state is never dropped unasked.
    async fn evict(&mut self) {
        if let Status::Failed(_) = self.machine.status() {
            self.console = None;
            let profile = self.profile();
            let is_kept = self.saved.is_some() || profile.damage.is_some();
            if !is_kept && !self.machine.is_in_transition() {
                self.step(Input::Kill(EndReason::Evicted)).await;
            }
        }
    }

    async fn take_up(&mut self) {
        match self.machine.status().clone() {
            Status::Running => self.guest.iter_mut().for_each(|guest| guest.hand_over()),
            Status::Restarting(_) => self.step(Input::RestartDue).await,
            Status::Failed(reason) => self.announce(Change::Failed(reason)),
            _ => {}
        }
    }

    fn next(&self) -> Next {
        match self.machine.status() {
            Status::Ended => Next::End,
            _ if self.guest.is_some() || self.machine.is_in_transition() => Next::Wait,
            _ => Next::Rest,
        }
    }
}

impl Behavior for SandboxActor {
    type Message = SandboxMsg;

    async fn handle(&mut self, message: SandboxMsg) -> Next {
        match message {
            // A handle from before the move must not start, change or end this copy.
            SandboxMsg::Request(kind, waiter)
                if self.is_moving() && !matches!(kind, Kind::Leave { .. }) =>
            {
                waiter.refuse(Error::SandboxNotFound(self.id()))
            }
            SandboxMsg::Kill(_, reply) | SandboxMsg::Delete(reply) if self.is_moving() => {
                drop(reply.send(Err(Error::SandboxNotFound(self.id()))))
            }
            SandboxMsg::Request(kind, waiter) => {
                self.step(Input::Request(Request { kind, waiter })).await
            }
            SandboxMsg::Claim(reply) => drop(reply.send(self.claim().await)),
            SandboxMsg::Update(update, reply) => drop(reply.send(self.update(update).await)),
            SandboxMsg::SetNetwork(update, reply) => {
                drop(reply.send(self.set_network(update).await))
            }
            SandboxMsg::NarrowNetwork(reply) => {
                self.put_gate_to_work();
                let _ = reply.send(());
            }
            SandboxMsg::History(reply) => {
                drop(reply.send(self.traffic.as_ref().map(Traffic::history).unwrap_or_default()))
            }
            SandboxMsg::DeleteStateTag(reply) => drop(reply.send(self.delete_state_tag().await)),
            SandboxMsg::Kill(reason, reply) => {
                drop(reply.send(self.kill(Input::Kill(reason)).await))
            }
            SandboxMsg::Delete(reply) => drop(reply.send(self.kill(Input::Delete).await)),
            SandboxMsg::Evict => self.evict().await,
            SandboxMsg::Inheritance(reply) => {
                drop(reply.send((self.access.clone(), self.ancestors.clone())))
            }
            SandboxMsg::Console(reply) => {
                let running = self.guest.as_ref().map(|guest| guest.vmm.console());
                let _ = reply.send(running.or_else(|| self.console.clone()));
            }
            SandboxMsg::Move(message) => self.on_move_message(message).await,
            SandboxMsg::CrashLink => {
                let link = self.guest.as_ref().and_then(|guest| guest.link_actor.as_ref());
                link.map(|link| link.cast(LinkMsg::Crash));
            }
            SandboxMsg::Recovered => self.take_up().await,
            SandboxMsg::Guest(number, message) => self.on_guest_message(number, message).await,
            SandboxMsg::Prepared(number, prepared) => self.on_prepared(number, prepared).await,
            SandboxMsg::Timer(timer) => self.on_timer(timer).await,
        }
        self.next()
    }

    async fn recover(&mut self) -> Next {
        self.step(Input::Crashed).await;
        self.next()
    }
}

impl Drop for SandboxActor {
    /// If the root has been killed, the VMM is killed with this, and handles must not show it running.
    fn drop(&mut self) {
        let id = self.id();
        if !matches!(self.machine.status(), Status::Left | Status::Ended) {
            self.guest.iter().for_each(|guest| guest.activity.end(Error::ShutDown));
            self.remove_unsynced_record();
            self.view.send_modify(|view| view.status = Status::Left);
        }
        (self.notify)(Notice::Ended(id));
    }
}
