//! Reading a request's query and body.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt, stream};
use hyper::upgrade::OnUpgrade;
use serde::de::{DeserializeOwned, IgnoredAny};
use tokio::sync::OwnedSemaphorePermit;
use warp::http::HeaderMap;
use warp::http::header::{CONTENT_TYPE, EXPECT};

use super::ApiError;
use super::memory::Memory;
use super::reply::JSON;
use super::spool::Spool;
use super::text::percent_decode;
use crate::types::ErrorCode;

pub const MAX_BODY: usize = 2 << 20;

pub type Chunks = Pin<Box<dyn Stream<Item = Result<Bytes, warp::Error>> + Send + Sync>>;

/// All of a request but its method and path. The body has not been read.
pub struct Request {
    pub headers: HeaderMap,
    pub query: String,
    /// The bare connection, for an upgrade.
    pub takeover: Option<OnUpgrade>,
    pub memory: Arc<Memory>,
    body: Body,
    /// Whether the client waits for leave to send its body.
    waits: bool,
    /// The memory of what has been parsed from the body.
    parsed: Option<OwnedSemaphorePermit>,
}

/// What is left of a request's body.
pub struct Body {
    /// `None` after the end, and after an error.
    chunks: Option<Chunks>,
    stall_limit: Duration,
}

impl Body {
    pub fn new(chunks: Chunks, stall_limit: Duration) -> Self {
        Self { chunks: Some(chunks), stall_limit }
    }

    /// A body that is cut off, or that stalls, is an error.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>, ApiError> {
        let Some(chunks) = &mut self.chunks else { return Ok(None) };
        let last = match tokio::time::timeout(self.stall_limit, chunks.try_next()).await {
            Ok(Ok(Some(chunk))) => return Ok(Some(chunk)),
            Ok(Ok(None)) => Ok(None),
            Ok(Err(error)) => Err(unreadable(error)),
            Err(_) => Err(ApiError::new(
                ErrorCode::RequestTimeout,
                format!("no byte of the body has come for {:?}", self.stall_limit),
            )),
        };
        self.chunks = None;
        last
    }

    pub fn discard(mut self) {
        if self.chunks.is_some() {
            tokio::spawn(async move { while let Ok(Some(_)) = self.chunk().await {} });
        }
    }

    /// Takes all that is left of it.
    pub fn take(&mut self) -> Self {
        Self { chunks: self.chunks.take(), ..*self }
    }

    pub fn into_stream(self) -> impl Stream<Item = Result<Bytes, ApiError>> + Send {
        stream::try_unfold(self, async |mut body| Ok(body.chunk().await?.map(|it| (it, body))))
    }
}

impl Request {
    pub fn new(
        headers: HeaderMap,
        query: String,
        takeover: Option<OnUpgrade>,
        body: Body,
        memory: Arc<Memory>,
    ) -> Self {
        let waits = headers.contains_key(EXPECT);
        Self { headers, query, takeover, memory, body, waits, parsed: None }
    }

    /// Refuses a URL that has no one meaning as text, also where the route would not read it.
    pub fn check_url(&self, path: &str) -> Result<(), ApiError> {
        percent_decode("path", path)?;
        percent_decode("query", &self.query).map(drop)
    }

