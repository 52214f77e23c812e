//! What a wake takes, and what suspended sandboxes cost their daemon.

use anyhow::{Result, ensure};
use offshoot_api::types::Sandbox;
use serde_json::Value;

use super::{footprint, timed};
use crate::Options;
use crate::contender::server::{OFFSHOOT, Server};
use crate::contender::{Child, Contender, in_parallel};
use crate::daemon::{Daemon, HANG};
use crate::report::{Report, Series, in_turns};

/// How many of the suspended sandboxes are woken at the end, to see that they kept their memory.
const WOKEN: usize = 100;

/// `ask` checks a child's answer to its first question, or to its second.
pub fn wake(
    server: &Server,
    rounds: usize,
    ask: impl Fn(&dyn Child, u32) -> Result<()>,
    report: &mut Report,
) -> Result<()> {
    let answered =
        || server.spawn_one(Value::Null).and_then(|child| ask(&child, 1).map(|()| child));
    let wake = || {
        let child = answered()?;
        child.suspend()?;
        server.settle()?;
        Ok([timed(|| ask(&child, 2))?.0])
    };
    let spawn = || Ok([timed(answered)?.0]);
    let [times] = in_turns(rounds, [server.take("wake", wake), server.take("spawn", spawn)])?;
    report.compare("A suspended child, to its answer", "ms", times).at_most(1.25, "spawn");
    Ok(())
}

/// The daemon must be new, and have the tiny guest.
pub fn many(
    mut daemon: Daemon,
    count: usize,
    options: &Options,
    report: &mut Report,
) -> Result<()> {
    let (starts_without, restarted_without) = restarts(&mut daemon, 0, options)?;

    // What the first suspend loads is no cost of each.
    let server = Server::own(&daemon);
    daemon.client.kill(&suspend_one(&server)?)?;
    let without = Usage::of(&daemon)?;
    let ids = in_parallel(options.threads.into(), 0..count, |_| suspend_one(&server))?;
    let with = Usage::of(&daemon)?;

    let (starts_with, restarted_with) = restarts(&mut daemon, count, options)?;
    for id in ids.iter().step_by(count.div_ceil(WOKEN)) {
        let reply = daemon.client.eval(id, "0", HANG.as_secs())?;
        ensure!(reply.result.as_deref() == Some("0002"), "{id} woke, and gave {reply:?}");
    }

    let (some, none) = (format!("{count} suspended"), "none");
    let starts = vec![Series::new(&some, starts_with), Series::new(none, starts_without)];
    report.compare("A daemon's start, to its list", "ms", starts).amount_at_most(2000.0);
    for (when, with, without) in [
        ("as suspended", &with, &without),
        ("after a restart", &restarted_with, &restarted_without),
    ] {
        let each =
            Series::new(OFFSHOOT, vec![(with.resident_kib - without.resident_kib) / count as f64]);
        report
            .compare(format!("Its memory for each, {when}"), "KiB", vec![each])
            .amount_at_most(10.0);
    }
    let most = with.descriptors.max(restarted_with.descriptors);
    let descriptors =
        vec![Series::new(&some, vec![most]), Series::new(none, vec![without.descriptors])];
    report.compare("Its open descriptors", "", descriptors);
    Ok(())
}

struct Usage {
    resident_kib: f64,
    descriptors: f64,
}

impl Usage {
    fn of(daemon: &Daemon) -> Result<Self> {
        Ok(Self {
            resident_kib: footprint::resident_kib(daemon.pid())?,
            descriptors: footprint::open_descriptors(daemon.pid())?,
        })
    }
}

fn suspend_one(server: &Server) -> Result<String> {
    let child = server.spawn_one(Value::Null)?;
    child.expect("0", "0001")?;
    child.suspend()?;
    Ok(child.keep())
}

/// Returns the time of each start until its whole list has come, and the last daemon's usage then.
fn restarts(daemon: &mut Daemon, count: usize, options: &Options) -> Result<(Vec<f64>, Usage)> {
    let mut times = Vec::new();
    for _ in 0..options.rounds(2) {
        daemon.stop()?;
        let (took, (_, list)) = timed(|| {
            daemon.replace()?;
            Ok(daemon.client.send("GET", "/v1/sandboxes", "application/json", &[])?)
        })?;
        let list: Vec<Sandbox> = serde_json::from_slice(&list)?;
        let suspended = list.iter().filter(|sandbox| sandbox.status == "suspended").count();
        ensure!(suspended == count, "{suspended} of {count} sandboxes are listed as suspended");
        times.push(took);
    }
    Ok((times, Usage::of(daemon)?))
}
