//! The main thread of a VMM process: it starts the machine, then serves its devices and its owner.

use std::fs::File;
use std::io;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use event_manager::{EventManager, EventOps, EventSet, Events, MutEventSubscriber, SubscriberOps};
use offshoot_store::Frozen;
use serde::Serialize;
use vmm_sys_util::timerfd::TimerFd;

use crate::devices::virtio::Progress;
use crate::devices::virtio::net::Net;
use crate::error::{Context, Result};
use crate::fence::{self, Fence};
use crate::host::Host;
use crate::limits::Governor;
use crate::machine::Machine;
use crate::owner::{Heard, Owner};
use crate::protocol::{Capture, Captured, Event, Freeze, Request, Started};
use crate::setup::{self, Running};
use crate::twin::Job;
use crate::wire::{self, Attached, Received};

/// How often a write that found the host's disk full is tried again.
const FULL_DISK_PERIOD: Duration = Duration::from_millis(200);
/// How long the guest runs between two steps of sharing its RAM.
const SHARING_PERIOD: Duration = Duration::from_millis(5);

const CONTROL: u32 = 0;
const STOPPED: u32 = 1;
const BLOCK: u32 = 2;
const VSOCK: u32 = 3;
const NET: u32 = 4;
const TICK: u32 = 5;
const BALLOON: u32 = 6;
const SHARE: u32 = 7;
const FENCE: u32 = 8;

/// Runs one guest. The process ends with the guest, or with an owner that it is not to outlast.
pub fn run(host: &'static Host, control: UnixStream) -> ! {
    match setup::start(host, &control) {
        Ok((Running { machine, owner, governor, fence }, started)) => {
            if send(&control, &Ok::<_, String>(started)).is_ok() {
                drop(control);
                let _ = serve(Monitor {
                    machine,
                    owner,
                    governor,
                    fence,
                    is_held_by_owner: false,
                    full_disk: Alarm::default(),
                    next_share: Alarm::default(),
                    next_look: Alarm::default(),
                });
            }
        }
        Err(error) => drop(send(&control, &Err::<Started, _>(error.to_string()))),
    }
    exit()
}

fn exit() -> ! {
    // SAFETY: ends the process without running destructors under the feet of the vCPU threads.
    unsafe { libc::_exit(0) }
}

fn send(control: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    wire::send(control, message, &Attached::default())
}

fn serve(monitor: Monitor) -> event_manager::Result<()> {
    let mut events = EventManager::new()?;
    events.add_subscriber(monitor);
    loop {
        events.run()?;
    }
}

struct Monitor {
    machine: Machine,
    owner: Owner,
    governor: Governor,
    fence: Option<Fence>,
    is_held_by_owner: bool,
    full_disk: Alarm,
    next_share: Alarm,
    next_look: Alarm,
}

impl Monitor {
    fn on(&mut self, token: u32, ops: &mut EventOps) -> Result<()> {
        let devices = self.machine.devices();
        match token {
            CONTROL => match self.owner.listen(CONTROL, ops).doing("hear the owner")? {
                Heard::Request(request, fds) => self.obey(request, fds, ops),
                Heard::Adopted => {
                    // Its last owner may have died in the middle of a suspend.
                    self.hold(false)?;
                    self.change_tap(ops, Net::unplug).and_then(|()| self.serve_net(ops))
                }
                Heard::Nothing => Ok(()),
            }
            .doing("carry out a request"),
            BLOCK => match devices.block.work() {
                Progress::Stalled => self.full_disk.set(FULL_DISK_PERIOD, BLOCK, ops),
                _ => self.governor.check_disk(&self.machine),
            },
            VSOCK => {
                devices.vsock.work();
                if let Some(port) = devices.vsock.with(|vsock| vsock.take_first_dial()) {
                    self.owner.tell(&Event::Dialed(port));
                }
                Ok(())
            }
            NET => self.serve_net(ops).doing("serve the network device"),
            BALLOON => {
                self.machine.serve_balloon();
                Ok(())
            }
            SHARE => {
                self.share(ops);
                Ok(())
            }
            FENCE => self.look_at_fence(ops),
            TICK => self.governor.tick(&self.machine),
            _ => self.stop(self.machine.stop_reason().unwrap_or_default()),
        }
    }

    /// The guest runs only if neither its owner nor its fence holds it.
    fn hold(&mut self, by_owner: bool) -> Result<()> {
        self.is_held_by_owner = by_owner;
        self.machine.set_held(by_owner || self.fence.as_ref().is_some_and(Fence::has_passed))
    }

    fn look_at_fence(&mut self, ops: &mut EventOps) -> Result<()> {
        self.hold(self.is_held_by_owner)?;
        self.next_look.set(fence::PERIOD, FENCE, ops)
    }

    fn serve_net(&self, ops: &mut EventOps) -> io::Result<()> {
        let net = &self.machine.devices().net;
        net.work();
        if net.with(|net| net.wants_tap()) {
            self.change_tap(ops, Net::tap_requested)?;
            self.owner.tell(&Event::WantsTap);
        }
        Ok(())
    }

    fn change_tap(&self, ops: &mut EventOps, change: impl FnOnce(&mut Net)) -> io::Result<()> {
        // Edges, since a TAP stays readable while the guest has no room for its frames.
        let edges = EventSet::IN | EventSet::EDGE_TRIGGERED;
        let events = |net: &Net| net.tap().map(|tap| Events::with_data(tap, NET, edges));
        let changed = self.machine.devices().net.with(|net| {
            events(net).map_or(Ok(()), |old| ops.remove(old))?;
            change(net);
            events(net).map_or(Ok(()), |new| ops.add(new))
        });
        changed.map_err(io::Error::other)
    }

