//! A blocking client, for the CLI, the loadtest and the tests. It never retries.

use std::time::Duration;

use serde::{Serialize, de::DeserializeOwned};
use ureq::http::{Method, Request};

use crate::types::*;

const CONNECT_LIMIT: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("{message}")]
    Refused { status: u16, message: String },
    #[error("no daemon answers at {url}; start one with `offshoot serve`")]
    NoDaemon { url: String },
    #[error("cannot talk to the daemon at {url}: {cause}")]
    Transport { url: String, cause: String },
}

type Result<T> = std::result::Result<T, ClientError>;

#[derive(Clone)]
pub struct Client {
    url: String,
    token: Option<String>,
    agent: ureq::Agent,
}

impl Client {
    pub fn new(url: &str, token: Option<String>) -> Self {
        Self::with_timeout(url, token, None)
    }

    /// The daemon bounds every call itself, so only a probe needs a timeout.
    pub fn with_timeout(url: &str, token: Option<String>, timeout: Option<Duration>) -> Self {
        let config = ureq::Agent::config_builder()
            .http_status_as_error(false)
            .max_redirects(0)
            // A proxy from the environment would be handed the token.
            .proxy(None)
            .timeout_connect(Some(CONNECT_LIMIT))
            .timeout_global(timeout)
            .max_idle_connections(64)
            .max_idle_connections_per_host(64);
        Self { url: url.trim_end_matches('/').into(), token, agent: config.build().into() }
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// Any request. Gives the status and the body, whatever the status is.
    pub fn send(
        &self,
        method: &str,
        path: &str,
        content_type: &str,
        body: &[u8],
    ) -> Result<(u16, Vec<u8>)> {
        let mut request = Request::builder().method(method).uri(format!("{}{path}", self.url));
        request = request.header("content-type", content_type);
        if let Some(token) = &self.token {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        let request = request.body(body).map_err(|error| self.broken(error))?;
        let mut response = self.agent.run(request).map_err(|error| match error {
            ureq::Error::Io(error) if error.kind() == std::io::ErrorKind::ConnectionRefused => {
                ClientError::NoDaemon { url: self.url.clone() }
            }
            error => self.broken(error),
        })?;
        let body = response.body_mut().with_config().limit(u64::MAX).read_to_vec();
        Ok((response.status().as_u16(), body.map_err(|error| self.broken(error))?))
    }

    fn broken(&self, cause: impl ToString) -> ClientError {
        ClientError::Transport { url: self.url.clone(), cause: cause.to_string() }
    }

    fn succeed(&self, method: Method, path: &str, body: &[u8]) -> Result<Vec<u8>> {
        let (status, body) = self.send(method.as_str(), path, "application/json", body)?;
        if (200..300).contains(&status) {
            return Ok(body);
        }
        let unexpected = |_| format!("{} answered with HTTP {status}", self.url);
        let message = serde_json::from_slice(&body).map_or_else(unexpected, |p: Problem| p.error);
        Err(ClientError::Refused { status, message })
    }

    fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        serde_json::from_slice(&self.succeed(Method::GET, path, &[])?)
            .map_err(|error| self.broken(error))
    }

    fn post<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T> {
        let body = serde_json::to_vec(body).map_err(|error| self.broken(error))?;
        serde_json::from_slice(&self.succeed(Method::POST, path, &body)?)
            .map_err(|error| self.broken(error))
    }

    pub fn health(&self) -> Result<()> {
        self.succeed(Method::GET, "/healthz", &[]).map(drop)
    }

    pub fn version(&self) -> Result<Version> {
        self.get("/version")
    }

    pub fn snapshots(&self) -> Result<Vec<Snapshot>> {
        self.get("/v1/snapshots")
    }

    pub fn build(&self, request: &BuildRequest) -> Result<Snapshot> {
        self.post("/v1/builds", request)
    }

    pub fn delete_snapshot(
        &self,
        tag: &str,
        DeleteQuery { cascade, force }: &DeleteQuery,
    ) -> Result<()> {
        let path = format!("/v1/snapshots/{}?cascade={cascade}&force={force}", escape(tag));
        self.succeed(Method::DELETE, &path, &[]).map(drop)
    }

    pub fn sandboxes(&self) -> Result<Vec<Sandbox>> {
        self.get("/v1/sandboxes")
    }

    pub fn sandbox(&self, id: &str) -> Result<Sandbox> {
        self.get(&sandbox_path(id, ""))
    }

    pub fn spawn(&self, request: &SpawnRequest) -> Result<Vec<Sandbox>> {
        self.post("/v1/sandboxes", request)
    }

    pub fn fork(&self, id: &str, request: &SpawnRequest) -> Result<Vec<Sandbox>> {
        self.post(&sandbox_path(id, "/fork"), request)
    }

    pub fn branch(&self, id: &str, request: &BranchRequest) -> Result<Snapshot> {
        self.post(&sandbox_path(id, "/branch"), request)
    }

    pub fn ping(&self, id: &str) -> Result<Pong> {
        self.post(&sandbox_path(id, "/ping"), &())
    }

    pub fn exec(&self, id: &str, request: &ExecRequest) -> Result<ExecReply> {
        self.post(&sandbox_path(id, "/exec"), request)
    }

    pub fn eval(&self, id: &str, code: &str, timeout_secs: u64) -> Result<EvalReply> {
        self.post(&sandbox_path(id, "/eval"), &EvalRequest { code: code.into(), timeout_secs })
    }

    pub fn logs(&self, id: &str) -> Result<Vec<u8>> {
        self.succeed(Method::GET, &sandbox_path(id, "/logs"), &[])
    }

    pub fn kill(&self, id: &str) -> Result<()> {
        self.succeed(Method::DELETE, &sandbox_path(id, ""), &[]).map(drop)
    }
}

fn sandbox_path(id: &str, rest: &str) -> String {
    format!("/v1/sandboxes/{}{rest}", escape(id))
}

/// So that a name from the command line cannot reach another route.
fn escape(name: &str) -> impl std::fmt::Display {
    const RESERVED: &percent_encoding::AsciiSet =
        &percent_encoding::NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    percent_encoding::utf8_percent_encode(name, RESERVED)
}
