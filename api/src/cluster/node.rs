//! The connection to one node. Every request to a node, and every reply, ends when that node is lost.

use std::error::Error;
use std::io;
use std::str::FromStr;
use std::sync::{Arc, RwLock};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use rustls::ClientConfig;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::AsyncBufReadExt;
use tokio_util::io::StreamReader;
use tokio_util::sync::CancellationToken;
use warp::http::header::{AUTHORIZATION, CONTENT_TYPE};
use warp::http::request::Builder;
use warp::http::{HeaderMap, HeaderValue, StatusCode, Uri};

use crate::Token;
use crate::http::ApiError;
use crate::http::reply::JSON;
use crate::types::{ErrorCode, Problem};
use crate::v1::node::{EXPECTATION, PREFIX};

/// A daemon closes a connection that has been idle for longer.
const IDLE_LIMIT: Duration = Duration::from_secs(90);

pub type Payload = UnsyncBoxBody<Bytes, io::Error>;

/// `URL` or `NAME=URL`. Without a name, it has the URL's host and port.
#[derive(Debug, Clone)]
pub struct NodeAddress {
    pub(super) name: String,
    pub(super) url: String,
}

impl FromStr for NodeAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, url) =
            text.split_once('=').map_or((None, text), |(name, url)| (Some(name), url));
        let parts =
            url.parse::<Uri>().ok().filter(|uri| uri.path_and_query().is_none_or(|it| it == "/"));
        let parts = parts.map(Uri::into_parts).and_then(|parts| parts.scheme.zip(parts.authority));
        let (scheme, authority) = parts
            .filter(|(scheme, host)| {
                ["http", "https"].contains(&scheme.as_str()) && !host.as_str().contains('@')
            })
            .ok_or("a node's URL is http://HOST:PORT or https://HOST:PORT")?;
        let name = name.unwrap_or(authority.as_str());
        if name.is_empty()
            || !name.chars().all(|c| c.is_ascii_alphanumeric() || "._-:[]".contains(c))
        {
            return Err(
                "a node's name has letters, digits, dots, colons, hyphens and underscores".into()
            );
        }
        Ok(Self { name: name.into(), url: format!("{scheme}://{authority}") })
    }
}

pub struct Node {
    pub name: String,
    url: String,
    pub token: HeaderValue,
    bearer: HeaderValue,
    tls: Arc<ClientConfig>,
    link: RwLock<Link>,
}

/// The connections of one time in which the node has been reachable.
#[derive(Clone)]
struct Link {
    client: Client<HttpsConnector<HttpConnector>, Payload>,
    lost: CancellationToken,
}

/// A reply whose body has not been read.
pub struct Reply {
    pub response: hyper::Response<Incoming>,
    pub lost: CancellationToken,
    node: String,
}

impl Link {
    fn new(tls: &Arc<ClientConfig>) -> Self {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let mut builder = Client::builder(TokioExecutor::new());
        builder.pool_timer(TokioTimer::new()).pool_idle_timeout(IDLE_LIMIT);
        Self {
            client: builder.build((tcp, Arc::clone(tls)).into()),
            lost: CancellationToken::new(),
        }
    }
}

impl Node {
    pub fn new(
        NodeAddress { name, url }: NodeAddress,
        token: &Token,
        tls: &Arc<ClientConfig>,
    ) -> Self {
        let secret = |text: &str| {
            let mut value = HeaderValue::from_str(text).expect("a token is visible ASCII");
            value.set_sensitive(true);
            value
        };
        let (bearer, token) =
            (secret(&format!("Bearer {}", token.reveal())), secret(token.reveal()));
        Self { name, url, token, bearer, link: RwLock::new(Link::new(tls)), tls: Arc::clone(tls) }
    }

    /// Ends all that is in flight. Later requests make new connections.
    pub fn disconnect(&self) {
        std::mem::replace(&mut *self.link.write().unwrap(), Link::new(&self.tls)).lost.cancel();
    }

    /// `target` is a path and a query.
    pub fn request(&self, method: &str, target: &str) -> Builder {
        hyper::Request::builder().method(method).uri(format!("{}{target}", self.url))
    }

    /// A request of the gateway's own.
    pub fn own_request(&self, method: &str, target: &str) -> Builder {
        self.request(method, target).header(AUTHORIZATION, &self.bearer)
    }

    pub async fn send(&self, request: Builder, body: Payload) -> Result<Reply, ApiError> {
        let request = request.body(body).map_err(|it| ApiError::invalid_input(it.to_string()))?;
        let Link { client, lost } = self.link.read().unwrap().clone();
        match lost.run_until_cancelled(client.request(request)).await {
            Some(Ok(response)) => Ok(Reply { response, lost, node: self.name.clone() }),
            Some(Err(error)) => Err(unavailable(&self.name, root_cause(&error))),
            None => Err(unavailable(&self.name, LOST)),
        }
    }

