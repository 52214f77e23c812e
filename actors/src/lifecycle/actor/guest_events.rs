//! Serving calls and captures, and hearing from the guest's VMM, link and captures.

use std::sync::Arc;
use std::time::SystemTime;

use offshoot_store::{Contents, Record};
use offshoot_vmm::protocol::Event;

use super::SandboxActor;
use crate::capture::{Capture, CaptureEvent, PreparedPause};
use crate::lifecycle::machine::Input;
use crate::lifecycle::{GuestMsg, Status, Waiter};
use crate::model::{Error, Result, unix_seconds};
use crate::records::Durability;
use crate::support::discard;

impl SandboxActor {
    pub(super) fn serve(&mut self, waiter: Waiter) {
        if let (Waiter::Call(..), Err(error)) = (&waiter, self.ensure_unfenced()) {
            return waiter.refuse(error);
        }
        match (waiter, &mut self.guest, &self.saved) {
            (Waiter::Call(kind, reply), Some(guest), _) => drop(reply.send(guest.connect(kind))),
            (Waiter::Capture(request), Some(guest), _) => guest.capture(request),
            (Waiter::Capture(request), None, Some(saved)) => {
                let created_at_unix = unix_seconds(SystemTime::now());
                let record = saved.published().record.clone();
                let record = Record { created_at_unix, description: None, ..record };
                let capture = Capture::of_suspended(record, saved.clone());
                // The count reaches the record with the next change. It is not worth a sync.
                self.count_branch();
                let _ = request.reply.send(Ok(capture));
            }
            (waiter, ..) => waiter.refuse(Error::SandboxNotFound(self.id())),
        }
    }

    fn count_branch(&self) {
        self.view.send_modify(|view| Arc::make_mut(&mut view.profile).branch_count += 1);
    }

    pub(super) async fn on_guest_message(&mut self, number: u64, message: GuestMsg) {
        if *self.machine.status() == Status::Left {
            return;
        }
        let Some(guest) = self.guest.as_mut().filter(|guest| guest.address.number == number) else {
            return self.on_late_message(number, message).await;
        };
        match message {
            GuestMsg::ReturnChannel(channel) => guest.keep_spare(channel),
            GuestMsg::Probe(reply) => drop(reply.send(guest.open_channel())),
            GuestMsg::RequestCapture(request) => guest.capture(request),
            GuestMsg::Trim => guest.vmm.trim(),
            GuestMsg::Vmm(Event::Stopped(reason)) => self.step(Input::GuestEnded(reason)).await,
            GuestMsg::Vmm(Event::Dialed(_) | Event::DiskListed(_)) => {}
            GuestMsg::Vmm(Event::WantsTap) => self.attach_link(),
            GuestMsg::Linked(link, tap) => {
                self.view.send_modify(|view| {
                    let error = tap.as_ref().err().cloned();
                    if let Some(error) = error.as_ref().filter(|_| view.network_error.is_none()) {
                        tracing::warn!(sandbox = %view.profile.id, "it has no network: {error}");
                    }
                    view.network_error = error;
                });
                guest.link_actor = Some(link);
                guest.vmm.plug(tap.ok());
            }
            GuestMsg::LinkEnded => guest.vmm.plug(None),
            GuestMsg::Vmm(Event::Captured(captured)) => {
                let profile = Arc::clone(&self.view.borrow().profile);
                guest.layers.captured(captured, &profile, guest.mounts.after_pause());
                self.advance_captures().await;
            }
            GuestMsg::Capture(CaptureEvent::Prepared(prepared)) => self.pause(prepared).await,
            GuestMsg::Capture(CaptureEvent::PauseOverdue) => guest.layers.overdue(),
            GuestMsg::Capture(CaptureEvent::Written(contents)) => {
                guest.layers.written(&guest.vmm, contents.clone());
                self.move_restart_point(contents);
                self.advance_captures().await;
            }
            GuestMsg::Capture(CaptureEvent::Merged(merges)) => {
                guest.layers.merged(merges);
                self.advance_captures().await;
            }
            GuestMsg::Capture(CaptureEvent::ShareDue) => guest.layers.share_due(&guest.vmm),
            GuestMsg::Capture(CaptureEvent::Branched(reply)) => {
                self.count_branch();
                let _ = reply.send(());
                self.record_status().await;
            }
        }
    }

    /// The record names the next disk file before the VMM hears of it, wherever this process dies.
    async fn pause(&mut self, mut prepared: Result<Box<PreparedPause>>) {
        if let (Ok(pause), Some(guest)) = (&prepared, &self.guest)
            && let Some(described) = guest.describe(Some(pause))
        {
            let mut draft = self.draft();
            draft.guest = Some(described);
            prepared = self.write_record(draft, Durability::Unsynced).await.and(prepared);
        }
        if let Some(guest) = &mut self.guest {
            guest.pause(prepared);
            guest.layers.advance(&guest.vmm);
        }
    }

    /// Goes on after the layers have changed.
    async fn advance_captures(&mut self) {
        if let Some(guest) = &mut self.guest {
            guest.layers.advance(&guest.vmm);
        }
        self.record_status().await;
    }

    fn move_restart_point(&mut self, contents: Option<Contents>) {
        if let Some((point, contents)) = self.restart_point.as_mut().zip(contents) {
            point.contents = contents;
        }
    }

    /// A capture may outlive its guest. The restart then goes on from it.
    async fn on_late_message(&mut self, number: u64, message: GuestMsg) {
        match message {
            GuestMsg::Capture(CaptureEvent::Written(contents))
                if self.unsettled_guest == Some(number) =>
            {
                self.unsettled_guest = None;
                self.move_restart_point(contents);
                self.record_status().await;
                self.restart_if_due().await;
            }
            GuestMsg::Capture(event) => discard(event).await,
            _ => {}
        }
    }
}
