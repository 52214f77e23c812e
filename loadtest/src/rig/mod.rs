//! The measurements. Each clock starts before the first request, and every answer is checked.

mod branching;
mod diffing;
mod footprint;
mod linux;
mod native;
mod resting;
mod rollout;
mod spawning;
mod suspending;
mod transfers;
mod work;

use std::time::{Duration, Instant};

use anyhow::Result;
use clap::ValueEnum;

use crate::Options;
use crate::contender::Contender;
use crate::host::Host;
use crate::report::{Report, Rig, Take, millis};

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Part {
    /// One child
    One,
    /// One child through a gateway
    Gateway,
    /// A wake, against a spawn
    Wake,
    /// The start and the memory of a daemon that has very many suspended sandboxes
    Suspended,
    /// Many children, and their memory
    FanOut,
    /// The CPU of idle children
    Idle,
    /// Memory that a guest frees, and huge pages
    Memory,
    /// The time for each of very many children
    Scale,
    /// The time for each child on an aged daemon
    Cycles,
    /// The BRANCH pause, and what the source loses after it
    Pause,
    /// The pause of a large idle guest
    LargeGuest,
    /// The pause of a BRANCH that follows a large one
    LaterPause,
    /// A first fork, and a later one
    Fork,
    /// A source that is forked at each of many steps
    Rollout,
    /// Ten BRANCHes in a row
    Chain,
    /// CPU, disk and network work in a guest
    Work,
    /// Warm calls, and a spawn without a link
    Calls,
    /// Files and mounts, against TCP
    Transfers,
    /// A diff, in a small image and in a large one
    Diff,
    /// What a node of a cluster fetches of a BRANCH
    Copy,
}

pub fn parts(rig: Rig) -> &'static [Part] {
    use Part::*;
    match rig {
        Rig::Native => &[One, Gateway, Wake, FanOut, Pause, LaterPause, Scale, Cycles, Suspended],
        Rig::Linux => &[
            One, Wake, FanOut, Idle, Memory, Pause, LargeGuest, Fork, Rollout, Chain, Scale, Work,
            Calls, Transfers, Diff, Copy,
        ],
    }
}

pub fn measure(rig: Rig, host: &Host, options: &Options, report: &mut Report) -> Result<()> {
    report.begin(rig, host.is_emulated);
    eprintln!("Preparing the {rig} rig...");
    let wanted = parts(rig).iter().copied();
    let wanted = wanted.filter(|part| options.only.is_empty() || options.only.contains(part));
    let wanted = wanted.inspect(|part| eprintln!("Measuring {part:?}..."));
    match rig {
        Rig::Native => native::measure(host, options, wanted, report),
        Rig::Linux => linux::measure(host, options, wanted, report),
    }
}

impl Options {
    /// How often to take a figure that costs a `share`th of a slow one.
    fn rounds(&self, share: usize) -> usize {
        usize::from(self.repeats) * share
    }

    fn rest(&self) -> Duration {
        Duration::from_secs(self.rest_secs.into())
    }
}

/// The same measurement of each of them.
fn of_each<'a, const N: usize>(
    contenders: impl IntoIterator<Item = &'a dyn Contender>,
    take: &'a impl Fn(&dyn Contender) -> Result<[f64; N]>,
) -> impl Iterator<Item = Take<'a, N>> {
    let settled = move |one| take(one).and_then(|sample| one.settle().map(|()| sample));
    contenders.into_iter().map(move |one| Take::new(one.name(), move || settled(one)))
}

/// In milliseconds. What `work` gives is dropped off the clock.
fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(f64, T)> {
    let started = Instant::now();
    work().map(|made| (millis(started.elapsed()), made))
}
