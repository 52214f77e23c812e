//! The HTTP gateway. It parses, authenticates, calls one handle and replies.

mod audit;
mod files;
pub(crate) mod guard;
mod metrics;
mod openapi;
mod packs;
pub(crate) mod refusal;
pub(crate) mod request;
mod routes;
mod sandboxes;
mod snapshots;
mod sockets;
mod workspaces;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};

use hyper_util::service::TowerToHyperService;
use offshoot::Runtime;
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, watch};
use tokio_util::either::Either;

pub use self::audit::AuditLog;
use self::metrics::Metrics;
use crate::tls::Identity;
use crate::types::Accel;
use crate::{Token, e2b};

/// How long a connection may send no request. Clients' pools give theirs up well before this.
const IDLE_LIMIT: Duration = Duration::from_secs(300);
const HANDSHAKE_LIMIT: Duration = Duration::from_secs(30);
/// How long the last replies get to leave.
const FAREWELL: Duration = Duration::from_secs(2);
/// When descriptors have run out, trying to accept again at once would only spin.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(50);

pub struct Gateway {
    pub runtime: Runtime,
    /// Without one, every request is served.
    pub token: Option<Token>,
    pub accel: Accel,
    pub tls: Option<Identity>,
    pub audit: Option<AuditLog>,
    /// The most that are being answered at a time. A stream counts until it has begun.
    pub max_requests: u32,
    /// Whether a client may crash actors, as the chaos test does.
    pub chaos: bool,
}

/// A gateway at work.
struct Serving {
    gateway: Gateway,
    metrics: Metrics,
    turns: Semaphore,
    e2b: Arc<e2b::Registry>,
}

impl Gateway {
    /// Serves until `stop` is done. Calls in flight are answered if they end by then.
    pub async fn serve(self, listener: TcpListener, stop: impl Future<Output = ()>) {
        let (tls, metrics, turns) = (
            self.tls.clone(),
            Metrics::new(&self.runtime),
            Semaphore::new(self.max_requests as usize),
        );
        let e2b = e2b::Registry::open(self.runtime.clone()).await;
        let serving = Arc::new(Serving { gateway: self, metrics, turns, e2b });
        let service = TowerToHyperService::new(warp::service(routes::filter(serving)));
        // Each connection holds a receiver.
        let closing = watch::Sender::new(());
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(IDLE_LIMIT);
        let accept = async {
            loop {
                let Ok((stream, _)) = listener.accept().await else {
                    tokio::time::sleep(ACCEPT_BACKOFF).await;
                    continue;
                };
                let _ = stream.set_nodelay(true);
                let (http, service, tls) = (http.clone(), service.clone(), tls.clone());
                let mut closing = closing.subscribe();
                tokio::spawn(async move {
                    let stream = match tls {
                        None => Either::Left(stream),
                        Some(Identity(tls)) => {
                            match tokio::time::timeout(HANDSHAKE_LIMIT, tls.accept(stream)).await {
                                Ok(Ok(stream)) => Either::Right(Box::new(stream)),
                                _ => return,
                            }
                        }
                    };
                    let mut connection =
                        pin!(http.serve_connection(TokioIo::new(stream), service).with_upgrades());
                    tokio::select! {
                        _ = &mut connection => return,
                        _ = closing.changed() => connection.as_mut().graceful_shutdown(),
                    }
                    let _ = connection.await;
                });
            }
        };
        tokio::select! {
            () = stop => {}
            () = accept => {}
        }
        drop(listener);
        closing.send_replace(());
        let _ = tokio::time::timeout(FAREWELL, closing.closed()).await;
    }
}
