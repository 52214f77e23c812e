//! Carrying a connection that may be for a secret's host.

use std::convert::Infallible;
use std::io::{self, Cursor};
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use hyper::body::Incoming;
use hyper::header::UPGRADE;
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::opening::{self, Opening};
use super::{Secrets, swap};
use crate::gate::Target;
use crate::history::{LiveEntry, Status};
use crate::meter::Meters;
use crate::relay::reset_on_close;
use crate::traffic::Flow;
use crate::{Gate, address, pump};

/// A guest cannot have a secret sent there in the clear.
const HTTPS_PORT: u16 = 443;
const BUFFER_LEN: usize = 64 << 10;
/// How long a guest has to close its end after the last reply. Closing first could lose that reply.
const CLOSE_LIMIT: Duration = Duration::from_secs(30);

trait Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Stream for T {}

/// A connection whose requests may carry secrets.
struct Session {
    secrets: Secrets,
    target: Target,
    host: String,
    entry: Arc<LiveEntry>,
}

/// Whatever is not HTTP to a host of the sandbox's secrets passes as it is.
pub async fn carry(
    guest: &mut TcpStream,
    mut far: TcpStream,
    gate: &Gate,
    target: Target,
    flow: &Flow<'_>,
) -> io::Result<()> {
    let (mut start, meters) = (Vec::new(), flow.meters());
    let opening = opening::read(guest, &far, target.port, &mut start).await?;
    let is_tls = matches!(opening, Opening::Tls(_));
    let Some(host) = host_with_secrets(opening, gate, &target, flow.secrets()).await else {
        meters.outward.copy(&mut &start[..], &mut far).await?;
        pump::both_ways(guest, &mut far, meters).await?;
        return reset_on_close(&far, false);
    };
    // HTTP tells by itself whether a message is whole.
    reset_on_close(&far, false)?;
    let (secrets, entry) = (flow.secrets().clone(), Arc::clone(&flow.entry));
    entry.get().host = Some(host.clone());
    let session = Arc::new(Session { secrets, target, host, entry });
    let (ours, theirs) = tokio::io::duplex(BUFFER_LEN);
    let served = async move {
        if is_tls { session.serve_tls(theirs, far).await } else { session.serve(theirs, far).await }
    };
    feed(guest, start, ours, meters, served).await
}

/// With TLS, the server's certificate will show that it is the host. Without, only the address can.
async fn host_with_secrets(
    opening: Opening,
    gate: &Gate,
    target: &Target,
    secrets: &Secrets,
) -> Option<String> {
    let has_secrets = |host: &String| !secrets.meant_for(target, host).is_empty();
    let address = address::for_guest(target.to.ip);
    match opening {
        Opening::Tls(host) => Some(host.unwrap_or_else(|| address.to_string())).filter(has_secrets),
        Opening::Http(host) if target.port != HTTPS_PORT && has_secrets(&host) => {
            let is_there = host == address.to_string()
                || target.names.contains(&host)
                || gate.look_up(&host).await.is_ok_and(|found| found.contains(&address));
            is_there.then_some(host)
        }
        _ => None,
    }
}

/// Joins the guest to the stream that `served` has the other end of.
async fn feed(
    guest: &mut TcpStream,
    start: Vec<u8>,
    stream: DuplexStream,
    meters: Meters<'_>,
    served: impl Future<Output = io::Result<()>>,
) -> io::Result<()> {
    let ((from_guest, mut to_guest), (mut from_server, mut to_server)) =
        (guest.split(), tokio::io::split(stream));
    let mut from_guest = Cursor::new(start).chain(from_guest);
    let outward = async {
        let _ = meters.outward.copy(&mut from_guest, &mut to_server).await;
        let _ = to_server.shutdown().await;
        let _ = tokio::io::copy(&mut from_guest, &mut tokio::io::sink()).await;
    };
    let inward = async {
        meters.inward.copy(&mut from_server, &mut to_guest).await?;
        to_guest.shutdown().await
    };
    let (mut outward, mut answered) =
        (pin!(outward), pin!(async { tokio::try_join!(served, inward) }));
    tokio::select! {
        () = &mut outward => answered.await.map(drop),
        ended = &mut answered => {
            ended?;
            let _ = tokio::time::timeout(CLOSE_LIMIT, outward).await;
            Ok(())
        }
    }
}

impl Session {
    async fn serve_tls(self: Arc<Self>, guest: DuplexStream, far: TcpStream) -> io::Result<()> {
        let session = Arc::clone(&self);
        let configs = tokio::task::spawn_blocking(move || {
            let authority = session.secrets.vault.authority().map_err(io::Error::other)?;
            io::Result::Ok((authority.server(&session.host)?, authority.client()))
        });
        let (server, client) = configs.await??;
        let name = ServerName::try_from(self.host.clone()).map_err(io::Error::other)?;
        let guest = TlsAcceptor::from(server).accept(guest).await.map_err(|error| {
            io::Error::other(format!("the guest did not accept the relay's certificate: {error}"))
        })?;
        match TlsConnector::from(client).connect(name, far).await {
            Ok(far) => self.serve(guest, far).await,
            Err(error) => {
                let why =
                    format!("Offshoot cannot verify {}, and sends it nothing: {error}", self.host);
                self.entry.end(Status::Failed, Some(why.clone()));
                refuse(guest, why).await
            }
        }
    }

