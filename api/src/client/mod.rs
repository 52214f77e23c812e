//! A client for the CLI, the loadtest and the tests. It blocks, but for WebSockets, and never retries.

mod compare;
mod events;
mod files;
mod jobs;
mod network;
mod nodes;
mod snapshots;
mod sockets;
mod tenants;

use std::io::Read;
use std::time::Duration;

use serde::{Serialize, de::DeserializeOwned};
use ureq::http::{Method, Request, Response, request::Builder};
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{AsSendBody, Body, SendBody};

pub use self::events::EventStream;
pub use self::sockets::{ExecInput, ExecOutput, Output};
use crate::types::*;

const CONNECT_LIMIT: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    /// The code is empty if the daemon is too old to send one.
    #[error("{message}")]
    Refused { status: u16, message: String, code: String },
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
    file_user: Option<String>,
}

impl Client {
    pub fn new(url: &str, token: Option<String>) -> Self {
        Self::with_timeout(url, token, None)
    }

    /// The daemon bounds every call itself, so only a probe needs a timeout.
    pub fn with_timeout(url: &str, token: Option<String>, timeout: Option<Duration>) -> Self {
        // Reading the system's certificates takes longer than most calls.
        let roots = url
            .starts_with("https:")
            .then(|| crate::tls::ROOTS.iter().map(|der| Certificate::from_der(der).to_owned()));
        let roots = RootCerts::new_with_certs(&roots.into_iter().flatten().collect::<Vec<_>>());
        let config = ureq::Agent::config_builder()
            .tls_config(TlsConfig::builder().root_certs(roots).build())
            .http_status_as_error(false)
            .max_redirects(0)
            // A proxy from the environment would be handed the token.
            .proxy(None)
            .timeout_connect(Some(CONNECT_LIMIT))
            .timeout_global(timeout)
            .max_idle_connections(64)
            .max_idle_connections_per_host(64);
        let url = url.trim_end_matches('/').into();
        Self { url, token, agent: config.build().into(), file_user: None }
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// Closes the connections of this client and its clones. Their calls fail, now and later.
    pub fn hang_up(&self) {
        self.agent.clone().shutdown();
    }

    /// Any request. Gives the status and the body, whatever the status is.
    pub fn send(
        &self,
        method: &str,
        path: &str,
        content_type: &str,
        body: &[u8],
    ) -> Result<(u16, Vec<u8>)> {
        let response =
            self.run(self.request(method, path).header("content-type", content_type), body)?;
        Ok((response.status().as_u16(), self.read(response)?))
    }

    fn request(&self, method: &str, path: &str) -> Builder {
        let request = Request::builder().method(method).uri(format!("{}{path}", self.url));
        self.token.iter().fold(request, |request, token| {
            request.header("authorization", format!("Bearer {token}"))
        })
    }

    fn run(&self, request: Builder, body: impl AsSendBody) -> Result<Response<Body>> {
        let request = request.body(body).map_err(|error| self.broken(error))?;
        self.agent.run(request).map_err(|error| self.failed(error))
    }

    fn failed(&self, error: ureq::Error) -> ClientError {
        match error {
            ureq::Error::Io(error) => self.unreachable(&error),
            error => self.broken(error),
        }
    }

    fn read(&self, mut response: Response<Body>) -> Result<Vec<u8>> {
        response
            .body_mut()
            .with_config()
            .limit(u64::MAX)
            .read_to_vec()
            .map_err(|error| self.broken(error))
    }

    fn unreachable(&self, error: &std::io::Error) -> ClientError {
        match error.kind() {
            std::io::ErrorKind::ConnectionRefused => {
                ClientError::NoDaemon { url: self.url.clone() }
            }
            _ => self.broken(error),
        }
    }

    fn broken(&self, cause: impl ToString) -> ClientError {
        ClientError::Transport { url: self.url.clone(), cause: cause.to_string() }
    }

    fn refused(&self, status: u16, body: &[u8]) -> ClientError {
        let Problem { error, code, .. } =
            serde_json::from_slice(body).unwrap_or_else(|_| Problem {
                error: format!("{} answered with HTTP {status}", self.url),
                code: String::new(),
                errno: None,
                conflicts: None,
            });
        ClientError::Refused { status, message: error, code }
    }

    fn accepted(&self, response: Response<Body>) -> Result<Response<Body>> {
        match response.status() {
            status if status.is_success() => Ok(response),
            status => Err(self.refused(status.as_u16(), &self.read(response)?)),
        }
    }

    fn succeed(&self, method: Method, path: &str, body: &[u8]) -> Result<Vec<u8>> {
        let request =
            self.request(method.as_str(), path).header("content-type", "application/json");
        self.read(self.accepted(self.run(request, body)?)?)
    }

    /// A body that is cut off gives an error when it is read.
    fn download(&self, path: &str) -> Result<impl Read + Send + use<>> {
        Ok(self.accepted(self.run(self.request("GET", path), ())?)?.into_body().into_reader())
    }

    /// If `source` fails, the daemon sees the body cut off.
    fn upload<T: DeserializeOwned>(
        &self,
        method: &str,
        path: &str,
        source: &mut dyn Read,
    ) -> Result<T> {
        let request = self.request(method, path).header("expect", "100-continue");
        let response = self.accepted(self.run(request, SendBody::from_reader(source))?)?;
        serde_json::from_slice(&self.read(response)?).map_err(|error| self.broken(error))
    }

    fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        serde_json::from_slice(&self.succeed(Method::GET, path, &[])?)
            .map_err(|error| self.broken(error))
    }

