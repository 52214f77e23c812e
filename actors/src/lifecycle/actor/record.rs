//! Keeping a sandbox's record true. No change is acknowledged before its record is written.

use std::sync::Arc;
use std::time::SystemTime;

use offshoot_store::{Saved, Stack};

use super::SandboxActor;
use crate::guest::{Ancestors, StartPoint};
use crate::lifecycle::Status;
use crate::model::{Error, Event, Result, SandboxUpdate};
use crate::records::{
    Durability, GuestRecord, Profile, RecordedState, Records, SandboxRecord, VERSION,
};
use crate::support::{blocking, discard};

pub struct RecordFile {
    /// That of the last write, or `None` if there has been none.
    revision: Option<u64>,
    /// The stacks that the file names. A merge must not delete their layers before it is rewritten.
    named: Vec<Stack>,
    /// The ancestors that the file names, which are pinned.
    ancestors: Ancestors,
    /// Why it could not be removed when the sandbox ended.
    removal_error: Option<Box<Error>>,
}

impl RecordFile {
    pub fn new(revision: Option<u64>, ancestors: Ancestors) -> Self {
        Self { revision, named: Vec::new(), ancestors, removal_error: None }
    }

    pub fn revision(&self) -> Option<u64> {
        self.revision
    }

    pub fn take_removal_error(&mut self) -> Result<()> {
        self.removal_error.take().map_or(Ok(()), |error| Err(*error))
    }
}

/// What a record is to say. A change starts from the present one.
pub struct Draft {
    pub profile: Arc<Profile>,
    pub status: Status,
    /// With the disk under its private one.
    pub guest: Option<(GuestRecord, Stack)>,
    pub restart_point: Option<StartPoint>,
    pub saved: Option<Saved>,
    pub ancestors: Ancestors,
}

impl Draft {
    pub fn profile_mut(&mut self) -> &mut Profile {
        Arc::make_mut(&mut self.profile)
    }

    /// Whether it tells of something that must outlast the host.
    fn is_durable(&self) -> bool {
        self.saved.is_some() || self.profile.workspace.is_some() || self.profile.damage.is_some()
    }

    /// Leaves out what its status has no use for, and returns the stacks that it then names.
    fn named_stacks(&mut self) -> Vec<Stack> {
        let is_running = self.status == Status::Running;
        self.guest.take_if(|_| !is_running);
        self.restart_point
            .take_if(|_| !is_running && !matches!(self.status, Status::Restarting(_)));
        let point = self.restart_point.iter().map(|point| &point.contents);
        let point = point.flat_map(|contents| [&contents.memory, &contents.disk]);
        point.chain(self.guest.iter().map(|(_, disk)| disk)).cloned().collect()
    }

    fn into_record(self, revision: u64, boot_id: String) -> SandboxRecord {
        let (state, error) = match &self.status {
            Status::Suspended => (RecordedState::Suspended, None),
            Status::Stopped => (RecordedState::Stopped, None),
            Status::Restarting(why) | Status::Failed(why) => (RecordedState::Running, Some(why)),
            _ => (RecordedState::Running, None),
        };
        SandboxRecord {
            version: VERSION,
            revision,
            boot_id,
            state,
            error: error.cloned(),
            guest: self.guest.map(|(guest, _)| guest),
            restart_point: self.restart_point.as_ref().map(StartPoint::describe),
            ancestors: self.ancestors.iter().map(|ancestor| ancestor.name.clone()).collect(),
            saved: self.saved.as_ref().map(Saved::describe),
            profile: self.profile,
        }
    }
}

impl SandboxActor {
    pub(super) fn draft(&self) -> Draft {
        Draft {
            profile: self.profile(),
            status: self.view.borrow().status.clone(),
            guest: self.guest.as_ref().and_then(|guest| guest.describe(None)),
            restart_point: self.restart_point.clone(),
            saved: self.saved.clone(),
            ancestors: self.ancestors.clone(),
        }
    }

