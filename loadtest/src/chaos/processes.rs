//! The processes that descend from this one: its daemons, and all that they have started.

use std::collections::BTreeMap;
use std::fs;

use anyhow::Result;
use rustix::process::{
    Pid, PidfdFlags, Signal, WaitOptions, getpid, pidfd_open, pidfd_send_signal,
    set_child_subreaper, waitpid,
};

/// The name of a VMM that waits in the pool.
pub const SPARE: &str = "offshoot-spare";

/// While this lives, what outlasts a daemon becomes a child of this process. Dropping it kills them all.
pub struct Descendants(());

impl Descendants {
    pub fn adopt() -> Result<Self> {
        set_child_subreaper(Some(getpid()))?;
        Ok(Self(()))
    }
}

impl Drop for Descendants {
    fn drop(&mut self) {
        list().into_keys().for_each(kill);
    }
}

/// Returns the name of each descendant that has not ended, by its pid.
pub fn list() -> BTreeMap<i32, String> {
    let living = all().filter(|process| !process.has_ended && is_descendant(process.pid));
    living.map(|process| (process.pid, process.name)).collect()
}

/// Does nothing if the process has ended, even if another has its pid by now.
pub fn kill(pid: i32) {
    let pidfd = Pid::from_raw(pid).and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok());
    if let Some(pidfd) = pidfd.filter(|_| is_descendant(pid)) {
        let _ = pidfd_send_signal(pidfd, Signal::KILL);
    }
}

/// Reaps the orphans that have ended, as init would. The daemon is left to its owner.
pub fn reap_orphans(daemon: Pid) {
    let ended =
        all().filter(|process| process.has_ended && process.parent == getpid().as_raw_pid());
    for pid in ended.filter_map(|process| Pid::from_raw(process.pid)).filter(|pid| *pid != daemon) {
        let _ = waitpid(Some(pid), WaitOptions::NOHANG);
    }
}

struct Process {
    pid: i32,
    parent: i32,
    name: String,
    has_ended: bool,
}

impl Process {
    fn read(pid: i32) -> Option<Self> {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        let (name, rest) = stat.split_once(" (")?.1.rsplit_once(") ")?;
        let mut fields = rest.split(' ');
        let has_ended = fields.next()? == "Z";
        Some(Self { pid, parent: fields.next()?.parse().ok()?, name: name.into(), has_ended })
    }
}

fn all() -> impl Iterator<Item = Process> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| Process::read(entry.file_name().to_str()?.parse().ok()?))
}

fn is_descendant(pid: i32) -> bool {
    std::iter::successors(Process::read(pid), |process| Process::read(process.parent))
        .any(|process| process.parent == getpid().as_raw_pid())
}
