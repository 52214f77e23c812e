//! The layers that a guest stands on, and the first half of a capture. One capture runs at a time,
//! since each builds on the one before.
//!
//! ```text
//! Idle ──► Preparing ──Prepared──► Pausing ──the VMM's answer──► Writing ──Written──► Idle
//! ```
//!
//! The guest stands still only for a part of `Pausing`, unless the capture is for a suspend.

use std::collections::VecDeque;
use std::fs::File;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use offshoot_store::{Contents, Draft, Record, Stack, View};
use offshoot_vmm::client::{Twin, Vmm};
use offshoot_vmm::protocol::Captured;

use super::merge::{Merges, Merging};
use super::share::ShareTimer;
use super::write::CaptureReport;
use super::{Capture, LiveCapture};
use crate::guest::{InheritedFiles, Services, StartPoint};
use crate::model::{Error, Event, Result, Tag, lift, unix_seconds};
use crate::records::{GuestRecord, Profile};
use crate::support::{OwnedTask, Reply, Sender, blocking};

const PAUSE_LIMIT: Duration = Duration::from_secs(60);

pub struct CaptureRequest {
    /// The tag that it will be published under. Later BRANCHes name that as their parent.
    pub tag: Option<Tag>,
    /// Whether the guest stays stopped afterwards.
    pub holds_guest: bool,
    /// Comes when the pause is over.
    pub reply: Reply<Result<Capture>>,
}

/// What the tasks of a capture tell its source.
pub enum CaptureEvent {
    Prepared(Result<Box<PreparedPause>>),
    PauseOverdue,
    /// The contents with the new layer, or `None` if that could not be written.
    Written(Option<Contents>),
    /// A BRANCH or a fork has succeeded.
    Branched(Reply<()>),
    Merged(Merges),
    ShareDue,
}

/// The files for a pause.
pub struct PreparedPause {
    parent: View,
    layer: (Draft, File),
    next_disk: (Draft, File),
}

pub struct GuestLayers {
    services: Arc<Services>,
    report: Sender<CaptureEvent>,
    /// The RAM as of the last capture whose layer was written, or else the start.
    memory: Stack,
    /// Whether that was the last capture that the VMM was asked for.
    memory_is_last: bool,
    /// The RAM at the start. The twin can find the changes since then too.
    first_memory: Stack,
    /// The disk under the private one. It grows at every pause, whatever becomes of the capture.
    disk: Stack,
    private_disk: Draft,
    vcpus: u8,
    pub agent_protocol: u16,
    parent: Option<Tag>,
    step: Step,
    queue: VecDeque<CaptureRequest>,
    merging: Option<Merging>,
    /// Waits until no capture builds on the layers that it replaces.
    merged: Option<Merges>,
    share_timer: ShareTimer,
}

enum Step {
    Idle,
    /// The request is still the first in the queue.
    Preparing {
        _task: OwnedTask,
    },
    Pausing(Box<Pausing>),
    Writing {
        tag: Option<Tag>,
        holds_guest: bool,
    },
}

struct Pausing {
    /// `None` once the caller has been told that the VMM is stuck.
    request: Option<CaptureRequest>,
    twin: Twin,
    layer: Draft,
    next_disk: Draft,
    _deadline: OwnedTask,
}

impl GuestLayers {
    pub fn new(
        services: Arc<Services>,
        report: Sender<CaptureEvent>,
        StartPoint { contents, vcpus, agent_protocol }: StartPoint,
        private_disk: Draft,
        parent: Option<Tag>,
    ) -> Self {
        Self {
            services,
            report,
            first_memory: contents.memory.clone(),
            memory: contents.memory,
            memory_is_last: false,
            disk: contents.disk,
            private_disk,
            vcpus,
            agent_protocol,
            parent,
            step: Step::Idle,
            queue: VecDeque::new(),
            merging: None,
            merged: None,
            share_timer: ShareTimer::default(),
        }
    }

