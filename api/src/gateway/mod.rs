//! The HTTP gateway. It parses, authenticates, calls one handle and replies.

mod files;
mod packs;
mod refusal;
mod request;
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
use tokio::sync::watch;

use crate::Token;
use crate::types::Accel;

/// How long a connection may send no request. Clients' pools give theirs up well before this.
const IDLE_LIMIT: Duration = Duration::from_secs(300);
/// How long the last replies get to leave.
const FAREWELL: Duration = Duration::from_secs(2);
/// When descriptors have run out, trying to accept again at once would only spin.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(50);

pub struct Gateway {
    pub runtime: Runtime,
    /// Without one, every request is served.
    pub token: Option<Token>,
    pub accel: Accel,
}

impl Gateway {
    /// Serves until `stop` is done. Calls in flight are answered if they end by then.
    pub async fn serve(self, listener: TcpListener, stop: impl Future<Output = ()>) {
        let service = TowerToHyperService::new(warp::service(routes::filter(Arc::new(self))));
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
                let connection =
                    http.serve_connection(TokioIo::new(stream), service.clone()).with_upgrades();
                let mut closing = closing.subscribe();
                tokio::spawn(async move {
                    let mut connection = pin!(connection);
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
