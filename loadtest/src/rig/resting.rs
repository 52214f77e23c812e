//! What Linux children take of the host while they do nothing, and what they give back.

use std::thread::sleep;
use std::time::Instant;

use anyhow::Result;
use serde_json::{Value, json};

use super::branching::hold;
use super::linux::{Linux, ask_numpy};
use super::{footprint, timed};
use crate::contender::firecracker::{FIRECRACKER, Firecracker, tap};
use crate::contender::server::OFFSHOOT;
use crate::contender::{Child, Children, Contender};
use crate::report::{Report, Series, in_turns, millis};

const MIB: f64 = (1 << 20) as f64;
const LINKED: &str = "With a TAP";

impl Linux<'_> {
    /// The contenders' children rest side by side. The first minute is left out, since a guest writes
    /// its refresh to its disk in that. The next has one of each of the kernel's periodic jobs.
    pub fn idle(&self, report: &mut Report) -> Result<()> {
        let count = usize::from(self.options.n).div_ceil(5);
        let start = |contender| self.answered(contender, count).map(|(_, children)| children);
        let mut linked = None;
        let mut all = self.local().into_iter().map(start).collect::<Result<Vec<_>>>()?;
        let mut names = Vec::from_iter(self.local().iter().map(|contender| contender.name()));
        // Linux wakes every five seconds to watch a network device, which Firecracker's others lack.
        if let Some(program) = &self.options.firecracker {
            let (slot, guest) = (&mut linked, &self.guest);
            all.push(tap::inside(move |tap| {
                let child =
                    slot.insert(Firecracker::prepare(program, guest, Some(tap), 1)?).spawn(1)?;
                ask_numpy(&*child.0[0]).map(|()| child)
            })?);
            names.push(LINKED);
        }
        let cpu_times = |children: &Children<'_>| {
            let times = children.0.iter().map(|child| footprint::cpu_time(child.pid().as_slice()));
            times.collect::<Result<Vec<_>>>()
        };
        sleep(2 * self.options.rest());
        let before = all.iter().map(cpu_times).collect::<Result<Vec<_>>>()?;
        let began = Instant::now();
        sleep(2 * self.options.rest());
        let idle = millis(began.elapsed());

        let mut series = Vec::new();
        for ((name, children), before) in names.into_iter().zip(&all).zip(before) {
            let used = cpu_times(children)?.into_iter().zip(before);
            let used = used.map(|(now, before)| millis(now.saturating_sub(before)) / idle * 1e3);
            series.push(Series::new(name, used.collect()));
        }
        all.iter().flat_map(|children| &children.0).try_for_each(|child| ask_numpy(&**child))?;
        report
            .compare("CPU of an idle child", "ms/s", series)
            .at_most(1.1, FIRECRACKER)
            .at_most(1.1, LINKED);
        Ok(())
    }

    pub fn freed_memory(&self, report: &mut Report) -> Result<()> {
        let (mib, child) = (self.options.written_mib, self.offshoot.spawn_one(Value::Null)?);
        ask_numpy(&child)?;
        self.offshoot.settle()?;
        let before = footprint::memory_in_use()?;
        hold(&child, mib, 1)?;
        let share = || anyhow::Ok((footprint::memory_in_use()? - before) / MIB / f64::from(mib));
        let held = share()?;
        child.expect("delattr(numpy, 'held') or 0", "0")?;
        sleep(self.options.rest());
        let series = [(OFFSHOOT, share()?), ("before", held)];
        let series = series.map(|(of, share)| Series::new(of, vec![share * 100.0]));
        hold(&child, mib, 2)?;
        let name = format!("Host memory {:?} after a guest frees {mib} MiB", self.options.rest());
        report.compare(name, "%", series.into()).amount_at_most(15.0);
        Ok(())
    }

    pub fn huge_pages(&self, report: &mut Report) -> Result<()> {
        let mib = self.options.dirty_mib;
        let take = |(name, huge): (&str, bool)| {
            self.offshoot.take(name, move || {
                let child = self.offshoot.spawn_with(json!({ "hugepages": huge }))?;
                ask_numpy(&child)?;
                let small = footprint::private_bytes(child.pid())? / MIB;
                Ok([small, timed(|| hold(&child, mib, 1))?.0])
            })
        };
        let takes = [("huge pages", true), ("small pages", false)].map(take);
        let [memory, times] = in_turns(self.options.rounds(1), takes)?;
        report.compare(format!("Writing {mib} MiB of new memory"), "ms", times);
        report.compare("A child's own memory before that", "MiB", memory);
        Ok(())
    }
}
