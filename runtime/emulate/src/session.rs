//! The outer side of a running emulated host: streams, connections, signals and its end.

use std::fs::File;
use std::io;
use std::net::TcpListener;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use offshoot_emulate_init::{Control, Inflow, Job, STDERR, STDIN, STDOUT, Wire};
use offshoot_net::uplink;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::error::{Context, EmulateError};
use crate::qemu::Qemu;

const BOOT_LIMIT: Duration = Duration::from_secs(180);
/// How long the command gets to end after a signal. A daemon may have a snapshot to finish.
const COMMAND_GRACE: Duration = Duration::from_secs(5);
const DAEMON_GRACE: Duration = Duration::from_secs(120);
/// The date is sent again when it has leapt this far, and at the latest after this period.
const DATE_STEP: Duration = Duration::from_secs(1);
const DATE_PERIOD: Duration = Duration::from_secs(3600);
/// A shell's status for death by a signal is this and the signal's number.
const SIGNALLED: u8 = 128;

enum Event {
    Control(Control),
    Signal(i32),
    WireBroke,
}

pub fn catch_signals() -> Result<Signals, EmulateError> {
    // In the background of a terminal, reading stdin then fails and does not stop the process.
    // SAFETY: ignoring a signal runs no code of ours.
    unsafe { libc::signal(libc::SIGTTIN, libc::SIG_IGN) };
    Signals::new([SIGINT, SIGTERM, SIGHUP]).doing("catch signals")
}

/// The first signal goes to the command. A second, or one during the boot, ends the host at once.
pub fn run(
    mut qemu: Qemu,
    wire: File,
    mut job: Job,
    listener: Option<TcpListener>,
    mut signals: Signals,
    booted: &dyn Fn(),
) -> Result<u8, EmulateError> {
    let (wire, has_uplink) = (Wire::new(wire), job.uplink.is_some());
    let (sender, events) = mpsc::channel();
    let (controls, reader) = (sender.clone(), Arc::clone(&wire));
    thread::spawn(move || {
        while let Ok(control) = reader.next_control() {
            match control {
                Control::Dial(stream) if has_uplink => dial(reader.expect(stream)),
                control => drop(controls.send(Event::Control(control))),
            }
        }
        controls.send(Event::WireBroke)
    });
    thread::spawn(move || {
        signals.forever().try_for_each(|signal| sender.send(Event::Signal(signal)))
    });

    match events.recv_timeout(BOOT_LIMIT) {
        Ok(Event::Control(Control::Booted)) => booted(),
        Ok(Event::Signal(signal)) => return Ok(SIGNALLED + signal as u8),
        _ => return Err(qemu.failure("it did not boot")),
    }
    let (stdout, stderr) = (wire.expect(STDOUT), wire.expect(STDERR));
    let outputs = [
        thread::spawn(move || stdout.drain_to(io::stdout())),
        thread::spawn(move || stderr.drain_to(io::stderr())),
    ];
    let grace = if job.serves { DAEMON_GRACE } else { COMMAND_GRACE };
    job.since_epoch = crate::now();
    wire.send(Control::Job(Box::new(job)));
    let (feeder, clock) = (Arc::clone(&wire), Arc::clone(&wire));
    thread::spawn(move || keep_date(&clock));
    thread::spawn(move || match listener {
        Some(listener) => feeder.relay(&listener, STDERR + 1, Control::Connect),
        None => feeder.pour(STDIN, io::stdin()),
    });

    let mut event = events.recv().unwrap_or(Event::WireBroke);
    if let Event::Signal(signal) = event {
        // From another thread, since a host that hangs would block the write.
        thread::spawn(move || wire.send(Control::Signal(signal)));
        event = events.recv_timeout(grace).unwrap_or(event);
    }
    match event {
        Event::Control(Control::Ended(Ok(status))) => {
            drop(qemu);
            outputs.into_iter().for_each(|output| drop(output.join()));
            Ok(status)
        }
        Event::Control(Control::Ended(Err(reason))) => Err(qemu.failure(&reason)),
        Event::Signal(signal) => Ok(SIGNALLED + signal as u8),
        Event::Control(_) | Event::WireBroke => Err(qemu.failure("it stopped unexpectedly")),
    }
}

/// The emulated host's clock stands still while this machine sleeps, and drifts a little.
fn keep_date(wire: &Wire) {
    let (mut told, mut at) = (crate::now(), Instant::now());
    loop {
        thread::sleep(DATE_STEP);
        let (now, since) = (crate::now(), at.elapsed());
        if now.abs_diff(told + since) > DATE_STEP || since > DATE_PERIOD {
            (told, at) = (now, Instant::now());
            wire.send(Control::Date(now));
        }
    }
}

/// Lets the daemon inside use this machine's network, for its guests.
fn dial(inflow: Inflow) {
    inflow.join(UnixStream::pair().map(|(ours, theirs)| {
        thread::spawn(move || uplink::answer(&theirs));
        ours
    }));
}
