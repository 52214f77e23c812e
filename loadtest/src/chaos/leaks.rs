//! What a daemon holds when it has no sandbox.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::process::{getpid, set_child_subreaper};

use super::settled;
use crate::daemon::Daemon;

#[derive(Debug, PartialEq)]
pub struct Holdings {
    files: BTreeSet<PathBuf>,
    /// All but the daemon and its spawner.
    processes: Vec<String>,
    /// On files that have been deleted, and on consoles.
    descriptors: Vec<PathBuf>,
}

impl Holdings {
    /// From now on, what outlasts a daemon becomes a child of this process.
    pub fn at_rest(daemon: &Daemon) -> Result<Self> {
        set_child_subreaper(Some(getpid()))?;
        Ok(Self::of(daemon))
    }

    pub fn expect_again(&self, daemon: &Daemon) -> Result<()> {
        let again = settled("the daemon holds what it held before", || {
            Ok((Self::of(daemon) == *self).then_some(()))
        });
        again.with_context(|| format!("it held {self:?}, and holds {:?}", Self::of(daemon)))
    }

    fn of(daemon: &Daemon) -> Self {
        let descriptors = entries(format!("/proc/{}/fd", daemon.pid()).as_ref())
            .filter_map(|fd| fs::read_link(fd).ok());
        let mut files = BTreeSet::new();
        ["store", "running"].iter().for_each(|dir| walk(daemon.home.path().join(dir), &mut files));
        let is_ours = |pid: &str| {
            std::iter::successors(status(pid), |(_, parent)| status(parent))
                .any(|(_, parent)| parent == getpid().to_string())
        };
        let pids = entries("/proc".as_ref())
            .filter_map(|path| Some(path.file_name()?.to_str()?.to_owned()));
        let names = pids.filter(|pid| is_ours(pid)).filter_map(|pid| Some(status(&pid)?.0));
        let mut processes: Vec<_> = names.filter(|name| name != "offshoot").collect();
        processes
            .iter()
            .position(|name| name == "offshoot-spawn")
            .map(|spawner| processes.remove(spawner));
        Self {
            files,
            processes,
            descriptors: descriptors
                .filter(|path| path.to_string_lossy().ends_with("(deleted)"))
                .collect(),
        }
    }
}

fn entries(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn walk(path: PathBuf, files: &mut BTreeSet<PathBuf>) {
    entries(&path).for_each(|child| walk(child, files));
    files.insert(path);
}

/// The name and the parent of a process that has not ended.
fn status(pid: &str) -> Option<(String, String)> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let (name, rest) = stat.split_once(" (")?.1.rsplit_once(") ")?;
    let mut fields = rest.split(' ');
    fields.next().filter(|state| *state != "Z").and(Some((name.into(), fields.next()?.into())))
}