    /// Describes them for the next runtime. `pause` is one that is about to be asked for.
    pub fn describe(&self, pid: u32, socket: String, pause: Option<&PreparedPause>) -> GuestRecord {
        let next_disk = match &self.step {
            Step::Pausing(pausing) => Some(&pausing.next_disk),
            _ => pause.map(|pause| &pause.next_disk.0),
        };
        GuestRecord {
            pid,
            socket,
            vcpus: self.vcpus,
            agent_protocol: self.agent_protocol,
            parent: self.parent.clone(),
            memory: self.first_memory.describe(),
            disk: self.disk.describe(),
            private_disk: self.private_disk.id().clone(),
            next_disk: next_disk.map(|draft| draft.id().clone()),
        }
    }

    pub fn is_writing(&self) -> bool {
        matches!(self.step, Step::Writing { .. })
    }

    pub fn disk(&self) -> &Stack {
        &self.disk
    }

    pub fn enqueue(&mut self, request: CaptureRequest) {
        self.queue.push_back(request);
        if matches!(&self.step, Step::Pausing(pausing) if pausing.request.is_none()) {
            self.overdue();
        }
    }

    /// Takes a finished merge and starts the next capture, unless one is running.
    pub fn advance(&mut self, vmm: &Vmm) {
        if !matches!(self.step, Step::Idle) {
            return;
        }
        if let Some(Merges { memory, disk }) = self.merged.take() {
            self.merging = None;
            if let Some(memory) = memory.and_then(|merged| self.memory.with_merged(&merged)) {
                self.memory = memory;
                self.share_timer.layers_changed(&self.memory, &self.report);
            }
            if let Some(disk) = disk.and_then(|merged| self.disk.with_merged(&merged)) {
                self.rebase(vmm, disk);
            }
        }
        if !self.queue.is_empty() {
            self.prepare();
        } else if self.memory_is_last {
            self.share_timer.share_if_due(vmm, &self.memory);
        }
    }

    /// The layers of an adopted guest are verified when they are first opened, which takes long.
    fn prepare(&mut self) {
        if !self.memory.is_sound() {
            self.memory = self.first_memory.clone();
            self.memory_is_last = false;
        }
        let (services, report) = (Arc::clone(&self.services), Arc::clone(&self.report));
        let (memory, disk) = (self.memory.clone(), self.disk.clone());
        let prepared = blocking(move || {
            disk.view().map_err(lift)?;
            let (parent, draft) = (memory.view().map_err(lift)?, || services.store.draft());
            let (layer, next_disk) = (draft().map_err(lift)?, draft().map_err(lift)?);
            Ok(Box::new(PreparedPause { parent, layer, next_disk }))
        });
        let _task = OwnedTask::spawn(async move { report(CaptureEvent::Prepared(prepared.await)) });
        self.step = Step::Preparing { _task };
    }

    /// Whether the capture that is being prepared is to hold the guest. A suspend that has been given
    /// up would never release it.
    pub fn next_holds_guest(&self) -> bool {
        self.queue.front().is_some_and(|request| request.holds_guest && !request.reply.is_closed())
    }

    /// Asks the VMM for the pause, or fails the capture if that could not be prepared.
    pub fn pause(&mut self, vmm: &Vmm, prepared: Result<Box<PreparedPause>>) {
        self.step = Step::Idle;
        let Some(request) = self.queue.pop_front() else { return };
        let asked = prepared.and_then(|prepared| {
            let PreparedPause { parent, layer, next_disk } = *prepared;
            let is_last = std::mem::take(&mut self.memory_is_last);
            let twin =
                vmm.capture(&parent, is_last, layer.1, (next_disk.0.id().to_string(), next_disk.1));
            let twin =
                twin.map_err(|error| Error::Guest(format!("cannot ask for a pause: {error}")))?;
            Ok((twin, layer.0, next_disk.0))
        });
        let (twin, layer, next_disk) = match asked {
            Ok(asked) => asked,
            Err(error) => return drop(request.reply.send(Err(error))),
        };
        let report = Arc::clone(&self.report);
        let _deadline = OwnedTask::after(PAUSE_LIMIT, move || report(CaptureEvent::PauseOverdue));
        let request = Some(request);
        self.step = Step::Pausing(Box::new(Pausing { request, twin, layer, next_disk, _deadline }));
    }

