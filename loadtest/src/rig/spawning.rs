//! From a snapshot to Linux children that have answered.

use std::time::Duration;

use anyhow::Result;

use super::linux::{Linux, ask_numpy};
use super::{footprint, of_each, timed};
use crate::contender::firecracker::FIRECRACKER;
use crate::contender::{Children, Contender, in_parallel};
use crate::report::{Report, Take, in_turns, millis};

/// Longer than Offshoot waits before it trims a child.
const REST: Duration = Duration::from_secs(17);
const IDLE: Duration = Duration::from_secs(5);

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
        report.compare("One child, to a numpy answer", "ms", times).at_most(0.5, FIRECRACKER);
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
            let at_once = each()?;
            std::thread::sleep(REST);
            let pids: Vec<_> = children.0.iter().filter_map(|child| child.pid()).collect();
            let (idle, cpu) = timed(|| {
                let before = footprint::cpu_time(&pids)?;
                std::thread::sleep(IDLE);
                Ok(footprint::cpu_time(&pids)?.saturating_sub(before))
            })?;
            let at_rest = each()?;
            in_parallel(self.options.threads.into(), children.0.iter(), |child| {
                ask_numpy(&**child)
            })?;
            Ok([took, at_once, at_rest, millis(cpu) / idle * 1e3 / count as f64])
        };
        let [times, local @ ..] = in_turns(self.options.rounds(1), of_each(self.all(), &take))?;
        // Another server may be on another host.
        let [at_once, at_rest, idle] =
            local.map(|series| Vec::from_iter(series.into_iter().take(self.local().len())));
        let name = format!("{count} children, to a numpy answer");
        report.compare(name, "ms", times).at_most(0.5, FIRECRACKER);
        report.compare("Host memory per child, just after its answer", "MiB", at_once);
        report
            .compare("Host memory per child, at rest after it", "MiB", at_rest)
            .at_most(0.75, FIRECRACKER);
        report.compare("CPU of an idle child", "ms/s", idle);
        Ok(())
    }

    pub fn scale(&self, report: &mut Report) -> Result<()> {
        let (many, few) = (5 * usize::from(self.options.n), usize::from(self.options.n) / 2);
        let take = |count: usize| {
            Take::new(count.to_string(), move || {
                Ok([self.answered(&self.offshoot, count)?.0 / count as f64])
            })
        };
        let [times] = in_turns(self.options.rounds(1).div_ceil(2), [many, few].map(take))?;
        report.compare("Time per child, by fan-out", "ms", times).at_most(1.5, &few.to_string());
        Ok(())
    }
}
