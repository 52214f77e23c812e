//! The owner's half of a twin's work, which includes ending a twin that has stalled.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;
use std::{fs, io};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};

use super::{pagemap, pair, receive, send};
use crate::error::{Context, Result};
use crate::protocol::{NO_ADDRESS, Written};
use crate::wire::Attached;

const WRITE: &str = "write the changed RAM";
/// A twin has stalled when this many looks in a row find it as it was. Looks are counted, and not
/// the time, so that a twin is not blamed for a time in which the whole host stood still.
const IDLE_LOOKS: u32 = 12;
const LOOK_PERIOD: Duration = Duration::from_secs(5);

/// The process that writes a captured guest's RAM. It does not need the guest to live on.
/// If this is dropped before the twin has reported, the twin is killed.
pub struct Twin {
    reader: OwnedReadHalf,
    writer: OwnedWriteHalf,
    pages: u64,
    /// What `/proc` calls the twin's end of the socket.
    their_end: PathBuf,
    /// The kernel tells it with the twin's first message.
    pid: OnceLock<Pid>,
    has_reported: bool,
}

impl Twin {
    /// Also gives the twin's end.
    pub(super) fn expect(pages: u64) -> io::Result<(Self, OwnedFd)> {
        let (report, theirs) = pair()?;
        rustix::net::sockopt::set_socket_passcred(&report, true)?;
        let their_end = format!("socket:[{}]", rustix::fs::fstat(&theirs)?.st_ino).into();
        let (reader, writer) = report.into_split();
        let pid = OnceLock::new();
        Ok((Self { reader, writer, pages, their_end, pid, has_reported: false }, theirs))
    }

    /// Waits for the layer for as long as the twin makes progress. A twin that makes none for a
    /// minute is killed.
    pub async fn written(self) -> Result<Written> {
        self.written_looking_every(LOOK_PERIOD).await
    }

    async fn written_looking_every(mut self, period: Duration) -> Result<Written> {
        let ended = |_| "its process ended unexpectedly";
        let Self { reader, writer, pages, pid, has_reported, .. } = &mut self;
        let (pages, pid) = (*pages, &*pid);
        let exchange = async {
            let (address, with) = receive::<u64>(reader).await.map_err(ended).doing(WRITE)?;
            let twin = with.sender.ok_or("its process is not known").doing(WRITE)?;
            pid.get_or_init(|| twin);
            if address != NO_ADDRESS {
                let listed = tokio::task::spawn_blocking(move || {
                    pagemap::read(twin.as_raw_pid() as u32, address, pages)
                });
                let private = listed.await.doing(WRITE)?.doing("list the changed RAM")?.written;
                send(writer, &private, Attached::default()).await.map_err(ended).doing(WRITE)?;
            }
            let report = receive::<std::result::Result<_, String>>(reader).await;
            *has_reported = report.is_ok();
            report.map_err(ended).doing(WRITE)?.0.doing(WRITE)
        };
        tokio::select! {
            biased;
            written = exchange => written,
            () = stalled(period, || pid.get().copied().map(progress)) => {
                let limit = period * IDLE_LOOKS;
                Err(format!("its process made no progress for {limit:?}, and was killed")).doing(WRITE)
            }
        }
    }

    fn is_their_end_open(&self) -> bool {
        let mut ours = [PollFd::new(self.reader.as_ref(), PollFlags::RDHUP)];
        poll(&mut ours, Some(&Timespec::default())) != Ok(1)
    }

    fn kill(&self, pid: Pid) {
        // The descriptor is taken first, so that the check cannot be of an earlier owner of the pid.
        if let Ok(pidfd) = pidfd_open(pid, PidfdFlags::empty())
            && has_open(pid, &self.their_end)
        {
            let _ = pidfd_send_signal(pidfd, Signal::KILL);
        }
    }
}

impl Drop for Twin {
    fn drop(&mut self) {
        if self.has_reported || !self.is_their_end_open() {
            return;
        }
        match self.pid.get() {
            Some(pid) => self.kill(*pid),
            None => all_twins().for_each(|pid| self.kill(pid)),
        }
    }
}

