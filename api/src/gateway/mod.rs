//! The HTTP gateway. It parses, authenticates, calls one handle and replies.

pub(crate) mod console;
mod dispatch;
mod scopes;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use offshoot::Runtime;
use tokio::net::TcpListener;

pub use self::console::ConsoleFiles;
use self::dispatch::Dispatcher;
use self::scopes::{Scopes, Settings};
use crate::Token;
pub use crate::http::audit::AuditLog;
use crate::http::limits::Limits;
use crate::http::memory::Memory;
use crate::http::server::Server;
use crate::http::sign_in::SignIns;
use crate::tls::Identity;
use crate::types::Accel;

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
    pub console: ConsoleFiles,
}

impl Gateway {
    /// Serves until `stop` is done. Calls in flight are answered if they end by then.
    pub async fn serve(self, listener: TcpListener, stop: impl Future<Output = ()>) {
        let limits = Limits::new(self.max_requests as usize, self.runtime.config().max_sandboxes);
        self.serve_within(limits, listener, stop).await;
    }

    async fn serve_within(
        self,
        limits: Limits,
        listener: TcpListener,
        stop: impl Future<Output = ()>,
    ) {
        let Self { runtime, token, accel, tls, audit, max_requests, chaos, console } = self;
        let memory = Memory::new(runtime.config().home.clone(), &limits);
        let (sign_ins, serves_tls) = (Arc::new(SignIns::new(token.as_ref())), tls.is_some());
        let settings =
            Settings { accel, chaos, serves_tls, max_requests, sign_ins: Arc::clone(&sign_ins) };
        let scopes = Scopes::open(runtime, settings).await;
        let dispatcher = Dispatcher { scopes, token, audit, sign_ins, console };
        Server { tls, limits, memory }.serve(listener, dispatcher, stop).await;
    }
}
