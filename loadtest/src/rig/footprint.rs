//! What children and the daemon take of the host.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::Pid;

/// The kernel frees some of an ended process's memory later.
const SETTLING: Duration = Duration::from_secs(1);

/// The bytes that are neither free nor a cache of files, so the kernel's own and the daemon's count.
pub fn memory_in_use() -> Result<f64> {
    std::thread::sleep(SETTLING);
    let (totals, zones) =
        (fs::read_to_string("/proc/meminfo")?, fs::read_to_string("/proc/zoneinfo")?);
    let values = |text: &str, name: &str| -> f64 {
        let value = |line: &str| {
            line.trim().strip_prefix(name)?.split_whitespace().next()?.parse::<f64>().ok()
        };
        text.lines().filter_map(value).sum()
    };
    let kib = |name| values(&totals, name);
    let used =
        kib("MemTotal:") - kib("MemFree:") - kib("Buffers:") - kib("Cached:") + kib("Shmem:");
    // `MemFree` leaves out the free pages that each CPU keeps at hand.
    Ok(used * 1024.0 - values(&zones, "count:") * 4096.0)
}

pub fn resident_kib(pid: Pid) -> Result<f64> {
    status_kib(pid, "VmRSS:")
}

pub fn private_bytes(pid: Option<u32>) -> Result<f64> {
    Ok(status_kib(pid.context("a child has no process")?, "RssAnon:")? * 1024.0)
}

fn status_kib(pid: impl std::fmt::Display, name: &str) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix(name));
    Ok(line.context("the process has ended")?.trim_end_matches("kB").trim().parse()?)
}

pub fn open_descriptors(pid: Pid) -> Result<f64> {
    Ok(fs::read_dir(format!("/proc/{pid}/fd"))?.count() as f64)
}

/// Of all threads of these processes.
pub fn cpu_time(pids: &[u32]) -> Result<Duration> {
    let mut nanos = 0;
    for pid in pids {
        for thread in fs::read_dir(format!("/proc/{pid}/task"))? {
            let text = fs::read_to_string(thread?.path().join("schedstat"))?;
            nanos += text.split(' ').next().context("schedstat is empty")?.parse::<u64>()?;
        }
    }
    Ok(Duration::from_nanos(nanos))
}

/// The disk space of all that is under `path`.
pub fn disk_bytes(path: &Path) -> Result<u64> {
    let metadata = fs::symlink_metadata(path)?;
    if !metadata.is_dir() {
        return Ok(metadata.blocks() * 512);
    }
    fs::read_dir(path)?.map(|entry| disk_bytes(&entry?.path())).sum()
}