    /// A sandbox that ends with this process needs no record, and nothing is synced for one that ends
    /// with the host.
    pub(super) async fn write_record(
        &mut self,
        mut draft: Draft,
        wanted: Durability,
    ) -> Result<Durability> {
        let is_needed =
            self.services.lasting || self.record.revision.is_some() || draft.is_durable();
        if !is_needed || !self.view.borrow().is_claimed && self.record.revision.is_none() {
            return Ok(wanted);
        }
        // After a crash of the host, an unsynced file shows that the guest has run since its suspend.
        let wanted = match draft.status {
            _ if !draft.is_durable() => Durability::Unsynced,
            Status::Suspended | Status::Stopped => Durability::Synced,
            _ => wanted,
        };
        let revision = *self.record.revision.insert(self.record.revision.unwrap_or(0) + 1);
        let (services, named) = (Arc::clone(&self.services), draft.named_stacks());
        let old = std::mem::take(&mut self.record.named);
        let old_ancestors = std::mem::take(&mut self.record.ancestors);
        let written = blocking(move || {
            let (records, ancestors) = (&services.records, draft.ancestors.clone());
            ancestors.iter().for_each(|ancestor| ancestor.pin());
            if wanted == Durability::Synced {
                ancestors.iter().for_each(|ancestor| ancestor.settle(records, wanted));
            }
            let written =
                records.write(&draft.into_record(revision, records.boot_id.clone()), wanted);
            let (new, old) = ((named, ancestors), (old, old_ancestors));
            let (kept, (_, unnamed)) = if written.is_ok() { (new, old) } else { (old, new) };
            unpin(records, unnamed);
            Ok((kept, written))
        });
        let ((named, ancestors), written) = written.await?;
        self.record.named = named;
        self.record.ancestors = ancestors;
        self.write_ancestors_later();
        written.inspect(|_| self.timers.record = None)
    }

    /// A spawn does not wait for their files. If the daemon dies first, only diffs and merges suffer.
    fn write_ancestors_later(&self) {
        for ancestor in self.record.ancestors.iter().filter(|it| it.is_unsettled()) {
            let (services, ancestor) = (Arc::clone(&self.services), Arc::clone(ancestor));
            drop(self.services.write_to_the_end(blocking(move || {
                ancestor.settle(&services.records, Durability::Unsynced);
                Ok(())
            })));
        }
    }

    /// Writes what has happened already, and so cannot be refused.
    pub(super) async fn record_status(&mut self) {
        if let Err(error) = self.write_record(self.draft(), Durability::Unsynced).await {
            if self.timers.record.is_none() {
                tracing::warn!(sandbox = %self.id(), "for now its record is out of date: {error}");
            }
            self.schedule_record_retry();
            // A kill must work on a full disk, and must not be undone by the next runtime.
            if self.view.borrow().status == Status::Stopped
                && let Err(error) = self.services.records.note_stopped(&self.id())
            {
                tracing::warn!(sandbox = %self.id(), "{error}");
            }
        }
    }

    /// Writes the profile as `change` leaves it, and only then shows it.
    pub(super) async fn change_profile(&mut self, change: impl FnOnce(&mut Profile)) -> Result<()> {
        let mut draft = self.draft();
        change(draft.profile_mut());
        let profile = Arc::clone(&draft.profile);
        self.write_record(draft, Durability::Synced).await?;
        self.view.send_modify(|view| view.profile = profile);
        self.restart_timers(false);
        Ok(())
    }

