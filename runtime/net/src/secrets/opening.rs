//! Telling from a guest's first bytes whether it speaks HTTP, and to which host.

use std::io;
use std::time::Duration;

use hyper::http::uri::Authority;
use rustls::server::Acceptor;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

use super::authority::HTTP_1_1;

const TLS_HANDSHAKE: u8 = 22;
const MAX_LEN: usize = 64 << 10;
const MAX_HEADERS: usize = 100;
/// A client of another protocol may send what looks like the start of a request, and then wait.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug, PartialEq, Eq)]
pub enum Opening {
    /// It may be for HTTP/1.1. A client names no host if it connects to an address.
    Tls(Option<String>),
    Http(String),
    Other,
}

/// Reads from the guest into `start`, until that tells or the server speaks first.
pub async fn read(
    guest: &mut TcpStream,
    far: &TcpStream,
    port: u16,
    start: &mut Vec<u8>,
) -> io::Result<Opening> {
    let mut spoken = [0];
    loop {
        let has_begun = !start.is_empty();
        start.reserve(4096);
        let len = tokio::select! {
            len = guest.read_buf(start) => len?,
            _ = far.peek(&mut spoken) => 0,
            () = tokio::time::sleep(PATIENCE), if has_begun => 0,
        };
        match classify(start, port) {
            Some(opening) => return Ok(opening),
            None if len == 0 || start.len() > MAX_LEN => return Ok(Opening::Other),
            None => {}
        }
    }
}

/// Returns `None` if more bytes are needed.
pub fn classify(mut start: &[u8], port: u16) -> Option<Opening> {
    if *start.first()? == TLS_HANDSHAKE {
        let mut acceptor = Acceptor::default();
        while acceptor.read_tls(&mut start).is_ok_and(|len| len > 0) {
            let Ok(accepted) = acceptor.accept() else { return Some(Opening::Other) };
            let Some(accepted) = accepted else { continue };
            let hello = accepted.client_hello();
            if hello.alpn().is_some_and(|mut offered| offered.all(|name| name != HTTP_1_1)) {
                return Some(Opening::Other);
            }
            return Some(Opening::Tls(hello.server_name().map(plain_name)));
        }
        return None;
    }
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    match request.parse(start) {
        Ok(httparse::Status::Partial) => None,
        Ok(httparse::Status::Complete(_)) => {
            let host = request.headers.iter().find(|it| it.name.eq_ignore_ascii_case("host"));
            Some(host.and_then(|it| host_of(it.value, port)).map_or(Opening::Other, Opening::Http))
        }
        Err(_) => Some(Opening::Other),
    }
}

/// The host that a `Host` header names, unless that has a login or another port.
pub fn host_of(header: &[u8], port: u16) -> Option<String> {
    let authority = Authority::try_from(header).ok()?;
    let host = authority.host();
    let is_plain = [host, &format!("{host}:{port}")].contains(&authority.as_str());
    is_plain.then(|| plain_name(host))
}

fn plain_name(name: &str) -> String {
    name.strip_suffix('.').unwrap_or(name).to_ascii_lowercase()
}

#[cfg(test)]
mod tests {
    use super::super::authority::client_trusting;
    use super::*;

    fn hello(host: &str, protocols: &[&str]) -> Vec<u8> {
        let mut config = (*client_trusting(Vec::new())).clone();
        config.alpn_protocols = protocols.iter().map(|name| name.as_bytes().into()).collect();
        let name = host.to_owned().try_into().unwrap();
        let (mut client, mut bytes) =
            (rustls::ClientConnection::new(config.into(), name).unwrap(), Vec::new());
        client.write_tls(&mut bytes).unwrap();
        bytes
    }

    #[test]
    fn an_opening_is_told_only_once_it_is_whole() {
        let named = |name: &str| Opening::Tls(Some(name.into()));
        for (bytes, opening) in [
            (hello("A.test", &["h2", "http/1.1"]), named("a.test")),
            (hello("a.test", &[]), named("a.test")),
            (hello("192.0.2.1", &[]), Opening::Tls(None)),
            (hello("a.test", &["h2"]), Opening::Other),
            (b"GET / HTTP/1.1\r\nhost: A.test.:80\r\n\r\n".into(), Opening::Http("a.test".into())),
            (b"GET / HTTP/1.1\r\nHost: a.test:81\r\n\r\n".into(), Opening::Other),
            (b"GET / HTTP/1.1\r\nHost: b.test@a.test\r\n\r\n".into(), Opening::Other),
            (b"GET / HTTP/1.0\r\n\r\n".into(), Opening::Other),
        ] {
            assert_eq!((0..bytes.len()).find_map(|len| classify(&bytes[..len], 80)), None);
            assert_eq!(classify(&bytes, 80), Some(opening));
        }
        assert_eq!(classify(b"SSH-2.0-client\r\n", 22), Some(Opening::Other));
    }
}
