//! The sandbox's half of a BRANCH. One runs at a time, since each builds on the one before.
//!
//! ```text
//! Idle ──Branch──► Pausing ──Captured──► Writing ──Settled──► Idle
//! ```
//!
//! The guest stands still only for a part of `Pausing`, and serves calls in every step.

mod adoption;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use offshoot_agent::frame;
use offshoot_store::{Contents, Draft, Record, Stack};
use offshoot_vmm::client::{Twin, Vmm};
use offshoot_vmm::protocol::Captured;

use super::entry::GuestEntry;
use super::guest::{GuestMsg, GuestRef, Setting};
use super::merge::{Merges, Merging};
use super::mounts::Mounts;
use crate::error::{Result, lift};
use crate::ledger::Filed;
use crate::mail::{OwnedTask, blocking, unix_seconds};

use crate::snapshot::{Capture, Reservation};
use crate::{Error, Event, Tag};

const PAUSE_LIMIT: Duration = Duration::from_secs(60);

/// What a guest stands on, and where its BRANCH has got to.
pub struct Lineage {
    /// The RAM as of the last BRANCH whose layer was written, or else the start.
    memory: Stack,
    /// The RAM at the start. The twin can find the changes since then too.
    first_memory: Stack,
    /// The disk under the private one. It grows at every pause, whatever becomes of the BRANCH.
    disk: Stack,
    private_disk: Draft,
    vcpus: u8,
    parent: Option<Tag>,
    step: Step,
    queue: VecDeque<Reservation>,
    merging: Option<Merging>,
    /// Waits until no BRANCH builds on the layers that it replaces.
    merged: Option<Merges>,
}

/// The guest that is branched.
pub struct Source<'a> {
    pub address: &'a GuestRef,
    pub vmm: &'a Vmm,
    pub socket: &'a Option<Filed>,
    pub mounts: &'a Mounts,
    pub setting: &'a Setting,
}

enum Step {
    Idle,
    Pausing(Box<Pausing>),
    /// With the tag that is being written.
    Writing(Option<Tag>),
}

struct Pausing {
    /// `None` once the caller has been told that the VMM is stuck.
    reservation: Option<Reservation>,
    twin: Twin,
    layer: Draft,
    next_disk: Draft,
    _deadline: OwnedTask,
}

/// Tells the source how its BRANCH goes on. Dropping it before the layer is whole reports a failure.
pub struct Settlement {
    source: GuestRef,
    settled: bool,
}

impl Settlement {
    pub fn build_on(&mut self, contents: Contents) {
        self.settled = true;
        self.source.tell(GuestMsg::Settled(Some(contents)));
    }

    pub async fn succeed(self) {
        let (reply, counted) = tokio::sync::oneshot::channel();
        self.source.tell(GuestMsg::Branched(reply));
        let _ = counted.await;
    }
}

impl Drop for Settlement {
    fn drop(&mut self) {
        if !self.settled {
            self.source.tell(GuestMsg::Settled(None));
        }
    }
}

impl Lineage {
    pub fn new(
        memory: Stack,
        disk: Stack,
        private_disk: Draft,
        vcpus: u8,
        parent: Option<Tag>,
    ) -> Self {
        let (first_memory, step, queue) = (memory.clone(), Step::Idle, VecDeque::new());
        Self {
            memory,
            first_memory,
            disk,
            private_disk,
            vcpus,
            parent,
            step,
            queue,
            merging: None,
            merged: None,
        }
    }

    pub fn is_writing(&self) -> bool {
        matches!(self.step, Step::Writing(_))
    }

    pub fn disk(&self) -> &Stack {
        &self.disk
    }

    pub fn enqueue(&mut self, reservation: Reservation) {
        self.queue.push_back(reservation);
        if matches!(&self.step, Step::Pausing(pausing) if pausing.reservation.is_none()) {
            self.overdue();
        }
    }

    /// Starts the next BRANCH, unless one is running.
    pub async fn advance(&mut self, source: &Source<'_>) {
        if let Some(Merges { memory, disk }) =
            self.merged.take_if(|_| matches!(self.step, Step::Idle))
        {
            self.merging = None;
            if let Some(memory) = memory.and_then(|merged| self.memory.with_merged(&merged)) {
                self.memory = memory;
            }
            if let Some(disk) = disk.and_then(|merged| self.disk.with_merged(&merged)) {
                self.rebase(source.vmm, disk);
            }
        }
        while matches!(self.step, Step::Idle)
            && let Some(reservation) = self.queue.pop_front()
        {
            if !self.memory.is_sound() {
                self.memory = self.first_memory.clone();
            }
            match self.ask_for_pause(source).await {
                Ok((twin, layer, next_disk)) => {
                    let myself = source.address.clone();
                    let _deadline = OwnedTask::spawn(async move {
                        tokio::time::sleep(PAUSE_LIMIT).await;
                        myself.tell(GuestMsg::PauseOverdue);
                    });
                    let reservation = Some(reservation);
                    self.step = Step::Pausing(Box::new(Pausing {
                        reservation,
                        twin,
                        layer,
                        next_disk,
                        _deadline,
                    }));
                }
                Err(error) => reservation.abandon(error),
            }
        }
    }

