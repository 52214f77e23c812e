//! A cgroup that bounds the threads and processes of a spawner's VMMs.
//!
//! It is made only under a cgroup that has been delegated to this process. The spawner is moved there
//! once, and so each VMM is born in it. It is a threaded one, which lets the daemon stay where it is.

use std::fs;
#[cfg(feature = "client")]
use std::io;
use std::path::{Path, PathBuf};

const ROOT: &str = "/sys/fs/cgroup";
/// systemd sets one of these on the cgroup of a unit that has `Delegate=`.
const MARKS: [&str; 2] = ["user.delegate", "trusted.delegate"];

/// This process's own cgroup, if it may divide that and count tasks there.
pub fn delegated() -> Option<PathBuf> {
    let listed = fs::read_to_string("/proc/self/cgroup").ok()?;
    let own = Path::new(ROOT).join(listed.lines().find_map(|line| line.strip_prefix("0::/"))?);
    let is_marked = |mark: &&str| {
        let mut value = [0];
        rustix::fs::getxattr(&own, *mark, &mut value).is_ok() && value == *b"1"
    };
    let controllers = fs::read_to_string(own.join("cgroup.controllers")).ok()?;
    let counts_tasks = controllers.split_whitespace().any(|name| name == "pids");
    (counts_tasks && MARKS.iter().any(is_marked)).then_some(own)
}

/// Dropping it removes it, unless VMMs still run there. Their next owner then finds it by its name.
#[cfg(feature = "client")]
pub struct Cgroup(PathBuf);

#[cfg(feature = "client")]
impl Cgroup {
    pub fn open(name: &str, max_tasks: u64) -> io::Result<Self> {
        let parent = delegated().ok_or_else(|| io::Error::other("none is delegated"))?;
        let cgroup = Self(parent.join(name));
        fs::create_dir_all(&cgroup.0)?;
        fs::write(cgroup.0.join("cgroup.type"), "threaded")?;
        fs::write(parent.join("cgroup.subtree_control"), "+pids")?;
        fs::write(cgroup.0.join("pids.max"), max_tasks.to_string())?;
        Ok(cgroup)
    }

    pub fn take(&self, pid: u32) -> io::Result<()> {
        fs::write(self.0.join("cgroup.procs"), pid.to_string())
    }
}

#[cfg(feature = "client")]
impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}
