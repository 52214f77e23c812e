//! Where each route of the `/v1` API goes.

use std::sync::Arc;

use futures_util::future::join_all;
use warp::http::StatusCode;

use super::Cluster;
use super::forward::{Forwarded, pass_on};
use crate::http::reply::json;
use crate::http::{ApiError, Outcome, Request, sign_in};
use crate::types::{ErrorCode, Health};
use crate::v1::router::{self, no_route};

const OF_A_SANDBOX: &str = "/v1/sandboxes/{id}";

impl Cluster {
    pub async fn route(self: &Arc<Self>, path: &str, call: &mut Forwarded) -> Outcome {
        call.request.check_url(path)?;
        let (route, params) = match router::find(&call.head.method, path) {
            Ok(found) => found,
            Err(unrouted) => return Ok(unrouted.into_response()),
        };
        let (operation, name) = (&route.operation, params.first().map_or("", |(_, value)| value));
        let kubernetes = self.options.kubernetes.as_deref();
        match operation.id {
            "health" | "health_status" => {
                // Requests wait for a node that is being replaced.
                let is_expected = self.ids().any(|node| self.is_expected(node));
                let serves = if is_expected { Ok(()) } else { self.any_node().map(drop) };
                serves.map(|()| json(StatusCode::OK, &Health { ok: true }))
            }
            "version" | "openapi" | "list_secrets" => {
                call.pass_to(&self.nodes[self.any_node()?]).await
            }
            "sign_in" => call.pass_to(&self.nodes[self.home_of(sign_in::PATH)?]).await,
            "drain_node" | "undrain_node" if self.tenancy.is_some() => {
                Err(forbidden("only the administrator may drain a node"))
            }
            "metrics" => self.metrics(),
            "stream_events" => self.events.stream(&call.request),
            "stop_daemon" => {
                Err(forbidden("a gateway does not stop its nodes; stop each daemon itself"))
            }
            "set_secret" if let Some(kubernetes) = kubernetes => {
                kubernetes.set_secret(self, name, &mut call.request).await
            }
            "delete_secret" if let Some(kubernetes) = kubernetes => {
                kubernetes.delete_secret(self, name).await
            }
            "set_secret" | "delete_secret" => self.pass_to_all(call).await,

            "list_nodes" => Ok(self.list_nodes()),
            "drain_node" => self.drain(name).await,
            "undrain_node" => self.undrain(name).await,

            "list_tenants" if kubernetes.is_none() => Ok(json(StatusCode::OK, &[(); 0])),
            "list_tenants" => Ok(json(StatusCode::OK, &self.describe_tenants().await?)),
            "update_snapshot" if kubernetes.is_none() => Err(no_tenants()),
            "update_snapshot" => self.update_snapshot(name.parse()?, call).await,
            _ if operation.path.starts_with("/v1/tenants") => {
                let key = params.get(1).map_or("", |(_, value)| value);
                self.route_tenant(operation.id, name, key, &mut call.request).await
            }

            "list_snapshots" => self.list_snapshots(call).await,
            "lineage" => self.lineage(call).await,
            "snapshot_info" => self.snapshot_info(&name.parse()?).await,
            "get_snapshot" | "pack_snapshot" => self.pass_to_holder(&name.parse()?, call).await,
            "delete_snapshot" => self.delete_snapshot(name.parse()?, call).await,
            "compact_snapshot" => self.compact(&name.parse()?, call).await,
            "create_snapshot" => self.build(StatusCode::BAD_REQUEST, call).await,
            "build_snapshot" => self.build(StatusCode::CONFLICT, call).await,
            "build_context" => self.build_context(call).await,
            "list_layers" => call.pass_to(&self.nodes[self.node_for_packs()?]).await,
            "unpack_snapshot" => self.unpack(call).await,

            "list_workspaces" => self.list_workspaces(call).await,
            "create_workspace" => self.create_workspace(call).await,
            _ if operation.path.starts_with("/v1/workspaces/") => {
                self.pass_to_workspace(&name.parse()?, call).await
            }

            "list_sandboxes" => self.list_sandboxes(call).await,
            "spawn_sandboxes" => self.spawn(call).await,
            "get_sandbox" => self.get_sandbox(name, call).await,
            "update_sandbox" | "suspend_sandbox" | "resume_sandbox" | "fork_sandbox"
            | "set_network" => {
                let (node, reply) = self.send_to_sandbox(name, call).await?;
                self.show_sandboxes(node, reply).await
            }
            "branch_sandbox" => self.branch(name, call).await,
            "rollback_sandbox" => self.rollback(name, call).await,
            "list_changes" => self.list_changes(name, call).await,
            "merge_sandbox" => self.merge(name, call).await,
            _ if operation.path.starts_with(OF_A_SANDBOX) => self.pass_to_sandbox(name, call).await,
            _ => Err(no_route(path)),
        }
    }

    async fn route_tenant(
        self: &Arc<Self>,
        operation: &str,
        name: &str,
        key: &str,
        request: &mut Request,
    ) -> Outcome {
        let kubernetes = self.options.kubernetes.as_ref().ok_or_else(no_tenants)?;
        match operation {
            "get_tenant" => self.show_tenant(&name.parse()?, StatusCode::OK).await,
            _ if self.tenancy.is_some() => {
                Err(forbidden("only the administrator may change tenants and their keys"))
            }
            "create_tenant" => kubernetes.create_tenant(self, request).await,
            "update_tenant" => kubernetes.update_tenant(self, &name.parse()?, request).await,
            "delete_tenant" => kubernetes.delete_tenant(self, &name.parse()?, request).await,
            "create_key" => kubernetes.create_key(self, &name.parse()?).await,
            "delete_key" => kubernetes.delete_key(self, &name.parse()?, key).await,
            _ => Err(no_route(operation)),
        }
    }

    /// For what must hold on every node. Nothing is changed while one is lost.
    async fn pass_to_all(&self, call: &mut Forwarded) -> Outcome {
        call.peek::<()>().await?;
        self.ids().try_for_each(|node| self.ensure_up(node))?;
        let replies = join_all(Vec::from_iter(
            self.ids().map(|node| call.head.send(&self.nodes[node], None, call.body())),
        ));
        let replies = replies.await.into_iter().collect::<Result<Vec<_>, _>>()?;
        // A node that lacked what is deleted does not make that a failure.
        let badness = |status: StatusCode| (status != StatusCode::NOT_FOUND, status);
        let worst = replies.into_iter().max_by_key(|reply| badness(reply.status()));
        pass_on(worst.ok_or_else(|| self.none_ready())?).await
    }
}

fn forbidden(why: &str) -> ApiError {
    ApiError::new(ErrorCode::Forbidden, why)
}

fn no_tenants() -> ApiError {
    forbidden("a gateway over a list of nodes has no tenants")
}
