//! Reading a request's credentials and body.

use std::pin::pin;

use bytes::{Buf, BufMut};
use futures_util::{Stream, StreamExt};
use serde::de::{DeserializeOwned, IgnoredAny};
use warp::http::header::{AUTHORIZATION, CONTENT_TYPE};
use warp::http::{HeaderMap, StatusCode};

use super::refusal::Refusal;
use crate::Token;

const MAX_BODY: usize = 2 << 20;
/// A client that is cut off while it sends may never see the reply, so this much is read anyway.
const MAX_DISCARDED: usize = 64 << 20;

pub fn authenticate(token: &Token, headers: &HeaderMap) -> Result<(), Refusal> {
    let refuse = |why: &str| Err(Refusal(StatusCode::UNAUTHORIZED, why.into()));
    match headers.get(AUTHORIZATION).and_then(|value| value.as_bytes().strip_prefix(b"Bearer ")) {
        None => refuse("missing bearer token"),
        Some(offered) if token.matches(offered) => Ok(()),
        Some(_) => refuse("invalid bearer token"),
    }
}

pub struct Body {
    bytes: Vec<u8>,
    is_json: bool,
}

impl Body {
    pub async fn read(
        headers: &HeaderMap,
        chunks: impl Stream<Item = Result<impl Buf, warp::Error>>,
    ) -> Result<Self, Refusal> {
        let (mut chunks, mut bytes, mut len) = (pin!(chunks), Vec::new(), 0);
        while len <= MAX_DISCARDED
            && let Some(chunk) = chunks.next().await
        {
            let chunk = chunk
                .map_err(|error| Refusal::bad_request(format!("cannot read the body: {error}")))?;
            len += chunk.remaining();
            if len <= MAX_BODY {
                bytes.put(chunk);
            }
        }
        if len > MAX_BODY {
            return Err(Refusal(
                StatusCode::PAYLOAD_TOO_LARGE,
                "the body is larger than 2 MiB".into(),
            ));
        }
        let kind =
            headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()?.split(';').next());
        let is_json = kind.is_some_and(|kind| kind.trim().eq_ignore_ascii_case("application/json"));
        Ok(Self { bytes, is_json })
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Refusal> {
        if !self.is_json {
            let why = "send a JSON body, with Content-Type: application/json";
            return Err(Refusal(StatusCode::UNSUPPORTED_MEDIA_TYPE, why.into()));
        }
        let text = str::from_utf8(&self.bytes)
            .map_err(|_| Refusal::bad_request("the body is not valid JSON: it is not UTF-8"))?;
        let text = text.trim_start_matches('\u{FEFF}');
        serde_json::from_str::<IgnoredAny>(text).map_err(|error| {
            Refusal::bad_request(format!("the body is not valid JSON: {error}"))
        })?;
        if !text.trim_start().starts_with('{') {
            return Err(unfit("it must be a JSON object"));
        }
        serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(text))
            .map_err(unfit)
    }
}

/// The body is JSON, but not what the route takes.
pub fn unfit(why: impl std::fmt::Display) -> Refusal {
    Refusal(StatusCode::UNPROCESSABLE_ENTITY, format!("invalid body: {why}"))
}
