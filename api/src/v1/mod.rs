//! Offshoot's own API. [`routes`] lists its routes, and each handler is named as its operation is in
//! OpenAPI. A handler translates a request into calls on the runtime's handles, and decides nothing.

mod builds;
mod calls;
mod compare;
mod creation;
mod daemon;
mod events;
mod files;
mod idempotency;
mod ignored;
mod jobs;
mod metrics;
pub mod network;
pub mod node;
mod nodes;
pub mod openapi;
mod options;
mod packs;
pub mod router;
mod routes;
mod sandboxes;
mod sign_ins;
mod snapshots;
mod sockets;
pub mod tenants;
mod workspaces;

use std::sync::Arc;
use std::time::SystemTime;

use offshoot::{Runtime, Sandbox, Snapshot, Tenant};
use warp::reply::Response;

pub use self::events::server_sent;
use self::idempotency::{Keys, STAMP};
use self::metrics::Metrics;
pub use self::nodes::describe as describe_node;
use self::packs::PackThreads;
pub use self::sandboxes::GUEST_ADDR;
use crate::http::sign_in::SignIns;
use crate::http::{ApiError, Request};
use crate::types::Accel;

/// The one path that needs no token.
pub const HEALTH_PATH: &str = "/healthz";

/// What the handlers share.
pub struct Api {
    pub runtime: Runtime,
    /// Whose runtime that is, unless it is the administrator's.
    tenant: Option<Tenant>,
    accel: Accel,
    chaos: bool,
    sign_ins: Arc<SignIns>,
    pub metrics: Metrics,
    pack_threads: PackThreads,
    keys: Keys<Sandbox>,
    node: node::State,
}

impl Api {
    pub async fn open(
        runtime: Runtime,
        tenant: Option<Tenant>,
        accel: Accel,
        chaos: bool,
        sign_ins: Arc<SignIns>,
    ) -> Arc<Self> {
        let metrics = Metrics::new(&runtime);
        // Only a runtime that has shut down cannot list them, and it makes no more.
        let sandboxes = runtime.all_sandboxes().await.unwrap_or_default().into_iter();
        let keys = Keys::new(sandboxes.filter_map(|it| Some((it.annotation(STAMP)?, it))));
        Arc::new(Self {
            runtime,
            tenant,
            accel,
            chaos,
            sign_ins,
            metrics,
            pack_threads: PackThreads::new(),
            keys,
            node: node::State::default(),
        })
    }

    /// Answers a request that has been admitted.
    pub async fn answer(self: &Arc<Self>, method: &str, path: &str, request: Request) -> Response {
        let found = match request.check_url(path) {
            Ok(()) => router::find(method, path),
            Err(error) => Err(error.into()),
        };
        match found {
            Ok((route, params)) => {
                let mut call = Call { api: Arc::clone(self), path: path.into(), params, request };
                let outcome = route.handler.handle(&mut call).await;
                call.request.discard();
                outcome.unwrap_or_else(ApiError::into_response)
            }
            Err(unrouted) => {
                request.discard();
                unrouted.into_response()
            }
        }
    }
}

/// A request on its way through a handler.
pub struct Call {
    api: Arc<Api>,
    path: String,
    params: router::Params,
    request: Request,
}

impl Call {
    fn runtime(&self) -> &Runtime {
        &self.api.runtime
    }

    /// Returns the part of the path that the route writes as `{name}`.
    fn param(&self, name: &str) -> &str {
        let found = self.params.iter().find(|(param, _)| param == name);
        &found.expect("a handler asks only for the parameters of its route").1
    }

    /// Finds the sandbox that the path names.
    async fn sandbox(&self) -> Result<Sandbox, ApiError> {
        Ok(self.runtime().sandbox(&self.param("id").into()).await?)
    }

    /// Finds the snapshot that the path names.
    async fn snapshot(&self) -> Result<Snapshot, ApiError> {
        Ok(self.runtime().snapshot(&self.param("tag").parse()?).await?)
    }
}

fn unix_seconds(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs()
}
