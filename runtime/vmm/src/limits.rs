//! A guest's share of the host. The VMM enforces it, so it needs no cgroup and outlasts a daemon.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use offshoot_store::PAGE;
use rustix::time::{ClockId, clock_gettime};
use vmm_sys_util::eventfd::EventFd;

use crate::cpu_timer;
use crate::error::{Context, Result, VmmError};
use crate::machine::Machine;
use crate::protocol::Limits;

/// Of CPU time. A guest that uses none cannot pass a limit.
const PERIOD: Duration = Duration::from_millis(25);

pub struct Governor {
    limits: Limits,
    /// An unlimited guest has none.
    timer: Option<&'static EventFd>,
    /// The process's, if its memory is limited.
    statm: Option<File>,
    /// When the CPU time was last read, and what it was.
    last: (Instant, Duration),
    /// The CPU time that the guest has had beyond its share.
    debt: Duration,
}

fn cpu_time() -> (Instant, Duration) {
    (Instant::now(), clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default())
}

fn within(what: &str, bytes: u64, limit_mib: u64) -> Result<()> {
    if bytes > limit_mib.saturating_mul(1 << 20) {
        return Err(VmmError::Stopped(format!(
            "the guest passed its {what} limit of {limit_mib} MiB"
        )));
    }
    Ok(())
}

impl Governor {
    pub fn new(limits: Limits, statm: Option<File>) -> Result<Self> {
        let timer = limits.memory_mib.or(limits.cpu_percent.map(u64::from)).map(|_| {
            let timer = cpu_timer::start(PERIOD)?;
            // Its start may have passed a limit already.
            timer.write(1).map(|()| timer)
        });
        Ok(Self {
            limits,
            timer: timer.transpose().doing("set a timer")?,
            statm,
            last: cpu_time(),
            debt: Duration::ZERO,
        })
    }

    /// Readable when [`Self::tick`] is due.
    pub fn timer(&self) -> Option<&EventFd> {
        self.timer
    }

    pub fn tick(&mut self, machine: &Machine) -> Result<()> {
        let Some(timer) = self.timer else { return Ok(()) };
        timer.read().doing("read a timer")?;
        if let Some(percent) = self.limits.cpu_percent {
            let (now, share) = (cpu_time(), f64::from(percent) / 100.0);
            let (then, had) = std::mem::replace(&mut self.last, now);
            self.debt = (self.debt + now.1.saturating_sub(had))
                .saturating_sub((now.0 - then).mul_f64(share));
            if !self.debt.is_zero() {
                machine.rest_until(now.0 + self.debt.div_f64(share))?;
            }
        }
        let limited = self.limits.memory_mib.zip(self.statm.as_ref());
        limited.map_or(Ok(()), |(limit, statm)| within("memory", private_bytes(statm)?, limit))
    }

    pub fn check_disk(&self, machine: &Machine) -> Result<()> {
        let written = || machine.devices().block.with(|block| block.disk().written_bytes());
        self.limits.disk_mib.map_or(Ok(()), |limit| within("disk", written(), limit))
    }
}

/// Resident pages, less those of files, which are shared.
fn private_bytes(statm: &File) -> Result<u64> {
    let mut text = [0; 128];
    let len = statm.read_at(&mut text, 0).doing("measure the guest's memory")?;
    let text = String::from_utf8_lossy(&text[..len]);
    let pages = |field| {
        text.split(' ')
            .nth(field)
            .unwrap_or_default()
            .parse::<u64>()
            .doing("measure the guest's memory")
    };
    Ok(pages(1)?.saturating_sub(pages(2)?) * PAGE)
}
