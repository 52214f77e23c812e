//! The routes for a cluster's nodes, as one daemon answers them.

use warp::http::StatusCode;

use super::Call;
use super::node::Report;
use crate::http::reply::json;
use crate::http::{ApiError, Outcome};
use crate::types::{self, ErrorCode};

const NAME: &str = "local";

/// A tenant learns nothing of the host's load.
pub async fn list_nodes(call: &mut Call) -> Outcome {
    let report = call.api.tenant.is_none().then(|| call.api.report()).transpose()?;
    Ok(json(StatusCode::OK, &Vec::from_iter(report.map(|it| describe(NAME, &it, None)))))
}

pub async fn drain_node(call: &mut Call) -> Outcome {
    call.runtime().ensure_administrator("drain a node")?;
    let why = "this is a single daemon; only `offshoot gateway` has nodes to drain";
    Err(ApiError::new(ErrorCode::NodeNotFound, why))
}

pub async fn undrain_node(call: &mut Call) -> Outcome {
    drain_node(call).await
}

/// `error` says why the node is lost.
pub fn describe(name: &str, report: &Report, error: Option<String>) -> types::Node {
    let status = match (&error, report.is_draining) {
        (Some(_), _) => "lost",
        (None, true) => "draining",
        (None, false) => "ready",
    };
    types::Node {
        name: name.into(),
        status: status.into(),
        error,
        sandboxes: report.load.sandboxes,
        max_sandboxes: report.load.max_sandboxes,
        memory_mib: report.load.memory_mib,
        available_memory_mib: report.load.available_mib,
    }
}
