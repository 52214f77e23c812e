//! Seeded operations, of which some are overlapped by a fault, checked against a model.
//!
//! The seed fixes the random draws. Where in an operation a fault lands is up to the host.

mod leaks;
mod model;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use offshoot_api::client::Client;
use rustix::process::{Pid, Signal, kill_process};

use self::leaks::Holdings;
use self::model::Model;
use crate::daemon::{Daemon, HANG};
use crate::report::Report;

const FAULT_EVERY: u32 = 6;
const LOOK: Duration = Duration::from_millis(20);

#[derive(Debug)]
enum Fault {
    Vmm { id: String, pid: u32 },
    Actor(u32),
    Daemon(Signal),
}

impl Fault {
    /// The kinds take turns, so that a short run has each.
    fn pick(turn: u32, target: Option<&str>, rng: &mut Rng, client: &Client) -> Result<Self> {
        let mut sandboxes = client.sandboxes()?;
        sandboxes.retain(|sandbox| target.is_none_or(|id| id == sandbox.id));
        let vmm = rng
            .choice(sandboxes)
            .and_then(|sandbox| Some(Self::Vmm { pid: sandbox.pid?, id: sandbox.id }));
        Ok(match (turn % 6, vmm) {
            (0 | 3, Some(vmm)) => vmm,
            (1, _) => Self::Daemon(Signal::KILL),
            (4, _) => Self::Daemon(if rng.bool() { Signal::TERM } else { Signal::KILL }),
            _ => Self::Actor(rng.u32(..)),
        })
    }

    fn strike(&self, daemon: &Daemon) -> Result<()> {
        match self {
            // The operation may have ended it already.
            Self::Vmm { pid, .. } => {
                _ = Pid::from_raw(*pid as i32).map(|pid| kill_process(pid, Signal::KILL))
            }
            Self::Daemon(signal) => kill_process(daemon.pid(), *signal)?,
            Self::Actor(pick) => {
                let (status, _) = daemon.client.send("POST", &format!("/chaos/{pick}"), "", &[])?;
                ensure!(status == 200, "the daemon crashes no actor");
            }
        }
        Ok(())
    }

    fn name(&self) -> &'static str {
        match self {
            Self::Vmm { .. } => "VMMs killed",
            Self::Actor(_) => "Actors crashed",
            Self::Daemon(_) => "Daemons killed",
        }
    }
}

pub fn run(daemon: &mut Daemon, operations: u32, seed: u64, report: &mut Report) -> Result<()> {
    let (mut rng, mut model) = (Rng::with_seed(seed), Model::new());
    let baseline = Holdings::at_rest(daemon)?;
    let (mut faults, mut longest) = (BTreeMap::<_, u32>::new(), Duration::ZERO);
    // How long each kind of operation last took, which is the span in which its fault lands.
    let mut spans = BTreeMap::new();
    for number in 0..operations {
        if number % 100 == 0 {
            eprintln!("Operation {number} of {operations}...");
        }
        let operation = model.pick(&mut rng, number);
        let faulty = number % FAULT_EVERY == FAULT_EVERY - 1;
        let fault = faulty
            .then(|| {
                Fault::pick(number / FAULT_EVERY, operation.sandbox(), &mut rng, &daemon.client)
            })
            .transpose()?;
        let span: &mut Duration = spans.entry(operation.name()).or_default();
        let (delay, began) = (span.mul_f64(rng.f64()), Instant::now());
        let (done, struck) = std::thread::scope(|scope| {
            let strike = |fault| {
                let daemon = &*daemon;
                scope.spawn(move || {
                    std::thread::sleep(delay);
                    Fault::strike(fault, daemon)
                })
            };
            let striker = fault.as_ref().map(strike);
            let done = model.carry_out(&operation, &daemon.client);
            (done, striker.map(|striker| striker.join().expect("a fault does not panic")))
        });
        let (took, context) = (began.elapsed(), || {
            format!("operation {number} of seed {seed}, {operation:?}, with {fault:?}")
        });
        longest = longest.max(took);
        ensure!(took < HANG, "{} hung", context());
        struck.transpose()?;
        let Some(fault) = &fault else {
            *span = took;
            done.with_context(context)?;
            continue;
        };
        // A fault may cost a call its answer, but may not make it a wrong one.
        done.or_else(|error| {
            if error.is::<offshoot_api::client::ClientError>() { Ok(()) } else { Err(error) }
        })
        .with_context(context)?;
        if matches!(fault, Fault::Daemon(_)) {
            daemon.replace()?;
        }
        model.reconcile(fault, &daemon.client).with_context(context)?;
        *faults.entry(fault.name()).or_default() += 1;
    }
    model.check_and_clear(&daemon.client)?;
    baseline.expect_again(daemon)?;

    report.add("Operations", operations.into(), "");
    faults.into_iter().for_each(|(name, count)| report.add(name, count.into(), ""));
    report.add("Snapshots acknowledged", model.acknowledged.into(), "");
    report.time("Longest operation", longest);
    Ok(())
}

/// Waits for what the daemon does by itself.
fn settled<T>(what: &str, mut look: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let began = Instant::now();
    loop {
        if let Some(found) = look()? {
            return Ok(found);
        }
        ensure!(began.elapsed() < HANG / 5, "still waiting until {what}");
        std::thread::sleep(LOOK);
    }
}
