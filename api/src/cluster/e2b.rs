//! Where each of E2B's routes goes.
//!
//! A template's builds live in one daemon's memory, so all that concerns a template goes to the node
//! that its name stands for.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use offshoot::Tag;
use offshoot::node::HeldTag;
use serde_json::Value;
use warp::http::{HeaderName, StatusCode};
use warp::reply::Response;

use super::Cluster;
use super::forward::{Forwarded, Head, pass_on};
use super::index::NodeId;
use super::spawn::Order;
use crate::e2b::{E2bError, Name, Target, merge_pages, segments_of, without_secret};
use crate::http::reply::{self, JSON};
use crate::http::{ApiError, Outcome};
use crate::v1::node::{Expectation, TENANT};

type E2bOutcome = Result<Response, E2bError>;

/// Such a request has a signature that only its node can check.
pub fn is_upload(method: &str, path: &str) -> bool {
    let segments = Vec::from_iter(path.split('/'));
    matches!((method, &segments[..]), ("PUT", ["", "templates", _, "files", _]))
}

impl Cluster {
    pub async fn pass_to_e2b_sandbox(self: &Arc<Self>, id: &str, call: &mut Forwarded) -> Outcome {
        self.pass_to_sandbox(without_secret(id), call).await
    }

    /// Asks all nodes which of them knows the sandbox or the signature of a request that has no key, and whose that is.
    async fn find_signer(&self, call: &Forwarded) -> Option<(NodeId, Option<Tag>)> {
        let mut question = Head { headers: Default::default(), ..call.head.clone() };
        for name in ["host", "e2b-sandbox-id"] {
            question.headers.extend(
                call.head.headers.get(name).map(|it| (HeaderName::from_static(name), it.clone())),
            );
        }
        let answers =
            self.ask_all(|node| question.send(node, Some(Expectation::Signer), Bytes::new())).await;
        answers.into_iter().find_map(|(node, reply)| {
            let reply = reply.ok().filter(|reply| reply.status().is_success())?;
            Some((node, reply.headers().get(TENANT).and_then(|it| it.to_str().ok()?.parse().ok())))
        })
    }

    /// Returns the tenant's cluster, if a request that has no key is for one.
    pub async fn tenant_of_keyless(
        self: &Arc<Self>,
        target: &Target,
        call: &Forwarded,
    ) -> Option<Arc<Self>> {
        let scopes = Some(self.scopes()).filter(|scopes| scopes.len() > 1)?;
        if let Target::Inside { id, .. } = target {
            let id = without_secret(id);
            let knows = |scope: &Arc<Self>| {
                let index = scope.index();
                index.node_of(id).or(index.ended_on(id)).is_some()
            };
            if let Some(scope) = scopes.into_iter().find(knows) {
                return Some(scope);
            }
        }
        self.tenant(&self.find_signer(call).await?.1?)
    }

    pub async fn pass_to_signer(&self, call: &mut Forwarded) -> Outcome {
        let node = self.find_signer(call).await.map_or_else(|| self.any_node(), |it| Ok(it.0))?;
        call.pass_to(&self.nodes[node]).await
    }

    pub async fn route_e2b(self: &Arc<Self>, path: &str, call: &mut Forwarded) -> E2bOutcome {
        let segments = segments_of(path)?;
        let segments: Vec<&str> = segments.iter().map(AsRef::as_ref).collect();
        let method = call.head.method.clone();
        match (method.as_str(), &segments[..]) {
            ("POST", ["sandboxes"]) => self.create(call).await,
            ("GET", ["sandboxes" | "snapshots"]) => self.list(path, call).await,
            ("POST", ["sandboxes", id, "snapshots"]) => self.create_snapshot(id, call).await,
            (_, ["sandboxes", id, ..]) => Ok(self.pass_to_e2b_sandbox(id, call).await?),
            ("POST", ["v3", "templates"]) => {
                let name = named_in_body(call, ["name", "alias"]).await?;
                Ok(call.pass_to(&self.nodes[self.node_of_template(name.as_ref())?]).await?)
            }
            (_, ["templates", rest @ ..]) => self.route_template(&method, rest, call).await,
            _ => Ok(call.pass_to(&self.nodes[self.any_node()?]).await?),
        }
    }

