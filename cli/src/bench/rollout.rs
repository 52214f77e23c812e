//! What an agent or an RL run does: one source that takes small steps, and is forked at each.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use offshoot_api::types::{BranchRequest, Sandbox};

use super::{Run, timed};

const CHILDREN: usize = 4;
/// An emulated guest takes a while to fill its memory.
const TIMEOUT_SECS: u64 = 600;

impl Run {
    /// Returns the figures, of which there are none for a snapshot without Python.
    pub(super) fn rollout(&self, steps: u8, mib: u64) -> Result<Vec<(String, Vec<Duration>)>> {
        if steps == 0 || !self.has_interpreter {
            return Ok(Vec::new());
        }
        let source = self.spawn(1)?.remove(0);
        if self.expect(&source, "len(bytearray(1))", "1").is_err() {
            return Ok(Vec::new());
        }
        let snapshot = self.client.snapshots()?.into_iter().find(|one| one.tag == self.tag);
        let mib = snapshot.and_then(|one| one.memory_mib).map_or(mib, |ram| mib.min(ram / 2));
        self.expect(&source, &format!("held = bytearray([1]) * ({mib} << 20)\n0"), "0")?;

        // Each step fills one MiB with a byte of its own. The answer is a byte of each such MiB.
        let mut bytes = vec![1; usize::from(steps).min(mib as usize)];
        let question = format!("list(held[:{} << 20:1 << 20])", bytes.len());
        let (mut answers, mut each) = (Vec::new(), Vec::new());
        let (all, ()) = timed(|| {
            for step in 0..usize::from(steps) {
                let (place, byte) = (step % bytes.len(), step + 2);
                bytes[place] = byte;
                let answer = answers.push_mut(format!("{bytes:?}"));
                let change = format!(
                    "held[{place} << 20:{place} + 1 << 20] = bytes([{byte}]) * (1 << 20)\n0"
                );
                each.push(timed(|| self.step(&source, step, &change, [&question, answer]))?.0);
            }
            let middle = answers.len() / 2;
            self.client.rollback(&source.id, &self.step_tag(middle))?;
            self.expect(&source, &question, &answers[middle])
        })?;
        each.sort();
        Ok(vec![
            (format!("A step: change 1 MiB of {mib}, BRANCH, ask {CHILDREN} children"), each),
            (format!("A rollout of {steps} steps, and a rollback"), vec![all]),
        ])
    }

    fn step(&self, source: &Sandbox, step: usize, change: &str, check: [&str; 2]) -> Result<()> {
        let ([question, answer], tag) = (check, self.step_tag(step));
        self.expect(source, change, "0")?;
        self.client.branch(&source.id, &BranchRequest::new(Some(&tag), true))?;
        let children = self.client.spawn(&self.request(Some(&tag), CHILDREN))?;
        std::thread::scope(|scope| {
            let ask = |child| {
                scope.spawn(move || {
                    self.expect(child, question, answer)?;
                    Ok(self.client.kill(&child.id)?)
                })
            };
            let threads: Vec<_> = children.iter().map(ask).collect();
            threads.into_iter().try_for_each(|thread| thread.join().expect("it does not panic"))
        })
    }

    fn expect(&self, sandbox: &Sandbox, code: &str, answer: &str) -> Result<()> {
        let reply = self.client.eval(&sandbox.id, code, TIMEOUT_SECS)?;
        let result = reply.error.or(reply.result).unwrap_or_default();
        ensure!(result == answer, "{} answered {code} with: {result}", sandbox.id);
        Ok(())
    }

    fn step_tag(&self, step: usize) -> String {
        format!("{}-step-{step}", self.name)
    }

    pub(super) fn delete_steps(&self) -> Result<()> {
        let prefix = format!("{}-step-", self.name);
        for snapshot in self.client.snapshots()?.iter().filter(|one| one.tag.starts_with(&prefix)) {
            self.client
                .delete_snapshot(&snapshot.tag, &Default::default())
                .context("cannot clean up")?;
        }
        Ok(())
    }
}
