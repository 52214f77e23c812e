//! The host's own network: its resolver, its addresses and its connections.
//!
//! A daemon in the emulated host has none. It asks the `offshoot serve` outside, so that guests see the
//! real machine's network under the same policy.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4, ToSocketAddrs, UdpSocket};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use dns_lookup::{AddrFamily, AddrInfoHints, LookupError, LookupErrorKind, SockType, getaddrinfo};
use offshoot_agent::frame;
use rustix::net::sockopt;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;

use crate::address::Address;

/// In the emulated host, the loopback address at which [`answer`] is reached.
pub const VARIABLE: &str = "OFFSHOOT_UPLINK";
pub(crate) const CONNECT_LIMIT: Duration = Duration::from_secs(60);
/// A NAT gateway forgets a connection that is idle for a few minutes.
const PROBE_PERIOD: Duration = Duration::from_secs(60);

/// A lookup takes a thread, and spawns need those too.
static LOOKUPS: Semaphore = Semaphore::const_new(64);

#[derive(Debug, Clone, Copy)]
pub(crate) enum Uplink {
    Direct,
    Relayed(SocketAddr),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Question {
    Resolve(String),
    Classify(Ipv4Addr),
    /// After the answer, the connection carries its bytes.
    Connect(SocketAddrV4),
    /// The same for a host that the daemon itself names, which may have only IPv6.
    ConnectToHost(String, u16),
}

/// Addresses, and whether each is the host's own.
pub(crate) type Found = Vec<(Ipv4Addr, bool)>;

impl Uplink {
    pub fn of_this_host() -> Self {
        std::env::var(VARIABLE)
            .ok()
            .and_then(|at| at.parse().ok())
            .map_or(Self::Direct, Self::Relayed)
    }

    /// A name that does not exist has no addresses. It is an error if the resolver cannot tell.
    pub async fn resolve(&self, name: &str) -> io::Result<Vec<Address>> {
        let (name, turn) = (name.to_owned(), LOOKUPS.acquire().await);
        let found = match self {
            Self::Direct => {
                tokio::task::spawn_blocking(move || resolve(&name).inspect(|_| drop(turn)))
                    .await??
            }
            Self::Relayed(relay) => ask(*relay, &Question::Resolve(name)).await?.0,
        };
        Ok(found.into_iter().map(|(ip, is_own)| Address::new(ip, is_own)).collect())
    }

    pub async fn classify(&self, ip: Ipv4Addr) -> io::Result<Address> {
        let is_own = match self {
            Self::Direct => is_own(ip)?,
            Self::Relayed(relay) => ask(*relay, &Question::Classify(ip)).await?.0 != [(ip, false)],
        };
        Ok(Address::new(ip, is_own))
    }

    pub async fn connect(&self, to: SocketAddrV4) -> io::Result<TcpStream> {
        match self {
            Self::Direct => dial(to).await,
            Self::Relayed(relay) => Ok(ask(*relay, &Question::Connect(to)).await?.1),
        }
    }