    async fn create(self: &Arc<Self>, call: &mut Forwarded) -> E2bOutcome {
        let name = named_in_body(call, ["templateID"]).await?;
        let candidates = name.as_ref().and_then(|name| name.candidates().ok()).unwrap_or_default();
        let is_known =
            |tag: &&Tag| self.sharer_of(tag).is_some() || self.index().holders(tag).is_some();
        let mut found = candidates.iter().find(is_known);
        for tag in &candidates {
            if found.is_none()
                && (!self.find(tag).await?.all.is_empty() || self.find_sharer(tag).await.is_some())
            {
                found = Some(tag);
            }
        }
        let Some(tag) = found.cloned() else {
            let node = self.gather_template(name.as_ref()).await?;
            return Ok(call.pass_to(&self.nodes[node]).await?);
        };
        let order = Order { head: call.head.clone(), body: call.body(), tag, count: 1 };
        let answer = self.start(order).await?.remove(0);
        let created: Value = serde_json::from_slice(&answer.body).unwrap_or_default();
        created["clientID"].as_str().inspect(|id| self.index().note_sandbox(answer.node, id));
        Ok(answer.into_response())
    }

    async fn list(&self, path: &str, call: &Forwarded) -> E2bOutcome {
        let head = Head {
            target: format!("{path}?forGateway=true&{}", call.request.query),
            ..call.head.clone()
        };
        let mut pages = Vec::new();
        self.any_node()?;
        for (_, reply) in self.ask_all(|node| head.send(node, None, Bytes::new())).await {
            match reply? {
                reply if reply.status().is_success() => pages.push(reply.json().await?),
                refusal => return Ok(pass_on(refusal).await?),
            }
        }
        merge_pages(pages, &call.request)
    }

    /// It takes the place of any snapshot of that name.
    async fn create_snapshot(self: &Arc<Self>, id: &str, call: &mut Forwarded) -> E2bOutcome {
        let (node, reply) = self.send_to_sandbox(without_secret(id), call).await?;
        let (status, body) = (reply.status(), reply.bytes().await?);
        let created: Value = serde_json::from_slice(&body).unwrap_or_default();
        if let Some(name) = created["snapshotID"].as_str() {
            self.settle(&Name::parse(name)?.snapshot_tag()?, node).await?;
        }
        Ok(reply::bytes(status, JSON, body))
    }

    async fn route_template(
        self: &Arc<Self>,
        method: &str,
        rest: &[&str],
        call: &mut Forwarded,
    ) -> E2bOutcome {
        let name = match rest {
            ["tags"] => named_in_body(call, ["name", "target"]).await?,
            ["aliases", name] | [name, ..] => Name::parse(name).ok(),
            [] => None,
        };
        let node = match (method, rest) {
            ("DELETE", _) => return self.delete_on_holders(name.as_ref(), call).await,
            (_, [_, "files" | "builds", ..]) => self.node_of_template(name.as_ref())?,
            _ => self.gather_template(name.as_ref()).await?,
        };
        if let ("POST", [_, "builds", _]) = (method, rest) {
            let parent = named_in_body(call, ["fromTemplate"]).await?;
            self.bring_template(parent.as_ref(), node).await?;
        }
        let reply = call.send(&self.nodes[node], None).await?;
        if !matches!(rest, ["tags"] | [_, "builds", _, "status"]) {
            return Ok(call.pass_on(reply).await?);
        }
        let (status, body) = (reply.status(), reply.bytes().await?);
        let is_built = serde_json::from_slice(&body).is_ok_and(|it: Value| it["status"] == "ready");
        if is_built || status == StatusCode::CREATED {
            let began = Instant::now();
            let versions = self.versions(name.as_ref()).await?;
            self.ensure_up_since(node, began)?;
            for tag in versions {
                self.settle(&tag, node).await?;
            }
        }
        Ok(reply::bytes(status, JSON, body))
    }

