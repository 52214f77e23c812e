//! Reading the output pipes of a process, and passing a bounded share to the host.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Instant;

use offshoot_agent::protocol::Reply;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

/// The most that one read takes: the capacity of a pipe.
const CHUNK: usize = 64 << 10;

/// Waits for one of `fds`. Gives false once the deadline has passed.
pub fn poll_until(fds: &mut [PollFd<'_>], deadline: Option<Instant>) -> bool {
    loop {
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        if left.is_some_and(|left| left.is_zero()) {
            return false;
        }
        let timeout = left.and_then(|left| Timespec::try_from(left).ok());
        if poll(fds, timeout.as_ref()).is_ok_and(|ready| ready > 0) {
            return true;
        }
    }
}

/// Whether it is so now, or has been hung up on.
pub fn is_ready(fd: &impl AsFd, flags: PollFlags) -> bool {
    poll(&mut [PollFd::new(fd, flags)], Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
}

/// The reading ends of a process's stdout and stderr. Each is dropped at its end of file.
pub struct Pipes([Option<OwnedFd>; 2]);

impl Pipes {
    pub fn new(stdout: Option<OwnedFd>, stderr: Option<OwnedFd>) -> io::Result<Self> {
        let pipes = [stdout, stderr];
        pipes.iter().flatten().try_for_each(|pipe| rustix::io::ioctl_fionbio(pipe, true))?;
        Ok(Self(pipes))
    }

    pub fn open(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.0.iter().flatten().map(AsFd::as_fd)
    }

    /// Takes what is in the pipes now, and no more, however fast it is written. `sink` gets the
    /// stream (0 for stdout, 1 for stderr) and the bytes.
    pub fn drain(&mut self, mut sink: impl FnMut(usize, Vec<u8>)) {
        for (stream, slot) in self.0.iter_mut().enumerate() {
            let Some(pipe) = slot else { continue };
            let mut left = rustix::io::ioctl_fionread(&*pipe).unwrap_or(0) as usize;
            loop {
                // Asking for one byte more than is there is what finds the end of file.
                let mut bytes = vec![0; CHUNK.min(left + 1)];
                match rustix::io::read(&*pipe, &mut bytes) {
                    Err(Errno::AGAIN) => break,
                    Ok(0) | Err(_) => break *slot = None,
                    Ok(len) => {
                        bytes.truncate(len);
                        sink(stream, bytes);
                        let Some(rest) = left.checked_sub(len) else { break };
                        left = rest;
                    }
                }
            }
        }
    }

    /// Keeps reading for background processes, which SIGPIPE would end otherwise.
    pub fn discard_the_rest(mut self) {
        if self.open().next().is_none() {
            return;
        }
        let _ = std::thread::Builder::new().spawn(move || {
            while self.open().next().is_some() {
                let readable = |pipe| PollFd::from_borrowed_fd(pipe, PollFlags::IN);
                poll_until(&mut self.open().map(readable).collect::<Vec<_>>(), None);
                self.drain(|_, _| ());
            }
        });
    }
}

/// How much of each stream a caller may still be sent.
pub struct Allowance {
    left: [u64; 2],
    pub truncated: bool,
}

impl Allowance {
    pub fn new(limit: u64) -> Self {
        Self { left: [limit; 2], truncated: false }
    }

    /// The reply that carries as much of `bytes` as is allowed.
    pub fn admit(&mut self, stream: usize, mut bytes: Vec<u8>) -> Option<Reply> {
        let len = self.left[stream].min(bytes.len() as u64);
        self.left[stream] -= len;
        self.truncated |= len < bytes.len() as u64;
        bytes.truncate(len as usize);
        (len > 0).then(|| [Reply::Stdout, Reply::Stderr][stream](bytes))
    }
}
