//! The handlers of the routes for gateways. A tenant's key opens none of them.

use std::sync::Arc;
use std::time::Duration;

use offshoot::node::{MoveStep, Node, Parcel};
use serde::Serialize;
use tokio::io::duplex;
use tokio_util::io::{ReaderStream, SyncIoBridge};
use warp::http::StatusCode;
use warp::http::header::CONTENT_LENGTH;

use super::{Applied, CopyRequest, Settings, SettingsRequest};
use crate::http::reply::{self, json};
use crate::http::spool::BLOCK;
use crate::http::{self, ApiError, Outcome};
use crate::v1::Call;
use crate::v1::packs::{BUFFER, feed};

/// How long a request for a claim waits before it says no.
const CLAIM_WAIT: Duration = Duration::from_secs(2);
/// A request for a parcel lists its receiver's layers.
const MAX_COPY_REQUEST: usize = 32 << 20;
const MAX_SETTINGS: usize = 256 << 20;
const MAX_RELEASED: usize = 1024;

fn node(call: &Call) -> Node {
    call.runtime().as_node()
}

fn give(value: impl Serialize) -> Outcome {
    Ok(json(StatusCode::OK, &value))
}

pub async fn report(call: &mut Call) -> Outcome {
    give(call.api.report()?)
}

/// Replies once the spawns that were placed here before have ended.
pub async fn set_draining(call: &mut Call) -> Outcome {
    #[derive(serde::Deserialize)]
    struct Draining {
        is_draining: bool,
    }
    let Draining { is_draining } = call.request.json().await?;
    *call.api.node.is_draining.lock().unwrap() = is_draining;
    drop(call.api.node.spawns.write().await);
    give(call.api.report()?)
}

pub async fn take_grant(call: &mut Call) -> Outcome {
    let grant = call.request.json().await?;
    call.api.node.lease.take(&node(call), grant)?;
    give(call.api.report()?)
}

/// The report shows whether they were taken.
pub async fn apply_settings(call: &mut Call) -> Outcome {
    let SettingsRequest::<Settings> { serial, settings } =
        call.request.json_within(MAX_SETTINGS).await?;
    let api = Arc::clone(&call.api);
    // A gateway that hangs up does not leave them half applied.
    let applying = tokio::spawn(async move {
        let _alone = api.node.applying.lock().await;
        if serial == api.applied().serial {
            let (serial, digest) = (serial.wrapping_add(1), settings.digest());
            let problems = settings.apply(&api.runtime).await;
            *api.node.applied.lock().unwrap() = Some(Applied { serial, digest, problems });
        }
    });
    applying.await.map_err(ApiError::internal)?;
    give(call.api.report()?)
}

pub async fn check_settings(call: &mut Call) -> Outcome {
    let settings: Settings = call.request.json().await?;
    give(settings.check(call.runtime()).await?)
}

pub async fn layers(call: &mut Call) -> Outcome {
    give(node(call).layers().await?)
}

pub async fn tags(call: &mut Call) -> Outcome {
    http::json::list(StatusCode::OK, &call.request.memory, node(call).tags().await?)
}

pub async fn tag(call: &mut Call) -> Outcome {
    give(node(call).tag(&call.param("tag").parse()?).await?)
}

pub async fn delete_revision(call: &mut Call) -> Outcome {
    let node = node(call);
    let revision = call
        .param("revision")
        .parse()
        .map_err(|_| ApiError::invalid_input("a revision is a number"))?;
    give(node.delete_revision(&call.param("tag").parse()?, revision).await?)
}

pub async fn sandboxes(call: &mut Call) -> Outcome {
    http::json::list(StatusCode::OK, &call.request.memory, node(call).sandboxes().await?)
}

/// The sandboxes whose moves have not ended.
pub async fn moves(call: &mut Call) -> Outcome {
    let mut all = node(call).sandboxes().await?;
    all.retain(|held| held.movement.is_some() || held.resumes_after_move);
    give(all)
}

/// The sandboxes that have `restart`.
pub async fn checkpoints(call: &mut Call) -> Outcome {
    let mut all = node(call).sandboxes().await?;
    all.retain(|held| held.checkpoint.is_some());
    give(all)
}

pub async fn copy_checkpoint(call: &mut Call) -> Outcome {
    let CopyRequest { left_out, .. } = call.request.json_within(MAX_COPY_REQUEST).await?;
    send(node(call).copy_checkpoint(call.param("id").into(), left_out).await?)
}

pub async fn sandbox(call: &mut Call) -> Outcome {
    give(node(call).sandbox(&call.param("id").into()).await?)
}

pub async fn workspace(call: &mut Call) -> Outcome {
    give(node(call).workspace(call.param("name").parse()?).await?)
}

pub async fn step(call: &mut Call) -> Outcome {
    #[derive(serde::Deserialize)]
    struct Step {
        step: MoveStep,
    }
    let node = node(call);
    let (Step { step }, id) = (call.request.json().await?, call.param("id"));
    if let MoveStep::Release(_) = step {
        let mut released = call.api.node.released.lock().unwrap();
        released.truncate(MAX_RELEASED - 1);
        released.push_front(id.into());
    }
    give(node.step(&id.into(), step).await?)
}

pub async fn copy_tag(call: &mut Call) -> Outcome {
    let node = node(call);
    let CopyRequest { left_out, .. } = call.request.json_within(MAX_COPY_REQUEST).await?;
    send(node.copy_tag(call.param("tag").parse()?, left_out).await?)
}

pub async fn copy_sandbox(call: &mut Call) -> Outcome {
    let node = node(call);
    let CopyRequest { left_out, of } = call.request.json_within(MAX_COPY_REQUEST).await?;
    let of = of.ok_or_else(|| ApiError::invalid_body("a sandbox's copy is part of a move"))?;
    send(node.copy_sandbox(call.param("id").into(), of, left_out).await?)
}

/// If the writing fails, the body is shorter than its stated length.
fn send(parcel: Parcel) -> Outcome {
    let ((input, output), size) = (duplex(BUFFER), parcel.size());
    tokio::spawn(async move {
        if let Err(error) = parcel.write_to(SyncIoBridge::new(input)).await {
            tracing::warn!("a copy for another node was cut off: {error}");
        }
    });
    let pieces = ReaderStream::with_capacity(output, BLOCK);
    let mut response = reply::stream("application/octet-stream", pieces);
    response.headers_mut().insert(CONTENT_LENGTH, size.into());
    Ok(response)
}

pub async fn take_parcel(call: &mut Call) -> Outcome {
    let (node, (input, output)) = (node(call), duplex(BUFFER));
    tokio::select! {
        taken = node.take_in(SyncIoBridge::new(output)) => give(taken?),
        Err(error) = feed(&mut call.request, input) => Err(error),
    }
}

pub async fn claim(call: &mut Call) -> Outcome {
    let taken = call.api.node.claims.take(call.param("name"), call.param("holder"));
    give(tokio::time::timeout(CLAIM_WAIT, taken).await.is_ok())
}

pub async fn release_claim(call: &mut Call) -> Outcome {
    call.api.node.claims.release(call.param("name"), call.param("holder"));
    give(())
}

pub async fn keep_note(call: &mut Call) -> Outcome {
    let note = call.request.json().await?;
    give(call.api.node.notes.keep(call.param("name"), note))
}

pub async fn drop_note(call: &mut Call) -> Outcome {
    let note = call.request.json().await?;
    call.api.node.notes.remove(call.param("name"), &note);
    give(())
}
