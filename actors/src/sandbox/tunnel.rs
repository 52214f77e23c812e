//! Connections from the host to a guest's ports.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use offshoot_agent::protocol::Request;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::UnixStream;

use crate::error::Result;
use crate::{Error, Sandbox};

/// A TCP connection into a sandbox. It stays with that sandbox through a BRANCH.
#[derive(Debug)]
pub struct Tunnel(UnixStream);

impl Sandbox {
    /// Connects to a TCP port of the guest, even one that is bound to its loopback. The egress policy
    /// has no say in this.
    pub async fn connect(&self, port: u16) -> Result<Tunnel> {
        match self.open(&Request::Dial(port), Duration::ZERO).await {
            Ok((_, channel, _)) => Ok(Tunnel(channel.into_stream())),
            Err(Error::NotFound(_)) => Err(Error::PortClosed { id: self.id.clone(), port }),
            Err(error) => Err(error),
        }
    }
}

impl AsyncRead for Tunnel {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Tunnel {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}