    pub(super) async fn claim(&mut self) -> Result<()> {
        if self.view.borrow().status == Status::Left || self.is_held_by_stop() {
            return Err(Error::ShutDown);
        }
        let profile = self.profile();
        if self.services.lasting || profile.workspace.is_some() {
            self.record.revision = Some(0);
        }
        let now = SystemTime::now();
        let deadline = Profile::deadline(now, profile.options.ttl).or(profile.deadline);
        let tenancy = self.services.tenancy.as_ref();
        let default_ttl = tenancy.and_then(|tenancy| tenancy.limits().default_ttl);
        let default_ttl = default_ttl.or(self.services.default_ttl);
        let default_ttl = default_ttl.filter(|_| profile.workspace.is_none());
        let deadline = deadline.or(Profile::deadline(now, default_ttl));
        let deadline = tenancy.map_or(deadline, |tenancy| tenancy.bound_deadline(deadline, now));
        self.guest.iter_mut().for_each(|guest| guest.hand_over());
        self.change_profile(|profile| profile.deadline = deadline).await?;
        self.view.send_modify(|view| view.is_claimed = true);
        let took = now.duration_since(profile.created_at).unwrap_or_default();
        self.services.events.announce(Event::SandboxStarted { id: self.id(), took });
        Ok(())
    }

    pub(super) fn ensure_visible(&self) -> Result<()> {
        if self.view.borrow().status == Status::Left {
            return Err(Error::ShutDown);
        }
        if !self.view.borrow().is_visible() {
            return Err(Error::SandboxNotFound(self.id()));
        }
        Ok(())
    }

    pub(super) async fn update(&mut self, update: SandboxUpdate) -> Result<()> {
        self.ensure_visible()?;
        if let Some((tenancy, ttl)) = self.services.tenancy.as_ref().zip(update.ttl) {
            tenancy.check_ttl(ttl)?;
        }
        let is_suspended = self.view.borrow().status == Status::Suspended;
        if is_suspended && update.ttl.is_some() && self.profile().options.pause_policy.is_some() {
            return Err(Error::SandboxSuspended(self.id()));
        }
        self.change_profile(|profile| profile.apply(update, is_suspended, SystemTime::now())).await
    }

    pub(super) async fn delete_state_tag(&mut self) -> Result<()> {
        if self.view.borrow().status == Status::Left {
            return Err(Error::ShutDown);
        }
        self.change_profile(|profile| profile.is_state_tag_deleted = true).await?;
        self.publish_state_tag();
        Ok(())
    }

    /// If the record cannot be removed, the saved state that it names stays too.
    pub(super) async fn remove_record(&mut self) {
        let removed = match self.record.revision.take() {
            None => Ok(()),
            Some(_) if self.draft().is_durable() => {
                let (services, id) = (Arc::clone(&self.services), self.id());
                blocking(move || services.records.remove(&id, Durability::Synced)).await
            }
            Some(_) => self.services.records.remove(&self.id(), Durability::Unsynced),
        };
        self.record.named.clear();
        let ancestors = std::mem::take(&mut self.ancestors);
        let pinned = removed.is_ok().then(|| std::mem::take(&mut self.record.ancestors));
        if let Some(pinned) = pinned.filter(|pinned| pinned.len() + ancestors.len() > 0) {
            let services = Arc::clone(&self.services);
            let release = move || {
                unpin(&services.records, pinned);
                drop(ancestors);
                Ok(())
            };
            let _ = blocking(release).await;
        }
        match (removed, self.saved.take()) {
            (Ok(()), Some(saved)) => {
                saved.unpin();
                discard(saved).await;
            }
            (Ok(()), None) => {}
            (Err(error), _) => {
                tracing::warn!(sandbox = %self.id(), "{error}");
                self.record.removal_error = Some(error.into());
            }
        }
    }

    /// For a sandbox that ends with its root. One that has a saved state will be found as failed.
    pub(super) fn remove_unsynced_record(&mut self) {
        if self.record.revision.is_some() && !self.draft().is_durable() {
            let _ = self.services.records.remove(&self.id(), Durability::Unsynced);
            unpin(&self.services.records, std::mem::take(&mut self.record.ancestors));
        }
    }
}

/// For those that a record no longer names.
fn unpin(records: &Records, ancestors: Ancestors) {
    for ancestor in ancestors {
        if ancestor.unpin() {
            ancestor.settle(records, Durability::Unsynced);
        }
    }
}