    fn put_secrets_in(&self, request: &mut Request<Incoming>) {
        if swap::is_for(request, &self.host, self.target.port) {
            let used = swap::swap(request, &self.secrets.meant_for(&self.target, &self.host));
            let names = &mut self.entry.get().secrets;
            names.extend(used);
            names.sort();
            names.dedup();
        }
    }

    /// Passes requests on one at a time. Bodies are streamed, and never looked at.
    async fn serve(self: Arc<Self>, guest: impl Stream, far: impl Stream) -> io::Result<()> {
        let mut client = hyper::client::conn::http1::Builder::new();
        let handshake = client.preserve_header_case(true).handshake(TokioIo::new(far));
        let (sender, far) = handshake.await.map_err(io::Error::other)?;
        let exchange = Arc::new(Exchange {
            sender: sender.into(),
            may_upgrade: false.into(),
            upgraded: Mutex::default(),
        });
        let shared = Arc::clone(&exchange);
        let service = service_fn(move |mut request| {
            self.put_secrets_in(&mut request);
            Arc::clone(&shared).forward(request)
        });
        let mut server = hyper::server::conn::http1::Builder::new();
        let server = server.preserve_header_case(true).auto_date_header(false);
        let mut guest = pin!(server.serve_connection(TokioIo::new(guest), service).with_upgrades());
        let mut far = pin!(futures_util::future::maybe_done(far.with_upgrades().map(drop)));
        let served = tokio::select! {
            served = &mut guest => served,
            () = &mut far => {
                if !exchange.may_upgrade.load(Ordering::SeqCst) {
                    guest.as_mut().graceful_shutdown();
                }
                guest.await
            }
        };
        match served {
            // The guest has closed its end, and so wants no more.
            Err(error) if is_hang_up(&error) => return Ok(()),
            served => served.map_err(io::Error::other)?,
        }
        let Some((ours, theirs)) = exchange.upgraded.lock().unwrap().take() else { return Ok(()) };
        let (ours, theirs, ()) = tokio::join!(ours, theirs, far);
        let mut ours = TokioIo::new(ours.map_err(io::Error::other)?);
        let mut theirs = TokioIo::new(theirs.map_err(io::Error::other)?);
        tokio::io::copy_bidirectional(&mut ours, &mut theirs).await.map(drop)
    }
}

/// Many clients close without the last message of TLS.
fn is_hang_up(error: &hyper::Error) -> bool {
    let cause = std::error::Error::source(error).and_then(|it| it.downcast_ref::<io::Error>());
    let is_end = cause.is_some_and(|cause| cause.kind() == io::ErrorKind::UnexpectedEof);
    !error.is_user() && (is_end || error.is_incomplete_message())
}

/// The server's side of a session.
struct Exchange {
    sender: tokio::sync::Mutex<hyper::client::conn::http1::SendRequest<Incoming>>,
    /// Whether the request in flight asks for another protocol, such as WebSocket.
    may_upgrade: AtomicBool,
    /// The guest's stream and the server's, once that has agreed.
    upgraded: Mutex<Option<(OnUpgrade, OnUpgrade)>>,
}

impl Exchange {
    async fn forward(
        self: Arc<Self>,
        mut request: Request<Incoming>,
    ) -> hyper::Result<Response<Incoming>> {
        self.may_upgrade.store(request.headers().contains_key(UPGRADE), Ordering::SeqCst);
        let ours = hyper::upgrade::on(&mut request);
        let mut sender = self.sender.lock().await;
        sender.ready().await?;
        let mut response = sender.send_request(request).await?;
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            *self.upgraded.lock().unwrap() = Some((ours, hyper::upgrade::on(&mut response)));
        } else {
            self.may_upgrade.store(false, Ordering::SeqCst);
        }
        Ok(response)
    }
}

/// Answers the guest's first request with 502.
async fn refuse(guest: impl Stream, why: String) -> io::Result<()> {
    let service = service_fn(move |_: Request<Incoming>| {
        let mut response = Response::new(format!("{why}\n"));
        *response.status_mut() = StatusCode::BAD_GATEWAY;
        std::future::ready(Ok::<_, Infallible>(response))
    });
    let mut server = hyper::server::conn::http1::Builder::new();
    let served = server.keep_alive(false).serve_connection(TokioIo::new(guest), service);
    served.await.map_err(io::Error::other)
}