    fn obey(&mut self, request: Request, mut fds: Received, ops: &mut EventOps) -> io::Result<()> {
        let devices = self.machine.devices();
        match request {
            Request::Connect { port, stream } => {
                // Without a descriptor to spare, the caller sees its stream close.
                if let Ok(stream) = fds.take(stream) {
                    devices.vsock.with(|vsock| vsock.connect(port, stream));
                }
            }
            Request::Capture(request) => self.capture(request, fds, false),
            Request::CaptureSinceLast(request) => self.capture(request, fds, true),
            Request::Share { layers, usable } => {
                // The guest is none the worse if this fails.
                if let Ok(layers) = fds.view(layers) {
                    self.machine.start_sharing(layers, &usable);
                    self.share(ops);
                }
            }
            Request::Plug(tap) => {
                self.change_tap(ops, |net| net.plug(tap.and_then(|tap| fds.take(tap).ok())))?;
                self.serve_net(ops)?;
            }
            Request::Hold => self.hold(true).map_err(io::Error::other)?,
            Request::Release => self.hold(false).map_err(io::Error::other)?,
            Request::ListDisk => {
                let extents = devices.block.with(|block| block.disk().extents());
                self.owner.tell(&Event::DiskListed(extents));
            }
            Request::Quit => exit(),
            // The guest is none the worse if this fails.
            Request::Trim => {
                let _ = self.machine.trim();
                // SAFETY: this only gives back what the allocator has free.
                unsafe { libc::malloc_trim(0) };
            }
            Request::Rebase(view) => {
                let view = fds.view(view)?;
                devices.block.with(|block| block.disk().rebase(view));
            }
        }
        Ok(())
    }

    fn capture(&mut self, request: Capture, mut fds: Received, since_last: bool) {
        let Capture { parent, layer, report, next_disk: (name, next_disk) } = request;
        let capture = || {
            let (parent, layer) = (fds.view(parent)?, fds.take(layer)?);
            let job = Job { parent, layer, report: fds.take(report)? };
            self.save(&job, fds.take(next_disk)?, since_last).map_err(io::Error::other)
        };
        let captured = capture().map_err(|error: io::Error| error.to_string());
        if let Ok(Captured { disk: Some(extents), .. }) = &captured {
            self.owner.last_freeze = Some(Freeze { next_disk: name, extents: extents.clone() });
        }
        self.owner.tell(&Event::Captured(captured));
    }

    /// Devices work only on this thread, and finish each request in one go. So none is half done
    /// here, and the disk is still as it was in the pause when it is frozen after the resume.
    fn save(&mut self, job: &Job, next_disk: File, since_last: bool) -> Result<Captured> {
        let (machine, pause) = self
            .machine
            .capture(since_last, |changed| job.fork(&changed).doing("fork the twin"))?;
        let disk = match self.machine.devices().block.with(|block| block.disk().freeze(next_disk)) {
            Frozen::Layer(extents) => Some(extents),
            Frozen::Nothing => None,
        };
        Ok(Captured { pause, machine, disk })
    }

    fn share(&mut self, ops: &mut EventOps) {
        if self.machine.share() {
            let _ = self.next_share.set(SHARING_PERIOD, SHARE, ops);
        }
    }

    fn stop(&self, reason: String) -> ! {
        self.owner.tell(&Event::Stopped(reason));
        exit()
    }
}

impl MutEventSubscriber for Monitor {
    fn init(&mut self, ops: &mut EventOps) {
        let devices = self.machine.devices();
        let watched = [
            Events::with_data(self.machine.stop_event(), STOPPED, EventSet::IN),
            Events::with_data(devices.block.doorbell(), BLOCK, EventSet::IN),
            Events::with_data(devices.vsock.doorbell(), VSOCK, EventSet::IN),
            Events::with_data(devices.net.doorbell(), NET, EventSet::IN),
            Events::with_data(devices.balloon.doorbell(), BALLOON, EventSet::IN),
            devices.vsock.with(|vsock| Events::with_data(vsock.streams(), VSOCK, EventSet::IN)),
        ];
        let tick = self.governor.timer().map(|timer| Events::with_data(timer, TICK, EventSet::IN));
        let mut watched = watched.into_iter().chain(self.owner.events(CONTROL)).chain(tick);
        if let Err(error) = watched.try_for_each(|events| ops.add(events)) {
            self.stop(format!("cannot watch for events: {error}"));
        }
        if self.fence.is_some()
            && let Err(error) = self.look_at_fence(ops)
        {
            self.stop(error.to_string());
        }
    }

    fn process(&mut self, events: Events, ops: &mut EventOps) {
        if let Err(error) = self.on(events.data(), ops) {
            self.stop(error.to_string());
        }
    }
}

/// A timer that is made when it is first set.
#[derive(Default)]
struct Alarm(Option<TimerFd>);

impl Alarm {
    fn set(&mut self, wait: Duration, token: u32, ops: &mut EventOps) -> Result<()> {
        let timer = match &mut self.0 {
            Some(timer) => timer,
            None => {
                let timer = TimerFd::new().doing("create a timer")?;
                let expiry = EventSet::IN | EventSet::EDGE_TRIGGERED;
                ops.add(Events::with_data(&timer, token, expiry)).doing("watch a timer")?;
                self.0.insert(timer)
            }
        };
        timer.reset(wait, None).doing("set a timer")
    }
}
