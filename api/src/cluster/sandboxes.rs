//! Finding a sandbox or a workspace, and the routes that go to one.

use std::sync::Arc;
use std::time::Instant;

use offshoot::node::{HeldSandbox, Movement};
use offshoot::{Error, Tag};
use serde_json::{Value, json};
use warp::http::StatusCode;

use super::Cluster;
use super::forward::{Forwarded, Head, pass_on};
use super::index::NodeId;
use super::node::Reply;
use crate::http::reply::json;
use crate::http::{ApiError, Outcome};
use crate::types::{self, BranchRequest, RollbackRequest};
use crate::v1::node::Expectation;
use crate::v1::{GUEST_ADDR, HEALTH_PATH};

/// How often one request follows a sandbox to another node.
const MAX_HOPS: usize = 8;

/// Whether it can be a sandbox's id, and so needs no escaping.
fn is_id(text: &str) -> bool {
    text.starts_with("sb-") && text.parse::<Tag>().is_ok()
}

impl Cluster {
    /// Asks every node for `route`, which gives a sandbox or none. A move that was left half done is finished.
    async fn search(
        self: &Arc<Self>,
        route: &str,
    ) -> Result<Option<(NodeId, HeldSandbox)>, ApiError> {
        for _ in 0..MAX_HOPS {
            let answers = self.ask_all(|node| node.get::<Option<HeldSandbox>>(route.into())).await;
            let (mut moving, mut fenced, mut failure) = (Vec::new(), None, None);
            for (node, answer) in answers {
                match answer {
                    // It may have been restarted on another node.
                    Ok(Some(held)) if held.movement.is_none() && held.is_fenced => {
                        fenced = Some((node, held))
                    }
                    Ok(Some(held)) if held.movement.is_none() => return Ok(Some((node, held))),
                    Ok(held) => moving.extend(held.map(|held| (node, held))),
                    Err(error) => failure = Some(error),
                }
            }
            moving.sort_by_key(|(_, held)| matches!(held.movement, Some(Movement::Released(_))));
            match moving.pop() {
                Some((node, held)) => self.finish_move(node, held).await?,
                None if fenced.is_some() => return Ok(fenced),
                None => return failure.map_or(Ok(None), Err),
            }
        }
        Err(keeps_moving())
    }

    /// Returns `None` if there is no such sandbox.
    pub async fn locate(self: &Arc<Self>, id: &str) -> Result<Option<NodeId>, ApiError> {
        if !is_id(id) {
            return Ok(None);
        }
        let route = format!("sandboxes/{id}");
        let mut began = Instant::now();
        let mut found = self.search(&route).await?;
        // A move can slip between the questions to its two nodes. Only a second move could slip past a second search.
        if found.is_none() && (self.wait_for_any_that_has(id).await || self.nodes.count() > 1) {
            began = Instant::now();
            found = self.search(&route).await?;
        }
        if let Some((node, held)) = found {
            held.is_visible.then(|| self.index().note_sandbox(node, id));
            return Ok(Some(node));
        }
        let last = self.index().node_of(id);
        last.map_or(Ok(()), |node| self.ensure_up_since(node, began))?;
        if self.index().ended_on(id).is_none() {
            self.ensure_absent(format_args!("sandbox {id}"), began)?;
        }
        last.inspect(|node| self.index().forget_sandbox(*node, id));
        Ok(None)
    }

    /// Waits for the daemons that are being replaced, unless the sandbox is known to have ended.
    async fn wait_for_any_that_has(&self, id: &str) -> bool {
        let has_ended = self.index().ended_on(id).is_some();
        !has_ended && self.wait_for(self.ids()).await
    }

    /// If there is no such sandbox, the reply is a daemon's own refusal.
    pub async fn send_to_sandbox(
        self: &Arc<Self>,
        id: &str,
        call: &mut Forwarded,
    ) -> Result<(NodeId, Reply), ApiError> {
        self.send_after(id, call, |_| async { Ok(()) }).await
    }

    /// The same, after `prepare` has readied the node that has the sandbox.
    pub async fn send_after<F: Future<Output = Result<(), ApiError>>>(
        self: &Arc<Self>,
        id: &str,
        call: &mut Forwarded,
        prepare: impl Fn(NodeId) -> F,
    ) -> Result<(NodeId, Reply), ApiError> {
        let can_repeat = call.keep_small_body().await?;
        let last = self.index().node_of(id);
        self.wait_for(last).await;
        let mut known = last.filter(|node| self.index().is_up(*node));
        for _ in 0..MAX_HOPS {
            let node = match known.take() {
                Some(node) => Some(node),
                None => {
                    let found = self.locate(id).await?;
                    self.wait_for(found.filter(|node| Some(*node) != last)).await;
                    found
                }
            };
            let Some(node) = node else {
                // The node that had it knows why it has ended.
                let last = self.index().ended_on(id);
                let last = last.filter(|node| self.ensure_up(*node).is_ok());
                let node = last.map_or_else(|| self.any_node(), Ok)?;
                return Ok((node, call.send(&self.nodes[node], None).await?));
            };
            let expects = || Some(Expectation::Sandbox(id.into()));
            if !can_repeat && !self.still_has(node, id).await? {
                continue;
            }
            prepare(node).await?;
            let may_end = call.head.method == "DELETE" && self.has_checkpoint(node, id).await?;
            let reply = call.send(&self.nodes[node], expects()).await?;
            if !reply.is_misdirected() {
                // Otherwise the loss of its node would bring it back.
                if may_end && let Err(error) = self.store_checkpoint(node, id).await {
                    tracing::warn!("the checkpoint of sandbox {id} is left for now: {error}");
                }
                return Ok((node, reply));
            }
        }
        Err(keeps_moving())
    }

