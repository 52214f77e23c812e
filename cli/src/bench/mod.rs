//! `bench`: the main figures, for this daemon and one of its snapshots.

mod rollout;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use offshoot::Config;
use offshoot_api::client::Client;
use offshoot_api::types::{
    Accel, BranchRequest, ExecRequest, Sandbox, SpawnRequest, default_timeout_secs,
};
use serde_json::json;

use crate::args::Bench;
use crate::connect::Daemon;
use crate::interrupt::OnInterrupt;
use crate::print::{Printer, table, time};
use crate::quickstart;

const LABEL: &str = "bench";
const CLIENT_THREADS: usize = 4;

/// One run. Its sandboxes carry its name as a label, and the tags of its BRANCHes start with it.
#[derive(Clone)]
struct Run {
    client: Client,
    name: String,
    tag: String,
    has_interpreter: bool,
}

pub fn run(config: &Config, daemon: &Daemon, args: Bench, out: Printer) -> Result<()> {
    let client = daemon.connect()?;
    let tag = match args.tag {
        Some(tag) => tag.to_string(),
        None => quickstart::python_snapshot(config, &client, out)?.into(),
    };
    let mut run = Run {
        client,
        name: format!("{LABEL}-{}", std::process::id()),
        tag,
        has_interpreter: false,
    };
    let interrupted = run.clone();
    let _tidy = OnInterrupt::new(move || drop(interrupted.clean_up()));
    let figures = run.measure(args.n.into(), args.repeats.into()).and_then(|mut figures| {
        figures.extend(run.rollout(args.steps, args.written_mib)?);
        Ok(figures)
    });
    let cleaned = run.clean_up();
    let (figures, accel) = (figures?, run.client.version()?.accel);
    cleaned?;

    let micros = |(name, times): &(String, Vec<Duration>)| json!({ "name": name, "median_us": median(times).as_micros(), "slowest_us": slowest(times).as_micros() });
    let all = json!({ "accel": accel, "tag": run.tag, "figures": Vec::from_iter(figures.iter().map(micros)) });
    out.result(&all, || {
        let row = |(name, times): &(String, Vec<Duration>)| {
            [name.clone(), time(median(times)), time(slowest(times))]
        };
        let note =
            if accel == Some(Accel::Emulated) { "\nThese times are emulated.\n" } else { "" };
        table(["FIGURE", "MEDIAN", "SLOWEST"], figures.iter().map(row)) + note
    })
}

fn median(sorted: &[Duration]) -> Duration {
    sorted[sorted.len() / 2]
}

fn slowest(sorted: &[Duration]) -> Duration {
    sorted[sorted.len() - 1]
}

impl Run {
    /// Each figure's name, and its times in order.
    fn measure(&mut self, count: usize, repeats: usize) -> Result<Vec<(String, Vec<Duration>)>> {
        // The first child may wait for the snapshot to be read, so it is not timed.
        let first = self.spawn(1)?.remove(0);
        self.has_interpreter = self.client.eval(&first.id, "0", default_timeout_secs()).is_ok();
        self.clean_up()?;

        let rounds = (0..repeats).map(|_| self.round(count)).collect::<Result<Vec<_>>>()?;
        let names = [
            "One child running".into(),
            "One child, to its first answer".into(),
            "A warm call".into(),
            "fork, to the child's answer".into(),
            "BRANCH pause".into(),
            "BRANCH, until it is durable".into(),
            format!("{count} children, to their answers"),
        ];
        let figure = |(index, name): (usize, String)| {
            let mut times: Vec<_> = rounds.iter().map(|round| round[index]).collect();
            times.sort();
            (name, times)
        };
        Ok(names.into_iter().enumerate().map(figure).collect())
    }

    fn round(&self, count: usize) -> Result<[Duration; 7]> {
        let (running, source) = timed(|| Ok(self.spawn(1)?.remove(0)))?;
        let (first, ()) = timed(|| self.ask(&source))?;
        let (warm, ()) = timed(|| self.ask(&source))?;
        let (fork, ()) =
            timed(|| self.ask(&self.client.fork(&source.id, &self.request(None, 1))?[0]))?;
        let branch = BranchRequest::new(Some(&self.name), true);
        let (durable, snapshot) = timed(|| Ok(self.client.branch(&source.id, &branch)?))?;
        let pause = snapshot.pause_us.or(snapshot.pause_ms.map(|ms| ms * 1000));
        let pause = Duration::from_micros(pause.context("the daemon did not time the pause")?);
        self.clean_up()?;

        let (all, ()) = timed(|| {
            let children = self.spawn(count)?;
            std::thread::scope(|scope| {
                let ask = |share| {
                    scope.spawn(move || <[_]>::iter(share).try_for_each(|child| self.ask(child)))
                };
                let threads: Vec<_> =
                    children.chunks(count.div_ceil(CLIENT_THREADS)).map(ask).collect();
                threads.into_iter().try_for_each(|thread| thread.join().expect("it does not panic"))
            })
        })?;
        self.clean_up()?;
        Ok([running, running + first, warm, fork, pause, durable, all])
    }

    fn request(&self, tag: Option<&str>, count: usize) -> SpawnRequest {
        let labels = Some([(LABEL.into(), self.name.clone())].into());
        SpawnRequest { labels, ..SpawnRequest::new(tag, count) }
    }

    fn spawn(&self, count: usize) -> Result<Vec<Sandbox>> {
        Ok(self.client.spawn(&self.request(Some(&self.tag), count))?)
    }

    fn ask(&self, child: &Sandbox) -> Result<()> {
        let answer = if self.has_interpreter {
            let reply = self.client.eval(&child.id, "6 * 7", default_timeout_secs())?;
            reply.error.or(reply.result).unwrap_or_default()
        } else {
            let request =
                ExecRequest::new(["sh", "-c", "echo $((6 * 7))"].map(String::from).into());
            let reply = self.client.exec(&child.id, &request)?;
            reply.stdout + &reply.stderr
        };
        ensure!(answer.trim() == "42", "{} answered 6 * 7 with: {}", child.id, answer.trim());
        Ok(())
    }

    fn clean_up(&self) -> Result<()> {
        quickstart::remove_own(&self.client, LABEL, &self.name)?;
        self.delete_steps()
    }
}

fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(Duration, T)> {
    let started = Instant::now();
    work().map(|made| (started.elapsed(), made))
}
