//! A sandbox's timers: its deadline, its idle time, its restart, and the retry of its record.

use std::time::{Duration, Instant, SystemTime};

use super::SandboxActor;
use crate::lifecycle::machine::Input;
use crate::lifecycle::messages::Timer;
use crate::lifecycle::{SandboxMsg, Status};
use crate::support::OwnedTask;

/// How often a record that could not be written is tried again.
const RECORD_RETRY: Duration = Duration::from_secs(2);
/// How long after a failed save no timer begins another.
const SAVE_RETRY: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Timers {
    deadline: Option<OwnedTask>,
    idle: Option<OwnedTask>,
    restart: Option<OwnedTask>,
    pub record: Option<OwnedTask>,
    pub next_save: Option<Instant>,
}

impl SandboxActor {
    fn timer(&self, wait: Duration, timer: Timer) -> OwnedTask {
        let myself = self.myself.clone();
        OwnedTask::after(wait, move || myself.send(SandboxMsg::Timer(timer)))
    }

    pub(super) fn restart_timers(&mut self, after_failed_save: bool) {
        let (profile, now) = (self.profile(), Instant::now());
        if after_failed_save {
            self.timers.next_save = Some(now + SAVE_RETRY);
        }
        let until_save = self.timers.next_save.map_or(Duration::ZERO, |next| next - now);

        let suspends = profile.options.pause_policy.as_ref().is_some_and(|it| it.at_deadline);
        let earliest = if suspends && self.guest.is_some() { until_save } else { Duration::ZERO };
        self.timers.deadline = profile.deadline.map(|deadline| {
            let left = deadline.duration_since(SystemTime::now()).unwrap_or_default();
            self.timer(left.max(earliest), Timer::Deadline)
        });

        let idle = profile.options.idle_suspend.zip(self.guest.as_ref());
        self.timers.idle = idle.map(|(idle, guest)| {
            let (myself, activity) = (self.myself.clone(), guest.activity.clone());
            OwnedTask::spawn(async move {
                tokio::time::sleep(until_save).await;
                activity.wait_until_idle_for(idle).await;
                myself.send(SandboxMsg::Timer(Timer::Idle));
            })
        });
    }

    pub(super) fn schedule_restart(&mut self, wait: Duration) {
        self.timers.restart = Some(self.timer(wait, Timer::Restart));
    }

    pub(super) fn schedule_record_retry(&mut self) {
        self.timers.record = Some(self.timer(RECORD_RETRY, Timer::Record));
    }

    pub(super) async fn restart_if_due(&mut self) {
        if self.timers.restart.is_none() && self.unsettled_guest.is_none() {
            self.step(Input::RestartDue).await;
        }
    }

    /// A timer's message may have been on its way when its reason went, so each is checked.
    pub(super) async fn on_timer(&mut self, timer: Timer) {
        let profile = self.profile();
        if !self.view.borrow().is_claimed || *self.machine.status() == Status::Left {
            return;
        }
        // The end of its move restarts the timers. Until then, its suspend must not count as a pause.
        let is_between_nodes = profile.movement.is_some()
            || profile.resumes_after_move && *self.machine.status() == Status::Suspended;
        if is_between_nodes && matches!(timer, Timer::Deadline) {
            return;
        }
        let has_expired = profile.deadline.is_some_and(|deadline| deadline <= SystemTime::now());
        let idle = profile.options.idle_suspend.zip(self.guest.as_ref());
        let is_idle = idle.is_some_and(|(idle, guest)| guest.activity.has_been_idle_for(idle));
        match timer {
            Timer::Deadline if has_expired => self.step(Input::DeadlinePassed).await,
            Timer::Idle if is_idle => self.step(Input::Idle).await,
            Timer::Deadline | Timer::Idle => self.restart_timers(false),
            Timer::Restart => {
                self.timers.restart = None;
                self.restart_if_due().await;
            }
            Timer::Record => self.record_status().await,
        }
    }
}
