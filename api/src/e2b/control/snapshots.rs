//! E2B's snapshots. Each is one of the runtime's, and its id is its name.

use std::collections::BTreeSet;

use offshoot::{BranchOptions, SnapshotStatus, Tag};
use serde::Deserialize;
use serde_json::{Value, json};
use warp::http::StatusCode;

use super::listing::{Paging, page, position};
use super::names::{Name, name_of};
use super::require_memory;
use crate::e2b::access::random;
use crate::e2b::registry::Registry;
use crate::e2b::sandbox::{E2bSandbox, PAUSED_PREFIX, without_secret};
use crate::e2b::{E2bError, Outcome};
use crate::http::reply::json;

#[derive(Deserialize)]
pub struct Create {
    name: Option<String>,
    memory: Option<bool>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Query {
    #[serde(rename = "sandboxID")]
    sandbox: Option<String>,
    name: Option<String>,
}

fn tag(name: &str) -> Result<Tag, E2bError> {
    Name::parse(name)?.snapshot_tag()
}

fn describe(tag: &Tag) -> Value {
    json!({ "snapshotID": name_of(tag), "names": [name_of(tag)] })
}

pub async fn create(source: E2bSandbox, Create { name, memory }: Create) -> Outcome {
    require_memory(memory)?;
    let tag = tag(&name.unwrap_or_else(|| format!("e2b-{}", random::<8>())))?;
    source.sandbox.branch_with(BranchOptions::default().tag(tag.clone()).replace(true)).await?;
    Ok(json(StatusCode::CREATED, &describe(&tag)))
}

pub async fn list(registry: &Registry, query: Query, paging: Paging) -> Outcome {
    let name = query.name.as_deref().map(tag).transpose()?;
    let sources = match query.sandbox {
        Some(id) => Some(runtime_ids(registry, &id).await),
        None => None,
    };
    let mut items = Vec::new();
    for info in registry.runtime.snapshots().await?.iter().map(|snapshot| snapshot.info()) {
        if let Some(source) = &info.branched_from
            && info.status == SnapshotStatus::Ready
            && !info.tag.as_str().starts_with(PAUSED_PREFIX)
            && name.as_ref().is_none_or(|name| *name == info.tag)
            && sources.as_ref().is_none_or(|sources| sources.contains(source.as_str()))
        {
            items.push((position(info.created_at, info.tag.as_str()), describe(&info.tag)));
        }
    }
    page(items, paging)
}

/// Returns the ids by which snapshots may name this sandbox, which may have ended.
async fn runtime_ids(registry: &Registry, id: &str) -> BTreeSet<String> {
    let mut ids = BTreeSet::from([without_secret(id).to_owned()]);
    if let Ok(found) = registry.get(id).await {
        ids.insert(found.sandbox.id().to_string());
        ids.extend(found.notes.earlier_ids);
    }
    ids
}
