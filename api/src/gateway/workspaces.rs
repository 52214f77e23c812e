//! The routes for workspaces.

use offshoot::{Runtime, Workspace, WorkspaceStatus};
use warp::Reply;
use warp::http::StatusCode;

use super::refusal::{Outcome, Refusal, json};
use super::request::{Request, unfit};
use super::sandboxes::options;
use super::snapshots::unix_seconds;
use crate::types::{self, WorkspaceRequest};

pub async fn route(
    runtime: &Runtime,
    rest: &[&str],
    method: &str,
    request: &mut Request,
) -> Outcome {
    let [name, verb @ ..] = rest else {
        if method == "POST" {
            return create(runtime, request.json().await?).await;
        }
        let all: Vec<_> = runtime.workspaces().await?.iter().map(describe).collect();
        return Ok(json(StatusCode::OK, &all));
    };
    let workspace = runtime.workspace(&name.parse()?).await?;
    match (verb, method) {
        (["suspend"], _) => workspace.suspend().await?,
        (["resume"], _) => drop(workspace.resume().await?),
        (_, "DELETE") => {
            workspace.delete().await?;
            return Ok(StatusCode::NO_CONTENT.into_response());
        }
        _ => {}
    }
    Ok(json(StatusCode::OK, &describe(&workspace)))
}

async fn create(runtime: &Runtime, WorkspaceRequest { name, spawn }: WorkspaceRequest) -> Outcome {
    let tag = spawn.snapshot_tag.as_ref().ok_or_else(|| unfit("missing field `snapshot_tag`"))?;
    if spawn.n != 1 {
        return Err(Refusal::bad_request("n: a workspace has one sandbox"));
    }
    let (name, source) = (name.parse()?, runtime.snapshot(&tag.parse()?).await?);
    let workspace = runtime.create_workspace(name, &source, options(spawn)?).await?;
    Ok(json(StatusCode::CREATED, &describe(&workspace)))
}

fn describe(workspace: &Workspace) -> types::Workspace {
    let info = workspace.info();
    let status = match info.status {
        WorkspaceStatus::Running => "running",
        WorkspaceStatus::Suspended => "suspended",
        _ => "stale",
    };
    types::Workspace {
        id: info.id,
        name: info.name.to_string(),
        source_snapshot_tag: info.source_tag.to_string(),
        status: status.into(),
        created_at_unix: unix_seconds(info.created_at),
        last_active_unix: unix_seconds(info.last_active),
        current_state_tag: info.state_tag.map(|tag| tag.to_string()),
        live_sandbox_id: info.sandbox.map(|id| id.to_string()),
        error: info.error.map(|error| error.to_string()),
    }
}
