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
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use offshoot::node::{HeldSandbox, MoveStep};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::io::AsyncBufReadExt;
use tokio_util::io::StreamReader;
use tokio_util::sync::CancellationToken;
use warp::http::header::{AUTHORIZATION, CONTENT_TYPE};
use warp::http::request::Builder;
use warp::http::{HeaderMap, HeaderValue, StatusCode, Uri};

use super::Options;
use super::index::NodeId;
use super::kubernetes::NODES_SERVICE;
use super::members::Member;
use super::tenants::Tenancy;
use crate::http::ApiError;
use crate::http::reply::JSON;
use crate::types::{ErrorCode, Problem};
use crate::v1::node::{EXPECTATION, GATEWAY_TOKEN, PREFIX, TENANT, USE, from_header, to_header};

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

/// A node as one owner has it.
pub struct Node {
    pub name: String,
    pub member: Arc<Member>,
    pub token: HeaderValue,
    bearer: HeaderValue,
    options: Arc<Options>,
    link: RwLock<Link>,
    /// Whom its requests are for, and its place in that tenant's usage.
    tenancy: Option<(Arc<Tenancy>, NodeId)>,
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
    fn new(options: &Options) -> Self {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let mut https =
            HttpsConnectorBuilder::new().with_tls_config((*options.tls).clone()).https_or_http();
        // Pods have no names of their own, so all daemons have a certificate for that of their Service.
        if options.kubernetes.is_some() {
            let name = NODES_SERVICE.try_into().expect("this is a valid name");
            https = https.with_server_name_resolver(FixedServerNameResolver::new(name));
        }
        let mut builder = Client::builder(TokioExecutor::new());
        builder.pool_timer(TokioTimer::new()).pool_idle_timeout(IDLE_LIMIT);
        Self {
            client: builder.build(https.enable_http1().wrap_connector(tcp)),
            lost: CancellationToken::new(),
        }
    }
}

impl Node {
    pub fn new(
        member: &Arc<Member>,
        options: &Arc<Options>,
        tenancy: Option<Arc<Tenancy>>,
        id: NodeId,
    ) -> Self {
        let secret = |text: &str| {
            let mut value = HeaderValue::from_str(text).expect("a token is visible ASCII");
            value.set_sensitive(true);
            value
        };
        Self {
            name: member.name.clone(),
            member: Arc::clone(member),
            token: secret(options.token.reveal()),
            bearer: secret(&format!("Bearer {}", options.token.reveal())),
            link: RwLock::new(Link::new(options)),
            options: Arc::clone(options),
            tenancy: tenancy.map(|tenancy| (tenancy, id)),
        }
    }

    /// Ends all that is in flight. Later requests make new connections.
    pub fn disconnect(&self) {
        std::mem::replace(&mut *self.link.write().unwrap(), Link::new(&self.options)).lost.cancel();
    }

    /// `target` is a path and a query.
    pub fn request(&self, method: &str, target: &str) -> Builder {
        let url = self.member.url().unwrap_or_default();
        hyper::Request::builder().method(method).uri(format!("{url}{target}"))
    }

    /// A request of the gateway's own.
    pub fn own_request(&self, method: &str, target: &str) -> Builder {
        self.request(method, target).header(AUTHORIZATION, &self.bearer)
    }

    pub async fn send(&self, mut request: Builder, body: Payload) -> Result<Reply, ApiError> {
        if let Some((tenancy, id)) = &self.tenancy {
            request = request
                .header(GATEWAY_TOKEN, &self.token)
                .header(TENANT, tenancy.name.as_str())
                .header(USE, to_header(&tenancy.usage.elsewhere(*id)));
        }
        let request = request.body(body).map_err(|it| ApiError::invalid_input(it.to_string()))?;
        if request.uri().host().is_none() {
            return Err(unavailable(&self.name, "it has no pod"));
        }
        let Link { client, lost } = self.link.read().unwrap().clone();
        let mut response = match lost.run_until_cancelled(client.request(request)).await {
            Some(Ok(response)) => response,
            Some(Err(error)) => return Err(unavailable(&self.name, root_cause(&error))),
            None => return Err(unavailable(&self.name, LOST)),
        };
        if let Some((tenancy, id)) = &self.tenancy
            && let Some(used) = response.headers_mut().remove(USE).as_ref().and_then(from_header)
        {
            tenancy.usage.note(*id, used);
        }
        Ok(Reply { response, lost, node: self.name.clone() })
    }

    /// Leaves the body of a success unread.
    pub async fn send_json(
        &self,
        method: &str,
        target: &str,
        body: &impl Serialize,
    ) -> Result<Reply, ApiError> {
        let request = self.own_request(method, target);
        let body = serde_json::to_vec(body).map_err(ApiError::internal)?;
        let body = if body == b"null" { Bytes::new() } else { body.into() };
        self.send(request.header(CONTENT_TYPE, JSON), whole(body)).await?.accepted().await
    }

    /// The same for one of the routes for gateways.
    pub async fn open(
        &self,
        method: &str,
        route: &str,
        body: &impl Serialize,
    ) -> Result<Reply, ApiError> {
        self.send_json(method, &format!("{PREFIX}{route}"), body).await
    }

    pub async fn step(&self, id: &str, step: MoveStep) -> Result<Option<HeldSandbox>, ApiError> {
        self.call("POST", &format!("sandboxes/{id}/steps"), &json!({ "step": step })).await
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

    /// Has this node take in a parcel. Returns false if it lacks a layer.
    pub async fn take_parcel(
        &self,
        parcel: impl Stream<Item = io::Result<Bytes>> + Send + 'static,
    ) -> Result<bool, ApiError> {
        let request = self.own_request("POST", &format!("{PREFIX}parcels"));
        self.send(request, streamed(parcel)).await?.accepted().await?.json().await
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