    pub async fn connect_to_host(&self, host: &str, port: u16) -> io::Result<TcpStream> {
        let host = host.to_owned();
        match self {
            Self::Direct => {
                let turn = LOOKUPS.acquire().await;
                let look_up = move || (host, port).to_socket_addrs().inspect(|_| drop(turn));
                dial(tokio::task::spawn_blocking(look_up).await??.as_slice()).await
            }
            Self::Relayed(relay) => Ok(ask(*relay, &Question::ConnectToHost(host, port)).await?.1),
        }
    }
}

async fn dial(to: impl tokio::net::ToSocketAddrs) -> io::Result<TcpStream> {
    keep_alive(tokio::time::timeout(CONNECT_LIMIT, TcpStream::connect(to)).await??)
}

fn dial_blocking(to: impl ToSocketAddrs) -> io::Result<std::net::TcpStream> {
    let mut outcome = Err(io::ErrorKind::NotFound.into());
    for address in to.to_socket_addrs()? {
        outcome =
            outcome.or_else(|_| std::net::TcpStream::connect_timeout(&address, CONNECT_LIMIT));
    }
    keep_alive(outcome?)
}

/// A guest's own probes end at the relay, so the outer connection needs its own.
fn keep_alive<S: AsFd>(stream: S) -> io::Result<S> {
    sockopt::set_tcp_keepidle(&stream, PROBE_PERIOD)?;
    sockopt::set_tcp_keepintvl(&stream, PROBE_PERIOD)?;
    sockopt::set_socket_keepalive(&stream, true)?;
    Ok(stream)
}

async fn ask(relay: SocketAddr, question: &Question) -> io::Result<(Found, TcpStream)> {
    let mut stream = TcpStream::connect(relay).await?;
    stream.write_all(&frame::encode(question).map_err(io::Error::other)?).await?;
    let mut header = [0; frame::HEADER_LEN];
    stream.read_exact(&mut header).await?;
    let mut body = vec![0; frame::body_len(header).map_err(io::Error::other)?];
    stream.read_exact(&mut body).await?;
    Ok((frame::decode(&body).map_err(io::Error::other)?, stream))
}

/// Serves one connection from the daemon in an emulated host. A failure closes it.
pub fn answer(inner: &UnixStream) -> io::Result<()> {
    let reply = |found: Found| frame::write(inner, &found).map_err(io::Error::other);
    let outer = match frame::read(inner).map_err(io::Error::other)? {
        Question::Resolve(name) => return reply(resolve(&name)?),
        Question::Classify(ip) => return reply(vec![(ip, is_own(ip)?)]),
        Question::Connect(to) => dial_blocking(to)?,
        Question::ConnectToHost(host, port) => dial_blocking((host, port))?,
    };
    outer.set_nodelay(true)?;
    reply(Vec::new())?;
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let _ = io::copy(&mut &outer, &mut &*inner);
            inner.shutdown(std::net::Shutdown::Write)
        });
        let _ = io::copy(&mut &*inner, &mut &outer);
        outer.shutdown(std::net::Shutdown::Write)
    })
}

/// By the host's own means, so its `/etc/hosts` counts.
fn resolve(name: &str) -> io::Result<Found> {
    let hints = AddrInfoHints {
        address: AddrFamily::Inet.into(),
        socktype: SockType::Stream.into(),
        ..AddrInfoHints::default()
    };
    let answers = match getaddrinfo(Some(name), None, Some(hints)) {
        Ok(answers) => answers,
        Err(error) if denies_the_name(&error) => return Ok(Vec::new()),
        Err(error) => return Err(error.into()),
    };
    let mut ips = Vec::new();
    for answer in answers {
        if let SocketAddr::V4(address) = answer?.sockaddr
            && !ips.contains(address.ip())
        {
            ips.push(*address.ip());
        }
    }
    ips.into_iter().map(|ip| Ok((ip, is_own(ip)?))).collect()
}

/// Whether the resolver has found that there is no address. A guest caches that answer, whereas it
/// asks again after a failure.
fn denies_the_name(error: &LookupError) -> bool {
    matches!(error.kind(), LookupErrorKind::NoName | LookupErrorKind::NoData)
}

/// The kernel takes only an address of its own for this option. Unlike a `bind`, that holds whatever
/// `ip_nonlocal_bind` is.
fn is_own(ip: Ipv4Addr) -> io::Result<bool> {
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
    match sockopt::set_ip_multicast_if(socket, &ip) {
        Err(rustix::io::Errno::ADDRNOTAVAIL) => Ok(false),
        other => Ok(other.map(|()| true)?),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_resolver_that_fails_does_not_deny_the_name() {
        let denies = |code| denies_the_name(&LookupError::new(code));

        assert!([libc::EAI_NONAME, libc::EAI_NODATA].into_iter().all(denies));
        assert!(![libc::EAI_AGAIN, libc::EAI_FAIL, libc::EAI_MEMORY].into_iter().any(denies));
    }

    #[tokio::test]
    async fn every_outer_connection_is_probed_after_an_idle_minute() {
        let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let to = SocketAddrV4::new(Ipv4Addr::LOCALHOST, server.local_addr().unwrap().port());
        let direct = Uplink::Direct.connect(to).await.unwrap();
        let to_proxy = Uplink::Direct.connect_to_host("127.0.0.1", to.port()).await.unwrap();
        let for_emulated_host = dial_blocking(to).unwrap();

        for socket in [direct.as_fd(), to_proxy.as_fd(), for_emulated_host.as_fd()] {
            assert!(sockopt::socket_keepalive(socket).unwrap());
            assert_eq!(sockopt::tcp_keepidle(socket).unwrap().as_secs(), 60);
        }
    }

    #[test]
    fn an_address_is_listed_once() {
        assert_eq!(resolve("127.0.0.1").unwrap(), [(Ipv4Addr::LOCALHOST, true)]);
    }
}
