//! The lists, each merged from those of all nodes that can be reached.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use offshoot::{Error, Tag};
use serde::de::DeserializeOwned;
use serde_json::Value;
use warp::http::StatusCode;

use super::Cluster;
use super::forward::Forwarded;
use super::index::NodeId;
use crate::http::reply::json;
use crate::http::{self, ApiError, Outcome};
use crate::types::{Detail, SandboxQuery};

fn text(item: &Value, field: &str) -> String {
    item[field].as_str().unwrap_or_default().into()
}

impl Cluster {
    /// Gets the same list from each node. One that fails meanwhile fails the request, since its
    /// sandboxes do not show as lost yet.
    pub async fn gather<T: DeserializeOwned>(
        &self,
        target: &str,
    ) -> Result<Vec<(NodeId, Vec<T>)>, ApiError> {
        let answers =
            self.ask_all(|node| async { node.ask("GET", target.into()).await?.json().await }).await;
        if answers.is_empty() {
            return Err(self.none_ready());
        }
        answers.into_iter().map(|(node, items)| Ok((node, items?))).collect()
    }

    pub async fn list_sandboxes(&self, call: &Forwarded) -> Outcome {
        let (labels, query): (_, SandboxQuery) = call.request.query_repeating("label")?;
        let mut by_id = BTreeMap::new();
        if labels.is_empty() {
            let lost = self.index().lost_sandboxes();
            for (id, node) in lost.into_iter().filter(|(id, _)| Some(id) > query.after.as_ref()) {
                let sandbox = self.describe_lost(&id, node);
                if query.status.as_ref().is_none_or(|status| sandbox["status"] == *status) {
                    by_id.insert(id, sandbox);
                }
            }
        }
        for (node, sandboxes) in self.gather::<Value>(&call.head.target).await? {
            for mut sandbox in sandboxes {
                self.add_node(node, &mut sandbox);
                by_id.insert(text(&sandbox, "id"), sandbox);
            }
        }
        let page = by_id.into_values().take(query.limit.unwrap_or(usize::MAX));
        http::json::list(StatusCode::OK, &call.request.memory, page)
    }

    pub async fn list_workspaces(&self, call: &Forwarded) -> Outcome {
        let all =
            self.gather::<Value>(&call.head.target).await?.into_iter().flat_map(|(_, all)| all);
        let by_name =
            BTreeMap::from_iter(all.map(|workspace| (text(&workspace, "name"), workspace)));
        http::json::list(StatusCode::OK, &call.request.memory, by_name.into_values())
    }

    /// The lower it is, the better the node speaks for the tag.
    fn rank(&self, node: NodeId, tag: &str) -> usize {
        let index = self.index();
        let holders = tag.parse().ok().and_then(|tag| index.holders(&tag));
        holders
            .and_then(|it| it.current.iter().position(|other| *other == node))
            .unwrap_or(usize::MAX)
    }

    pub async fn list_snapshots(&self, call: &Forwarded) -> Outcome {
        let mut all = Vec::new();
        for (node, snapshots) in self.gather::<Value>(&call.head.target).await? {
            all.extend(snapshots.into_iter().map(|it| (text(&it, "tag"), node, it)));
        }
        all.sort_by_cached_key(|(tag, node, _)| (tag.clone(), self.rank(*node, tag)));
        all.dedup_by(|a, b| a.0 == b.0);
        http::json::list(StatusCode::OK, &call.request.memory, all.into_iter().map(|(.., it)| it))
    }

    /// A snapshot has the sizes that it has on one node, and the relatives that it has on any.
    pub async fn details(&self) -> Result<BTreeMap<String, Detail>, ApiError> {
        let mut all = Vec::new();
        for (node, details) in self.gather::<Detail>("/v1/lineage").await? {
            all.extend(details.into_iter().map(|detail| (self.rank(node, &detail.tag), detail)));
        }
        all.sort_by_key(|(rank, _)| *rank);
        let mut by_tag = BTreeMap::<String, Detail>::new();
        for (_, detail) in all {
            match by_tag.entry(detail.tag.clone()) {
                Entry::Vacant(entry) => drop(entry.insert(detail)),
                Entry::Occupied(mut entry) => entry.get_mut().dependents.extend(detail.dependents),
            }
        }
        let origins =
            Vec::from_iter(by_tag.values().map(|it| (it.origin_tag.clone(), it.tag.clone())));
        for detail in by_tag.values_mut() {
            detail.dependents.sort();
            detail.dependents.dedup();
            detail.branches.clear();
        }
        for (origin, tag) in origins {
            if let Some(origin) = origin.and_then(|origin| by_tag.get_mut(&origin)) {
                origin.branches.push(tag);
            }
        }
        Ok(by_tag)
    }

    pub async fn lineage(&self, call: &Forwarded) -> Outcome {
        http::json::list(StatusCode::OK, &call.request.memory, self.details().await?.into_values())
    }

    pub async fn snapshot_info(self: &Arc<Self>, tag: &Tag) -> Outcome {
        self.holder_of(tag).await?;
        let detail = self.details().await?.remove(tag.as_str());
        Ok(json(StatusCode::OK, &detail.ok_or_else(|| Error::SnapshotNotFound(tag.clone()))?))
    }
}
