//! What a sandbox does when its guest has ended by itself.

use std::time::Instant;

use super::{Phase, SandboxMsg, State};
use crate::sandbox::Origin;
use crate::{Event, SandboxStatus};

impl State {
    pub(super) async fn fail(&mut self, reason: String) {
        let console = self.console();
        // The rest is the guest's console, which may hold its secrets.
        tracing::warn!(sandbox = %self.id(), "{}", reason.lines().next().unwrap_or_default());
        self.unsettled = match &self.phase {
            Phase::Running(guest) if guest.is_writing() => Some(guest.address.incarnation),
            _ => None,
        };
        let wait = self.setting.fallback.as_ref().and_then(|_| self.backoff.failed(Instant::now()));
        self.restart = wait.map(|wait| self.after(wait, SandboxMsg::Restart));
        let given_up = self.setting.fallback.take_if(|_| wait.is_none());
        self.show(
            wait.map_or(SandboxStatus::Failed, |_| SandboxStatus::Restarting),
            Some(reason.clone()),
        );
        self.setting.announce(Event::SandboxFailed { id: self.id(), reason });
        self.enter(Phase::Failed(console), &self.ending()).await;
        drop(given_up);
    }

    pub(super) fn restart_if_due(&mut self) {
        let info = self.setting.standing.borrow().info.clone();
        let due = info.status == SandboxStatus::Restarting
            && self.restart.is_none()
            && self.unsettled.is_none();
        if let Some(fallback) = self.setting.fallback.clone().filter(|_| due) {
            self.want(Origin::Fallback(info.snapshot_tag, fallback), None);
        }
    }
}