    fn node_of_template(&self, name: Option<&Name>) -> Result<NodeId, ApiError> {
        self.home_of(name.map_or("", |name| name.template.as_str()))
    }

    /// Returns the template's node, once that has all of its snapshots.
    async fn gather_template(self: &Arc<Self>, name: Option<&Name>) -> Result<NodeId, ApiError> {
        let node = self.node_of_template(name)?;
        self.bring_template(name, node).await.map(|()| node)
    }

    async fn bring_template(
        self: &Arc<Self>,
        name: Option<&Name>,
        node: NodeId,
    ) -> Result<(), ApiError> {
        let mut tags = self.versions(name).await?;
        let candidates = name.and_then(|name| name.candidates().ok()).unwrap_or_default();
        tags.extend(candidates.into_iter().find(|tag| self.index().holders(tag).is_some()));
        for tag in name.and_then(|name| name.candidates().ok()).unwrap_or_default() {
            if let Some(sharer) = self.sharer_of(&tag) {
                sharer.bring(&tag, node).await?;
            }
        }
        for tag in tags {
            if self.known_holders(&tag).latest().is_some_and(|held| !held.is_state) {
                self.bring(&tag, node).await?;
            }
        }
        Ok(())
    }

    /// Asks all nodes for the snapshots that are the template's tags.
    async fn versions(&self, name: Option<&Name>) -> Result<Vec<Tag>, ApiError> {
        let Some(name) = name else { return Ok(Vec::new()) };
        let lists = self.ask_all(|node| node.get::<Vec<HeldTag>>("tags".into())).await;
        let mut index = self.index();
        let known =
            Vec::from_iter(index.tags().filter(|tag| name.version_of(tag).is_some()).cloned());
        let others = name.candidates().unwrap_or_default();
        for (node, tags) in lists {
            let mut tags = tags?;
            tags.retain(|held| name.version_of(&held.tag).is_some() || others.contains(&held.tag));
            known.iter().for_each(|tag| index.note_tag(node, tag, None));
            tags.into_iter().for_each(|held| index.note_tag(node, &held.tag.clone(), Some(held)));
        }
        Ok(index.tags().filter(|tag| name.version_of(tag).is_some()).cloned().collect())
    }

    /// Each node that has any of the template's snapshots deletes those that the request names.
    async fn delete_on_holders(
        self: &Arc<Self>,
        name: Option<&Name>,
        call: &mut Forwarded,
    ) -> E2bOutcome {
        let (mut nodes, mut before) = (Vec::new(), Vec::new());
        for tag in self.versions(name).await? {
            let holders = self.known_holders(&tag);
            before.extend(
                holders.latest().and_then(|held| held.revision).map(|revision| (tag, revision)),
            );
            nodes.extend(holders.all.into_keys());
        }
        nodes.sort();
        nodes.dedup();
        nodes.iter().try_for_each(|node| self.ensure_up(*node))?;
        let mut replies = Vec::new();
        for node in nodes {
            replies.push(call.head.send(&self.nodes[node], None, call.body()).await?);
        }
        for (tag, revision) in before {
            if let Some(store) = self.store_for(&tag)
                && self.look_up(&tag).await?.all.is_empty()
            {
                store.delete_tag(&tag, revision).await?;
            }
        }
        match replies
            .into_iter()
            .max_by_key(|it| (it.status() != StatusCode::NOT_FOUND, it.status()))
        {
            Some(worst) => Ok(pass_on(worst).await?),
            None => Ok(call.pass_to(&self.nodes[self.any_node()?]).await?),
        }
    }
}

/// Returns the template that the first of these fields names. A node refuses a body that names none.
async fn named_in_body<const N: usize>(
    call: &mut Forwarded,
    fields: [&str; N],
) -> Result<Option<Name>, ApiError> {
    let body = call.peek::<Value>().await?.unwrap_or_default();
    Ok(fields.iter().find_map(|field| body[field].as_str()).and_then(|name| Name::parse(name).ok()))
}
