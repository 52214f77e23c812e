//! The two transitions: starting a guest, and saving one.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use offshoot_store::{Contents, Record, Saved};
use tokio::sync::oneshot;

use super::SandboxActor;
use crate::capture::{Capture, CaptureRequest, merge_now};
use crate::guest::{self, Ancestors, OpenedAccess, Origin, Plan, Services, Share, StartPoint};
use crate::lifecycle::guest::Guest;
use crate::lifecycle::machine::{Cause, Input};
use crate::lifecycle::messages::Prepared;
use crate::lifecycle::{GuestMsg, GuestRef, SandboxMsg, Status, Waiter};
use crate::model::{Error, Restart, Result, SpawnOptions, WorkspaceName, lift};
use crate::records::{Durability, Profile};
use crate::support::{OwnedTask, blocking, discard};

/// How far a transition has come.
pub enum InProgress {
    Task(OwnedTask),
    Guest(Box<NewGuest>),
    State(Saved),
}

/// A guest that runs, and is not yet the sandbox's.
pub struct NewGuest {
    guest: Box<Guest>,
    access: OpenedAccess,
    restart_point: Option<StartPoint>,
    profile: Arc<Profile>,
    ancestors: Ancestors,
}

impl SandboxActor {
    fn begin(&mut self, work: impl Future<Output = Result<Prepared>> + Send + 'static) {
        self.transitions += 1;
        let (myself, number) = (self.myself.clone(), self.transitions);
        let report = async move { myself.send(SandboxMsg::Prepared(number, work.await)) };
        self.in_progress = Some(InProgress::Task(OwnedTask::spawn(report)));
    }

    pub(super) fn start_guest(&mut self, cause: Cause) -> Result<()> {
        let (services, profile) = (Arc::clone(&self.services), self.profile());
        if let Some(damage) = &profile.damage {
            return Err(Error::Unbootable(format!(
                "sandbox {} cannot start: {damage}",
                profile.id
            )));
        }
        if self.is_held_by_stop() {
            return Err(Error::ShutDown);
        }
        self.ensure_unfenced()?;
        if self.permit.is_none() {
            self.permit = services.admit(1)?.pop();
        }
        if let Some(Waiter::Start(plan, _)) = self.machine.transition_waiter() {
            let plan = Arc::clone(plan);
            self.begin(async move { start(&services, &plan, &profile).await });
            return Ok(());
        }
        let origin = self.origin(cause).ok_or_else(|| {
            Error::Unbootable(format!("sandbox {} has no state to start from", profile.id))
        })?;
        let options = profile.options.clone();
        let options = match cause {
            // It is the same guest as before, so its variables and its generators go on as they were.
            Cause::Wake => {
                SpawnOptions { env: BTreeMap::new(), reseed: false, secrets: None, ..options }
            }
            // The state that it goes back to may be from before it had its secrets.
            _ => options.secrets(&profile.access.secrets),
        };
        let (opened, allowed) = (self.access.clone(), services.allowed());
        let replaced = self.guest.as_ref().and_then(|guest| guest.memory_share.as_ref());
        let replaced_mib = replaced.map_or(0, Share::size);
        self.begin(async move {
            let access = OpenedAccess::open(profile.access.clone(), &allowed, opened).await?;
            let mut plan = Plan::new(origin, options, access);
            plan.replaced_mib = replaced_mib;
            start(&services, &plan, &profile).await
        });
        Ok(())
    }

    fn origin(&self, cause: Cause) -> Option<Origin> {
        let tag = self.profile().snapshot_tag.clone();
        match (cause, &self.saved, self.machine.transition_waiter()) {
            (Cause::Restart, ..) => Some(Origin::new(tag, self.restart_point.clone()?.lease())),
            (Cause::Wake | Cause::Revival, Some(saved), _) => {
                Some(Origin::new(tag, StartPoint::lease_stored(Arc::clone(saved.published()))))
            }
            (_, _, Some(Waiter::Change(origin, _))) => origin.clone(),
            _ => None,
        }
    }

