//! The process that writes a captured guest's RAM while the guest runs on.
//!
//! `fork()` gives the twin the changed pages as they were in the pause. Some of those are as they are
//! in the parent, so each is compared. The jail has no `/proc`, so if the twin has to know which of its
//! pages are private, the owner lists them.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::time::Instant;

use offshoot_store::{Change, PAGE, View, write_changes};

use crate::jail;
use crate::machine::{Changed, Ram};
use crate::pages::{Pages, difference, union};
use crate::protocol::{NO_ADDRESS, Written};
use crate::wire::{self, Attached};

pub struct Job {
    pub parent: View,
    pub layer: File,
    pub report: UnixStream,
}

impl Job {
    /// Starts the twin. Nothing may write to the changed pages during the call.
    pub fn fork(&self, changed: &Changed<'_>) -> io::Result<()> {
        // SAFETY: the twin has only this thread. It takes no lock but the allocator's, which glibc
        // hands over in a sound state, and it leaves by `_exit`, dropping nothing of its source.
        match unsafe { libc::fork() } {
            0 => {
                let result = self.write(changed).map_err(|error| error.to_string());
                // A layer that has a writer is copied before it is published.
                // SAFETY: the twin never again uses or drops the value that owns this.
                unsafe { libc::close(self.layer.as_raw_fd()) };
                let _ = wire::send(&self.report, &result, &Attached::default());
                // SAFETY: ends the process.
                unsafe { libc::_exit(0) }
            }
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(()),
        }
    }

    fn write(&self, changed: &Changed<'_>) -> io::Result<Written> {
        let started = Instant::now();
        let _ = rustix::thread::set_name(c"offshoot-twin");
        let layers = self.parent.files.iter().map(|file| file.as_raw_fd());
        close_all_but(layers.chain([self.layer.as_raw_fd(), self.report.as_raw_fd()]).collect());
        let address =
            if let Changed::SinceStart(ram, _) = changed { ram.address() } else { NO_ADDRESS };
        wire::send(&self.report, &address, &Attached::default())?;
        let jailed = jail::enter_as_twin().map_err(io::Error::other);

        let (mut changes, freed) = match changed {
            Changed::SinceStart(ram, pages) => {
                let (private, _) = wire::receive::<Pages>(&self.report)?;
                let written = union(&private, &pages.written);
                (read(ram, &written), difference(&pages.freed, &written))
            }
            Changed::SinceCapture(ram, pages) => (read(ram, &pages.written), pages.freed.clone()),
            Changed::Copied { early, late, freed } => {
                ([early.changes(late.pages()), late.changes(&[])].concat(), freed.clone())
            }
        };
        changes.extend(freed.into_iter().map(Change::Freed));
        let extents = jailed.and_then(|()| write_changes(&self.layer, changes, &self.parent))?;
        Ok(Written { extents, took: started.elapsed() })
    }
}

fn read<'a>(ram: &'a Ram, pages: &Pages) -> Vec<Change<'a>> {
    // SAFETY: a twin has no other thread, and KVM writes only to the source's memory.
    let memory = unsafe { ram.as_bytes() };
    let change = |&Range { start, end }: &Range<u64>| {
        Change::Written(start, &memory[(start * PAGE) as usize..(end * PAGE) as usize])
    };
    pages.iter().map(change).collect()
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
