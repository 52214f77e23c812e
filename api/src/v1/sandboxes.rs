//! The routes that show, change and end sandboxes.

use std::sync::Arc;
use std::time::Duration;

use offshoot::{Mount, Sandbox, SandboxFilter, SandboxStatus, SandboxUpdate};
use warp::Reply;
use warp::http::StatusCode;

use super::options::describe_egress;
use super::{Call, unix_seconds};
use crate::http::reply::{json, no_content};
use crate::http::text::lossy;
use crate::http::{self, ApiError, Outcome};
use crate::types::{self, Network, RollbackRequest, SandboxQuery, UpdateRequest};

const STATUSES: [(SandboxStatus, &str); 4] = [
    (SandboxStatus::Running, "running"),
    (SandboxStatus::Suspended, "suspended"),
    (SandboxStatus::Restarting, "restarting"),
    (SandboxStatus::Failed, "failed"),
];
/// forkd's clients expect the field. Nothing listens there.
pub const GUEST_ADDR: &str = "10.42.0.2:8888";

pub async fn list_sandboxes(call: &mut Call) -> Outcome {
    let (label, query) = call.request.query_repeating("label")?;
    let query = SandboxQuery { label, ..query };
    let wants_usage = query.usage;
    let sandboxes = call.runtime().sandboxes_with(filter(query)?).await?;
    if !wants_usage {
        return show_all(call, StatusCode::OK, &sandboxes);
    }
    let memory = Arc::clone(&call.request.memory);
    let listed = tokio::task::spawn_blocking(move || {
        http::json::list(StatusCode::OK, &memory, sandboxes.iter().map(describe_with_usage))
    });
    listed.await.map_err(ApiError::internal)?
}

fn describe_with_usage(sandbox: &Sandbox) -> types::Sandbox {
    let usage = sandbox.usage();
    let usage = types::Usage {
        last_used_unix: unix_seconds(usage.last_used_at),
        cpu_ms: usage.cpu_time.as_millis() as u64,
        memory_bytes: usage.memory_bytes,
    };
    types::Sandbox { usage: Some(usage), ..describe(sandbox) }
}

fn filter(query: SandboxQuery) -> Result<SandboxFilter, ApiError> {
    let invalid = |why: String| ApiError::invalid_input(format!("invalid query: {why}"));
    let mut filter = SandboxFilter::default();
    for pair in &query.label {
        let not_a_pair = || invalid(format!("a label is NAME=VALUE, not {pair:?}"));
        let (name, value) = pair.split_once('=').ok_or_else(not_a_pair)?;
        filter = filter.label(name, value);
    }
    if let Some(wanted) = query.status {
        let names = STATUSES.map(|(_, name)| name).join(", ");
        let unknown = || invalid(format!("status is one of {names}, not {wanted:?}"));
        let found = STATUSES.into_iter().find(|(_, name)| *name == wanted);
        filter = filter.status(found.ok_or_else(unknown)?.0);
    }
    if query.limit == Some(0) {
        return Err(invalid("limit must be more than zero".into()));
    }
    filter = query.limit.into_iter().fold(filter, SandboxFilter::limit);
    Ok(query.after.into_iter().fold(filter, |filter, id| filter.after(id.as_str().into())))
}

pub async fn get_sandbox(call: &mut Call) -> Outcome {
    show(&call.sandbox().await?)
}

pub async fn update_sandbox(call: &mut Call) -> Outcome {
    let sandbox = call.sandbox().await?;
    let UpdateRequest { ttl_secs, labels } = call.request.json().await?;
    let mut update = labels.into_iter().fold(SandboxUpdate::default(), SandboxUpdate::labels);
    if let Some(ttl_secs) = ttl_secs {
        update = update.ttl(ttl_secs.map(Duration::from_secs));
    }
    sandbox.update(update).await?;
    show(&sandbox)
}

pub async fn suspend_sandbox(call: &mut Call) -> Outcome {
    let sandbox = call.sandbox().await?;
    sandbox.suspend().await?;
    show(&sandbox)
}

pub async fn resume_sandbox(call: &mut Call) -> Outcome {
    let sandbox = call.sandbox().await?;
    sandbox.resume().await?;
    show(&sandbox)
}

pub async fn rollback_sandbox(call: &mut Call) -> Outcome {
    let sandbox = call.sandbox().await?;
    let RollbackRequest { tag } = call.request.json().await?;
    sandbox.rollback(&call.runtime().snapshot(&tag.parse()?).await?).await?;
    show(&sandbox)
}

pub async fn kill_sandbox(call: &mut Call) -> Outcome {
    call.sandbox().await?.kill().await?;
    Ok(no_content())
}

pub async fn sandbox_logs(call: &mut Call) -> Outcome {
    Ok(lossy(call.sandbox().await?.logs().await?).into_response())
}

fn show(sandbox: &Sandbox) -> Outcome {
    Ok(json(StatusCode::OK, &describe(sandbox)))
}

pub fn show_all(call: &Call, status: StatusCode, sandboxes: &[Sandbox]) -> Outcome {
    http::json::list(status, &call.request.memory, sandboxes.iter().map(describe))
}

pub fn describe(sandbox: &Sandbox) -> types::Sandbox {
    let info = sandbox.info();
    let mount = |mount: Mount| types::Mount {
        host: mount.host.display().to_string(),
        guest: mount.guest,
        read_only: mount.read_only,
    };
    let status = STATUSES.into_iter().find(|(status, _)| *status == info.last_status);
    types::Sandbox {
        id: info.id.to_string(),
        snapshot_tag: info.snapshot_tag.to_string(),
        netns: None,
        guest_addr: GUEST_ADDR.into(),
        created_at_unix: unix_seconds(info.created_at),
        pid: info.pid,
        memory_limit_mib: info.memory_limit_mib,
        disk_limit_mib: info.disk_limit_mib,
        cpu_limit_percent: info.cpu_limit_percent,
        has_branched: info.branch_count > 0,
        branch_count: info.branch_count,
        last_branch_memory_path: None,
        // A workspace's guest that has been killed since it was looked up has no status left.
        status: status.map_or("failed", |(_, name)| name).into(),
        restarts: info.restarts,
        error: info.error,
        labels: info.labels,
        network: Network {
            bandwidth_mbps: info.bandwidth_mbps,
            error: info.network_error,
            ..describe_egress(info.egress)
        },
        secrets: info.secrets,
        mounts: info.mounts.into_iter().map(mount).collect(),
        parent_id: info.parent_id.map(|id| id.to_string()),
        expires_at_unix: info.expires_at.map(unix_seconds),
        idle_suspend_secs: info.idle_suspend.map(|idle| idle.as_secs()),
        node: None,
        warnings: Vec::new(),
        usage: None,
    }
}
