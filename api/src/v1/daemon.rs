//! The routes about the daemon itself.

use std::time::Duration;

use warp::http::StatusCode;

use super::Call;
use super::router::no_route;
use crate::http::reply::{json, no_content};
use crate::http::{ApiError, Outcome};
use crate::types::{Health, Version};

/// How long the runtime gets to show that it is healthy.
const HEALTH_LIMIT: Duration = Duration::from_secs(5);
/// What the first release did not offer. A client may look for a name here before it relies on it.
const FEATURES: [&str; 16] = [
    "as_user",
    "build_context",
    "commands",
    "console",
    "diff",
    "error_codes",
    "events",
    "idempotency",
    "network_changes",
    "nodes",
    "paging",
    "secrets",
    "stop",
    "suspend",
    "tenants",
    "update",
];

pub async fn health(call: &mut Call) -> Outcome {
    let silent = |_| ApiError::busy(format!("the runtime has not answered for {HEALTH_LIMIT:?}"));
    tokio::time::timeout(HEALTH_LIMIT, call.runtime().ping()).await.map_err(silent)??;
    Ok(json(StatusCode::OK, &Health { ok: true }))
}

/// The server leaves out the body of a reply to HEAD.
pub async fn health_status(call: &mut Call) -> Outcome {
    health(call).await
}

pub async fn version(call: &mut Call) -> Outcome {
    let version = Version {
        version: env!("CARGO_PKG_VERSION").into(),
        api: "v1".into(),
        accel: Some(call.api.accel),
        features: FEATURES.map(String::from).into(),
    };
    Ok(json(StatusCode::OK, &version))
}

pub async fn metrics(call: &mut Call) -> Outcome {
    call.api.metrics.scrape(call.runtime()).await
}

pub async fn openapi(_: &mut Call) -> Outcome {
    Ok(json(StatusCode::OK, super::openapi::document()))
}

/// The server lets this reply leave before the daemon exits.
pub async fn stop_daemon(call: &mut Call) -> Outcome {
    let runtime = call.runtime().clone();
    // A client that hangs up does not leave the stop half done.
    tokio::spawn(async move { runtime.stop().await }).await.map_err(ApiError::internal)??;
    Ok(no_content())
}

pub async fn crash_actor(call: &mut Call) -> Outcome {
    let pick = call.param("pick").parse().ok().filter(|_| call.api.chaos);
    call.runtime().crash_an_actor(pick.ok_or_else(|| no_route(&call.path))?);
    Ok(json(StatusCode::OK, &Health { ok: true }))
}
