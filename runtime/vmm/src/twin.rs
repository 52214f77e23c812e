//! The frozen copy of a VMM that writes its RAM while the guest runs on.
//!
//! `fork()` gives the twin the memory as it was in the pause. The pages that the guest wrote, by a
//! vCPU or by a device, are exactly the anonymous ones in its private mapping. Some of those are
//! already in an earlier layer, so each is compared with the parent. The jail has no
//! `/proc`, so the owner lists those pages.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, RawFd};

use std::os::unix::net::UnixStream;
use std::time::Instant;

use offshoot_store::{View, write_changes};

use crate::jail;
use crate::machine::Ram;
use crate::protocol::Written;
use crate::wire::{self, Attached};
use crate::working_set::{self, Pages};

pub struct Job {
    pub parent: View,
    pub layer: File,
    pub report: UnixStream,
}

impl Job {
    /// Starts the twin. Nothing may write to `ram` during the call.
    pub fn fork(&self, ram: &Ram, trimmed: &Pages) -> io::Result<()> {
        // SAFETY: the twin has only this thread. It takes no lock but the allocator's, which glibc
        // hands over in a sound state, and it leaves by `_exit`, dropping nothing of its source.
        match unsafe { libc::fork() } {
            0 => {
                let result = self.write(ram, trimmed).map_err(|error| error.to_string());
                let _ = wire::send(&self.report, &result, &Attached::default());
                // SAFETY: ends the process.
                unsafe { libc::_exit(0) }
            }
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(()),
        }
    }

    fn write(&self, ram: &Ram, trimmed: &Pages) -> io::Result<Written> {
        let started = Instant::now();
        let _ = rustix::thread::set_name(c"offshoot-twin");
        let layers = self.parent.files.iter().map(|file| file.as_raw_fd());
        close_all_but(layers.chain([self.layer.as_raw_fd(), self.report.as_raw_fd()]).collect());
        // SAFETY: this process has no other thread, and KVM writes only to the source's memory.
        let memory = unsafe { ram.as_bytes() };
        wire::send(&self.report, &(memory.as_ptr() as u64), &Attached::default())?;
        let jailed = jail::enter_as_twin().map_err(io::Error::other);
        let (anonymous, _) = wire::receive::<Pages>(&self.report)?;
        // A page that is shared again is as it was at the start, which need not be as in the parent.
        let candidates = working_set::union(&anonymous, trimmed);
        let extents =
            jailed.and_then(|()| write_changes(&self.layer, memory, &candidates, &self.parent))?;
        Ok(Written { extents, took: started.elapsed() })
    }
}

/// Otherwise the source's sockets would stay open when the source ends.
fn close_all_but(mut kept: Vec<RawFd>) {
    kept.sort_unstable();
    let mut from = libc::STDERR_FILENO + 1;
    for fd in kept.into_iter().chain([RawFd::MAX]) {
        if from < fd {
            // SAFETY: the twin never again uses or drops the values that own these descriptors.
            unsafe { libc::syscall(libc::SYS_close_range, from, fd - 1, 0) };
        }
        from = from.max(fd.saturating_add(1));
    }
}
