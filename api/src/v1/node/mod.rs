//! What a daemon offers to the gateways of a cluster. These routes are no part of the public API.
//!
//! Gateways and daemons of different releases work together during an upgrade, so only add to them.

mod claims;
mod expectation;
mod handlers;
mod headers;
mod lease;
mod notes;
mod settings;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Mutex;

use offshoot::Tag;
use offshoot::node::{LeftOut, Load, Move, TenantUse};
use serde::{Deserialize, Serialize};
use tokio::sync::RwLock;

use self::claims::Claims;
pub use self::claims::{CLAIM_LIFETIME, sandbox_claim};
pub use self::expectation::{Expectation, misdirected};
pub use self::headers::{
    EXPECTATION, FromGateway, GATEWAY_HEADERS, GATEWAY_TOKEN, TENANT, TimedUse, USE, from_header,
    to_header,
};
use self::lease::Lease;
pub use self::lease::{Grant, Ticket};
use self::notes::Notes;
pub use self::settings::{Applied, SecretSettings, Settings, SettingsRequest, TenantSettings};
use super::Api;
use super::openapi::operation;
use super::routes::Route;
use crate::http::ApiError;

/// How the paths of these routes start.
pub const PREFIX: &str = "/v1/node/";

/// It is lost when the daemon ends, and so a restart also ends a drain. A tenant's API uses only
/// the claims, the notes and `released` of its own.
#[derive(Default)]
pub struct State {
    claims: Claims,
    notes: Notes,
    is_draining: Mutex<bool>,
    /// Each spawn that a gateway has placed here reads it, so that a drain can wait for those.
    spawns: RwLock<()>,
    /// The last sandboxes that have been released to other nodes.
    released: Mutex<VecDeque<String>>,
    lease: Lease,
    applied: Mutex<Option<Applied>>,
    /// Held while settings are applied.
    applying: tokio::sync::Mutex<()>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    #[serde(flatten)]
    pub load: Load,
    pub is_draining: bool,
    pub ticket: Ticket,
    /// That of its lease, as it was last granted to this daemon.
    pub term: Option<i64>,
    pub settings: Applied,
    pub tenants: BTreeMap<Tag, TenantUse>,
}

/// Asks for a parcel.
#[derive(Serialize, Deserialize)]
pub struct CopyRequest {
    #[serde(flatten)]
    pub left_out: LeftOut,
    /// For a sandbox.
    pub of: Option<Move>,
}

impl Api {
    pub(super) fn report(&self) -> Result<Report, ApiError> {
        let State { is_draining, lease, .. } = &self.node;
        let (ticket, tenants) = (lease.ticket(), self.runtime.tenants().into_iter());
        let tenants = tenants
            .filter_map(|it| Some((it.name().clone(), it.runtime().as_node().tenant_use()?)));
        Ok(Report {
            load: self.runtime.as_node().load()?,
            is_draining: *is_draining.lock().unwrap(),
            ticket,
            term: lease.term(),
            settings: self.applied(),
            tenants: tenants.collect(),
        })
    }

    /// No daemon starts with the serial of an earlier one.
    fn applied(&self) -> Applied {
        let first = || Applied { serial: self.node.lease.ticket().run, ..Applied::default() };
        self.node.applied.lock().unwrap().clone().unwrap_or_else(first)
    }
}

pub(super) fn routes() -> Vec<Route> {
    use handlers::*;

    let route = |route| operation(route, "node", "For gateways").hidden();
    vec![
        route("GET /v1/node/report").handled_by(report),
        route("PUT /v1/node/draining").handled_by(set_draining),
        route("PUT /v1/node/lease").handled_by(take_grant),
        route("PUT /v1/node/settings").handled_by(apply_settings),
        route("POST /v1/node/settings/check").handled_by(check_settings),
        route("GET /v1/node/layers").handled_by(layers),
        route("POST /v1/node/parcels").handled_by(take_parcel),
        route("GET /v1/node/tags").handled_by(tags),
        route("GET /v1/node/tags/{tag}").handled_by(tag),
        route("DELETE /v1/node/tags/{tag}/revisions/{revision}").handled_by(delete_revision),
        route("POST /v1/node/tags/{tag}/parcel").handled_by(copy_tag),
        route("GET /v1/node/sandboxes").handled_by(sandboxes),
        route("GET /v1/node/moves").handled_by(moves),
        route("GET /v1/node/checkpoints").handled_by(checkpoints),
        route("POST /v1/node/sandboxes/{id}/checkpoint").handled_by(copy_checkpoint),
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
