//! The routes of E2B's cloud.

mod create;
mod listing;
mod metrics;
mod names;
mod network;
mod snapshots;
mod templates;

use offshoot::{Error, SandboxUpdate};
use serde::Deserialize;
use warp::Reply;
use warp::http::StatusCode;

pub use self::listing::merge_pages;
pub use self::names::Name;
pub use self::templates::{Builds, is_signed_upload};
use super::sandbox::{DEFAULT_TIMEOUT, E2bSandbox, seconds};
use super::{Call, E2bError, Outcome, header};
use crate::http::Request;
use crate::http::reply::json;
use crate::http::text::percent_decode;

#[derive(Deserialize)]
struct Timeout {
    timeout: u32,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Retention {
    paused_retention_seconds: Option<u32>,
}

#[derive(Deserialize)]
struct Pause {
    memory: Option<bool>,
}

#[derive(Deserialize)]
struct Connect {
    timeout: Option<u32>,
    memory: Option<bool>,
    #[serde(flatten)]
    size: create::Size,
}

/// The parts of a path, without the version that E2B's newer SDKs put first.
pub fn segments_of(path: &str) -> Result<Vec<std::borrow::Cow<'_, str>>, crate::http::ApiError> {
    let segments = path.strip_prefix("/v2").unwrap_or(path).split('/').skip(1);
    segments.map(|it| percent_decode("path", it)).collect()
}

pub async fn route(call: &Call<'_>, request: &mut Request) -> Outcome {
    let registry = call.registry;
    let segments = segments_of(call.path)?;
    let segments: Vec<&str> = segments.iter().map(AsRef::as_ref).collect();
    match (call.method, &segments[..]) {
        ("POST", ["sandboxes"]) => {
            let key = header(&request.headers, "idempotency-key").map(String::from);
            create::create(registry, request.json().await?, key).await
        }
        ("GET", ["sandboxes"]) => listing::list(registry, request.query()?, request.query()?).await,
        ("GET", ["snapshots"]) => {
            snapshots::list(registry, request.query()?, request.query()?).await
        }
        ("POST", ["v3", "templates"]) => {
            registry.runtime.ensure_may_build()?;
            registry.builds.ask(request.json().await?)
        }
        (_, ["templates", rest @ ..]) => templates::route(call, rest, request).await,
        ("GET", ["sandboxes", "metrics"]) => Err(unknown(call)),
        (_, ["sandboxes", id, rest @ ..]) => {
            let found = registry.get(id).await?;
            let alive = found.ensure_alive();
            if (call.method, rest) == ("DELETE", &[]) {
                // One that has failed is cleared away too, although E2B would not know it.
                found.sandbox.kill().await?;
                return done(alive);
            }
            alive?;
            match (call.method, rest) {
                ("GET", []) => Ok(json(StatusCode::OK, &listing::info(&found))),
                ("GET", ["metrics"]) => metrics::get(found, request.query()?).await,
                ("POST", ["timeout"]) => done(set_timeout(found, request.json().await?).await),
                ("PUT", ["network"]) => done(network::update(found, request.json().await?).await),
                ("PUT", ["paused-retention"]) => done(retain(found, request.json().await?).await),
                ("POST", ["pause"]) => done(pause(found, request.optional_json().await?).await),
                ("POST", ["connect" | "resume"]) => {
                    // In a task, so that a client that hangs up gets both its steps or neither.
                    let connect = tokio::spawn(connect(found, request.optional_json().await?));
                    connect.await.map_err(|_| Error::ShutDown)?
                }
                ("POST", ["fork"]) => create::fork(found, request.optional_json().await?).await,
                ("POST", ["snapshots"]) => {
                    snapshots::create(found, request.optional_json().await?).await
                }
                _ => Err(unknown(call)),
            }
        }
        (_, [what @ ("volumes" | "secrets"), ..]) => {
            Err(E2bError::unsupported(format!("E2B's {what}")))
        }
        _ => Err(unknown(call)),
    }
}

fn unknown(call: &Call<'_>) -> E2bError {
    E2bError::unsupported(format!("E2B's route {} {}", call.method, call.path))
}

fn done(result: Result<(), E2bError>) -> Outcome {
    result.map(|()| StatusCode::NO_CONTENT.into_response())
}

fn require_memory(memory: Option<bool>) -> Result<(), E2bError> {
    match memory {
        Some(false) => {
            Err(E2bError::unsupported("saving or resuming the files without the memory"))
        }
        _ => Ok(()),
    }
}

async fn set_timeout(found: E2bSandbox, Timeout { timeout }: Timeout) -> Result<(), E2bError> {
    match found.sandbox.update(SandboxUpdate::default().ttl(Some(seconds(timeout)))).await {
        Err(Error::SandboxSuspended(_)) => {
            Err(E2bError::bad_request("the sandbox is paused; connect resumes it"))
        }
        updated => Ok(updated?),
    }
}

async fn retain(found: E2bSandbox, retention: Retention) -> Result<(), E2bError> {
    let update =
        SandboxUpdate::default().retention(retention.paused_retention_seconds.map(seconds));
    Ok(found.sandbox.update(update).await?)
}

async fn pause(found: E2bSandbox, Pause { memory }: Pause) -> Result<(), E2bError> {
    require_memory(memory)?;
    if !found.sandbox.suspend().await? {
        return Err(E2bError::Other(StatusCode::CONFLICT, "the sandbox is already paused".into()));
    }
    Ok(())
}

/// Has it run for at least the timeout.
async fn connect(found: E2bSandbox, Connect { timeout, memory, size }: Connect) -> Outcome {
    require_memory(memory)?;
    size.check(&found.notes.terms)?;
    let timeout = seconds(timeout.unwrap_or(DEFAULT_TIMEOUT));
    let (status, update) = match found.sandbox.wake().await? {
        true => (StatusCode::CREATED, SandboxUpdate::default().ttl(Some(timeout))),
        false => (StatusCode::OK, SandboxUpdate::default().ttl_at_least(timeout)),
    };
    match found.sandbox.update(update).await {
        // It may have been paused or ended since. The wake has happened all the same.
        Ok(()) | Err(Error::SandboxSuspended(_) | Error::SandboxNotFound(_)) => {
            Ok(json(status, &listing::with_tokens(&found)))
        }
        Err(error) => Err(error.into()),
    }
}
