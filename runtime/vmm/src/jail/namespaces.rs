//! Namespaces with no files, no network and no IPC in them. All VMMs of a spawner share one set.

use rustix::io::{Result, retry_on_intr};
use rustix::mount::{MountFlags, UnmountFlags, mount, unmount};
use rustix::process::{
    Pid, Resource, Rlimit, WaitOptions, chdir, chroot, getrlimit, pivot_root, setrlimit, waitpid,
};
use rustix::thread::{UnshareFlags, unshare_unsafe};

/// The process must have only one thread. This makes only system calls, so a forked child may call it.
pub fn enter() -> Result<()> {
    let all = UnshareFlags::NEWUSER
        | UnshareFlags::NEWNS
        | UnshareFlags::NEWNET
        | UnshareFlags::NEWIPC
        | UnshareFlags::NEWUTS;
    // SAFETY: the table of descriptors is not among them.
    unsafe { unshare_unsafe(all) }?;
    // Any folder will do, and a spawner is run through this one.
    mount(c"none", c"/proc", c"tmpfs", MountFlags::RDONLY, None)?;
    chdir(c"/proc")?;
    match pivot_root(c".", c".") {
        Ok(()) => unmount(c".", UnmountFlags::DETACH),
        // A host that runs from its initramfs cannot let go of that.
        Err(_) => chroot(c"."),
    }
}

/// Bounds the threads and processes in the namespaces, which must have been entered. Linux counts them
/// apart from the user's others, and holds every user but root to the bound.
pub fn limit_tasks(most: u64) -> Result<()> {
    let most = Some(getrlimit(Resource::Nproc).current.map_or(most, |now| now.min(most)));
    setrlimit(Resource::Nproc, Rlimit { current: most, maximum: most })
}

/// Tries it in a child, since a process cannot go back from half of the way.
pub fn can_enter() -> bool {
    // SAFETY: the child makes only system calls, and ends without running any exit handler.
    let child = unsafe {
        match libc::fork() {
            0 => libc::_exit(enter().is_err().into()),
            pid => Pid::from_raw(pid.max(0)),
        }
    };
    let ended = child.map(|child| retry_on_intr(|| waitpid(Some(child), WaitOptions::empty())));
    matches!(ended, Some(Ok(Some((_, status)))) if status.exit_status() == Some(0))
}
