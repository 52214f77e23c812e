//! Moving a TCP stream from one socket to another.
//!
//! The kernel hands its pages over through a pipe, so the bytes are not copied. The connections
//! share a few pipes, which are empty between calls and are closed with the last connection. So one
//! that waits needs no pipe and no buffer of its own.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::sockopt;
use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};
use tokio::io::{AsyncWriteExt, Interest};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};

use crate::meter::{Meter, Meters};

/// The most that is moved at a time, and so the most that waits here for a slow reader.
const CHUNK_LEN: usize = 256 << 10;
const READ_LEN: usize = 16 << 10;
const PROBE_PERIOD: Duration = Duration::from_secs(3);
/// The most that Linux allows, since a guest that is paused or slowed answers none.
const MAX_UNANSWERED_PROBES: u32 = 127;

/// Returns when both have ended their streams, when the guest has ended its own and can no longer
/// read the other, or when one has failed.
pub async fn both_ways(
    guest: &mut TcpStream,
    far: &mut TcpStream,
    meters: Meters<'_>,
) -> io::Result<()> {
    let ((from_guest, to_guest), (from_far, to_far)) = (guest.split(), far.split());
    let pipes = ignores_sigpipe().then(Pipes::shared);
    let pipes = pipes.as_deref();
    let mut outward = pin!(pump(&from_guest, to_far, pipes, meters.outward));
    let mut inward = pin!(pump(&from_far, to_guest, pipes, meters.inward));
    tokio::select! {
        ended = &mut outward => ended?,
        ended = &mut inward => {
            ended?;
            return outward.await;
        }
    }
    tokio::select! {
        biased;
        ended = inward => ended,
        gone = abandoned(from_guest.as_ref()) => gone,
    }
}

/// Returns when the peer, which has ended its stream, no longer has its socket.
///
/// A program that has closed its socket looks like one that waits for an answer, and a server may
/// never close its own side. But the peer's kernel soon forgets a closed socket, and then answers a
/// probe with a reset.
async fn abandoned(stream: &TcpStream) -> io::Result<()> {
    sockopt::set_tcp_keepidle(stream, PROBE_PERIOD)?;
    sockopt::set_tcp_keepintvl(stream, PROBE_PERIOD)?;
    sockopt::set_tcp_keepcnt(stream, MAX_UNANSWERED_PROBES)?;
    sockopt::set_socket_keepalive(stream, true)?;
    stream.ready(Interest::ERROR).await.map(drop)
}