    /// Calls one of the routes for gateways, and leaves the body of a success unread.
    pub async fn open(
        &self,
        method: &str,
        route: &str,
        body: &impl Serialize,
    ) -> Result<Reply, ApiError> {
        let request = self.own_request(method, &format!("{PREFIX}{route}"));
        let body = serde_json::to_vec(body).map_err(ApiError::internal)?;
        let body = if body == b"null" { Bytes::new() } else { body.into() };
        self.send(request.header(CONTENT_TYPE, JSON), whole(body)).await?.accepted().await
    }

    pub async fn call<T: DeserializeOwned>(
        &self,
        method: &str,
        route: &str,
        body: &impl Serialize,
    ) -> Result<T, ApiError> {
        self.open(method, route, body).await?.json().await
    }

    pub async fn get<T: DeserializeOwned>(&self, route: String) -> Result<T, ApiError> {
        self.call("GET", &route, &()).await
    }

    /// Calls a public route that takes no body.
    pub async fn ask(&self, method: &str, target: String) -> Result<Reply, ApiError> {
        self.send(self.own_request(method, &target), whole(Bytes::new())).await?.accepted().await
    }

    /// Has this node take in the parcel that another is sending. Returns false if it lacks a layer.
    pub async fn take_parcel(&self, parcel: Reply) -> Result<bool, ApiError> {
        let request = self.own_request("POST", &format!("{PREFIX}parcels"));
        self.send(request, streamed(parcel.pieces())).await?.accepted().await?.json().await
    }
}

const LOST: &str = "it has stopped answering";

impl Reply {
    pub fn status(&self) -> StatusCode {
        self.response.status()
    }

    pub fn headers(&self) -> &HeaderMap {
        self.response.headers()
    }

    /// Whether the node has done nothing, since the request belongs elsewhere.
    pub fn is_misdirected(&self) -> bool {
        self.status() == StatusCode::MISDIRECTED_REQUEST && self.headers().contains_key(EXPECTATION)
    }

    /// Turns a refusal of the `/v1` API into the same error.
    pub async fn accepted(self) -> Result<Self, ApiError> {
        let (status, node) = (self.status(), self.node.clone());
        if status.is_success() {
            return Ok(self);
        }
        let unknown = |_| unavailable(&node, format!("it answered with HTTP {status}"));
        let Problem { error, code, errno, conflicts } = self.json().await.map_err(unknown)?;
        let code = ErrorCode::parse(&code).unwrap_or(ErrorCode::Internal);
        Err(ApiError { status, code, message: error, errno, conflicts })
    }

    pub async fn bytes(self) -> Result<Bytes, ApiError> {
        match self.lost.run_until_cancelled(self.response.into_body().collect()).await {
            Some(Ok(body)) => Ok(body.to_bytes()),
            Some(Err(error)) => Err(unavailable(&self.node, root_cause(&error))),
            None => Err(unavailable(&self.node, LOST)),
        }
    }

    pub async fn json<T: DeserializeOwned>(self) -> Result<T, ApiError> {
        let node = self.node.clone();
        let unknown = |error| unavailable(&node, format!("its reply is not understood: {error}"));
        serde_json::from_slice(&self.bytes().await?).map_err(unknown)
    }

    pub fn pieces(self) -> impl Stream<Item = io::Result<Bytes>> + Send {
        let start = (self.response.into_body().into_data_stream(), self.lost);
        stream::try_unfold(start, async |(mut body, lost)| {
            let next = lost
                .run_until_cancelled(body.next())
                .await
                .ok_or_else(|| io::Error::other(LOST))?;
            Ok(next.transpose().map_err(io::Error::other)?.map(|piece| (piece, (body, lost))))
        })
    }

    /// For server-sent events.
    pub fn lines(self) -> impl Stream<Item = io::Result<String>> + Send {
        stream::try_unfold(StreamReader::new(self.pieces().boxed()).lines(), async |mut lines| {
            Ok(lines.next_line().await?.map(|line| (line, lines)))
        })
    }
}

pub fn whole(body: Bytes) -> Payload {
    Full::new(body).map_err(|never| match never {}).boxed_unsync()
}

pub fn streamed(pieces: impl Stream<Item = io::Result<Bytes>> + Send + 'static) -> Payload {
    StreamBody::new(pieces.map_ok(Frame::data)).boxed_unsync()
}

pub fn unavailable(node: &str, why: impl std::fmt::Display) -> ApiError {
    ApiError::new(ErrorCode::NodeUnavailable, format!("node {node} is out of reach: {why}"))
}

fn root_cause<'a>(error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    error.source().map_or(error, root_cause)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_is_a_url_with_or_without_a_name() {
        let parse =
            |text: &str| text.parse().map(|NodeAddress { name, url }| format!("{name} {url}"));

        assert_eq!(parse("http://[::1]:8889/").unwrap(), "[::1]:8889 http://[::1]:8889");
        assert_eq!(parse("a=https://a.test").unwrap(), "a https://a.test");
        for bad in ["a.test:8889", "ftp://a.test", "http://a.test/v1", "http://u:p@a.test", ""] {
            assert!(parse(bad).unwrap_err().contains("URL"), "{bad}");
        }
        assert!(parse("a/b=http://a.test").unwrap_err().contains("name"));
    }
}
