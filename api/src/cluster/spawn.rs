//! Starting sandboxes from a snapshot: on which nodes, all or none, and once for each idempotency key.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use futures_util::future::join_all;
use offshoot::node::HeldTag;
use offshoot::{Error, Tag};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};
use tokio::sync::oneshot;
use warp::http::StatusCode;

use super::forward::{Forwarded, Head};
use super::index::NodeId;
use super::usage::Starting;
use super::{Cluster, random_id};
use crate::http::reply::{self, JSON, json};
use crate::http::request::parse;
use crate::http::{ApiError, Outcome};
use crate::types::{ErrorCode, IDEMPOTENCY_KEY, SpawnRequest, WorkspaceRequest};
use crate::v1::node::Expectation;

/// The most that a daemon starts at once. It refuses more, in its own words.
const MAX_COUNT: usize = 1000;
/// How many times a spawn is placed anew, after nodes have turned it away.
const MAX_PLACEMENTS: usize = 4;

/// A request that starts `count` sandboxes from `tag`.
pub struct Order {
    pub head: Head,
    pub body: Bytes,
    pub tag: Tag,
    pub count: usize,
}

/// Where an order's sandboxes start. With an idempotency key, it is noted on the node that stands for the key.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Plan {
    id: String,
    /// Of the request.
    digest: String,
    /// The names of nodes, and how many each starts.
    parts: Vec<(String, usize)>,
}

/// What a node has answered.
pub struct Answer {
    pub node: NodeId,
    pub status: StatusCode,
    pub body: Bytes,
}

enum Failure {
    /// The node has started nothing, and another may do better.
    TurnedAway(NodeId, Result<Answer, ApiError>),
    Refused(Result<Answer, ApiError>),
    /// The node has not answered, and may have started its part.
    Unknown(ApiError),
}

impl Answer {
    pub fn into_response(self) -> warp::reply::Response {
        reply::bytes(self.status, JSON, self.body)
    }
}

impl Cluster {
    pub async fn spawn(self: &Arc<Self>, call: &mut Forwarded) -> Outcome {
        let request =
            call.peek::<SpawnRequest>().await?.filter(|it| (1..=MAX_COUNT).contains(&it.n));
        let Some((tag, count)) =
            request.and_then(|it| Some((it.snapshot_tag?.parse().ok()?, it.n)))
        else {
            return call.pass_to(&self.nodes[self.any_node()?]).await;
        };
        let mut children = Vec::new();
        for answer in
            self.start(Order { head: call.head.clone(), body: call.body(), tag, count }).await?
        {
            if !answer.status.is_success() {
                return Ok(answer.into_response());
            }
            let mut part: Vec<Value> =
                serde_json::from_slice(&answer.body).map_err(ApiError::internal)?;
            part.iter_mut().for_each(|child| self.note_new(answer.node, child));
            children.extend(part);
        }
        children.sort_by(|a, b| a["id"].as_str().cmp(&b["id"].as_str()));
        Ok(json(StatusCode::CREATED, &children))
    }

    pub async fn create_workspace(self: &Arc<Self>, call: &mut Forwarded) -> Outcome {
        let names = call.peek::<WorkspaceRequest>().await?.and_then(|it| {
            Some((it.name.parse::<Tag>().ok()?, it.spawn.snapshot_tag?.parse().ok()?))
        });
        let Some((name, tag)) = names else {
            return call.pass_to(&self.nodes[self.any_node()?]).await;
        };
        let claim = format!("workspace:{name}");
        let _claim = self.claim(self.home_of(&claim)?, &claim).await?;
        if self.find_workspace(&name).await?.is_some() {
            return Err(Error::WorkspaceExists(name).into());
        }
        let mut head = call.head.clone();
        head.headers.remove(IDEMPOTENCY_KEY);
        Ok(self
            .start(Order { head, body: call.body(), tag, count: 1 })
            .await?
            .remove(0)
            .into_response())
    }