async fn pump(
    from: &ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    pipes: Option<&Pipes>,
    meter: Meter<'_>,
) -> io::Result<()> {
    loop {
        tokio::task::coop::consume_budget().await;
        from.readable().await?;
        to.writable().await?;
        let most = meter.turn(CHUNK_LEN).await;
        if let Some(pipes) = pipes
            && let Some((taken, rest)) = pipes.pass(from.as_ref(), to.as_ref(), most)?
        {
            meter.note(taken);
            to.write_all(&rest).await?;
            continue;
        }
        // Only a read tells the end of the stream from an urgent byte, at which a splice stops too.
        let mut bytes = Vec::with_capacity(READ_LEN.min(most));
        match from.try_read_buf(&mut bytes) {
            Ok(0) => return to.shutdown().await,
            Ok(len) => {
                meter.note(len);
                to.write_all(&bytes).await?;
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(error) => return Err(error),
        }
    }
}

/// How many bytes were taken, if any were, and those of them for which there was no room.
type Passed = Option<(usize, Vec<u8>)>;

/// The pipes that are not in use: at most one for each thread.
#[derive(Default)]
struct Pipes(Mutex<Vec<Pipe>>);

impl Pipes {
    fn shared() -> Arc<Self> {
        static SHARED: Mutex<Weak<Pipes>> = Mutex::new(Weak::new());
        let mut shared = lock(&SHARED);
        let pipes = shared.upgrade().unwrap_or_default();
        *shared = Arc::downgrade(&pipes);
        pipes
    }

    fn pass(&self, from: &TcpStream, to: &TcpStream, most: usize) -> io::Result<Passed> {
        let idle = lock(&self.0).pop();
        let Some(pipe) = idle.or_else(|| Pipe::new().ok()) else { return Ok(None) };
        // After a failure it may hold this stream's bytes, so it is not put back.
        let rest = pipe.pass(from, to, most)?;
        lock(&self.0).push(pipe);
        Ok(rest)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Pipe {
    outlet: OwnedFd,
    inlet: OwnedFd,
}

impl Pipe {
    fn new() -> io::Result<Self> {
        let (outlet, inlet) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
        // A smaller one works too.
        let _ = fcntl_setpipe_size(&inlet, CHUNK_LEN);
        Ok(Self { outlet, inlet })
    }

    fn pass(&self, from: &TcpStream, to: &TcpStream, most: usize) -> io::Result<Passed> {
        let moved = |result| match result {
            Err(Errno::AGAIN | Errno::INTR) => Ok(0),
            other => other,
        };
        let taken = moved(splice(from, None, &self.inlet, None, most, SpliceFlags::NONBLOCK))?;
        if taken == 0 {
            return Ok(None);
        }
        let given = moved(splice(&self.outlet, None, to, None, taken, SpliceFlags::NONBLOCK))?;
        let mut rest = vec![0; taken - given];
        if !rest.is_empty() && rustix::io::read(&self.outlet, &mut rest)? != rest.len() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(Some((taken, rest)))
    }
}

/// A splice to a closed socket raises it. Rust programs ignore it, unless they have chosen otherwise.
fn ignores_sigpipe() -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: this changes no action, and all zeros make a valid one.
    unsafe {
        libc::sigaction(libc::SIGPIPE, std::ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsRawFd;

    use rustix::net::{SendFlags, send};
    use tokio::io::AsyncReadExt;
    use tokio::net::TcpListener;
    use tokio::task::JoinHandle;

    use super::*;
    use crate::meter::tests::free;

    async fn pair() -> (TcpStream, TcpStream) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let near = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        (near, listener.accept().await.unwrap().0)
    }

    /// Two ends with a pump between them, which has little room to write.
    async fn pumped(splices: bool) -> (TcpStream, TcpStream, JoinHandle<io::Result<()>>) {
        let ((writer, mut from), (mut to, reader)) = (pair().await, pair().await);
        sockopt::set_socket_send_buffer_size(&to, 64 << 10).unwrap();
        let pipes = splices.then(Pipes::shared);
        let pump = async move {
            pump(&from.split().0, to.split().1, pipes.as_deref(), free().inward).await
        };
        (writer, reader, tokio::spawn(pump))
    }

    async fn all_of(mut reader: TcpStream) -> Vec<u8> {
        let mut heard = Vec::new();
        reader.read_to_end(&mut heard).await.unwrap();
        heard
    }

    #[tokio::test]
    async fn streams_that_share_a_pipe_arrive_whole_and_unmixed() {
        let stream = async |seed: u32, splices| {
            let said: Vec<u8> = (0..1 << 20).flat_map(|n: u32| (n ^ seed).to_le_bytes()).collect();
            let (mut writer, reader, pump) = pumped(splices).await;
            let write = async {
                writer.write_all(&said).await.unwrap();
                writer.shutdown().await.unwrap();
            };
            assert!(tokio::join!(write, all_of(reader)).1 == said);
            pump.await.unwrap().unwrap();
        };
        tokio::join!(stream(1 << 30, true), stream(1 << 29, true), stream(0, false));
    }

    /// A guest that has sent all that it will, and a server that has read it and stays silent.
    async fn half_closed() -> (TcpStream, TcpStream, JoinHandle<io::Result<()>>) {
        let ((mut guest, mut near), (mut far, mut server)) = (pair().await, pair().await);
        let relay = tokio::spawn(async move { both_ways(&mut near, &mut far, free()).await });
        // Once it is closed, the kernel forgets this socket after a second, and not after a minute.
        let seconds: libc::c_int = 1;
        let (fd, value) = (guest.as_raw_fd(), (&raw const seconds).cast());
        // SAFETY: the option's value is one `int`, which outlives the call.
        let set = unsafe { libc::setsockopt(fd, libc::IPPROTO_TCP, libc::TCP_LINGER2, value, 4) };
        assert_eq!(set, 0);
        guest.write_all(b"question").await.unwrap();
        guest.shutdown().await.unwrap();
        assert_eq!(server.read_to_end(&mut Vec::new()).await.unwrap(), 8);
        (guest, server, relay)
    }

    #[tokio::test]
    async fn a_guest_that_has_closed_is_let_go_and_one_that_waits_is_answered() {
        let (waiting, mut slow_server, _relay) = half_closed().await;
        let (closed, _silent_server, relay) = half_closed().await;

        drop(closed);
        let ended = tokio::time::timeout(Duration::from_secs(60), relay).await;
        ended.expect("the relay hangs").unwrap().unwrap();

        slow_server.write_all(b"answer").await.unwrap();
        drop(slow_server);
        assert_eq!(all_of(waiting).await, b"answer");
    }

    #[tokio::test]
    async fn an_urgent_byte_does_not_end_the_stream() {
        let (writer, reader, _pump) = pumped(true).await;
        let plain = SendFlags::empty();
        for (bytes, flags) in [("before", plain), ("!", SendFlags::OOB), (" after", plain)] {
            send(&writer, bytes.as_bytes(), flags).unwrap();
        }
        drop(writer);

        assert_eq!(all_of(reader).await, b"before after");
    }

    #[tokio::test]
    async fn a_reset_is_a_failure_and_its_bytes_reach_no_other_stream() {
        // As another open connection would, this keeps the same pipes for all three.
        let _pipes = Pipes::shared();
        let (writer, _reader, pump) = pumped(true).await;
        sockopt::set_socket_linger(&writer, Some(Duration::ZERO)).unwrap();
        drop(writer);
        assert_eq!(pump.await.unwrap().unwrap_err().kind(), io::ErrorKind::ConnectionReset);

        let (mut writer, reader, pump) = pumped(true).await;
        sockopt::set_socket_linger(&reader, Some(Duration::ZERO)).unwrap();
        drop(reader);
        writer.write_all(b"lost").await.unwrap();
        pump.await.unwrap().unwrap_err();

        let (mut writer, reader, _pump) = pumped(true).await;
        writer.write_all(b"its own").await.unwrap();
        drop(writer);
        assert_eq!(all_of(reader).await, b"its own");
    }
}