    /// Returns the query's names and values, in which `+` is a space.
    pub fn query_pairs(&self) -> Result<form_urlencoded::Parse<'_>, ApiError> {
        percent_decode("query", &self.query)?;
        Ok(form_urlencoded::parse(self.query.as_bytes()))
    }

    pub fn query<T: DeserializeOwned>(&self) -> Result<T, ApiError> {
        parse_query(self.query_pairs()?)
    }

    /// Returns the values of a name that may be repeated, which the parser cannot gather, and the rest.
    pub fn query_repeating<T: DeserializeOwned>(
        &self,
        repeated: &str,
    ) -> Result<(Vec<String>, T), ApiError> {
        let (values, others): (Vec<_>, Vec<_>) =
            self.query_pairs()?.partition(|(name, _)| name == repeated);
        let others = form_urlencoded::Serializer::new(String::new()).extend_pairs(others).finish();
        let values = values.into_iter().map(|(_, value)| value.into()).collect();
        Ok((values, parse_query(form_urlencoded::parse(others.as_bytes()))?))
    }

    pub async fn chunk(&mut self) -> Result<Option<Bytes>, ApiError> {
        self.waits = false;
        self.body.chunk().await
    }

    /// Takes all that is left of the body.
    pub fn take_body(&mut self) -> Body {
        self.body.take()
    }

    /// Reads what the handler has left, while the reply leaves. A client that is cut off while it
    /// sends may never see the reply.
    pub fn discard(self) {
        if !self.waits {
            self.body.discard();
        }
    }

    pub async fn json<T: DeserializeOwned>(&mut self) -> Result<T, ApiError> {
        self.json_within(MAX_BODY).await
    }

    pub async fn json_within<T: DeserializeOwned>(&mut self, limit: usize) -> Result<T, ApiError> {
        parse(&self.json_text(limit).await?)
    }

    /// Like [`Self::json`], but an empty body stands for `{}`, and needs no label.
    pub async fn optional_json<T: DeserializeOwned>(&mut self) -> Result<T, ApiError> {
        match self.receive(MAX_BODY).await? {
            text if text.len() == 0 => parse(b"{}"),
            text => parse(&self.load_labelled(text).await?),
        }
    }

    /// Reads a whole body that is labelled as JSON.
    pub async fn json_text(&mut self, limit: usize) -> Result<Vec<u8>, ApiError> {
        let text = self.receive(limit).await?;
        self.load_labelled(text).await
    }

    async fn receive(&mut self, limit: usize) -> Result<JsonText, ApiError> {
        let mut text = JsonText::new(&self.memory);
        while let Some(chunk) = self.chunk().await? {
            if text.len() + chunk.len() > limit {
                let why = format!("the body is larger than {} MiB", limit >> 20);
                return Err(ApiError::new(ErrorCode::BodyTooLarge, why));
            }
            text.append(&chunk).await?;
        }
        Ok(text)
    }

    async fn load_labelled(&mut self, text: JsonText) -> Result<Vec<u8>, ApiError> {
        let kind =
            self.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()?.split(';').next());
        if !kind.is_some_and(|kind| kind.trim().eq_ignore_ascii_case(JSON)) {
            let why = "send a JSON body, with Content-Type: application/json";
            return Err(ApiError::new(ErrorCode::UnsupportedMediaType, why));
        }
        self.load(text).await
    }

    /// Brings a text into memory once there is room to parse it. The room stays reserved until the
    /// request ends, another text is loaded, or [`Self::release_body`] is called.
    pub async fn load(&mut self, text: JsonText) -> Result<Vec<u8>, ApiError> {
        self.release_body();
        self.parsed = self.memory.reserve_body(text.parsed_size).await?;
        text.spool.into_vec().await
    }

    /// Says that nothing of the body is in memory any more, though the request goes on.
    pub fn release_body(&mut self) {
        self.parsed = None;
    }
}

/// JSON that is still arriving. It waits in a spool, so a sender that stalls is in nobody's way.
pub struct JsonText {
    spool: Spool,
    parsed_size: usize,
}

impl JsonText {
    pub fn new(memory: &Arc<Memory>) -> Self {
        Self { spool: Spool::new(memory), parsed_size: 0 }
    }

    pub fn len(&self) -> usize {
        self.spool.len() as usize
    }

    pub async fn append(&mut self, bytes: &[u8]) -> Result<(), ApiError> {
        self.parsed_size += parsed_size(bytes);
        self.spool.append(bytes).await
    }
}

/// Estimates the memory that JSON takes once it is parsed. Text is copied a few times on its way to
/// a guest, and each value and each map costs more than its text.
pub fn parsed_size(json: &[u8]) -> usize {
    let cost = |byte: &u8| match byte {
        b'{' => 640,
        b',' | b'[' => 64,
        _ => 4,
    };
    json.iter().map(cost).sum()
}

pub fn parse_query<T: DeserializeOwned>(pairs: form_urlencoded::Parse<'_>) -> Result<T, ApiError> {
    serde_path_to_error::deserialize(serde_urlencoded::Deserializer::new(pairs))
        .map_err(|error| ApiError::invalid_input(format!("invalid query: {error}")))
}

pub fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, ApiError> {
    let not_json = |why: &dyn std::fmt::Display| {
        ApiError::invalid_input(format!("the body is not valid JSON: {why}"))
    };
    let text = str::from_utf8(bytes).map_err(|_| not_json(&"it is not UTF-8"))?;
    let text = text.trim_start_matches('\u{FEFF}');
    serde_json::from_str::<IgnoredAny>(text).map_err(|error| not_json(&error))?;
    if !text.trim_start().starts_with('{') {
        return Err(ApiError::invalid_body("it must be a JSON object"));
    }
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(text))
        .map_err(ApiError::invalid_body)
}

pub fn unreadable(cause: impl std::fmt::Display) -> ApiError {
    ApiError::invalid_input(format!("cannot read the body: {cause}"))
}

#[cfg(test)]
impl Request {
    /// A request whose body comes in these pieces.
    pub fn of_pieces(memory: &Arc<Memory>, content_type: &str, pieces: Vec<Bytes>) -> Self {
        let headers = HeaderMap::from_iter([(CONTENT_TYPE, content_type.parse().unwrap())]);
        let body = Body::new(Box::pin(stream::iter(pieces.into_iter().map(Ok))), Duration::MAX);
        Self::new(headers, String::new(), None, body, Arc::clone(memory))
    }
}
