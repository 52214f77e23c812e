//! How long a sandbox lasts: its deadline, and its entry for the next runtime.

use std::time::{Duration, SystemTime};

use super::{Phase, SandboxMsg, State};
use crate::Event;
use crate::error::Result;
use crate::ledger::ENTRY;

/// How often an entry that could not be written is tried again.
const ENTRY_PERIOD: Duration = Duration::from_secs(2);

impl State {
    pub(super) async fn claim(&mut self) -> Result<()> {
        let (id, services) = (self.id(), &self.setting.nursery.services);
        self.setting.entry =
            services.lasting.then(|| services.ledger.file(format!("{id}{ENTRY}")).into());
        self.setting.deadline =
            self.setting.options.ttl.and_then(|ttl| SystemTime::now().checked_add(ttl));
        self.write_entry().await?;
        self.watch_deadline();
        if let Phase::Running(guest) = &mut self.phase {
            guest.hand_over();
        }
        self.setting.standing.send_modify(|now| now.claimed = true);
        self.setting.announce(Event::SandboxStarted { id, took: self.took });
        Ok(())
    }

    pub(super) fn watch_deadline(&mut self) {
        let left =
            |deadline: SystemTime| deadline.duration_since(SystemTime::now()).unwrap_or_default();
        self.expiry = self
            .setting
            .deadline
            .map(|deadline| self.after(left(deadline), SandboxMsg::Kill(None)));
    }

    pub(super) async fn write_entry(&mut self) -> Result<()> {
        let guest = match &self.phase {
            Phase::Running(guest) if self.setting.entry.is_some() => guest.describe(),
            _ => None,
        };
        self.setting.write_entry(guest).await
    }

    pub(super) async fn update_entry(&mut self) {
        let failure = self.write_entry().await.err();
        if let (Some(error), None) = (&failure, &self.rewrite) {
            tracing::warn!(sandbox = %self.id(), "for now it may not outlast this daemon: {error}");
        }
        self.rewrite = failure.map(|_| self.after(ENTRY_PERIOD, SandboxMsg::UpdateEntry));
    }

    pub(super) async fn detach(&mut self) {
        match &mut self.phase {
            Phase::Running(guest) if self.setting.entry.is_some() => guest.vmm.spare(true),
            Phase::Failed(_) => {}
            _ => return self.kill().await,
        }
        self.update_entry().await;
        self.setting.standing.send_modify(|now| now.claimed = false);
        self.myself.stop(None);
    }
}