    fn post<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T> {
        self.exchange(Method::POST, path, body)
    }

    fn exchange<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: &impl Serialize,
    ) -> Result<T> {
        let body = serde_json::to_vec(body).map_err(|error| self.broken(error))?;
        serde_json::from_slice(&self.succeed(method, path, &body)?)
            .map_err(|error| self.broken(error))
    }

    pub fn health(&self) -> Result<()> {
        self.succeed(Method::GET, "/healthz", &[]).map(drop)
    }

    pub fn version(&self) -> Result<Version> {
        self.get("/version")
    }

    /// Has the daemon end its running sandboxes and exit. After a refusal it serves on.
    pub fn stop(&self) -> Result<()> {
        self.succeed(Method::POST, "/v1/stop", &[]).map(drop)
    }

    pub fn sign_in(&self, request: &SignInRequest) -> Result<SignIn> {
        self.exchange(Method::POST, "/v1/sign-ins", request)
    }

    pub fn sandboxes(&self) -> Result<Vec<Sandbox>> {
        self.get("/v1/sandboxes")
    }

    pub fn sandboxes_with(&self, query: &SandboxQuery) -> Result<Vec<Sandbox>> {
        let SandboxQuery { label, status, limit, after, usage } = query;
        let fields: Vec<_> = (label.iter().map(|label| format!("label={}", escape(label))))
            .chain(status.iter().map(|status| format!("status={}", escape(status))))
            .chain(limit.iter().map(|limit| format!("limit={limit}")))
            .chain(after.iter().map(|after| format!("after={}", escape(after))))
            .chain(usage.then(|| "usage=true".into()))
            .collect();
        self.get(&format!("/v1/sandboxes?{}", fields.join("&")))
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

    pub fn rollback(&self, id: &str, tag: &str) -> Result<Sandbox> {
        self.post(&sandbox_path(id, "/rollback"), &RollbackRequest { tag: tag.into() })
    }

    pub fn suspend(&self, id: &str) -> Result<Sandbox> {
        self.post(&sandbox_path(id, "/suspend"), &())
    }

    pub fn resume(&self, id: &str) -> Result<Sandbox> {
        self.post(&sandbox_path(id, "/resume"), &())
    }

    pub fn update(&self, id: &str, request: &UpdateRequest) -> Result<Sandbox> {
        self.exchange(Method::PATCH, &sandbox_path(id, ""), request)
    }

    pub fn signal(&self, id: &str, pid: u32, signal: i32) -> Result<()> {
        let body =
            serde_json::to_vec(&SignalRequest { signal }).map_err(|error| self.broken(error))?;
        self.succeed(Method::POST, &sandbox_path(id, &format!("/processes/{pid}/signal")), &body)
            .map(drop)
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