    /// Gives the answers of all its parts, or one refusal. After a refusal none of its sandboxes is left.
    pub async fn start(self: &Arc<Self>, order: Order) -> Result<Vec<Answer>, ApiError> {
        let (order, mut left_out, mut last) = (Arc::new(order), Vec::new(), None);
        for _ in 0..MAX_PLACEMENTS {
            let Some((parts, is_placed)) = self.choose_nodes(&order, &left_out).await? else {
                break;
            };
            let (plan, is_new) = self.agree_on(&order, parts).await?;
            // A retry's sandboxes have been counted already.
            let _starting = is_new.then(|| self.count_as_starting(&order.tag, &plan));
            let failure = match self.carry_out(&order, &plan, is_placed && is_new).await {
                Ok(answers) => return Ok(answers),
                Err(failure) => failure,
            };
            // A retry must go to the one node that may have the sandboxes.
            let may_exist = !is_new || matches!(failure, Failure::Unknown(_));
            let is_bound = may_exist && plan.parts.len() == 1;
            if !is_bound {
                self.drop_note(&order, &plan).await;
            }
            match failure {
                Failure::TurnedAway(_, outcome) if is_bound => return outcome.map(|it| vec![it]),
                Failure::TurnedAway(node, outcome) => {
                    // A node that has only lost its copy of the tag can get another.
                    let has_tag =
                        self.owner_of(&order.tag).look_up(&order.tag).await?.is_current_on(node);
                    let is_stale =
                        outcome.as_ref().is_err_and(|it| it.code == ErrorCode::SnapshotNotFound);
                    left_out.extend((has_tag || !is_stale).then_some(node));
                    last = Some(outcome);
                }
                Failure::Refused(outcome) => return outcome.map(|answer| vec![answer]),
                Failure::Unknown(error) => return Err(error),
            }
        }
        last.unwrap_or_else(|| Err(self.none_ready())).map(|answer| vec![answer])
    }

    /// A tenant may spawn from a snapshot that the administrator shares.
    fn owner_of(self: &Arc<Self>, tag: &Tag) -> Arc<Self> {
        self.sharer_of(tag).unwrap_or_else(|| Arc::clone(self))
    }

    /// Has each part of a tenant's spawn count the others, and the other spawns in flight here.
    fn count_as_starting(self: &Arc<Self>, tag: &Tag, plan: &Plan) -> Vec<Starting> {
        let Some(tenancy) = &self.tenancy else { return Vec::new() };
        let mib = self.owner_of(tag).known_holders(tag).latest().map_or(0, |held| held.memory_mib);
        let start = |(name, count): &(String, usize)| {
            Some(tenancy.usage.start(self.named(name).ok()?, *count as u64, mib))
        };
        plan.parts.iter().filter_map(start).collect()
    }

    /// The flag is false if the node was chosen only to say why the snapshot cannot be used.
    async fn choose_nodes(
        self: &Arc<Self>,
        Order { tag, count, .. }: &Order,
        left_out: &[NodeId],
    ) -> Result<Option<(Vec<(NodeId, usize)>, bool)>, ApiError> {
        let mut owner = self.owner_of(tag);
        let is_usable = {
            let index = owner.index();
            let holders =
                index.holders(tag).filter(|it| it.latest().is_some_and(|held| !held.is_state));
            holders.is_some_and(|holders| holders.current.iter().any(|node| index.is_up(*node)))
        };
        if !is_usable {
            self.wait_for(owner.known_holders(tag).current).await;
            let began = Instant::now();
            let mut holders = self.find(tag).await?;
            if holders.all.is_empty()
                && let Some(sharer) = self.find_sharer(tag).await
            {
                holders = sharer.known_holders(tag);
            }
            owner = self.owner_of(tag);
            let holder = self.best_of(&holders)?;
            if holders.latest().is_none_or(|held| held.is_state) {
                let absent = || self.ensure_absent(format_args!("snapshot {tag}"), began);
                let node = holder.map_or_else(|| absent().and_then(|()| self.any_node()), Ok)?;
                return Ok((!left_out.contains(&node)).then(|| (vec![(node, *count)], false)));
            }
        }
        // What was placed since the last reports may have ended, or may never have started.
        if !owner.index().has_room_for(*count) {
            self.read_reports().await;
        }
        let parts = owner.index().place(tag, *count, left_out, &mut fastrand::Rng::new());
        Ok((!parts.is_empty()).then_some((parts, true)))
    }

    /// Returns the plan that counts for the order's key, and whether it is this one.
    async fn agree_on(
        &self,
        order: &Order,
        parts: Vec<(NodeId, usize)>,
    ) -> Result<(Plan, bool), ApiError> {
        let parts = parts.into_iter().map(|(node, count)| (self.nodes[node].name.clone(), count));
        let mut own = Plan { id: random_id(), digest: String::new(), parts: parts.collect() };
        let Some(route) = order.note_route() else { return Ok((own, true)) };
        own.digest = format!("{:x}", Sha256::digest(&order.body));
        let plan: Plan = self.nodes[self.home_of(&route)?].call("PUT", &route, &own).await?;
        // A single node compares the requests itself, by its API's rules.
        if plan.digest != own.digest && plan.parts.len() > 1 {
            let why = "the idempotency key was used for another request";
            return Err(ApiError::new(ErrorCode::IdempotencyKeyReused, why));
        }
        let is_new = plan == own;
        Ok((plan, is_new))
    }

    async fn drop_note(&self, order: &Order, plan: &Plan) {
        if let Some(route) = order.note_route()
            && let Ok(node) = self.home_of(&route)
        {
            let _ = self.nodes[node].call::<()>("DELETE", &route, plan).await;
        }
    }

