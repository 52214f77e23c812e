//! Objects on a plain HTTP server.

use std::fmt;
use std::io::Read;

use offshoot_registry::agent;
use offshoot_registry::ureq::http::{Response, StatusCode, Uri};
use offshoot_registry::ureq::{self, Body, BodyReader, SendBody};

use crate::PackError;

/// How much of a server's refusal is shown.
const SHOWN_BYTES: u64 = 300;
/// Before a longer upload the server is asked, or its refusal would be lost in a broken connection.
const UNASKED_BYTES: u64 = 1 << 20;

#[derive(Clone, PartialEq, Eq)]
pub struct Url {
    /// All before the query.
    base: String,
    /// With its `?`. It may hold a signature.
    query: String,
}

impl Url {
    pub fn parse(text: &str) -> Option<Self> {
        text.parse::<Uri>().ok()?.host().filter(|host| !host.is_empty())?;
        let (base, query) = text.split_at(text.find('?').unwrap_or(text.len()));
        let slash = if base.matches('/').count() == 2 { "/" } else { "" };
        Some(Self { base: format!("{base}{slash}"), query: query.into() })
    }

    /// Without a login or a query.
    pub fn shown(text: &str) -> String {
        let Some((scheme, rest)) = text.split_once("://") else { return text.into() };
        let rest = rest.split('?').next().unwrap_or_default();
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        format!("{scheme}://{}{path}", authority.rsplit('@').next().unwrap_or_default())
    }

    pub fn is_folder(&self) -> bool {
        self.base.ends_with('/')
    }

    pub fn join(&self, name: &str) -> Self {
        Self { base: format!("{}{name}", self.base), query: self.query.clone() }
    }

    fn full(&self) -> String {
        format!("{}{}", self.base, self.query)
    }

    pub fn get(&self) -> Result<BodyReader<'static>, PackError> {
        let answer = agent(&self.base).get(self.full()).call();
        Ok(self.accept("get", answer)?.into_body().into_reader())
    }

    /// The server may answer with the whole instead.
    pub fn get_range(&self, from: u64, len: u64) -> Result<Response<Body>, PackError> {
        let range = format!("bytes={from}-{}", from + len - 1);
        self.accept("get", agent(&self.base).get(self.full()).header("range", range).call())
    }

    /// Whether an object of this size is there.
    pub fn holds(&self, size: u64) -> Result<bool, PackError> {
        let answer = agent(&self.base).head(self.full()).call();
        let response = answer.map_err(|error| self.unreachable("look for", error))?;
        // A bucket that may not be listed answers 403 for what it lacks. The upload will tell.
        let len = header(&response, "content-length");
        Ok(response.status() == StatusCode::OK && len.is_none_or(|len| len.parse() == Ok(size)))
    }

    pub fn put(&self, len: u64, body: &mut dyn Read) -> Result<(), PackError> {
        let request = agent(&self.base).put(self.full());
        // A redirect cannot be followed with a stream, and must not turn into a GET that succeeds.
        let request = request.config().max_redirects(0).build();
        let mut request = request.header("content-type", "application/octet-stream");
        if len > UNASKED_BYTES {
            request = request.header("expect", "100-continue");
        }
        let answer = request.header("content-length", len).send(SendBody::from_reader(body));
        self.accept("put", answer).map(drop)
    }

    fn accept(
        &self,
        action: &'static str,
        answer: Result<Response<Body>, ureq::Error>,
    ) -> Result<Response<Body>, PackError> {
        let response = answer.map_err(|error| self.unreachable(action, error))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let mut said = Vec::new();
        let _ = response.into_body().into_reader().take(SHOWN_BYTES).read_to_end(&mut said);
        let said = String::from_utf8_lossy(&said).replace(char::is_control, " ");
        Err(self.failed(action, format!("the server answered {status} {}", said.trim()).trim_end()))
    }

    fn unreachable(&self, action: &'static str, error: ureq::Error) -> PackError {
        match error {
            ureq::Error::Io(error) => error.downcast().unwrap_or_else(|e| self.failed(action, e)),
            error => self.failed(action, error),
        }
    }

    pub fn failed(&self, action: &'static str, problem: impl ToString) -> PackError {
        PackError::Http { action, url: self.to_string(), problem: problem.to_string() }
    }
}

pub fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&Self::shown(&self.base))
    }
}

impl fmt::Debug for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
