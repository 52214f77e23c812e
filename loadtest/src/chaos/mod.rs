//! The chaos test: many clients act on the same sandboxes while faults strike.
//!
//! A run is a row of rounds. In each, the clients carry out their [`operation`]s side by side, and one
//! [`fault`] strikes among them. Every [`call`] is recorded, with when it began and ended. When the daemon
//! has recovered, the [`model`] looks for an order of those calls that explains every reply, and the
//! [`audit`] compares the daemon's lists and processes with the model. Now and then everything is
//! deleted, and the daemon must then hold what it held at the start: [`leaks`] checks that.
//!
//! The seed fixes the random draws. How the clients interleave, and where a fault lands, is up to the host.

mod audit;
mod call;
mod disk;
mod fault;
pub mod guest;
mod leaks;
mod model;
mod operation;
pub mod processes;
mod round;
mod tally;

use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::{Args, value_parser};
use fastrand::Rng;

use self::disk::Disk;
use self::fault::Fault;
use self::leaks::Holdings;
use self::operation::Kind;
use self::processes::Descendants;
use self::round::Rounds;
use crate::daemon::{Daemon, Setup};
use crate::host::Host;
use crate::report::{Report, Rig};
use crate::tiny::TinyGuest;

const CLIENTS: u32 = 8;
/// The most operations of one client in one round.
const LONGEST_TURN: u32 = 6;
/// How often a condition is looked at while it is waited for.
const POLL_PERIOD: Duration = Duration::from_millis(10);

#[derive(Args)]
pub struct Options {
    /// At least this many operations. With 64 or more, each kind of fault strikes
    #[arg(long, default_value_t = 1000)]
    operations: u32,
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Which guest the sandboxes run
    #[arg(long, default_value = "linux")]
    rig: Rig,
    /// Only these kinds of sandbox
    #[arg(long, value_delimiter = ',', default_value = "plain,workspace,e2b")]
    kinds: Vec<Kind>,
    /// How many seconds make a hang [default: 60, or 600 with Linux]
    #[arg(long, value_name = "SECONDS", value_parser = value_parser!(u64).range(1..))]
    hang_secs: Option<u64>,
}

pub fn run(host: &Host, options: &Options) -> Result<Report> {
    host.move_to_kvm(options.rig)?;
    // A build needs more user ids than the disk's namespace may have.
    if options.rig == Rig::Linux && !host.is_emulated {
        host.prepare_image()?;
    }
    let (disk, _descendants, tiny) = (Disk::mount()?, Descendants::adopt()?, TinyGuest::write()?);
    let usual_limit = if options.rig == Rig::Native && !host.is_emulated { 60 } else { 600 };
    let time_limit = Duration::from_secs(options.hang_secs.unwrap_or(usual_limit));
    let (log, lines) = mpsc::channel();
    let home = tempfile::tempdir_in(disk.path())?;
    let setup = Setup { home, log: Some(log), time_limit, flags: Vec::new(), namespace: None };
    let daemon = match options.rig {
        Rig::Native => Daemon::with_tiny_guest(host, &tiny, setup),
        Rig::Linux => Daemon::with_python(host, setup),
    };
    let daemon = daemon.inspect_err(|_| lines.try_iter().for_each(|line| eprintln!("{line}")))?;

    let mut rounds = Rounds::new(daemon, &disk, lines, options.rig, time_limit);
    play(&mut rounds, options).with_context(|| format!("seed {} failed", options.seed))?;

    let mut report = Report::default();
    report.begin(options.rig, host.is_emulated);
    rounds.tally.report(&mut report);
    Ok(report)
}

fn play(rounds: &mut Rounds<'_>, options: &Options) -> Result<()> {
    let mut rng = Rng::with_seed(options.seed);
    // A short run has short rounds, so that it has every fault.
    let turn = (options.operations / CLIENTS / Fault::ALL.len() as u32).clamp(1, LONGEST_TURN);
    rounds.clear()?;
    let at_first = Holdings::of(&rounds.daemon);

    while rounds.tally.operations < options.operations {
        eprintln!("Operation {} of {}...", rounds.tally.operations, options.operations);
        for fault in Fault::schedule(&mut rng) {
            if rounds.tally.operations >= options.operations {
                break;
            }
            rounds.calm(operation::missing(&rounds.model, &options.kinds))?;
            let plans = operation::plans(&rounds.model, &options.kinds, CLIENTS, turn, &mut rng);
            rounds.stormy(plans, fault, &mut rng)?;
        }
        rounds.clear()?;
        at_first.expect_again(&rounds.daemon, rounds.time_limit)?;
    }
    Ok(())
}

/// Waits for what the daemon does by itself. `obstacle` says what is not yet as it should be.
pub fn settle(limit: Duration, mut obstacle: impl FnMut() -> Result<Option<String>>) -> Result<()> {
    let began = Instant::now();
    while let Some(obstacle) = obstacle()? {
        ensure!(began.elapsed() < limit, "even after {limit:?}, {obstacle}");
        std::thread::sleep(POLL_PERIOD);
    }
    Ok(())
}
