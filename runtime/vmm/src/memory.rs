//! How much memory this process may use: the host's, or less under a cgroup's limit.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

/// The names by which one version of cgroups gives its figures.
struct Version {
    /// How `/proc/self/cgroup` names the hierarchy.
    controller: &'static str,
    limit: &'static str,
    used: &'static str,
    /// The line of `memory.stat` for the cache that the kernel drops before it ends a process.
    inactive: &'static str,
}

const VERSIONS: [Version; 2] = [
    Version {
        controller: "",
        limit: "memory.max",
        used: "memory.current",
        inactive: "inactive_file ",
    },
    Version {
        controller: "memory",
        limit: "memory.limit_in_bytes",
        used: "memory.usage_in_bytes",
        inactive: "total_inactive_file ",
    },
];

type Cgroup = (PathBuf, &'static Version);

/// The least of the host's figures and those of each cgroup that holds this process.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Memory {
    pub total_mib: u64,
    pub available_mib: u64,
}

impl Memory {
    /// There is none where `/proc` is missing.
    pub fn read() -> Option<Self> {
        static CGROUPS: LazyLock<Vec<Cgroup>> = LazyLock::new(|| {
            let membership = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
            enclosing("/sys/fs/cgroup".as_ref(), &membership)
        });
        let text = fs::read_to_string("/proc/meminfo").ok()?;
        let total_mib = number_after("MemTotal:", &text)? >> 10;
        let available_mib = number_after("MemAvailable:", &text)? >> 10;
        Some(CGROUPS.iter().fold(Self { total_mib, available_mib }, Self::within))
    }

    fn within(self, (dir, version): &Cgroup) -> Self {
        let read = |file, key| number_after(key, &fs::read_to_string(dir.join(file)).ok()?);
        // Without a limit, the first version gives the largest number.
        let limit = read(version.limit, "").filter(|limit| *limit < 1 << 62);
        let Some(limit) = limit else { return self };
        let (used, inactive) = (read(version.used, ""), read("memory.stat", version.inactive));
        let held = used.unwrap_or(0).saturating_sub(inactive.unwrap_or(0));
        Self {
            total_mib: self.total_mib.min(limit >> 20),
            available_mib: self.available_mib.min(limit.saturating_sub(held) >> 20),
        }
    }
}

/// A container may see its own cgroup as the root, under a path of the host's that does not exist there.
fn enclosing(root: &Path, membership: &str) -> Vec<Cgroup> {
    let mut cgroups = Vec::new();
    for line in membership.lines() {
        let [_, controllers, path] = line.splitn(3, ':').collect::<Vec<_>>()[..] else { continue };
        let has =
            |version: &&Version| controllers.split(',').any(|name| name == version.controller);
        let Some(version) = VERSIONS.iter().find(has) else { continue };
        let above = Path::new(path.trim_start_matches('/')).ancestors();
        let dirs = above.map(|path| root.join(controllers).join(path));
        cgroups
            .extend(dirs.filter(|dir| dir.join(version.limit).exists()).map(|dir| (dir, version)));
    }
    cgroups
}

fn number_after(key: &str, text: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(key))?.split_whitespace().next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOST: Memory = Memory { total_mib: 8192, available_mib: 4096 };

    /// In the files, a number followed by `M` is so many MiB.
    fn under(membership: &str, files: &[(&str, &str)]) -> (u64, u64) {
        let root = tempfile::tempdir().unwrap();
        let bytes = |word: &str| match word.strip_suffix('M') {
            Some(mib) => (mib.parse::<u64>().unwrap() << 20).to_string() + "\n",
            None => format!("{word} "),
        };
        for (path, text) in files {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text.split(' ').map(bytes).collect::<String>()).unwrap();
        }
        let memory = enclosing(root.path(), membership).iter().fold(HOST, Memory::within);
        (memory.total_mib, memory.available_mib)
    }

    #[test]
    fn the_tightest_of_the_enclosing_cgroups_counts_without_its_inactive_cache() {
        let files = [
            ("a/memory.max", "2048M"),
            ("a/memory.current", "2000M"),
            ("a/memory.stat", "active_file 9M inactive_file 200M"),
            ("a/b/memory.max", "1024M"),
            ("a/b/memory.current", "100M"),
            ("a/b/c/memory.max", "max"),
            ("other/memory.max", "1M"),
        ];
        assert_eq!(under("0::/a/b/c\n", &files), (1024, 248));
    }

    #[test]
    fn a_container_under_the_first_version_finds_its_limit_at_the_root() {
        let files =
            [("memory/memory.limit_in_bytes", "512M"), ("memory/memory.usage_in_bytes", "600M")];
        assert_eq!(under("5:cpu:/docker/1\n4:memory:/docker/1\n0::/\n", &files), (512, 0));
    }

    #[test]
    fn without_a_limit_the_hosts_figures_stand() {
        assert_eq!(under("0::/a\n", &[("a/memory.max", "max")]), (8192, 4096));
    }
}
