//! The native rig: the host's own KVM, and a guest so small that only the host's work is left.

use std::fs;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use offshoot_agent::protocol::Warm;

use super::{Part, of_each, suspending, timed};
use crate::Options;
use crate::cluster::Gateway;
use crate::contender::firecracker::{FIRECRACKER, Firecracker, Guest};
use crate::contender::server::{OFFSHOOT, Server};
use crate::contender::{Branched, Child, Children, Contender, in_parallel};
use crate::daemon::{Daemon, HANG, MEMORY_MIB, Setup};
use crate::floor::{FLOOR, Job};
use crate::host::Host;
use crate::report::{Report, Take, in_turns, millis};
use crate::tiny::TinyGuest;

const LARGE: &str = "large";

pub fn measure(
    host: &Host,
    options: &Options,
    parts: impl Iterator<Item = Part>,
    report: &mut Report,
) -> Result<()> {
    let (tiny, threads, count) = (TinyGuest::write()?, options.threads.into(), options.n.into());
    let start = || Daemon::with_tiny_guest(host, &tiny, Setup::temporary()?);
    let daemon = start()?;
    let offshoot = Server::own(&daemon);
    let warm = Box::new(|| Warm { env: Vec::new(), interpreter: None, cwd: None, user: None });
    let guest = Guest { kernel: tiny.kernel(), linux: None, warm };
    let prepare = |program: &PathBuf| Firecracker::prepare(program, &guest, None, threads);
    let firecracker = options.firecracker.as_ref().map(prepare).transpose()?;
    let mut all: Vec<&dyn Contender> = vec![&offshoot];
    all.extend(firecracker.iter().map(|one| one as &dyn Contender));
    for contender in all.repeat(2) {
        running(contender, 1)?;
        contender.settle()?;
    }

    let floor = |job: Job| Take::new(FLOOR, move || Ok([millis(job.take()?)]));
    let spawns = |count, rounds| {
        let take = |contender: &dyn Contender| Ok([running(contender, count)?]);
        in_turns(rounds, of_each(all.clone(), &take).chain([floor(Job::Vms { count })]))
    };
    let per_child = |server: &Server, count| Ok([running(server, count)? / count as f64]);
    let (fresh_name, mut fresh_daemon) = (format!("{count}, fresh"), None);
    let mut fresh = || {
        let daemon = match &mut fresh_daemon {
            Some(daemon) => daemon,
            none => none.insert(start()?),
        };
        Daemon::restart(daemon)?;
        // The first child waits for the spawner to start, and for the layers to be verified.
        let server = Server::own(daemon);
        running(&server, 1)?;
        let time = per_child(&server, count)?;
        server.settle().map(|()| time)
    };

    for part in parts {
        match part {
            Part::One => {
                let [times] = spawns(1, options.rounds(67))?;
                let figure = report.compare("One child running", "ms", times);
                figure.at_most(0.25, FIRECRACKER).at_most(1.25, FLOOR);

                let setup = Setup::temporary()?.with("--pool-size", "0");
                let daemon = Daemon::with_tiny_guest(host, &tiny, setup)?;
                let poolless = Server::own(&daemon);
                running(&poolless, 1)?;
                let empty = Take::new(OFFSHOOT, || Ok([running(&poolless, 1)?]));
                let [times] = in_turns(options.rounds(67), [empty, floor(Job::Vms { count: 1 })])?;
                report.compare("The same with the pool empty", "ms", times).at_most(3.0, FLOOR);

                let takes = [("pool", &offshoot), ("no pool", &poolless)];
                let takes = takes.map(|(of, server)| server.take(of, move || rate(server, count)));
                let [rates] = in_turns(options.rounds(5), takes)?;
                report.compare(format!("{count} spawns, one after the other"), "/s", rates);
            }
            Part::Gateway => {
                let token = fs::read_to_string(daemon.home().join("token"))?;
                let gateway =
                    Gateway::start(host, token.trim(), &[daemon.client.url().into()], HANG)?;
                let through = Server::through(gateway.client_without_timeout());
                running(&through, 1)?;
                let takes = [("gateway", &through), ("direct", &offshoot)];
                let takes =
                    takes.map(|(of, server)| offshoot.take(of, move || Ok([running(server, 1)?])));
                let [times] = in_turns(options.rounds(67), takes)?;
                report
                    .compare("One child running, through a gateway", "ms", times)
                    .at_most(1.3, "direct");
            }
            Part::FanOut => {
                let [times] = spawns(count, options.rounds(5))?;
                let figure = report.compare(format!("{count} children running"), "ms", times);
                figure.at_most(0.5, FIRECRACKER).at_most(1.5, FLOOR);
            }
            Part::Pause => {
                let mib = 2 * usize::from(options.dirty_mib);
                let take = |contender: &dyn Contender| pause(contender, mib);
                let takes = of_each(all.clone(), &take).chain([floor(Job::Fork { mib })]);
                let [pauses] = in_turns(options.rounds(3), takes)?;
                let figure = report.compare(format!("BRANCH pause, {mib} MiB dirty"), "ms", pauses);
                figure.at_most(0.1, FIRECRACKER).at_most(1.5, FLOOR);
            }
            Part::LaterPause => {
                let mib = 4 * usize::from(options.written_mib);
                daemon.boot_tiny_guest(&tiny, mib as u32 + MEMORY_MIB / 4, LARGE)?;
                let large = offshoot.of(LARGE);
                let source = large.source()?;
                count_of(&*source, mib)?;
                source.branch()?;
                let mut evals = 1;
                let later = Take::new(OFFSHOOT, || later_pause(&*source, &mut evals));
                let [pauses] = in_turns(options.rounds(7), [later, floor(Job::Fork { mib })])?;
                let name = format!("Pause of a later BRANCH, 1 MiB changed of {mib}");
                report.compare(name, "ms", pauses).at_most(0.15, FLOOR);
                drop(source);
                offshoot.client.delete_snapshot(LARGE, &Default::default())?;
            }
            Part::Scale => {
                let many =
                    offshoot.take((10 * count).to_string(), || per_child(&offshoot, 10 * count));
                let [times] =
                    in_turns(options.rounds(2), [many, Take::new(&fresh_name, &mut fresh)])?;
                report
                    .compare("Time per child, by fan-out", "ms", times)
                    .at_most(1.25, &fresh_name);
                let bare = |count: usize| {
                    let job = Job::Vms { count };
                    Take::new(count.to_string(), move || Ok([millis(job.take()?) / count as f64]))
                };
                let [times] = in_turns(options.rounds(2), [10 * count, count].map(bare))?;
                report.compare("The floor's time per VM", "ms", times);
            }
            Part::Wake => {
                let ask = |child: &dyn Child, nth| child.expect("0", &format!("{nth:04}"));
                suspending::wake(&offshoot, options.rounds(67), ask, report)?;
            }
            Part::Suspended => suspending::many(start()?, 100 * count, options, report)?,
            _ => {
                in_parallel(threads, 0..options.cycles, |_| running(&offshoot, 1))?;
                let aged = offshoot.take(format!("{count}, aged"), || per_child(&offshoot, count));
                let [times] =
                    in_turns(options.rounds(5), [aged, Take::new(&fresh_name, &mut fresh)])?;
                let name = format!("Time per child after {} cycles", options.cycles);
                report.compare(name, "ms", times).at_most(1.25, &fresh_name);
            }
        }
    }
    Ok(())
}