    /// With `checks`, each node makes sure that it has the tag and is not draining.
    async fn carry_out(
        self: &Arc<Self>,
        order: &Arc<Order>,
        plan: &Plan,
        checks: bool,
    ) -> Result<Vec<Answer>, Failure> {
        if let [(name, _)] = &plan.parts[..] {
            return Ok(vec![
                self.start_part(order, name, &order.head, order.body.clone(), checks).await?,
            ]);
        }
        // A task runs the parts, so that a client that hangs up is left with all of them or none.
        let (cluster, order, plan) = (Arc::clone(self), Arc::clone(order), plan.clone());
        let (report, outcome) = oneshot::channel();
        tokio::spawn(async move {
            let outcome = cluster.start_parts(&order, &plan, checks).await;
            if let Err(Ok(answers)) = report.send(outcome)
                && order.note_route().is_none()
            {
                cluster.kill(&answers).await;
            }
        });
        outcome.await.map_err(|error| Failure::Unknown(ApiError::internal(error)))?
    }

    async fn start_parts(
        self: &Arc<Self>,
        order: &Order,
        plan: &Plan,
        checks: bool,
    ) -> Result<Vec<Answer>, Failure> {
        let start = async |(name, count): &(String, usize)| {
            let mut body: Value =
                parse(&order.body).map_err(|error| Failure::Refused(Err(error)))?;
            body["n"] = (*count).into();
            let mut head = order.head.clone();
            if let Some(key) = head.headers.get_mut(IDEMPOTENCY_KEY) {
                *key = plan
                    .id
                    .parse()
                    .map_err(|error| Failure::Refused(Err(ApiError::internal(error))))?;
            }
            self.start_part(order, name, &head, body.to_string().into(), checks).await
        };
        let (mut answers, mut failures) = (Vec::new(), Vec::new());
        for outcome in join_all(Vec::from_iter(plan.parts.iter().map(start))).await {
            match outcome {
                Ok(answer) => answers.push(answer),
                Err(failure) => failures.push(failure),
            }
        }
        let Some(worst) =
            failures.into_iter().max_by_key(|it| !matches!(it, Failure::TurnedAway(..)))
        else {
            return Ok(answers);
        };
        self.kill(&answers).await;
        Err(worst)
    }

    async fn start_part(
        self: &Arc<Self>,
        order: &Order,
        name: &str,
        head: &Head,
        body: Bytes,
        checks: bool,
    ) -> Result<Answer, Failure> {
        let node = self.named(name).map_err(|error| Failure::Refused(Err(error)))?;
        self.ensure_up(node).map_err(Failure::Unknown)?;
        let owner = self.owner_of(&order.tag);
        let can_copy = owner.index().holders(&order.tag).is_some_and(|it| it.latest().is_some());
        if can_copy && let Err(error) = owner.bring(&order.tag, node).await {
            return Err(Failure::TurnedAway(node, Err(error)));
        }
        let expects = checks.then(|| Expectation::Snapshot(order.tag.to_string()));
        let reply = head.send(&self.nodes[node], expects, body).await.map_err(Failure::Unknown)?;
        if reply.is_misdirected() {
            let is_usable = |held: HeldTag| held.is_shared || Arc::ptr_eq(&owner, self);
            let lacks_tag =
                owner.read_tag(node, &order.tag).await.is_ok_and(|it| !it.is_some_and(is_usable));
            let why = if lacks_tag {
                Error::SnapshotNotFound(order.tag.clone()).into()
            } else {
                self.none_ready()
            };
            return Err(Failure::TurnedAway(node, Err(why)));
        }
        let status = reply.status();
        let answer = Answer { node, status, body: reply.bytes().await.map_err(Failure::Unknown)? };
        match status {
            StatusCode::SERVICE_UNAVAILABLE => Err(Failure::TurnedAway(node, Ok(answer))),
            status if status.is_success() => Ok(answer),
            _ => Err(Failure::Refused(Ok(answer))),
        }
    }

    async fn kill(&self, answers: &[Answer]) {
        let mut kills = Vec::new();
        for Answer { node, body, .. } in answers {
            for child in serde_json::from_slice::<Vec<Value>>(body).unwrap_or_default() {
                let path = format!("/v1/sandboxes/{}", child["id"].as_str().unwrap_or_default());
                kills.push(self.nodes[*node].ask("DELETE", path));
            }
        }
        for error in join_all(kills).await.into_iter().filter_map(Result::err) {
            tracing::warn!("a child of a spawn that failed may be left: {error}");
        }
    }
}

impl Order {
    fn note_route(&self) -> Option<String> {
        let key = self.head.headers.get(IDEMPOTENCY_KEY)?;
        let api = Sha256::new_with_prefix([u8::from(self.head.target.starts_with("/v1/"))]);
        Some(format!("notes/{:x}", api.chain_update(key).finalize()))
    }
}
