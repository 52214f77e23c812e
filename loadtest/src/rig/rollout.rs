//! What an agent or an RL run does: one source that takes small steps, and is forked at each.

use anyhow::Result;

use super::branching::hold;
use super::linux::Linux;
use super::{of_each, timed};
use crate::contender::firecracker::FIRECRACKER;
use crate::contender::{Contender, in_parallel};
use crate::report::{Report, in_turns};

const CHILDREN: usize = 4;

impl Linux<'_> {
    pub fn rollout(&self, report: &mut Report) -> Result<()> {
        let (mib, steps) = (self.options.written_mib, usize::from(self.options.steps));
        let take = |contender: &dyn Contender| {
            let mut rollout = contender.rollout()?;
            hold(rollout.source(), mib, 1)?;
            // Each step fills one MiB with a byte of its own. The answer is a byte of each such MiB.
            let mut bytes = vec![1; steps.min(mib.into())];
            let question = format!("numpy.held[:{} << 20:1 << 20].tolist()", bytes.len());
            let mut answers = Vec::new();
            let (took, ()) = timed(|| {
                for step in 0..steps {
                    let (place, byte) = (step % bytes.len(), step + 2);
                    let change = format!("numpy.held[{place} << 20:][:1 << 20].fill({byte}) or 0");
                    rollout.source().expect(&change, "0")?;
                    bytes[place] = byte;
                    let answer = answers.push_mut(format!("{bytes:?}"));
                    let children = rollout.step(CHILDREN)?;
                    in_parallel(CHILDREN, children.0.iter(), |child| {
                        child.expect(&question, answer)
                    })?;
                }
                rollout.roll_back(steps / 2)?;
                rollout.source().expect(&question, &answers[steps / 2])
            })?;
            Ok([took / 1e3])
        };
        let rounds = self.options.rounds(1).div_ceil(2);
        let [times] = in_turns(rounds, of_each(self.local(), &take))?;
        let name = format!("A rollout of {steps} steps, {CHILDREN} children at each");
        report.compare(name, "s", times).at_most(0.2, FIRECRACKER);
        Ok(())
    }
}