/// The guest counts its evals, so a child that shared its RAM with another would give too much.
fn count_of(child: &dyn Child, mib: usize) -> Result<u32> {
    Ok(child.eval(&mib.to_string())?.parse()?)
}

fn running(contender: &dyn Contender, count: usize) -> Result<f64> {
    let (took, children) = timed(|| contender.spawn(count))?;
    for child in &children.0 {
        ensure!(count_of(&**child, 0)? == 1, "a child has seen another's eval");
    }
    Ok(took)
}

/// Spawns in a second, when each is asked for as soon as the last is there.
fn rate(server: &Server, count: usize) -> Result<[f64; 1]> {
    let (took, each) = timed(|| (0..count).map(|_| server.spawn(1)).collect::<Result<Vec<_>>>())?;
    let all = Children(each.into_iter().map(|mut one| one.0.remove(0)).collect());
    all.0.iter().try_for_each(|child| child.expect("0", "0001"))?;
    Ok([count as f64 / took * 1e3])
}

fn later_pause(source: &dyn Child, evals: &mut u32) -> Result<[f64; 1]> {
    *evals += 1;
    ensure!(count_of(source, 1)? == *evals, "the source did not go on");
    let Branched { pause, bytes } = source.branch()?;
    ensure!((1 << 20..2 << 20).contains(&bytes), "the diff has {bytes} bytes");
    Ok([millis(pause)])
}

fn pause(contender: &dyn Contender, mib: usize) -> Result<[f64; 1]> {
    let source = contender.source()?;
    count_of(&*source, mib)?;
    let branched = source.branch()?;
    ensure!(branched.bytes >= (mib as u64) << 20, "the diff has only {} bytes", branched.bytes);
    ensure!(count_of(&*source, 0)? == 2, "the source did not go on");
    Ok([millis(branched.pause)])
}
