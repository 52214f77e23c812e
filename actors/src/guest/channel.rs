//! One connection to a guest's agent. Whatever the guest sends is untrusted, and is bounded here.

use std::io::{Cursor, IoSlice};
use std::time::Duration;

use offshoot_agent::frame::{self, FrameError, HEADER_LEN};
use offshoot_agent::protocol::{AGENT_PORT, CHUNK, Input, Reply, Request};
use offshoot_vmm::client::Vmm;
use serde::{Serialize, de::DeserializeOwned};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::Instant;

use crate::model::{Error, Result};

/// The most that is kept of each output stream of a call.
pub const OUTPUT_LIMIT: u64 = 16 << 20;

/// Frames longer than this share a budget of bytes, which each may hold for a limited time.
const LARGE_FRAME: usize = 2 * CHUNK;
static LARGE_FRAME_BYTES: Semaphore = Semaphore::const_new(128 << 20);
const LARGE_FRAME_LIMIT: Duration = Duration::from_secs(120);

#[derive(Debug)]
pub struct Channel {
    pub sender: Sender,
    pub receiver: Receiver,
}

/// The last reply to a request, and the output that came before it.
pub struct Answer {
    pub reply: Reply,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

/// How many bytes of each stream a call has had.
#[derive(Debug, Default)]
pub struct OutputCount {
    stdout: u64,
    stderr: u64,
}

impl OutputCount {
    pub fn add(&mut self, reply: &Reply) -> Result<(), CallError> {
        match reply {
            Reply::Stdout(bytes) => self.stdout += bytes.len() as u64,
            Reply::Stderr(bytes) => self.stderr += bytes.len() as u64,
            _ => {}
        }
        if self.stdout.max(self.stderr) > OUTPUT_LIMIT {
            return Err(CallError::Garbled("it sent more output than it was allowed".into()));
        }
        Ok(())
    }
}

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error("its agent did not answer within {0:?}")]
    Silent(Duration),
    #[error("its agent closed the connection")]
    Closed,
    #[error("its agent broke the protocol: {0}")]
    Garbled(String),
}

impl From<FrameError> for CallError {
    fn from(error: FrameError) -> Self {
        match error {
            FrameError::Io(_) => Self::Closed,
            other => Self::Garbled(other.to_string()),
        }
    }
}

impl Channel {
    /// The host speaks the version of the protocol that the guest's agent has.
    pub fn open(vmm: &Vmm, agent_protocol: u16) -> Result<Self> {
        let stream = vmm.connect(AGENT_PORT);
        stream
            .map(|stream| Self::new(stream, agent_protocol))
            .map_err(|error| Error::Guest(format!("cannot connect to a guest: {error}")))
    }

    fn new(stream: UnixStream, version: u16) -> Self {
        let (read, write) = stream.into_split();
        Self {
            sender: Sender { half: write, version, unsent: Cursor::default() },
            receiver: Receiver { half: read, version, frame: Vec::new(), budget: None },
        }
    }

    /// The agent's version of the protocol, as its last frame gave it.
    pub fn agent_protocol(&self) -> u16 {
        self.receiver.version
    }

    /// After an error, or if the call is given up, the channel is of no more use.
    pub async fn call(&mut self, request: &Request, limit: Duration) -> Result<Answer, CallError> {
        within(limit, self.exchange(request)).await
    }

    async fn exchange(&mut self, request: &Request) -> Result<Answer, CallError> {
        self.sender.send(request).await?;
        let (mut stdout, mut stderr, mut count) = (Vec::new(), Vec::new(), OutputCount::default());
        loop {
            let reply = self.receiver.receive().await?;
            count.add(&reply)?;
            match reply {
                Reply::Stdout(bytes) => stdout.extend(bytes),
                Reply::Stderr(bytes) => stderr.extend(bytes),
                reply => return Ok(Answer { reply, stdout, stderr }),
            }
        }
    }

    /// For a request that is answered by `Done`. An error is in words.
    pub async fn carry_out(&mut self, request: &Request, limit: Duration) -> Result<(), String> {
        match self.call(request, limit).await.map_err(|error| error.to_string())?.reply {
            Reply::Done => Ok(()),
            Reply::Refused(why) | Reply::Missing(why) => Err(why),
            _ => Err("its agent broke the protocol".into()),
        }
    }

    /// Nothing beyond the last frame has been read from it.
    pub fn into_stream(self) -> UnixStream {
        self.receiver.half.reunite(self.sender.half).expect("the halves are of one stream")
    }

    /// Hangs up, and waits until the guest has too.
    pub async fn close(self) {
        let mut stream = self.into_stream();
        let _ = stream.shutdown().await;
        let _ = stream.read(&mut [0]).await;
    }
}

pub async fn within<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, CallError>>,
) -> Result<T, CallError> {
    tokio::time::timeout(limit, work).await.unwrap_or(Err(CallError::Silent(limit)))
}

#[derive(Debug)]
pub struct Sender {
    half: OwnedWriteHalf,
    version: u16,
    unsent: Cursor<Vec<u8>>,
}

impl Sender {
    /// If this is given up half way, the next call first finishes the frame.
    pub async fn send(&mut self, message: &impl Serialize) -> Result<(), CallError> {
        self.flush().await?;
        self.unsent = Cursor::new(frame::encode_as(self.version, message)?);
        self.flush().await?;
        self.unsent = Cursor::default();
        Ok(())
    }

