//! The Connect protocol, with its JSON codec and no compression.
//!
//! A unary call is a plain POST. In a stream, each message has a byte of flags and a big-endian
//! length before it, and a reply's last message says how the call ended.

use std::time::Duration;

use bytes::{Buf, BytesMut};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use warp::http::StatusCode;
use warp::reply::Response;

use super::{Outlet, streamed};
use crate::e2b::{Fault, Outcome, header};
use crate::gateway::refusal::json;
use crate::gateway::request::{Request, parse};

const STREAM_TYPE: &str = "application/connect+json";
const HEADER_LEN: usize = 5;
const END_OF_STREAM: u8 = 2;
const MAX_MESSAGE: usize = 16 << 20;
/// It keeps proxies from closing a silent stream, and finds out a client that has gone.
const KEEPALIVE: Duration = Duration::from_secs(15);

pub async fn unary<T: DeserializeOwned>(request: &mut Request) -> Result<T, Fault> {
    Ok(request.json_within(MAX_MESSAGE).await?)
}

pub fn reply(message: Value) -> Outcome {
    Ok(json(StatusCode::OK, &message))
}

/// How long the client will wait.
pub fn timeout(request: &Request) -> Result<Option<Duration>, Fault> {
    let millis = header(&request.headers, "connect-timeout-ms").map(str::parse).transpose();
    let millis = millis.map_err(|_| Fault::bad_request("Connect-Timeout-Ms is not a number"))?;
    Ok(millis.filter(|millis| *millis > 0).map(Duration::from_millis))
}

/// The messages of a request's stream.
pub struct Incoming<'a> {
    request: &'a mut Request,
    unread: BytesMut,
}

impl<'a> Incoming<'a> {
    pub fn new(request: &'a mut Request) -> Result<Self, Fault> {
        if !header(&request.headers, "content-type").is_some_and(|it| it.starts_with(STREAM_TYPE)) {
            let why = format!("send a stream, with Content-Type: {STREAM_TYPE}");
            return Err(Fault::Other(StatusCode::UNSUPPORTED_MEDIA_TYPE, why));
        }
        Ok(Self { request, unread: BytesMut::new() })
    }

    pub async fn next<T: DeserializeOwned>(&mut self) -> Result<Option<T>, Fault> {
        loop {
            if let Some(&[flags, a, b, c, d]) = self.unread.first_chunk::<HEADER_LEN>() {
                let len = u32::from_be_bytes([a, b, c, d]) as usize;
                if flags != 0 || len > MAX_MESSAGE {
                    return Err(Fault::bad_request("a message is compressed, or over 16 MiB"));
                }
                if self.unread.len() >= HEADER_LEN + len {
                    self.unread.advance(HEADER_LEN);
                    return Ok(Some(parse(&self.unread.split_to(len))?));
                }
            }
            match self.request.chunk().await? {
                Some(chunk) => self.unread.extend_from_slice(&chunk),
                None if self.unread.is_empty() => return Ok(None),
                None => return Err(Fault::bad_request("the stream ends inside a message")),
            }
        }
    }
}

/// The one message of a call whose reply is a stream.
pub async fn opening<T: DeserializeOwned>(request: &mut Request) -> Result<T, Fault> {
    Incoming::new(request)?.next().await?.ok_or_else(|| Fault::bad_request("the stream is empty"))
}

/// The messages of a reply's stream.
#[derive(Clone)]
pub struct Outgoing(Outlet);

impl Outgoing {
    pub async fn send(&self, message: Value) {
        self.frame(0, &message).await;
    }

    /// Waits for `work`, and meanwhile sends `keepalive` now and then.
    pub async fn idle<T>(&self, keepalive: Value, work: impl Future<Output = T>) -> T {
        let mut work = std::pin::pin!(work);
        loop {
            match tokio::time::timeout(KEEPALIVE, &mut work).await {
                Ok(done) => return done,
                Err(_) => self.send(keepalive.clone()).await,
            }
        }
    }

    async fn frame(&self, flags: u8, message: &Value) {
        let text = message.to_string();
        let frame = [&[flags][..], &(text.len() as u32).to_be_bytes(), text.as_bytes()].concat();
        let _ = self.0.send(Ok(frame.into())).await;
    }
}

pub fn timed_out() -> Fault {
    Fault::Other(StatusCode::GATEWAY_TIMEOUT, "the timeout has passed".into())
}

/// `work` is given up when the client goes, or after `timeout`.
pub fn stream<F>(timeout: Option<Duration>, work: impl FnOnce(Outgoing) -> F) -> Response
where
    F: Future<Output = Result<(), Fault>> + Send + 'static,
{
    streamed(STREAM_TYPE, |outlet| {
        let outgoing = Outgoing(outlet);
        let work = tokio::time::timeout(timeout.unwrap_or(Duration::MAX), work(outgoing.clone()));
        async move {
            let ended = tokio::select! {
                ended = work => ended.unwrap_or_else(|_| Err(timed_out())),
                () = outgoing.0.closed() => return,
            };
            let last =
                ended.map_or_else(|fault| json!({ "error": fault.to_rpc() }), |()| json!({}));
            outgoing.frame(END_OF_STREAM, &last).await;
        }
    })
}
