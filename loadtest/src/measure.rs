//! The measurements. Each clock starts before the first request, and stops at a checked answer.

use std::fs;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use offshoot_api::client::Client;
use offshoot_api::types::{BranchRequest, DeleteQuery, ExecRequest, Sandbox, SpawnRequest};

use crate::daemon::TAG;
use crate::report::Report;

const QUESTION: &str = "numpy.zeros(5).tolist()";
const ANSWER: &str = "[0.0, 0.0, 0.0, 0.0, 0.0]";
const TIMEOUT_SECS: u64 = 120;

pub struct Bench<'a> {
    pub client: &'a Client,
    pub repeats: usize,
    pub threads: usize,
}

impl Bench<'_> {
    pub fn one_child(&self, report: &mut Report) -> Result<()> {
        eprintln!("Measuring one child...");
        let [running, answered, eval, exec] = self.medians(|| {
            let asked = Instant::now();
            let child = self.spawn_one()?;
            let running = asked.elapsed();
            self.expect(&child, QUESTION, ANSWER)?;
            let answered = asked.elapsed();
            let eval = timed(|| self.expect(&child, QUESTION, ANSWER))?;
            self.run_true(&child)?;
            let exec = timed(|| self.run_true(&child))?;
            self.client.kill(&child.id)?;
            Ok([running, answered, eval, exec])
        })?;
        report.time("One child: restored", running);
        report.time("One child: answered", answered);
        report.time("Warm eval", eval);
        report.time("Warm exec of sh -c true", exec);
        Ok(())
    }

    pub fn fan_out(&self, count: usize, report: &mut Report) -> Result<()> {
        eprintln!("Measuring {count} children...");
        let asked = Instant::now();
        let children = self.client.spawn(&SpawnRequest::new(Some(TAG), count))?;
        let restored = asked.elapsed();
        let answers = self.in_parallel(children.iter(), |child| {
            self.expect(child, QUESTION, ANSWER).map(|()| asked.elapsed())
        })?;
        ensure!(answers.len() == count, "{} of {count} children answered", answers.len());
        report.time(format!("{count} children: all restored"), restored);
        report.time(
            format!("{count} children: first answer"),
            answers.iter().copied().min().unwrap_or_default(),
        );
        report.time(
            format!("{count} children: all answered"),
            answers.iter().copied().max().unwrap_or_default(),
        );

        for (name, field) in [("private", "Private_Dirty:"), ("proportional", "Pss:")] {
            let kib = children.iter().map(|child| memory_kib(child, field)).sum::<Result<u64>>()?;
            report.add(
                format!("Memory per child: {name}"),
                kib as f64 / 1024.0 / count as f64,
                "MiB",
            );
        }
        self.in_parallel(children.iter(), |child| Ok(self.client.kill(&child.id)?)).map(drop)
    }

    pub fn branch(&self, dirty_mib: u16, report: &mut Report) -> Result<()> {
        eprintln!("Measuring BRANCH with {dirty_mib} MiB dirty...");
        let dirty = |source: &Sandbox, byte: u8| {
            let code = format!(
                "dirty = None; dirty = np.full({dirty_mib} << 20, {byte}, 'u1'); int(dirty[-1])"
            );
            self.expect(source, &code, &byte.to_string())
        };
        let [pause, write, durable, fork] = self.medians(|| {
            let source = self.spawn_one()?;
            dirty(&source, 1)?;
            let asked = Instant::now();
            let snapshot = self.client.branch(&source.id, &BranchRequest::new(None, true))?;
            let durable = asked.elapsed();
            let written = snapshot.diff_physical_bytes.unwrap_or(0);
            ensure!(written >= u64::from(dirty_mib) << 20, "the diff has only {written} bytes");

            dirty(&source, 2)?;
            let asked = Instant::now();
            let child = self.client.fork(&source.id, &SpawnRequest::new(None, 1))?.remove(0);
            self.expect(&child, "int(dirty[-1])", "2")?;
            let fork = asked.elapsed();

            [source, child].iter().try_for_each(|sandbox| self.client.kill(&sandbox.id))?;
            self.client.delete_snapshot(&snapshot.tag, &DeleteQuery::default())?;
            let (pause, write) =
                snapshot.pause_us.zip(snapshot.diff_ms).context("no times came")?;
            Ok([Duration::from_micros(pause), Duration::from_millis(write), durable, fork])
        })?;
        let name = |figure: &str| format!("BRANCH, {dirty_mib} MiB dirty: {figure}");
        report.time(name("pause"), pause);
        report.time(name("writing the diff, before its sync"), write);
        report.add(name("pause / writing"), pause.div_duration_f64(write), "x");
        report.time(name("durable"), durable);
        report.time(name("fork to the child's answer"), fork);
        Ok(())
    }

    pub fn cycles(&self, cycles: u32, report: &mut Report) -> Result<()> {
        eprintln!("Measuring a spawn before and after {cycles} cycles...");
        let cycle = || {
            let asked = Instant::now();
            let child = self.spawn_one()?;
            let took = asked.elapsed();
            self.client.kill(&child.id)?;
            Ok([took])
        };
        let [before] = self.medians(cycle)?;
        self.in_parallel(0..cycles, |_| cycle())?;
        let [after] = self.medians(cycle)?;
        report.add(
            format!("Spawn after {cycles} cycles / before"),
            after.div_duration_f64(before),
            "x",
        );
        Ok(())
    }

    fn spawn_one(&self) -> Result<Sandbox> {
        self.client.spawn(&SpawnRequest::new(Some(TAG), 1))?.pop().context("no child came")
    }

    pub fn expect(&self, sandbox: &Sandbox, code: &str, expected: &str) -> Result<()> {
        let reply = self.client.eval(&sandbox.id, code, TIMEOUT_SECS)?;
        ensure!(reply.result.as_deref() == Some(expected), "{code} gave {reply:?}");
        Ok(())
    }

    fn run_true(&self, sandbox: &Sandbox) -> Result<()> {
        let args = ["sh", "-c", "true"].map(String::from).into();
        let reply = self.client.exec(&sandbox.id, &ExecRequest::new(args))?;
        ensure!(reply.exit_code == 0, "sh -c true gave {reply:?}");
        Ok(())
    }

    pub fn medians<const N: usize>(
        &self,
        take: impl Fn() -> Result<[Duration; N]>,
    ) -> Result<[Duration; N]> {
        let mut takes = (0..self.repeats).map(|_| take()).collect::<Result<Vec<_>>>()?;
        Ok(std::array::from_fn(|figure| {
            takes.sort_by_key(|take| take[figure]);
            takes[takes.len() / 2][figure]
        }))
    }

    fn in_parallel<I, T: Send>(
        &self,
        items: impl Iterator<Item = I> + Send,
        work: impl Fn(I) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let items = Mutex::new(items);
        let next = || items.lock().unwrap().next();
        let worker = || std::iter::from_fn(next).map(&work).collect::<Vec<_>>();
        std::thread::scope(|scope| {
            let threads: Vec<_> = (0..self.threads).map(|_| scope.spawn(worker)).collect();
            threads
                .into_iter()
                .flat_map(|thread| thread.join().expect("a client does not panic"))
                .collect()
        })
    }
}

pub fn timed(work: impl FnOnce() -> Result<()>) -> Result<Duration> {
    let started = Instant::now();
    work().map(|()| started.elapsed())
}

/// A field of the VMM's `smaps_rollup`. The kernel's own share, such as page tables, is not in it.
fn memory_kib(sandbox: &Sandbox, field: &str) -> Result<u64> {
    let pid = sandbox.pid.context("a sandbox has no process")?;
    let text = fs::read_to_string(format!("/proc/{pid}/smaps_rollup"))?;
    let value = text.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next());
    Ok(value.with_context(|| format!("smaps_rollup has no {field}"))?.parse()?)
}