    async fn ask_for_pause(&self, source: &Source<'_>) -> Result<(Twin, Draft, Draft)> {
        let services = Arc::clone(&source.setting.nursery.services);
        let (memory, disk) = (self.memory.clone(), self.disk.clone());
        let (parent, layer, next_disk) = blocking(move || {
            // The layers of an adopted guest are verified when they are first opened, which takes long.
            disk.view().map_err(lift)?;
            let draft = || services.store.draft().map_err(lift);
            Ok((memory.view().map_err(lift)?, draft()?, draft()?))
        })
        .await?;
        let next = next_disk.0.id().clone();
        if let Some(socket) = source.socket {
            let guest =
                GuestEntry { next_disk: Some(next.clone()), ..self.describe(source.vmm, socket) };
            source.setting.write_entry(Some(guest)).await?;
        }
        source.mounts.before_pause();
        let twin = source.vmm.capture(&parent, layer.1, (next.to_string(), next_disk.1));
        let twin =
            twin.map_err(|error| Error::Guest(format!("cannot ask for a pause: {error}")))?;
        Ok((twin, layer.0, next_disk.0))
    }

    /// The VMM has not answered. It may yet, so the sandbox stays, and only the callers give up.
    pub fn overdue(&mut self) {
        if let Step::Pausing(pausing) = &mut self.step {
            let error = Error::Guest(format!("the guest did not pause within {PAUSE_LIMIT:?}"));
            let waiting = pausing.reservation.take().into_iter().chain(self.queue.drain(..));
            waiting.for_each(|reservation| reservation.abandon(error.clone()));
        }
    }

    /// The pause is over. The snapshot's actor takes the BRANCH from here.
    pub fn captured(&mut self, source: &Source<'_>, captured: Result<Captured, String>) {
        let (info, open_files) =
            (&source.setting.standing.borrow().info, source.mounts.after_pause());
        let Step::Pausing(pausing) = std::mem::replace(&mut self.step, Step::Idle) else { return };
        let Pausing { reservation, twin, layer, next_disk, .. } = *pausing;
        let captured = captured.map(|Captured { pause, machine, disk }| {
            if let Some(extents) = disk {
                self.disk
                    .push(std::mem::replace(&mut self.private_disk, next_disk).finish(extents));
            }
            (pause, machine)
        });
        let Some(reservation) = reservation else { return };
        let (pause, machine) = match captured {
            Ok(captured) => captured,
            Err(why) => return reservation.abandon(Error::Guest(why)),
        };

        if self.parent.is_some() {
            source.setting.announce(Event::Branched { id: info.id.clone(), pause });
        }
        let chained = reservation.chained;
        let record = Record {
            created_at_unix: unix_seconds(SystemTime::now()),
            vcpus: self.vcpus,
            agent_protocol: frame::VERSION,
            parent: if chained { Some(info.snapshot_tag.clone()) } else { self.parent.clone() },
            chained,
            branched_from: self.parent.is_some().then(|| info.id.to_string()),
            pause_us: Some(pause.as_micros() as u64),
            settings: source.setting.grant.access.to_settings(),
            ..Record::default()
        };
        let contents = Contents {
            memory: self.memory.clone(),
            disk: self.disk.clone(),
            machine: machine.into(),
        };
        self.step = Step::Writing(reservation.tag.clone());
        reservation.fill(Capture {
            record,
            contents,
            twin,
            layer,
            source: Settlement { source: source.address.clone(), settled: false },
            open_files,
            turn: None,
        });
    }

    /// The new layer is whole, and is part of these contents, or could not be written.
    pub fn settled(&mut self, source: &Source<'_>, contents: Option<Contents>) {
        let Step::Writing(tag) = std::mem::replace(&mut self.step, Step::Idle) else { return };
        let Some(Contents { memory, disk, .. }) = contents else { return };
        self.memory = memory;
        self.parent = tag.or(self.parent.take());
        self.rebase(source.vmm, disk);
        let services = &source.setting.nursery.services;
        self.merging = self
            .merging
            .take()
            .or_else(|| Merging::start(services, &self.memory, &self.disk, source.address));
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

    /// Tells those who wait for a BRANCH why there will be none.
    pub fn abandon(&mut self, error: &Error) {
        let pausing = match &mut self.step {
            Step::Pausing(pausing) => pausing.reservation.take(),
            _ => None,
        };
        pausing
            .into_iter()
            .chain(self.queue.drain(..))
            .for_each(|waiting| waiting.abandon(error.clone()));
    }
}
