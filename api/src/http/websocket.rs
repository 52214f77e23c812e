//! Accepting a WebSocket, whose buffers count against the shared budget.
//!
//! The library gathers a whole message before it gives any of it out. So the bytes are counted below
//! it, as they are read.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Error;
pub use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::server::create_response_with_body;
pub use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Role, WebSocketConfig};
use warp::http::HeaderValue;
use warp::http::header::SEC_WEBSOCKET_PROTOCOL;
use warp::reply::Response;

use super::memory::BufferCharge;
use super::request::MAX_BODY;
use super::sign_in::PROTOCOL;
use super::{ApiError, Outcome, Request};
use crate::types::ErrorCode;

const READ_BUFFER: usize = 32 << 10;
/// It has room for any one message of the daemon's. Without a limit, the answers to a client's pings
/// would pile up while it does not read.
const WRITE_BUFFER: usize = 256 << 10;
/// The header of a client's ping or pong, with its mask.
const CONTROL_HEADER: usize = 6;
/// How long a client gets to answer the daemon's close.
const CLOSE_LIMIT: Duration = Duration::from_secs(60);

pub type Outgoing = SplitSink<WebSocketStream<Metered>, Message>;

pub struct Incoming {
    messages: SplitStream<WebSocketStream<Metered>>,
    gathered: Arc<AtomicUsize>,
}

/// Gives the reply that upgrades the request, after which `serve` runs.
pub fn accept<F: Future<Output = ()> + Send + 'static>(
    request: &mut Request,
    serve: impl FnOnce(Outgoing, Incoming) -> F + Send + 'static,
) -> Outcome {
    let mut handshake = hyper::Request::new(());
    handshake.headers_mut().clone_from(&request.headers);
    let response = create_response_with_body(&handshake, Default::default).ok();
    let (mut response, takeover) = response
        .zip(request.takeover.take())
        .ok_or_else(|| ApiError::new(ErrorCode::UpgradeRequired, "this route takes a WebSocket"))?;
    let offered = request.headers.get(SEC_WEBSOCKET_PROTOCOL).and_then(|it| it.to_str().ok());
    if offered.is_some_and(|offered| offered.split(',').next() == Some(PROTOCOL)) {
        let protocol = HeaderValue::from_static(PROTOCOL);
        Response::headers_mut(&mut response).insert(SEC_WEBSOCKET_PROTOCOL, protocol);
    }
    let charge = request.memory.buffer();
    tokio::spawn(async move {
        let Ok(upgraded) = takeover.await else { return };
        let gathered = Arc::new(AtomicUsize::new(0));
        let stream =
            Metered { stream: TokioIo::new(upgraded), gathered: Arc::clone(&gathered), charge };
        let config = WebSocketConfig::default()
            .read_buffer_size(READ_BUFFER)
            .write_buffer_size(0)
            .max_write_buffer_size(WRITE_BUFFER)
            .max_message_size(Some(MAX_BODY))
            .max_frame_size(Some(MAX_BODY));
        let socket = WebSocketStream::from_raw_socket(stream, Role::Server, Some(config)).await;
        let (outgoing, messages) = socket.split();
        serve(outgoing, Incoming { messages, gathered }).await;
    });
    Ok(response)
}

impl Incoming {
    /// Returns the next message that is text or binary, or `None` if the client has gone. It fails
    /// if there is no memory for the message.
    pub async fn next(&mut self) -> Result<Option<Message>, ApiError> {
        loop {
            match self.messages.next().await {
                Some(Ok(message)) if message.is_text() || message.is_binary() => {
                    self.gathered.store(0, Relaxed);
                    return Ok(Some(message));
                }
                // A ping may come between the fragments of a message, which still count.
                Some(Ok(control)) => {
                    let len = control.len() + CONTROL_HEADER;
                    self.gathered.store(self.gathered.load(Relaxed).saturating_sub(len), Relaxed);
                }
                Some(Err(Error::Io(error))) => return error.downcast().map_or(Ok(None), Err),
                Some(Err(_)) | None => return Ok(None),
            }
        }
    }
}

/// Closing with the client's messages unread would reset the connection, and could cost it ours.
pub async fn close(mut outgoing: Outgoing, mut incoming: Incoming, code: CloseCode) {
    let _ = outgoing.send(Message::Close(Some(CloseFrame { code, reason: "".into() }))).await;
    let drained = async { while let Ok(Some(_)) = incoming.next().await {} };
    let _ = tokio::time::timeout(CLOSE_LIMIT, drained).await;
}

pub struct Metered {
    stream: TokioIo<Upgraded>,
    /// The bytes that have been read since the last whole message.
    gathered: Arc<AtomicUsize>,
    charge: BufferCharge,
}

impl AsyncRead for Metered {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
        let len = buffer.filled().len() - before;
        let gathered = self.gathered.fetch_add(len, Relaxed) + len;
        Poll::Ready(self.charge.grow_to(gathered).map_err(io::Error::other))
    }
}

impl AsyncWrite for Metered {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
