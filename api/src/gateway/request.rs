//! Reading a request's query and body.

use std::pin::Pin;

use bytes::{Buf, Bytes};
use futures_util::{Stream, StreamExt, TryStreamExt};
use hyper::upgrade::OnUpgrade;
use serde::de::{DeserializeOwned, IgnoredAny};
use warp::http::header::{CONTENT_TYPE, EXPECT};
use warp::http::{HeaderMap, StatusCode};
use warp::ws::Ws;

use super::refusal::Refusal;

pub const MAX_BODY: usize = 2 << 20;

pub type Chunks = Pin<Box<dyn Stream<Item = Result<Bytes, warp::Error>> + Send>>;

/// All of a request but its method and path. The body has not been read.
pub struct Request {
    pub headers: HeaderMap,
    pub query: String,
    /// The bare connection, for an upgrade that is passed on.
    pub takeover: Option<OnUpgrade>,
    upgrade: Option<Ws>,
    body: Chunks,
    /// Whether the client waits for leave to send its body.
    waits: bool,
}

impl Request {
    pub fn new(
        headers: HeaderMap,
        query: String,
        takeover: Option<OnUpgrade>,
        upgrade: Option<Ws>,
        body: impl Stream<Item = Result<impl Buf, warp::Error>> + Send + 'static,
    ) -> Self {
        let body = body.map_ok(|mut chunk| chunk.copy_to_bytes(chunk.remaining())).fuse().boxed();
        Self { waits: headers.contains_key(EXPECT), headers, query, takeover, upgrade, body }
    }

    pub fn query<T: DeserializeOwned>(&self) -> Result<T, Refusal> {
        let fields =
            serde_urlencoded::Deserializer::new(form_urlencoded::parse(self.query.as_bytes()));
        serde_path_to_error::deserialize(fields)
            .map_err(|error| Refusal::bad_request(format!("invalid query: {error}")))
    }

    pub fn upgrade(&mut self) -> Result<Ws, Refusal> {
        self.upgrade.take().ok_or_else(|| {
            Refusal(StatusCode::UPGRADE_REQUIRED, "this route takes a WebSocket".into())
        })
    }

    /// A body that is cut off is an error.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>, Refusal> {
        self.waits = false;
        let chunk = self.body.try_next().await;
        chunk.map_err(|error| Refusal::bad_request(format!("cannot read the body: {error}")))
    }

    /// All that is left of the body.
    pub fn body(&mut self) -> Chunks {
        self.waits = false;
        std::mem::replace(&mut self.body, futures_util::stream::empty().boxed())
    }

    /// Reads what the handler has left, while the reply leaves. A client that is cut off while it
    /// sends may never see the reply.
    pub fn discard(mut self) {
        if !self.waits {
            tokio::spawn(async move { while let Ok(Some(_)) = self.chunk().await {} });
        }
    }

    pub async fn json<T: DeserializeOwned>(&mut self) -> Result<T, Refusal> {
        self.json_within(MAX_BODY).await
    }

    pub async fn json_within<T: DeserializeOwned>(&mut self, limit: usize) -> Result<T, Refusal> {
        let mut bytes = Vec::new();
        while let Some(chunk) = self.chunk().await? {
            if bytes.len() + chunk.len() > limit {
                return Err(Refusal(
                    StatusCode::PAYLOAD_TOO_LARGE,
                    format!("the body is larger than {} MiB", limit >> 20),
                ));
            }
            bytes.extend(chunk);
        }
        let kind =
            self.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()?.split(';').next());
        if !kind.is_some_and(|kind| kind.trim().eq_ignore_ascii_case("application/json")) {
            let why = "send a JSON body, with Content-Type: application/json";
            return Err(Refusal(StatusCode::UNSUPPORTED_MEDIA_TYPE, why.into()));
        }
        parse(&bytes)
    }
}

pub fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Refusal> {
    let text = str::from_utf8(bytes)
        .map_err(|_| Refusal::bad_request("the body is not valid JSON: it is not UTF-8"))?;
    let text = text.trim_start_matches('\u{FEFF}');
    serde_json::from_str::<IgnoredAny>(text)
        .map_err(|error| Refusal::bad_request(format!("the body is not valid JSON: {error}")))?;
    if !text.trim_start().starts_with('{') {
        return Err(unfit("it must be a JSON object"));
    }
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(text)).map_err(unfit)
}

/// The body is JSON, but not what the route takes.
pub fn unfit(why: impl std::fmt::Display) -> Refusal {
    Refusal(StatusCode::UNPROCESSABLE_ENTITY, format!("invalid body: {why}"))
}
