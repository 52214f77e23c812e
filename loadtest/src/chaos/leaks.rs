//! The files and descriptors that a daemon holds when it has only its first snapshot.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;

use super::{processes, settle};
use crate::daemon::Daemon;

/// The folders of the home in which sandboxes and snapshots leave files.
const FOLDERS: [&str; 4] = ["store", "running", "sandboxes", "e2b"];
/// What a daemon holds for each VMM in its pool.
const OF_A_SPARE: [&str; 4] = ["socket:", "anon_inode:[pidfd", "pidfd:", "/memfd:offshoot-console"];
/// The state of a connection in `/proc/net/tcp` that neither side has closed.
const ESTABLISHED: &str = "01";

pub struct Holdings {
    files: BTreeSet<PathBuf>,
    /// How many are open on each file, and on each kind of thing that has no name.
    descriptors: BTreeMap<String, usize>,
}

impl Holdings {
    pub fn of(daemon: &Daemon) -> Self {
        let mut files = BTreeSet::new();
        FOLDERS.iter().for_each(|folder| walk(&daemon.home().join(folder), &mut files));
        Self { files, descriptors: descriptors(daemon) }
    }

    pub fn expect_again(&self, daemon: &Daemon, limit: Duration) -> Result<()> {
        settle(limit, || {
            let now = Self::of(daemon);
            let files: Vec<_> = now.files.symmetric_difference(&self.files).collect();
            let spares =
                processes::list().into_values().filter(|name| name == processes::SPARE).count();
            let has_grown = |(target, count): &(&String, &usize)| {
                let of_pool = OF_A_SPARE.iter().any(|kind| target.starts_with(kind));
                **count
                    > self.descriptors.get(*target).unwrap_or(&0) + usize::from(of_pool) * spares
            };
            let descriptors: Vec<_> = now.descriptors.iter().filter(has_grown).collect();
            Ok((!files.is_empty() || !descriptors.is_empty()).then(|| {
                format!(
                    "the daemon leaks: the files {files:?} have come or gone, and it has the descriptors \
                     {descriptors:?}, where at first it had {:?}",
                    self.descriptors
                )
            }))
        })
    }
}

/// The connections that the clients keep open are left out.
fn descriptors(daemon: &Daemon) -> BTreeMap<String, usize> {
    let process = Path::new("/proc").join(daemon.pid().to_string());
    let targets: Vec<_> =
        entries(&process.join("fd")).filter_map(|fd| fs::read_link(fd).ok()).collect();
    let table = fs::read_to_string(process.join("net/tcp")).unwrap_or_default();
    let connection = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, _, _, ESTABLISHED, _, _, _, _, _, inode, ..] => Some(format!("socket:[{inode}]")),
        _ => None,
    };
    let connections: BTreeSet<_> = table.lines().filter_map(connection).collect();
    let mut counts = BTreeMap::new();
    for target in targets.iter().map(|target| target.display().to_string()) {
        if !connections.contains(&target) {
            let inode = |c: char| c.is_ascii_digit() || "[]".contains(c);
            let kind =
                if target.starts_with('/') { &target } else { target.trim_end_matches(inode) };
            *counts.entry(kind.to_owned()).or_default() += 1;
        }
    }
    counts
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn walk(folder: &Path, files: &mut BTreeSet<PathBuf>) {
    for path in entries(folder) {
        walk(&path, files);
        files.insert(path);
    }
}
