//! One connection to a guest's agent. Whatever the guest sends is untrusted, and is bounded here.

use std::time::Duration;

use offshoot_agent::frame::{self, FrameError, HEADER_LEN};
use offshoot_agent::protocol::{AGENT_PORT, Reply, Request};
use offshoot_vmm::client::Vmm;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use crate::Error;
use crate::error::Result;

/// The most that is kept of each output stream of a call.
pub const OUTPUT_LIMIT: u64 = 16 << 20;

pub struct Channel(UnixStream);

/// The last reply to a request, and the output that came before it.
pub struct Answer {
    pub reply: Reply,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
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
    pub fn open(vmm: &Vmm) -> Result<Self> {
        let stream = vmm.connect(AGENT_PORT);
        stream
            .map(Self)
            .map_err(|error| Error::Guest(format!("cannot connect to a guest: {error}")))
    }

    /// After an error, or if the call is given up, the channel is of no more use.
    pub async fn call(&mut self, request: &Request, limit: Duration) -> Result<Answer, CallError> {
        let answer = tokio::time::timeout(limit, self.exchange(request)).await;
        answer.unwrap_or(Err(CallError::Silent(limit)))
    }

    async fn exchange(&mut self, request: &Request) -> Result<Answer, CallError> {
        self.0.write_all(&frame::encode(request)?).await.map_err(FrameError::Io)?;
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        loop {
            let (stream, bytes) = match self.receive().await? {
                Reply::Stdout(bytes) => (&mut stdout, bytes),
                Reply::Stderr(bytes) => (&mut stderr, bytes),
                reply => return Ok(Answer { reply, stdout, stderr }),
            };
            if (stream.len() + bytes.len()) as u64 > OUTPUT_LIMIT {
                return Err(CallError::Garbled("it sent more output than it was allowed".into()));
            }
            stream.extend(bytes);
        }
    }

    async fn receive(&mut self) -> Result<Reply, FrameError> {
        let mut header = [0; HEADER_LEN];
        self.0.read_exact(&mut header).await?;
        let mut body = vec![0; frame::body_len(header)?];
        self.0.read_exact(&mut body).await?;
        frame::decode(&body)
    }

    /// Hangs up, and waits until the guest has too.
    pub async fn close(mut self) {
        let _ = self.0.shutdown().await;
        let _ = self.0.read(&mut [0]).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A call to a guest that sends `bytes` over and over.
    async fn call_answered_by(bytes: Vec<u8>) -> String {
        let (ours, mut guest) = UnixStream::pair().unwrap();
        tokio::spawn(async move { while guest.write_all(&bytes).await.is_ok() {} });
        let answer = Channel(ours).call(&Request::Ping, Duration::from_secs(60)).await;
        answer.err().unwrap().to_string()
    }

    #[tokio::test]
    async fn a_guest_cannot_make_the_host_hold_more_than_the_limits() {
        let flood = frame::encode(&Reply::Stdout(vec![0; 1 << 16])).unwrap();

        assert!(call_answered_by(flood).await.contains("more output than it was allowed"));
        assert!(call_answered_by(vec![1, 0, 255, 255, 255, 255]).await.contains("the limit is"));
        assert!(call_answered_by(vec![1, 0, 1, 0, 0, 0, 99]).await.contains("malformed"));
    }
}