    pub async fn send_bytes(&mut self, bytes: &[u8]) -> Result<(), CallError> {
        for chunk in bytes.chunks(CHUNK) {
            self.flush().await?;
            let head = frame::encode_head(self.version, &Input::Data(Vec::new()), chunk.len())?;
            let mut parts = [IoSlice::new(&head), IoSlice::new(chunk)];
            let mut rest = UnsentParts { parts: &mut parts, keep_in: &mut self.unsent };
            while !rest.parts.is_empty() {
                let sent = self.half.write_vectored(rest.parts).await.map_err(FrameError::Io)?;
                IoSlice::advance_slices(&mut rest.parts, sent);
            }
        }
        Ok(())
    }

    async fn flush(&mut self) -> Result<(), FrameError> {
        Ok(self.half.write_all_buf(&mut self.unsent).await?)
    }
}

/// The rest of a frame that is sent from its caller's bytes. It is copied only if the sending is given up.
struct UnsentParts<'a, 'b> {
    parts: &'a mut [IoSlice<'b>],
    keep_in: &'a mut Cursor<Vec<u8>>,
}

impl Drop for UnsentParts<'_, '_> {
    fn drop(&mut self) {
        *self.keep_in =
            Cursor::new(self.parts.iter().flat_map(|part| part.iter().copied()).collect());
    }
}

#[derive(Debug)]
pub struct Receiver {
    half: OwnedReadHalf,
    /// As much of the next frame as has come.
    frame: Vec<u8>,
    version: u16,
    /// A large frame's share of the budget, and when that runs out.
    budget: Option<(SemaphorePermit<'static>, Instant)>,
}

impl Receiver {
    /// Giving this up loses nothing.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> Result<T, CallError> {
        self.fill(HEADER_LEN).await?;
        let header = *self.frame.first_chunk().expect("the header has been read");
        let (version, len) = frame::parse_header(header)?;
        if len > LARGE_FRAME && self.budget.is_none() {
            let share = LARGE_FRAME_BYTES.acquire_many(len as u32).await.ok();
            self.budget = share.map(|share| (share, Instant::now() + LARGE_FRAME_LIMIT));
        }
        let filled = match self.budget {
            Some((_, end)) => tokio::time::timeout_at(end, self.fill(HEADER_LEN + len)).await,
            None => Ok(self.fill(HEADER_LEN + len).await),
        };
        let (frame, _budget) = (std::mem::take(&mut self.frame), self.budget.take());
        filled.unwrap_or(Err(CallError::Silent(LARGE_FRAME_LIMIT)))?;
        self.version = version;
        Ok(frame::decode(&frame[HEADER_LEN..])?)
    }

    async fn fill(&mut self, len: usize) -> Result<(), CallError> {
        while let Some(missing @ 1..) = len.checked_sub(self.frame.len()) {
            // Room is made as bytes come, so a header alone costs the host little.
            self.frame.reserve(missing.min(2 * CHUNK));
            let read = (&mut self.half).take(missing as u64).read_buf(&mut self.frame).await;
            read.ok().filter(|len| *len > 0).ok_or(CallError::Closed)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A call to a guest that sends `bytes` over and over.
    async fn call_answered_by(bytes: Vec<u8>) -> String {
        let (ours, mut guest) = UnixStream::pair().unwrap();
        tokio::spawn(async move { while guest.write_all(&bytes).await.is_ok() {} });
        let answer = Channel::new(ours, 1).call(&Request::Ping, Duration::from_secs(60)).await;
        answer.err().unwrap().to_string()
    }

    #[tokio::test]
    async fn the_host_speaks_each_agents_own_version_and_learns_a_new_ones() {
        let (ours, mut guest) = UnixStream::pair().unwrap();
        guest.write_all(&frame::encode(&Reply::Done).unwrap()).await.unwrap();
        let mut channel = Channel::new(ours, frame::FIRST_VERSION);

        channel.call(&Request::Ping, Duration::from_secs(60)).await.unwrap();

        assert_eq!(guest.read_u16_le().await.unwrap(), frame::FIRST_VERSION);
        assert_eq!(channel.agent_protocol(), frame::VERSION);
    }

    #[tokio::test]
    async fn bytes_that_are_given_up_half_way_leave_whole_frames() {
        let (ours, guest) = UnixStream::pair().unwrap();
        let (mut ours, mut guest) = (Channel::new(ours, 1), Channel::new(guest, 1));
        ours.sender.half.writable().await.unwrap();
        assert!(
            futures_util::FutureExt::now_or_never(ours.sender.send_bytes(&vec![7; 64 << 20]))
                .is_none()
        );

        let heard = async {
            while let Input::Data(bytes) = guest.receiver.receive().await.unwrap() {
                assert!(bytes == [7; CHUNK]);
            }
        };
        tokio::join!(heard, ours.sender.send(&Input::End)).1.unwrap();
    }

    #[tokio::test]
    async fn a_guest_cannot_make_the_host_hold_more_than_the_limits() {
        let flood = frame::encode(&Reply::Stdout(vec![0; 1 << 16])).unwrap();

        assert!(call_answered_by(flood).await.contains("more output than it was allowed"));
        assert!(call_answered_by(vec![1, 0, 255, 255, 255, 255]).await.contains("the limit is"));
        assert!(call_answered_by(vec![1, 0, 1, 0, 0, 0, 99]).await.contains("malformed"));
    }
}
