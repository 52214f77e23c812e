//! From a snapshot to Linux children that have answered.

use anyhow::Result;

use super::linux::{Linux, ask_numpy};
use super::{footprint, of_each, timed};
use crate::contender::firecracker::FIRECRACKER;
use crate::contender::{Children, Contender, in_parallel};
use crate::report::{Report, in_turns};

impl Linux<'_> {
    /// The time until all have answered.
    pub fn answered<'c>(
        &self,
        contender: &'c dyn Contender,
        count: usize,
    ) -> Result<(f64, Children<'c>)> {
        timed(|| {
            let (children, threads) =
                (contender.spawn(count)?, count.min(self.options.threads.into()));
            in_parallel(threads, children.0.iter(), |child| ask_numpy(&**child))?;
            Ok(children)
        })
    }

    pub fn one_child(&self, report: &mut Report) -> Result<()> {
        let take = |contender: &dyn Contender| Ok([self.answered(contender, 1)?.0]);
        let [times] = in_turns(self.options.rounds(7), of_each(self.all(), &take))?;
        report.compare("One child, to a numpy answer", "ms", times).at_most(0.3, FIRECRACKER);
        Ok(())
    }

    pub fn fan_out(&self, report: &mut Report) -> Result<()> {
        let count = usize::from(self.options.n);
        let take = |contender: &dyn Contender| {
            let before = footprint::memory_in_use()?;
            let (took, children) = self.answered(contender, count)?;
            let each = || {
                anyhow::Ok(
                    (footprint::memory_in_use()? - before) / f64::from(1 << 20) / count as f64,
                )
            };
            contender.settle()?;
            let at_once = each()?;
            std::thread::sleep(self.options.rest());
            let at_rest = each()?;
            in_parallel(self.options.threads.into(), children.0.iter(), |child| {
                ask_numpy(&**child)
            })?;
            Ok([took, at_once, at_rest])
        };
        // The pool has the same VMMs before and after each round.
        drop(self.offshoot.spawn(count)?);
        self.offshoot.settle()?;
        let [times, local @ ..] = in_turns(self.options.rounds(1), of_each(self.all(), &take))?;
        // Another server may be on another host.
        let [at_once, at_rest] =
            local.map(|series| Vec::from_iter(series.into_iter().take(self.local().len())));
        let name = format!("{count} children, to a numpy answer");
        report.compare(name, "ms", times).at_most(0.3, FIRECRACKER);
        report.compare("Host memory per child, just after its answer", "MiB", at_once);
        report
            .compare("Host memory per child, at rest after it", "MiB", at_rest)
            .at_most(0.5, FIRECRACKER);
        Ok(())
    }

    pub fn scale(&self, report: &mut Report) -> Result<()> {
        let (many, few) = (5 * usize::from(self.options.n), usize::from(self.options.n) / 2);
        let take = |count: usize| {
            self.offshoot.take(count.to_string(), move || {
                Ok([self.answered(&self.offshoot, count)?.0 / count as f64])
            })
        };
        let [times] = in_turns(self.options.rounds(1).div_ceil(2), [many, few].map(take))?;
        report.compare("Time per child, by fan-out", "ms", times).at_most(1.5, &few.to_string());
        Ok(())
    }
}
