//! What a daemon offers to the gateways of a cluster. These routes are no part of the public API.
//!
//! Gateways and daemons of different releases work together during an upgrade, so only add to them.

mod claims;
mod expectation;
mod handlers;
mod notes;

use std::collections::VecDeque;
use std::sync::Mutex;

use offshoot::node::{Load, Move};
use serde::{Deserialize, Serialize};
use tokio::sync::RwLock;

use self::claims::Claims;
pub use self::claims::{CLAIM_LIFETIME, sandbox_claim};
pub use self::expectation::{EXPECTATION, Expectation, GATEWAY_TOKEN, misdirected};
use self::notes::Notes;
use super::Api;
use super::openapi::operation;
use super::routes::Route;
use crate::http::ApiError;

/// How the paths of these routes start.
pub const PREFIX: &str = "/v1/node/";

/// It is lost when the daemon ends, and so a restart also ends a drain.
#[derive(Default)]
pub struct State {
    claims: Claims,
    notes: Notes,
    is_draining: Mutex<bool>,
    /// Each spawn that a gateway has placed here reads it, so that a drain can wait for those.
    spawns: RwLock<()>,
    /// The last sandboxes that have been released to other nodes.
    released: Mutex<VecDeque<String>>,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Report {
    #[serde(flatten)]
    pub load: Load,
    pub is_draining: bool,
}

/// Asks for a parcel.
#[derive(Serialize, Deserialize)]
pub struct CopyRequest {
    /// The digests of the layers that its receiver has.
    pub held: Vec<String>,
    /// For a sandbox.
    pub of: Option<Move>,
}

impl Api {
    pub(super) fn report(&self) -> Result<Report, ApiError> {
        let is_draining = *self.node.is_draining.lock().unwrap();
        Ok(Report { load: self.runtime.as_node()?.load()?, is_draining })
    }
}

pub(super) fn routes() -> Vec<Route> {
    use handlers::*;

    let route = |route| operation(route, "node", "For gateways").hidden();
    vec![
        route("GET /v1/node/report").handled_by(report),
        route("PUT /v1/node/draining").handled_by(set_draining),
        route("GET /v1/node/layers").handled_by(layers),
        route("POST /v1/node/parcels").handled_by(take_parcel),
        route("GET /v1/node/tags").handled_by(tags),
        route("GET /v1/node/tags/{tag}").handled_by(tag),
        route("DELETE /v1/node/tags/{tag}/revisions/{revision}").handled_by(delete_revision),
        route("POST /v1/node/tags/{tag}/parcel").handled_by(copy_tag),
        route("GET /v1/node/sandboxes").handled_by(sandboxes),
        route("GET /v1/node/moves").handled_by(moves),
        route("GET /v1/node/sandboxes/{id}").handled_by(sandbox),
        route("POST /v1/node/sandboxes/{id}/parcel").handled_by(copy_sandbox),
        route("POST /v1/node/sandboxes/{id}/steps").handled_by(step),
        route("GET /v1/node/workspaces/{name}").handled_by(workspace),
        route("PUT /v1/node/claims/{name}/{holder}").handled_by(claim),
        route("DELETE /v1/node/claims/{name}/{holder}").handled_by(release_claim),
        route("PUT /v1/node/notes/{name}").handled_by(keep_note),
        route("DELETE /v1/node/notes/{name}").handled_by(drop_note),
    ]
}
