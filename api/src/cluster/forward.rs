//! Passing a client's request to a node, and the node's reply back.

use std::io;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use hyper::body::Body as _;
use serde::de::DeserializeOwned;
use serde_json::Value;
use warp::Reply as _;
use warp::http::header::{CONTENT_LENGTH, EXPECT, TRANSFER_ENCODING, UPGRADE};
use warp::http::{HeaderMap, HeaderValue, StatusCode};
use warp::reply::Response;

use super::node::{Node, Reply, streamed, whole};
use crate::http::relay::{join_upgraded, strip_connection};
use crate::http::reply::{self, JSON};
use crate::http::request::{Body, MAX_BODY, parse};
use crate::http::spool::BLOCK;
use crate::http::{ApiError, Outcome, Request};
use crate::v1::node::{EXPECTATION, Expectation, GATEWAY_HEADERS, GATEWAY_TOKEN};

/// A request as a node is to get it.
#[derive(Clone)]
pub struct Head {
    pub method: String,
    /// Its path and its query.
    pub target: String,
    pub headers: HeaderMap,
}

/// A client's request. It can be sent again until its body has been streamed.
pub struct Forwarded {
    pub head: Head,
    pub request: Request,
    /// What has been read of the body.
    start: Bytes,
    is_whole: bool,
    is_spent: bool,
}

/// A node may refuse before it has the whole body. The rest is then read, so that the client sees the refusal.
struct Upload(Body);

impl Drop for Upload {
    fn drop(&mut self) {
        self.0.take().discard();
    }
}

impl Head {
    pub async fn send(
        &self,
        node: &Node,
        expects: Option<Expectation>,
        body: Bytes,
    ) -> Result<Reply, ApiError> {
        let mut headers = self.headers.clone();
        headers.remove(CONTENT_LENGTH);
        headers.remove(TRANSFER_ENCODING);
        if self.headers.contains_key(CONTENT_LENGTH) {
            headers.insert(CONTENT_LENGTH, body.len().into());
        }
        node.send(self.request(node, expects, headers), whole(body)).await
    }

    fn request(
        &self,
        node: &Node,
        expects: Option<Expectation>,
        headers: HeaderMap,
    ) -> warp::http::request::Builder {
        let mut request = node.request(&self.method, &self.target);
        if let Some(own) = request.headers_mut() {
            *own = headers;
        }
        expects.into_iter().fold(request, |request, expects| {
            request.header(EXPECTATION, expects.to_string()).header(GATEWAY_TOKEN, &node.token)
        })
    }
}

impl Forwarded {
    pub fn new(method: &str, path: &str, request: Request) -> Self {
        let mut headers = request.headers.clone();
        for name in GATEWAY_HEADERS.into_iter().chain([EXPECT.as_str(), "te"]) {
            headers.remove(name);
        }
        if request.takeover.is_none() || !headers.contains_key(UPGRADE) {
            strip_connection(&mut headers);
        }
        let target = match request.query.as_str() {
            "" => path.into(),
            query => format!("{path}?{query}"),
        };
        let is_whole =
            stated_len(&headers).unwrap_or(0) == 0 && !headers.contains_key(TRANSFER_ENCODING);
        let head = Head { method: method.into(), target, headers };
        Self { head, request, start: Bytes::new(), is_whole, is_spent: false }
    }

    /// Reads the body as JSON, with the daemon's errors. A body that is not a `T` is the node's to refuse.
    pub async fn peek<T: DeserializeOwned>(&mut self) -> Result<Option<T>, ApiError> {
        if !self.is_whole {
            self.start = self.request.json_text(MAX_BODY).await?.into();
            self.is_whole = true;
        }
        Ok(parse(&self.start).ok())
    }

    /// Reads more of the body. Returns false at its end.
    pub async fn read_more(&mut self) -> Result<bool, ApiError> {
        match self.request.chunk().await? {
            Some(chunk) => self.start = [&self.start[..], &chunk].concat().into(),
            None => self.is_whole = true,
        }
        Ok(!self.is_whole)
    }

    /// Reads the body if it is known to be small. Returns whether the request can now be sent again.
    pub async fn keep_small_body(&mut self) -> Result<bool, ApiError> {
        if stated_len(&self.head.headers).is_some_and(|len| len <= BLOCK) {
            while !self.is_whole && self.read_more().await? {}
        }
        Ok(self.is_whole)
    }

    pub fn body(&self) -> Bytes {
        self.start.clone()
    }

    pub fn replace_body(&mut self, body: &Value) {
        self.start = body.to_string().into();
    }

    pub async fn send(
        &mut self,
        node: &Node,
        expects: Option<Expectation>,
    ) -> Result<Reply, ApiError> {
        if self.is_whole {
            return self.head.send(node, expects, self.body()).await;
        }
        if std::mem::replace(&mut self.is_spent, true) {
            return Err(ApiError::busy("the sandbox has moved during the upload; send it again"));
        }
        let rest = stream::try_unfold(Upload(self.request.take_body()), async |mut upload| {
            Ok(upload.0.chunk().await.map_err(io::Error::other)?.map(|chunk| (chunk, upload)))
        });
        let body = streamed(stream::iter([Ok(self.body())]).chain(rest));
        node.send(self.head.request(node, expects, self.head.headers.clone()), body).await
    }

    /// Sends it, and gives the node's reply as it is.
    pub async fn pass_to(&mut self, node: &Node) -> Outcome {
        self.keep_small_body().await?;
        let reply = self.send(node, None).await?;
        self.pass_on(reply).await
    }

    pub async fn pass_on(&mut self, mut reply: Reply) -> Outcome {
        let is_upgrade = reply.status() == StatusCode::SWITCHING_PROTOCOLS;
        let Some(client) = self.request.takeover.take().filter(|_| is_upgrade) else {
            return pass_on(reply).await;
        };
        let mut response = StatusCode::SWITCHING_PROTOCOLS.into_response();
        *response.headers_mut() = std::mem::take(reply.response.headers_mut());
        let node = hyper::upgrade::on(reply.response);
        tokio::spawn(reply.lost.run_until_cancelled_owned(join_upgraded(client, node)));
        Ok(response)
    }
}

/// A small reply leaves in one write.
pub async fn pass_on(mut reply: Reply) -> Outcome {
    let (status, mut headers) = (reply.status(), std::mem::take(reply.response.headers_mut()));
    strip_connection(&mut headers);
    headers.remove(TRANSFER_ENCODING);
    let mut response = match reply.response.body().size_hint().exact() {
        Some(len) if len <= BLOCK as u64 => Response::new(reply.bytes().await?.into()),
        _ => reply::stream(JSON, reply.pieces()),
    };
    *response.status_mut() = status;
    *response.headers_mut() = headers;
    Ok(response)
}

fn stated_len(headers: &HeaderMap) -> Option<usize> {
    headers.get(CONTENT_LENGTH).map(HeaderValue::to_str)?.ok()?.parse().ok()
}
