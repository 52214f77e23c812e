//! What all code needs that passes a request on to another server.

use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use warp::http::HeaderMap;
use warp::http::header::{CONNECTION, UPGRADE};

/// These are about one connection, and there are two.
pub fn strip_connection(headers: &mut HeaderMap) {
    for name in [CONNECTION.as_str(), UPGRADE.as_str(), "keep-alive"] {
        headers.remove(name);
    }
}

/// Carries bytes both ways once both connections have left HTTP, until they end.
pub async fn join_upgraded(client: OnUpgrade, server: OnUpgrade) {
    if let Ok((client, server)) = tokio::try_join!(client, server) {
        let _ = tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(server))
            .await;
    }
}
