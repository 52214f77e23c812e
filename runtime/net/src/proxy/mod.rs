//! An upstream HTTP proxy, and tunnels through it.

mod exemptions;
pub(crate) mod plain;

use std::sync::Mutex;
use std::time::{Duration, Instant};
use std::{fmt, io};

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::ReadHalf;
use url::Url;

pub use self::exemptions::Exemptions;
pub use self::plain::PlainHttp;
use crate::uplink::{CONNECT_LIMIT, Uplink};

const MAX_HEAD_LEN: usize = 64 << 10;
const MAX_HEADERS: usize = 128;
/// Guests choose how often the proxy fails, so they could otherwise fill the log.
const WARNING_PERIOD: Duration = Duration::from_secs(10);

/// Only its host and port are ever shown.
#[derive(Clone)]
pub struct Proxy {
    host: String,
    port: u16,
    /// A whole `Proxy-Authorization` line, or nothing.
    login: String,
}

/// What a proxy has made of a `CONNECT`.
pub(crate) enum Tunnel {
    Open(TcpStream),
    Refused(u16),
}

impl Proxy {
    pub(crate) fn parse(text: &str) -> Result<Self, &'static str> {
        const FORM: &str =
            "write it as http://[USER:PASSWORD@]HOST:PORT, with percent escapes in the login";
        let scheme = if text.contains("://") { "" } else { "http://" };
        let url = Url::parse(&format!("{scheme}{text}")).map_err(|_| FORM)?;
        if url.scheme() != "http" {
            return Err("only an http:// proxy can carry guests' traffic");
        }
        // After a bare `/`, `?` or `#` in a password, its start would pass for the port.
        if url.path() != "/" || url.query().is_some() || url.fragment().is_some() {
            return Err(FORM);
        }
        let login = match format!("{}:{}", url.username(), url.password().unwrap_or_default()) {
            login if login == ":" => String::new(),
            login => {
                let login = BASE64_STANDARD.encode(percent_decode_str(&login).collect::<Vec<_>>());
                format!("Proxy-Authorization: Basic {login}\r\n")
            }
        };
        Ok(Self { host: url.host_str().ok_or(FORM)?.into(), port: url.port().unwrap_or(80), login })
    }

    async fn dial(&self, uplink: &Uplink) -> io::Result<TcpStream> {
        uplink.connect_to_host(self.host.trim_matches(['[', ']']), self.port).await
    }

    /// `host` is an IPv4 address or a checked host name, so it is safe in a request.
    pub(crate) async fn tunnel(
        &self,
        uplink: &Uplink,
        host: &str,
        port: u16,
    ) -> io::Result<Tunnel> {
        let login = &self.login;
        let request =
            format!("CONNECT {host}:{port} HTTP/1.1\r\nHost: {host}:{port}\r\n{login}\r\n");
        let ask = async {
            let mut stream = self.dial(uplink).await?;
            stream.write_all(request.as_bytes()).await?;
            let head = read_head(&mut stream.split().0).await?;
            let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
            let mut response = httparse::Response::new(&mut headers);
            match response.parse(&head).ok().and(response.code) {
                Some(200..300) => Ok(Tunnel::Open(stream)),
                Some(status) => Ok(Tunnel::Refused(status)),
                None => Err(io::Error::other("it does not speak HTTP")),
            }
        };
        let answer = tokio::time::timeout(CONNECT_LIMIT, ask).await;
        answer.map_err(io::Error::from).flatten().map_err(|error| self.failure(host, port, error))
    }

    pub(crate) fn refusal(&self, host: &str, port: u16, status: u16) -> io::Error {
        let hint = if status == 407 { "; check the login in its URL" } else { "" };
        self.failure(host, port, format!("it answered {status}{hint}"))
    }

    /// A guest sees only a reset, so the cause is logged.
    fn failure(&self, host: &str, port: u16, why: impl fmt::Display) -> io::Error {
        static LAST_WARNING: Mutex<Option<Instant>> = Mutex::new(None);
        let message = format!("the proxy {self} did not connect a guest to {host}:{port}: {why}");
        let mut last = LAST_WARNING.lock().unwrap();
        if last.is_none_or(|last| last.elapsed() > WARNING_PERIOD) {
            *last = Some(Instant::now());
            tracing::warn!("{message}");
        }
        io::Error::other(message)
    }
}

/// Reads an HTTP message up to its blank line. What follows stays in the socket.
async fn read_head(stream: &mut ReadHalf<'_>) -> io::Result<Vec<u8>> {
    let (mut head, mut seen) = (Vec::new(), vec![0; 2048]);
    let is_whole = |head: &[u8]| head.ends_with(b"\n\r\n") || head.ends_with(b"\n\n");
    while !is_whole(&head) {
        let (before, len) = (head.len(), stream.peek(&mut seen).await?);
        if len == 0 || before > MAX_HEAD_LEN {
            return Err(io::Error::other("its HTTP head is cut short or too long"));
        }
        for byte in &seen[..len] {
            head.push(*byte);
            if is_whole(&head) {
                break;
            }
        }
        stream.read_exact(&mut seen[..head.len() - before]).await?;
    }
    Ok(head)
}

impl fmt::Display for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

impl fmt::Debug for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