    /// Like any request for the sandbox, this waits for a move that is under way.
    async fn still_has(&self, node: NodeId, id: &str) -> Result<bool, ApiError> {
        let head =
            Head { method: "HEAD".into(), target: HEALTH_PATH.into(), headers: Default::default() };
        let reply =
            head.send(&self.nodes[node], Some(Expectation::Sandbox(id.into())), Default::default());
        Ok(!reply.await?.is_misdirected())
    }

    pub async fn pass_to_sandbox(self: &Arc<Self>, id: &str, call: &mut Forwarded) -> Outcome {
        let (_, reply) = self.send_to_sandbox(id, call).await?;
        call.pass_on(reply).await
    }

    pub async fn pass_to_workspace(self: &Arc<Self>, name: &Tag, call: &mut Forwarded) -> Outcome {
        match self.find_workspace(name).await? {
            Some(held) => self.pass_to_sandbox(held.id.as_str(), call).await,
            None => Err(Error::WorkspaceNotFound(name.clone()).into()),
        }
    }

    /// A name may be that of a workspace on a lost node, so none is free while a node is lost.
    pub async fn find_workspace(
        self: &Arc<Self>,
        name: &Tag,
    ) -> Result<Option<HeldSandbox>, ApiError> {
        let route = format!("workspaces/{name}");
        let mut began = Instant::now();
        for round in 0..2 {
            if round > 0 {
                self.wait_for(self.ids()).await;
                began = Instant::now();
            }
            if let Some((node, held)) = self.search(&route).await? {
                held.is_visible.then(|| self.index().note_sandbox(node, held.id.as_str()));
                return Ok(Some(held));
            }
        }
        self.ensure_absent(format_args!("workspace {name}"), began).map(|()| None)
    }

    /// Adds its node to each sandbox of a successful reply.
    pub async fn show_sandboxes(&self, node: NodeId, reply: Reply) -> Outcome {
        let status = reply.status();
        if !status.is_success() {
            return pass_on(reply).await;
        }
        let mut shown: Value = reply.json().await?;
        match &mut shown {
            Value::Array(all) => all.iter_mut().for_each(|one| self.note_new(node, one)),
            one => self.add_node(node, one),
        }
        Ok(json(status, &shown))
    }

    pub fn add_node(&self, node: NodeId, sandbox: &mut Value) {
        let name = self.nodes[node].name.as_str();
        sandbox.as_object_mut().map(|fields| fields.insert("node".into(), name.into()));
    }

    /// Its first call may come before its event.
    pub fn note_new(&self, node: NodeId, sandbox: &mut Value) {
        sandbox["id"].as_str().inspect(|id| self.index().note_sandbox(node, id));
        self.add_node(node, sandbox);
    }

    pub async fn get_sandbox(self: &Arc<Self>, id: &str, call: &mut Forwarded) -> Outcome {
        let error = match self.send_to_sandbox(id, call).await {
            Ok((node, reply)) => return self.show_sandboxes(node, reply).await,
            Err(error) => error,
        };
        let last = self.index().node_of(id);
        let lost = last.filter(|node| self.ensure_up(*node).is_err()).ok_or(error)?;
        Ok(json(StatusCode::OK, &self.describe_lost(id, lost)))
    }

    /// The index has only its id.
    pub fn describe_lost(&self, id: &str, node: NodeId) -> Value {
        let created_at = id.split('-').nth(1).and_then(|time| u64::from_str_radix(time, 16).ok());
        let is_expected = self.is_expected(node);
        json!(types::Sandbox {
            id: id.into(),
            snapshot_tag: "unknown".into(),
            guest_addr: GUEST_ADDR.into(),
            created_at_unix: created_at.unwrap_or(0),
            status: if is_expected { "suspended" } else { "failed" }.into(),
            error: self.ensure_up(node).err().filter(|_| !is_expected).map(|error| error.message),
            node: Some(self.nodes[node].name.clone()),
            ..types::Sandbox::default()
        })
    }

    pub async fn rollback(self: &Arc<Self>, id: &str, call: &mut Forwarded) -> Outcome {
        let tag = call.peek::<RollbackRequest>().await?.and_then(|it| it.tag.parse().ok());
        let (node, reply) =
            self.send_after(id, call, |node| self.bring_any(tag.as_ref(), node)).await?;
        self.show_sandboxes(node, reply).await
    }

    pub async fn branch(self: &Arc<Self>, id: &str, call: &mut Forwarded) -> Outcome {
        let request = call.peek::<BranchRequest>().await?;
        let names = request.map(|it| [it.tag, it.parent_tag]).unwrap_or_default();
        let [tag, parent] = names.map(|name| name?.parse::<Tag>().ok());
        let last = self.index().node_of(id);
        let node = if last.is_some() { last } else { self.locate(id).await? };
        let _claim = match tag.clone().zip(node) {
            Some((tag, node)) => self.claim_tag(&tag, node).await?,
            None => None,
        };
        let (node, reply) =
            self.send_after(id, call, |node| self.bring_any(parent.as_ref(), node)).await?;
        // A BRANCH that is not waited for gets there by the upkeep.
        if let Some(tag) = tag.filter(|_| reply.status() == StatusCode::CREATED) {
            self.store_tag(&tag, node).await?;
            if self.has_checkpoint(node, id).await? {
                self.store_checkpoint(node, id).await?;
            }
        }
        pass_on(reply).await
    }
}

fn keeps_moving() -> ApiError {
    ApiError::busy("the sandbox keeps moving between nodes; try again")
}
