//! The routes that list, make and delete snapshots.

use offshoot::{
    BootOptions, Cpu, Dependents, Error, Snapshot, SnapshotDetails, SnapshotStatus, Tag,
};
use warp::http::StatusCode;

use super::options::mount;
use super::{Call, ignored, unix_seconds};
use crate::http::reply::{json, no_content};
use crate::http::request::{MAX_BODY, parse};
use crate::http::{self, ApiError, Outcome};
use crate::types::{self, BootRequest, CompactRequest, DeleteQuery};

const MAX_BOOT_WAIT_SECS: u64 = 60;

pub async fn list_snapshots(call: &mut Call) -> Outcome {
    let snapshots = call.runtime().snapshots().await?;
    http::json::list(StatusCode::OK, &call.request.memory, snapshots.iter().map(describe))
}

pub async fn get_snapshot(call: &mut Call) -> Outcome {
    Ok(json(StatusCode::OK, &describe(&call.snapshot().await?)))
}

pub async fn delete_snapshot(call: &mut Call) -> Outcome {
    let dependents = match call.request.query()? {
        DeleteQuery { cascade: true, force: true } => {
            return Err(ApiError::invalid_input("cascade and force exclude each other"));
        }
        DeleteQuery { cascade: true, .. } => Dependents::Cascade,
        DeleteQuery { force: true, .. } => Dependents::Keep,
        _ => Dependents::Refuse,
    };
    call.snapshot().await?.delete_with(dependents).await?;
    Ok(no_content())
}

pub async fn create_snapshot(call: &mut Call) -> Outcome {
    let body = call.request.json_text(MAX_BODY).await?;
    let (request, warnings): (BootRequest, _) =
        (parse(&body)?, ignored::in_body::<BootRequest>(&body));
    if request.boot_wait_secs > Some(MAX_BOOT_WAIT_SECS) {
        return Err(ApiError::invalid_input(format!(
            "boot_wait_secs is at most {MAX_BOOT_WAIT_SECS}"
        )));
    }
    let mut options = BootOptions::new(request.kernel, request.rootfs).replace(request.force);
    options = options.mounts(request.mounts.into_iter().flatten().map(mount));
    options = request.vcpus.into_iter().fold(options, BootOptions::vcpus);
    options = request.memory_mib.into_iter().fold(options, BootOptions::memory_mib);
    options = parse_cpu(request.cpu)?.into_iter().fold(options, BootOptions::cpu);
    match call.runtime().boot(options, request.tag.parse()?).await {
        // forkd's status, on this route alone.
        Err(error @ Error::TagExists(_)) => {
            Err(ApiError { status: StatusCode::BAD_REQUEST, ..error.into() })
        }
        booted => {
            Ok(json(StatusCode::CREATED, &types::Snapshot { warnings, ..describe(&booted?) }))
        }
    }
}

pub fn parse_cpu(name: Option<String>) -> Result<Option<Cpu>, ApiError> {
    name.map(|name| name.parse().map_err(|why: String| ApiError::invalid_input(why))).transpose()
}

pub async fn compact_snapshot(call: &mut Call) -> Outcome {
    let CompactRequest { to } = call.request.json().await?;
    let to = to.parse()?;
    Ok(json(StatusCode::OK, &describe(&call.snapshot().await?.compact(to).await?)))
}

pub async fn snapshot_info(call: &mut Call) -> Outcome {
    let (tag, all) = (call.param("tag").parse()?, call.runtime().lineage().await?);
    let found = all.iter().find(|details| details.info.tag == tag);
    Ok(json(StatusCode::OK, &detail(found.ok_or(Error::SnapshotNotFound(tag))?, &all)))
}

pub async fn lineage(call: &mut Call) -> Outcome {
    let all = call.runtime().lineage().await?;
    let details = all.iter().map(|details| detail(details, &all));
    http::json::list(StatusCode::OK, &call.request.memory, details)
}

fn detail(details: &SnapshotDetails, all: &[SnapshotDetails]) -> types::Detail {
    let (info, texts) = (&details.info, |tags: &[Tag]| tags.iter().map(Tag::to_string).collect());
    let parent =
        details.ancestors.last().and_then(|tag| all.iter().find(|other| other.info.tag == *tag));
    types::Detail {
        tag: info.tag.to_string(),
        dir: info.dir.display().to_string(),
        status: status(info.status),
        created_at_unix: unix_seconds(info.created_at),
        memory_logical_bytes: info.memory_bytes,
        memory_physical_bytes: details.memory_stored_bytes,
        disk_physical_bytes: details.disk_stored_bytes,
        vmstate_bytes: details.machine_bytes,
        exclusive_bytes: details.exclusive_bytes,
        memory_layers: details.memory_layers,
        disk_layers: details.disk_layers,
        chain_depth: details.ancestors.len(),
        ancestors: texts(&details.ancestors),
        dependents: texts(&details.dependents),
        branches: texts(&details.branches),
        origin_tag: details.origin.as_ref().map(Tag::to_string),
        parent_tag: parent.map(|parent| parent.info.tag.to_string()),
        parent_content_hash: parent.and_then(|parent| parent.content_hash.clone()),
        content_hash: details.content_hash.clone(),
        description: info.description.clone(),
    }
}

fn status(status: SnapshotStatus) -> String {
    match status {
        SnapshotStatus::Writing => "writing",
        SnapshotStatus::Ready => "ready",
        _ => "failed",
    }
    .into()
}

pub fn describe(snapshot: &Snapshot) -> types::Snapshot {
    let info = snapshot.info();
    types::Snapshot {
        tag: info.tag.to_string(),
        dir: info.dir.display().to_string(),
        created_at_unix: unix_seconds(info.created_at),
        status: status(info.status),
        bootable: info.status == SnapshotStatus::Ready,
        shared: info.shared,
        vcpus: Some(info.vcpus).filter(|vcpus| *vcpus > 0),
        memory_mib: Some(info.memory_bytes >> 20).filter(|mib| *mib > 0),
        branched_from: info.branched_from.map(|id| id.to_string()),
        pause_ms: info.pause.map(|pause| pause.as_millis() as u64),
        pause_us: info.pause.map(|pause| pause.as_micros() as u64),
        diff_ms: info.diff_time.map(|time| time.as_millis() as u64),
        diff_physical_bytes: info.diff_bytes,
        diff_logical_bytes: info.diff_bytes.map(|_| info.memory_bytes),
        warning: info.error.map(|error| error.to_string()),
        warnings: Vec::new(),
    }
}
