//! The routes for a diff and a merge.

use offshoot::{DiffOptions, Difference, DifferenceKind, Error, MergeOptions, Relative};
use warp::http::StatusCode;

use super::Call;
use crate::http::reply::{bytes, json};
use crate::http::{self, ApiError, Outcome};
use crate::types::{ChangesFormat, ChangesQuery, FileChange, MergeReply, MergeRequest};

pub const PATCH: &str = "text/x-diff";

pub async fn list_changes(call: &mut Call) -> Outcome {
    let sandbox = call.sandbox().await?;
    let ChangesQuery { path, against, format } = call.request.query()?;
    let mut options = path.into_iter().fold(DiffOptions::default(), DiffOptions::path);
    if let Some(name) = against {
        options = options.against(relative(call, &name).await?);
    }
    if format == Some(ChangesFormat::Patch) {
        return Ok(bytes(StatusCode::OK, PATCH, sandbox.patch(options).await?.into()));
    }
    let changes = sandbox.diff_with(options).await?.into_iter().map(describe);
    http::json::list(StatusCode::OK, &call.request.memory, changes)
}

pub async fn merge_sandbox(call: &mut Call) -> Outcome {
    let sandbox = call.sandbox().await?;
    let MergeRequest { from, path, dry_run } = call.request.json().await?;
    let options = path.into_iter().fold(MergeOptions::default(), MergeOptions::path);
    let applied =
        sandbox.merge_with(relative(call, &from).await?, options.dry_run(dry_run)).await?;
    Ok(json(StatusCode::OK, &MergeReply { applied: applied.into_iter().map(describe).collect() }))
}

/// An id comes before a tag of the same name.
async fn relative(call: &Call, name: &str) -> Result<Relative, ApiError> {
    let no_sandbox = match call.runtime().sandbox(&name.into()).await {
        Ok(sandbox) => return Ok(Relative::Sandbox(sandbox)),
        Err(error) => error,
    };
    match call.runtime().snapshot(&name.parse()?).await {
        Err(Error::SnapshotNotFound(_)) if name.starts_with("sb-") => Err(no_sandbox.into()),
        found => Ok(Relative::Snapshot(found?)),
    }
}

fn describe(Difference { path, change, is_dir, .. }: Difference) -> FileChange {
    let change = match change {
        DifferenceKind::Added => "added",
        DifferenceKind::Deleted => "deleted",
        _ => "modified",
    };
    FileChange { path, change: change.into(), is_dir }
}