    /// Whether the guest that is starting comes from a snapshot or a fork, and not from its own past.
    fn begins_timeline(&self) -> bool {
        matches!(
            self.machine.transition_waiter(),
            Some(Waiter::Start(..) | Waiter::Change(Some(_), _))
        )
    }

    pub(super) fn start_save(&mut self, suspends: bool) {
        let (services, profile) = (Arc::clone(&self.services), self.profile());
        let guest =
            self.guest.as_ref().map(|guest| (guest.address.clone(), guest.activity.clone()));
        let ancestors = self.ancestors.clone();
        self.begin(async move {
            let (reply, capture) = oneshot::channel();
            if let Some((address, activity)) = guest {
                if suspends {
                    activity.drain().await;
                }
                let request = CaptureRequest { tag: None, holds_guest: suspends, reply };
                address.send(GuestMsg::RequestCapture(request));
            } else {
                drop(reply);
            }
            let reason = "its guest ended before it was saved".into();
            let ended = Error::SandboxFailed { id: profile.id.clone(), reason };
            let capture = capture.await.map_err(|_| ended)??;
            save(&services, capture, profile.workspace.as_ref(), ancestors)
                .await
                .map(Prepared::State)
        });
    }

    pub(super) async fn on_prepared(&mut self, number: u64, prepared: Result<Prepared>) {
        if number != self.transitions || !matches!(self.in_progress, Some(InProgress::Task(_))) {
            return discard(prepared).await;
        }
        let prepared = prepared.map(|prepared| match prepared {
            Prepared::State(saved) => InProgress::State(saved),
            Prepared::Guest(mut ready, access) => {
                let (mut profile, mut ancestors) = (self.profile(), self.ancestors.clone());
                if self.begins_timeline() {
                    ancestors = std::mem::take(&mut ready.ancestors);
                    let start = ancestors.last().map(|start| start.lineage.continued());
                    Arc::make_mut(&mut profile).lineage = start.unwrap_or_default();
                }
                if let Some(Waiter::Change(Some(origin), _)) = self.machine.transition_waiter() {
                    Arc::make_mut(&mut profile).snapshot_tag = origin.tag();
                } else if let Some(saved) = &self.saved
                    && *self.machine.status() == Status::Suspended
                {
                    ready.parent = saved.published().record.parent.clone().or(ready.parent);
                }
                let restarts = profile.options.restart == Restart::OnFailure;
                let restart_point = restarts.then(|| ready.point.clone());
                let address = GuestRef { sandbox: self.myself.clone(), number };
                let guest = Guest::new(&self.services, *ready, address);
                InProgress::Guest(Box::new(NewGuest {
                    guest,
                    access,
                    restart_point,
                    profile,
                    ancestors,
                }))
            }
        });
        let result = prepared.map(|prepared| self.in_progress = Some(prepared));
        self.step(Input::Prepared(result)).await;
    }

    pub(super) async fn record_guest(&mut self, cause: Cause) -> Result<()> {
        let mut draft = self.draft();
        let Some(InProgress::Guest(new)) = &mut self.in_progress else {
            return Err(Error::ShutDown);
        };
        if cause == Cause::Restart {
            Arc::make_mut(&mut new.profile).restarts += 1;
        } else if cause == Cause::Revival || draft.status == Status::Suspended {
            let (profile, now) = (Arc::make_mut(&mut new.profile), SystemTime::now());
            profile.note_wake(now);
            if let Some(tenancy) = &self.services.tenancy {
                profile.deadline = tenancy.bound_deadline(profile.deadline, now);
            }
        }
        draft.profile = Arc::clone(&new.profile);
        draft.status = Status::Running;
        draft.guest = new.guest.describe(None);
        draft.ancestors = new.ancestors.clone();
        draft.restart_point = new.restart_point.clone();
        self.write_record(draft, Durability::Unsynced).await.map(drop)
    }

