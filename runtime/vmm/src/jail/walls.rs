//! Which parts of the second wall a host allows.

use std::path::Path;

use landlock::RulesetStatus;

use super::{Domain, cgroup, namespaces};

/// A part of the second wall that does not stand.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct MissingWall {
    pub name: &'static str,
    pub fix: &'static str,
}

/// Tries each part for the VMMs of this home, in a process or a thread that then ends.
pub fn missing_walls(home: &Path) -> Vec<MissingWall> {
    let landlock = std::thread::spawn(|| Domain::new()?.enter()).join();
    let landlock = landlock.ok().and_then(Result::ok).unwrap_or(RulesetStatus::NotEnforced);
    let walls = [
        (namespaces::can_enter(), "namespaces", "allow user namespaces"),
        (
            landlock != RulesetStatus::NotEnforced,
            "Landlock",
            "use a kernel with Landlock in its `lsm=` list",
        ),
        (
            landlock != RulesetStatus::PartiallyEnforced,
            "Landlock's rule on signals",
            "use Linux 6.12 or later",
        ),
        (
            offshoot_store::finds_writers(home),
            "a guard on published layers",
            "keep the home on a file system that has leases, such as ext4 or XFS",
        ),
        (
            cgroup::delegated().is_some(),
            "a cgroup",
            "run the daemon as a systemd unit with Delegate=pids, as offshoot.service does",
        ),
    ];
    let missing = walls.into_iter().filter(|(stands, ..)| !stands);
    missing.map(|(_, name, fix)| MissingWall { name, fix }).collect()
}

impl MissingWall {
    /// Returns their names as one phrase, and their fixes as another.
    pub fn describe(walls: &[Self]) -> (String, String) {
        let (names, fixes): (Vec<_>, Vec<_>) = walls.iter().map(|it| (it.name, it.fix)).unzip();
        (names.join(" and "), fixes.join(", and "))
    }
}