/// Returns when `look` has stopped changing.
async fn stalled<T: PartialEq>(period: Duration, mut look: impl FnMut() -> T) {
    let (mut last, mut idle_looks) = (look(), 0);
    while idle_looks < IDLE_LOOKS {
        tokio::time::sleep(period).await;
        let now = look();
        idle_looks = if now == last { idle_looks + 1 } else { 0 };
        last = now;
    }
}

/// Returns a text that changes when the process reads, writes, takes a page fault or computes.
/// Only the kernel's own counters are used, since the twins of earlier releases report nothing.
fn progress(pid: Pid) -> String {
    let stat = read_proc(pid, "stat");
    let after_name = stat.rsplit(')').next().unwrap_or_default();
    // The fields from `minflt` to `stime`.
    let counters: Vec<_> = after_name.split_whitespace().skip(7).take(6).collect();
    counters.join(" ") + &read_proc(pid, "io")
}

/// A new twin still has its VMM's name, but not its threads.
fn all_twins() -> impl Iterator<Item = Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?));
    pids.filter(|pid| {
        matches!(read_proc(*pid, "comm").trim_end(), "offshoot-twin" | "offshoot-vmm")
            && read_proc(*pid, "status").lines().any(|line| line == "Threads:\t1")
    })
}

fn has_open(pid: Pid, target: &Path) -> bool {
    let fds = fs::read_dir(format!("/proc/{}/fd", pid.as_raw_pid())).into_iter().flatten();
    fds.flatten().any(|fd| fs::read_link(fd.path()).is_ok_and(|found| found == target))
}

/// The text is empty if the process has gone.
fn read_proc(pid: Pid, name: &str) -> String {
    fs::read_to_string(format!("/proc/{}/{name}", pid.as_raw_pid())).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;
    use std::process::{Child, Command};

    use rustix::process::{WaitOptions, getpid, waitpid};

    use super::*;

    const QUICKLY: Duration = Duration::from_millis(5);
    /// A twin's first message, with the address 0.
    const GREET: &str = r"printf '\001\000\000\000\000'";

    /// A process that has a new twin's name and socket, and that has stopped after `script`.
    struct Stopped(Child);

    impl Stopped {
        fn after(script: &str) -> (Twin, Self) {
            let (twin, theirs) = Twin::expect(0).unwrap();
            let script = format!("printf offshoot-vmm > /proc/$$/comm; {script}; kill -STOP $$");
            let child = Command::new("sh").args(["-c", &script]).stdout(theirs).spawn();
            let stopped = Self(child.unwrap());
            waitpid(Some(Pid::from_child(&stopped.0)), WaitOptions::UNTRACED).unwrap();
            (twin, stopped)
        }

        /// If nothing has killed it, it goes on and exits by itself.
        fn was_killed(mut self) -> bool {
            rustix::process::kill_process(Pid::from_child(&self.0), Signal::CONT).unwrap();
            self.0.wait().unwrap().signal() == Some(libc::SIGKILL)
        }
    }

    #[tokio::test]
    async fn a_stalled_twin_is_killed_whether_or_not_it_has_spoken() {
        let (_other_twin, bystander) = Stopped::after("true");
        for script in ["true", GREET] {
            let (twin, process) = Stopped::after(script);

            let error = twin.written_looking_every(QUICKLY).await.unwrap_err().to_string();

            assert!(error.contains("made no progress"), "{error}");
            assert!(process.was_killed(), "{script}");
        }
        assert!(!bystander.was_killed());
    }

    #[tokio::test]
    async fn a_twin_that_is_given_up_is_killed() {
        let (twin, process) = Stopped::after(GREET);
        drop(twin.written());
        assert!(process.was_killed());
    }

    #[tokio::test]
    async fn any_progress_gives_a_twin_its_whole_time_again() {
        let mut looks = 0;
        let slowly = || {
            looks += 1;
            (looks / IDLE_LOOKS).min(3)
        };
        stalled(Duration::ZERO, slowly).await;
        assert_eq!(looks, 4 * IDLE_LOOKS);

        let before = progress(getpid());
        std::hint::black_box(vec![1u8; 64 << 20]);
        assert_ne!(progress(getpid()), before);
    }
}