    pub(super) async fn use_guest(&mut self, cause: Cause) {
        let Some(InProgress::Guest(new)) = self.in_progress.take() else { return };
        let NewGuest { mut guest, access, restart_point, profile, ancestors } = *new;
        if cause != Cause::Spawn {
            guest.hand_over();
        }
        self.view.send_modify(|view| {
            view.profile = profile;
            view.pid = Some(guest.vmm.pid());
        });
        self.access = Some(access);
        self.apply_network();
        self.unsettled_guest = None;
        let old_point = std::mem::replace(&mut self.restart_point, restart_point);
        let old_ancestors = std::mem::replace(&mut self.ancestors, ancestors);
        if let Some(old) = self.guest.replace(guest) {
            old.end(Error::Interrupted(self.id())).await;
        }
        self.show_activity();
        if old_point.is_some() || cause == Cause::Rollback {
            discard((old_point, old_ancestors)).await;
        }
    }

    pub(super) async fn record_save(&mut self, suspends: bool) -> Result<()> {
        let Some(InProgress::State(saved)) = &self.in_progress else { return Err(Error::ShutDown) };
        let (mut draft, saved) = (self.draft(), saved.clone());
        draft.saved = Some(saved.clone());
        draft.profile_mut().is_state_tag_deleted = false;
        if suspends {
            draft.status = Status::Suspended;
            draft.profile_mut().note_suspend(SystemTime::now());
        }
        let profile = Arc::clone(&draft.profile);
        saved.pin();
        let written = self.write_record(draft, Durability::Synced).await;
        let written = written.inspect_err(|_| saved.unpin())?;

        self.in_progress = None;
        self.timers.next_save = None;
        let old = self.saved.replace(saved);
        self.view.send_modify(|view| {
            view.profile = profile;
            view.has_saved_state = true;
        });
        self.publish_state_tag();
        // If the new record may not last, a crash could bring back the one that names the old state.
        if let Some(old) = old.filter(|_| written == Durability::Synced) {
            old.unpin();
            discard(old).await;
        }
        Ok(())
    }

    pub(super) async fn cancel(&mut self) {
        match self.in_progress.take() {
            Some(InProgress::Task(task)) => task.cancel().await,
            Some(InProgress::Guest(new)) => new.guest.end(Error::ShutDown).await,
            Some(InProgress::State(saved)) => discard(saved).await,
            None => {}
        }
        match &mut self.guest {
            Some(guest) => guest.release(),
            None if matches!(self.machine.status(), Status::Restarting(_)) => {}
            None => self.release_what_a_guest_needs().await,
        }
    }
}

async fn start(services: &Arc<Services>, plan: &Plan, profile: &Profile) -> Result<Prepared> {
    let ready = guest::start(services, plan, &profile.id).await?;
    Ok(Prepared::Guest(Box::new(ready), plan.access.clone()))
}

/// Makes a capture durable.
async fn save(
    services: &Arc<Services>,
    capture: Capture,
    workspace: Option<&WorkspaceName>,
    ancestors: Ancestors,
) -> Result<Saved> {
    let (written, services) = (capture.write_for_sync(services).await?, Arc::clone(services));
    let record =
        Record { description: workspace.map(WorkspaceName::state_description), ..written.record };
    blocking(move || {
        let Contents { memory, disk, machine } = written.contents;
        let [memory, disk] = [memory, disk].map(|stack| merge_now(&services.store, stack));
        services.tenancy.iter().for_each(|tenancy| tenancy.store_anyway(&[&memory, &disk]));
        // A suspend is not refused for their sake.
        if let Err(error) = ancestors.iter().try_for_each(|it| it.sync_layers(&services)) {
            tracing::warn!("an ancestor may not outlast the host: {error}");
        }
        services.store.save(record, &Contents { memory, disk, machine }).map_err(lift)
    })
    .await
}
