//! The one place that waits for processes, our own and orphans.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::process::{Child, Command};
use std::sync::{Mutex, mpsc};

use rustix::process::{Pid, PidfdFlags, WaitOptions, pidfd_open, wait};

use crate::sys::{self, ChildSignals};

/// Who waits for which process. Holding the lock keeps the reaper from reaping.
static WAITERS: Mutex<BTreeMap<i32, mpsc::Sender<i32>>> = Mutex::new(BTreeMap::new());

/// A process that the agent started. Its descriptor is readable once it has ended.
pub struct Process {
    pidfd: OwnedFd,
    exit: Mutex<mpsc::Receiver<i32>>,
}

impl Process {
    /// The [`Child`] is for its pipes alone.
    pub fn spawn(command: &mut Command) -> io::Result<(Self, Child)> {
        let mut waiters = WAITERS.lock().unwrap();
        let mut child = command.spawn()?;
        let pid = Pid::from_child(&child);
        let pidfd = pidfd_open(pid, PidfdFlags::empty()).inspect_err(|_| drop(child.kill()))?;
        let (sender, exit) = mpsc::channel();
        waiters.insert(pid.as_raw_pid(), sender);
        Ok((Self { pidfd, exit: Mutex::new(exit) }, child))
    }

    pub fn signal(&self, signal: libc::c_int) {
        sys::signal(self.as_fd(), signal);
    }

    /// Waits for the exit status, which is -N after signal N.
    pub fn wait(&self) -> i32 {
        self.exit.lock().unwrap().recv().unwrap_or(-libc::SIGKILL)
    }
}

impl AsFd for Process {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.pidfd.as_fd()
    }
}

pub fn run(signals: &ChildSignals) -> ! {
    loop {
        signals.wait();
        let mut waiters = WAITERS.lock().unwrap();
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
            let code = status.exit_status().or(status.terminating_signal().map(|signal| -signal));
            if let Some((code, waiter)) = code.zip(waiters.remove(&pid.as_raw_pid())) {
                let _ = waiter.send(code);
            }
        }
    }
}
