//! Plain HTTP through a proxy that tunnels only to port 443, as most do.
//!
//! One request of the guest is rewritten for the proxy. The guest chooses neither the host that it
//! names nor anything that follows it, since either would lead around the policy.

use std::io;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};

use super::{MAX_HEADERS, Proxy, read_head};
use crate::meter::{Meter, Meters};
use crate::uplink::Uplink;

/// These concern one hop, or are written anew.
const REPLACED: [&str; 7] = [
    "connection",
    "content-length",
    "host",
    "keep-alive",
    "proxy-authorization",
    "proxy-connection",
    "upgrade",
];
/// A `TRACE` would echo the proxy's login to the guest, and a `CONNECT` names a host of its own.
const METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];

/// A connection to the proxy, for one request to port 80 of `host`.
pub struct PlainHttp {
    stream: TcpStream,
    proxy: Proxy,
    host: String,
}

impl PlainHttp {
    pub const PORT: u16 = 80;

    pub async fn open(proxy: &Proxy, uplink: &Uplink, host: &str) -> io::Result<Self> {
        Ok(Self { stream: proxy.dial(uplink).await?, proxy: proxy.clone(), host: host.into() })
    }

    pub async fn carry(mut self, guest: &mut TcpStream, meters: Meters<'_>) -> io::Result<()> {
        let (head, body_len) =
            rewrite(&read_head(&mut guest.split().0).await?, &self.host, &self.proxy.login)
                .map_err(|why| self.proxy.failure(&self.host, Self::PORT, why))?;
        meters.outward.copy(&mut &head[..], &mut self.stream).await?;
        let ((mut from_guest, mut to_guest), (mut from_proxy, mut to_proxy)) =
            (guest.split(), self.stream.split());
        let outward = async {
            // A server may answer before it has read the body, and that answer should arrive.
            let _ = meters.outward.copy(&mut (&mut from_guest).take(body_len), &mut to_proxy).await;
            // Requests that are pipelined stay unanswered, so the guest sends them again.
            tokio::io::copy(&mut from_guest, &mut tokio::io::sink()).await
        };
        let inward = async {
            match self.proxy.login.is_empty() {
                true => meters.inward.copy(&mut from_proxy, &mut to_guest).await?,
                false => {
                    pass_all_but_error_pages(&mut from_proxy, &mut to_guest, meters.inward).await?
                }
            }
            to_guest.shutdown().await
        };
        tokio::try_join!(outward, inward).map(drop)
    }
}

/// A proxy's own error page may quote the request, with the login. It cannot be told
/// from a server's, so the guest gets only the status of either.
async fn pass_all_but_error_pages(
    from: &mut ReadHalf<'_>,
    to: &mut WriteHalf<'_>,
    meter: Meter<'_>,
) -> io::Result<()> {
    loop {
        let head = read_head(from).await?;
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut response = httparse::Response::new(&mut headers);
        let status =
            response.parse(&head).ok().and(response.code).ok_or(io::ErrorKind::InvalidData)?;
        let is_html = response.headers.iter().any(|header| {
            header.name.eq_ignore_ascii_case("content-type")
                && header.value.to_ascii_lowercase().starts_with(b"text/html")
        });
        if status >= 400 && is_html {
            let bare =
                format!("HTTP/1.1 {status} \r\nConnection: close\r\nContent-Length: 0\r\n\r\n");
            return to.write_all(bare.as_bytes()).await;
        }
        meter.copy(&mut &head[..], to).await?;
        if status >= 200 {
            return meter.copy(from, to).await;
        }
    }
}

/// Returns the head for the proxy, and the length of the body.
pub fn rewrite(head: &[u8], host: &str, login: &str) -> Result<(Vec<u8>, u64), &'static str> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    let is_whole = request.parse(head).is_ok_and(|status| status.is_complete());
    let (true, Some(method), Some(path), Some(version)) =
        (is_whole, request.method, request.path, request.version)
    else {
        return Err("it tunnels nothing to that port, and the guest did not speak HTTP");
    };
    let named = |name| request.headers.iter().filter(move |h| h.name.eq_ignore_ascii_case(name));
    let len = match named("content-length").collect::<Vec<_>>()[..] {
        [] => Some(None),
        [one] => str::from_utf8(one.value).ok().and_then(|len| len.parse::<u64>().ok()).map(Some),
        _ => None,
    };
    let is_plain = METHODS.contains(&method) && path.starts_with('/');
    let Some(len) = len.filter(|_| is_plain && named("transfer-encoding").next().is_none()) else {
        return Err(
            "it tunnels nothing to that port, and the guest's request is chunked or unusual",
        );
    };

    let mut lines = format!("{method} http://{host}{path} HTTP/1.{version}\r\nHost: {host}\r\n");
    lines += &format!("{login}Connection: close\r\n");
    lines.extend(len.map(|len| format!("Content-Length: {len}\r\n")));
    let mut head = lines.into_bytes();
    for header in request.headers.iter() {
        if !REPLACED.iter().any(|name| header.name.eq_ignore_ascii_case(name)) {
            head.extend([header.name.as_bytes(), b": ", header.value, b"\r\n"].concat());
        }
    }
    head.extend(b"\r\n");
    Ok((head, len.unwrap_or(0)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_that_could_name_another_host_or_hide_a_second_one_is_refused() {
        let passes =
            |head: &str| rewrite(format!("{head}\r\n\r\n").as_bytes(), "a.test", "").is_ok();

        assert!(passes("POST /x HTTP/1.1\r\nContent-Length: 1"));
        for head in [
            "GET http://b.test/ HTTP/1.1",
            "GET @b.test/ HTTP/1.1",
            "CONNECT b.test:443 HTTP/1.1",
            "TRACE / HTTP/1.1",
            "POST / HTTP/1.1\r\nTransfer-Encoding: chunked",
            "POST / HTTP/1.1\r\nContent-Length: 1\r\ncontent-length: 99",
            "POST / HTTP/1.1\r\nContent-Length: -1",
            "SSH-2.0-client",
        ] {
            assert!(!passes(head), "{head}");
        }
    }
}
