//! The routes that list, make and delete snapshots.

use std::time::SystemTime;

use offshoot::{BranchOptions, Dependents, Recipe, Runtime, Sandbox, Snapshot, SnapshotStatus};
use warp::Reply;
use warp::http::StatusCode;

use super::refusal::{Outcome, Refusal, json};
use crate::types::{self, BranchMode, BranchRequest, BuildRequest, DeleteQuery};

pub async fn list(runtime: &Runtime) -> Outcome {
    Ok(json(StatusCode::OK, &runtime.snapshots().await?.iter().map(describe).collect::<Vec<_>>()))
}

pub async fn get(runtime: &Runtime, tag: &str) -> Outcome {
    Ok(json(StatusCode::OK, &describe(&runtime.snapshot(&tag.parse()?).await?)))
}

pub async fn delete(runtime: &Runtime, tag: &str, query: DeleteQuery) -> Outcome {
    let dependents = match query {
        DeleteQuery { cascade: true, force: true } => {
            return Err(Refusal::bad_request("cascade and force exclude each other"));
        }
        DeleteQuery { cascade: true, .. } => Dependents::Cascade,
        DeleteQuery { force: true, .. } => Dependents::Keep,
        _ => Dependents::Refuse,
    };
    runtime.snapshot(&tag.parse()?).await?.delete_with(dependents).await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

pub async fn build(runtime: &Runtime, request: BuildRequest) -> Outcome {
    let snapshot = runtime.build(&Recipe::parse(&request.recipe)?, request.tag.parse()?).await?;
    Ok(json(StatusCode::CREATED, &describe(&snapshot)))
}

pub async fn branch(sandbox: &Sandbox, request: BranchRequest) -> Outcome {
    check_modes(&request).map_err(Refusal::bad_request)?;
    let mut options = BranchOptions::default().wait(request.wait);
    if let Some(tag) = request.tag {
        options = options.tag(tag.parse()?);
    }
    if let Some(parent) = request.parent_tag {
        options = options.parent(parent.parse()?);
    }
    let snapshot = describe(&sandbox.branch_with(options).await?);
    Ok(json(if request.wait { StatusCode::CREATED } else { StatusCode::ACCEPTED }, &snapshot))
}

/// The modes are all alike here, but what forkd refuses as a contradiction is refused too.
fn check_modes(request: &BranchRequest) -> Result<(), &'static str> {
    let diff = request.diff || request.mode == Some(BranchMode::Diff);
    let live = request.live || request.mode == Some(BranchMode::Live);
    if request.mode.is_some() && (request.diff || request.live) {
        Err("give either mode, or diff or live, not both")
    } else if [diff, live, request.measure_diff].iter().filter(|set| **set).count() > 1 {
        Err("diff, live and measure_diff exclude each other")
    } else if !request.wait && !live {
        Err(r#"wait: false needs "mode": "live""#)
    } else if request.parent_tag.is_some() && !diff {
        Err(r#"parent_tag needs "mode": "diff""#)
    } else {
        Ok(())
    }
}

pub fn unix_seconds(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs()
}

fn describe(snapshot: &Snapshot) -> types::Snapshot {
    let info = snapshot.info();
    let status = match info.status {
        SnapshotStatus::Writing => "writing",
        SnapshotStatus::Ready => "ready",
        _ => "failed",
    };
    types::Snapshot {
        tag: info.tag.to_string(),
        dir: info.dir.display().to_string(),
        created_at_unix: unix_seconds(info.created_at),
        status: status.into(),
        bootable: info.status == SnapshotStatus::Ready,
        vcpus: Some(info.vcpus).filter(|vcpus| *vcpus > 0),
        memory_mib: Some(info.memory_bytes >> 20).filter(|mib| *mib > 0),
        branched_from: info.branched_from.map(|id| id.to_string()),
        pause_ms: info.pause.map(|pause| pause.as_millis() as u64),
        pause_us: info.pause.map(|pause| pause.as_micros() as u64),
        diff_ms: info.diff_time.map(|time| time.as_millis() as u64),
        diff_physical_bytes: info.diff_bytes,
        diff_logical_bytes: info.diff_bytes.map(|_| info.memory_bytes),
        warning: info.error.map(|error| error.to_string()),
    }
}