    /// The VMM has not answered. It may yet, so the sandbox stays, and only the callers give up.
    pub fn overdue(&mut self) {
        if matches!(self.step, Step::Pausing(_)) {
            self.abandon(&Error::Guest(format!("the guest did not pause within {PAUSE_LIMIT:?}")));
        }
    }

    /// The pause is over. Whoever asked for the capture takes it from here.
    pub fn captured(
        &mut self,
        captured: Result<Captured, String>,
        profile: &Profile,
        open_files: InheritedFiles,
    ) {
        let Step::Pausing(pausing) = std::mem::replace(&mut self.step, Step::Idle) else { return };
        let Pausing { request, twin, layer, next_disk, .. } = *pausing;
        let captured = captured.map(|Captured { pause, machine, disk }| {
            if let Some(extents) = disk {
                let frozen = std::mem::replace(&mut self.private_disk, next_disk);
                self.disk.push(frozen.finish(extents));
            }
            (pause, machine)
        });
        let Some(CaptureRequest { tag, holds_guest, reply }) = request else { return };
        let (pause, machine) = match captured {
            Ok(captured) => captured,
            Err(why) => return drop(reply.send(Err(Error::Guest(why)))),
        };

        let is_image = self.parent.is_none();
        if !is_image && !holds_guest {
            self.services.events.announce(Event::Branched { id: profile.id.clone(), pause });
        }
        let record = Record {
            created_at_unix: unix_seconds(SystemTime::now()),
            vcpus: self.vcpus,
            agent_protocol: self.agent_protocol,
            parent: self.parent.clone(),
            branched_from: (!is_image).then(|| profile.id.to_string()),
            pause_us: Some(pause.as_micros() as u64),
            settings: profile.access.to_settings(),
            lineage: profile.lineage.captured().0,
            ..Record::default()
        };
        let (memory, disk) = (self.memory.clone(), self.disk.clone());
        let contents = Contents { memory, disk, machine: machine.into() };
        let report = CaptureReport::new(Arc::clone(&self.report));
        let live = LiveCapture { contents, twin, layer, open_files, report };
        self.step = Step::Writing { tag, holds_guest };
        let _ = reply.send(Ok(Capture::of_guest(record, live)));
    }

    /// The new layer is whole, and is part of these contents, or could not be written.
    pub fn written(&mut self, vmm: &Vmm, contents: Option<Contents>) {
        let Step::Writing { tag, holds_guest } = std::mem::replace(&mut self.step, Step::Idle)
        else {
            return;
        };
        let Some(Contents { memory, disk, .. }) = contents else { return };
        self.memory = memory;
        self.memory_is_last = true;
        self.parent = tag.or(self.parent.take());
        self.rebase(vmm, disk);
        // A suspend ends the guest, and does its own merging.
        if holds_guest {
            return;
        }
        self.share_timer.layers_changed(&self.memory, &self.report);
        if self.merging.is_none() {
            self.merging = Merging::start(&self.services, &self.memory, &self.disk, &self.report);
        }
    }

    pub fn share_due(&mut self, vmm: &Vmm) {
        self.share_timer.ring(&self.memory, &self.report);
        self.advance(vmm);
    }

    pub fn merged(&mut self, merges: Merges) {
        self.merged = Some(merges);
    }

    /// The VMM lets go of layers that were merged, and of its writable descriptor for one that is frozen.
    fn rebase(&mut self, vmm: &Vmm, disk: Stack) {
        if let Ok(view) = disk.view() {
            vmm.rebase(&view);
            self.disk = disk;
        }
    }

    /// Tells those who wait for a capture why there will be none.
    pub fn abandon(&mut self, error: &Error) {
        let pausing = match &mut self.step {
            Step::Pausing(pausing) => pausing.request.take(),
            _ => None,
        };
        for request in pausing.into_iter().chain(self.queue.drain(..)) {
            let _ = request.reply.send(Err(error.clone()));
        }
    }
}
