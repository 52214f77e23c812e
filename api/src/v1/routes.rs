//! The table of routes. It gives both the router and the OpenAPI document.

use std::sync::LazyLock;

use serde_json::{Map, Value};

use super::openapi::{Operation, operation};
use super::router::Handler;
use super::{
    builds, calls, compare, creation, daemon, events, files, jobs, network, node, nodes, packs,
    sandboxes, sign_ins, snapshots, sockets, tenants, workspaces,
};
use crate::types::*;

const BYTES: &str = "application/octet-stream";
const EVENTS: &str = "text/event-stream";
const TAR: &str = "application/x-tar";
const TEXT: &str = "text/plain";
const KEY_MEANING: &str = "The same key and request give the first successful reply again";

pub static ROUTES: LazyLock<Vec<Route>> = LazyLock::new(|| {
    [
        daemon(),
        snapshots(),
        workspaces(),
        sandboxes(),
        network(),
        jobs(),
        files(),
        compare(),
        tenants(),
        nodes(),
        node::routes(),
    ]
    .into_iter()
    .flatten()
    .collect()
});

pub struct Route {
    pub operation: Operation,
    pub handler: Box<dyn for<'a> Handler<'a>>,
}

impl Operation {
    pub(super) fn handled_by(self, handler: impl for<'a> Handler<'a> + 'static) -> Route {
        Route { operation: self, handler: Box::new(handler) }
    }
}

fn daemon() -> Vec<Route> {
    vec![
        operation("GET /healthz", "health", "Check that the daemon is up")
            .gives::<Health>(200, "It is")
            .gives::<Problem>(503, "Its runtime does not answer")
            .handled_by(daemon::health),
        operation("HEAD /healthz", "health_status", "The same without a body")
            .gives_nothing(200, "It is up")
            .gives_nothing(503, "Its runtime does not answer")
            .handled_by(daemon::health_status),
        operation("GET /version", "version", "Show the daemon's version")
            .gives::<Version>(200, "The version")
            .handled_by(daemon::version),
        operation("GET /metrics", "metrics", "Show the metrics")
            .gives_bytes(TEXT, "In the text format of Prometheus")
            .handled_by(daemon::metrics),
        operation("GET /openapi.json", "openapi", "Describe the API")
            .gives::<Map<String, Value>>(200, "This document")
            .handled_by(daemon::openapi),
        operation("POST /v1/sign-ins", "sign_in", "Get a token for a browser")
            .takes::<SignInRequest>()
            .gives::<SignIn>(201, "A token that stands for the caller's key for a while")
            .handled_by(sign_ins::sign_in),
        operation("GET /v1/events", "stream_events", "Follow what happens")
            .header("Last-Event-ID", "Goes on after the event that had this id")
            .gives_bytes(EVENTS, "Server-sent events. The data of each is an Event")
            .handled_by(events::stream_events),
        operation(
            "POST /v1/stop",
            "stop_daemon",
            "Suspend the workspaces, end the sandboxes that run, and exit",
        )
        .gives_nothing(204, "The daemon is about to exit")
        .handled_by(daemon::stop_daemon),
        operation("POST /chaos/{pick}", "crash_actor", "Crash an actor, for the chaos test")
            .hidden()
            .handled_by(daemon::crash_actor),
    ]
}

fn snapshots() -> Vec<Route> {
    vec![
        operation("GET /v1/snapshots", "list_snapshots", "List the snapshots")
            .gives::<Vec<Snapshot>>(200, "In the order of their tags")
            .handled_by(snapshots::list_snapshots),
        operation(
            "POST /v1/snapshots",
            "create_snapshot",
            "Boot a kernel and a root, and save the guest",
        )
        .takes::<BootRequest>()
        .gives::<Snapshot>(201, "The snapshot")
        .handled_by(snapshots::create_snapshot),
        operation("POST /v1/builds", "build_snapshot", "Build a recipe")
            .takes::<BuildRequest>()
            .gives::<Snapshot>(201, "The snapshot")
            .handled_by(builds::build_snapshot),
        operation(
            "POST /v1/builds/context",
            "build_context",
            "Build a recipe's or a Dockerfile's folder",
        )
        .query::<ContextQuery>(&ContextQuery::FIELDS)
        .takes_bytes(TAR)
        .gives_bytes(EVENTS, "Server-sent events. The data of each is a BuildEvent")
        .handled_by(builds::build_context),
        operation("GET /v1/snapshots/{tag}", "get_snapshot", "Show a snapshot")
            .gives::<Snapshot>(200, "The snapshot")
            .handled_by(snapshots::get_snapshot),
        operation("DELETE /v1/snapshots/{tag}", "delete_snapshot", "Delete a snapshot")
            .query::<DeleteQuery>(&["cascade", "force"])
            .gives_nothing(204, "It is gone. Its sandboxes run on")
            .handled_by(snapshots::delete_snapshot),
        operation("GET /v1/snapshots/{tag}/info", "snapshot_info", "Show its relatives and sizes")
            .gives::<Detail>(200, "The detail")
            .handled_by(snapshots::snapshot_info),
        operation("GET /v1/lineage", "lineage", "Show the relatives and sizes of all snapshots")
            .gives::<Vec<Detail>>(200, "The details")
            .handled_by(snapshots::lineage),
        operation("POST /v1/snapshots/{tag}/compact", "compact_snapshot", "Copy it to a flat one")
            .takes::<CompactRequest>()
            .gives::<Snapshot>(200, "The copy")
            .handled_by(snapshots::compact_snapshot),
        operation("GET /v1/snapshots/{tag}/pack", "pack_snapshot", "Download a snapshot")
            .query::<PackQuery>(&["description"])
            .gives_bytes(BYTES, "A pack")
            .handled_by(packs::pack_snapshot),
        operation("POST /v1/packs", "unpack_snapshot", "Make a snapshot of a pack")
            .query::<UnpackQuery>(&["tag", "force", "check"])
            .takes_bytes(BYTES)
            .gives::<Snapshot>(201, "The snapshot")
            .gives_nothing(204, "With `check`: the pack would be taken")
            .handled_by(packs::unpack_snapshot),
        operation("GET /v1/layers", "list_layers", "List the layers that a pack may leave out")
            .gives::<Vec<String>>(200, "Their digests")
            .handled_by(packs::list_layers),
    ]
}

fn workspaces() -> Vec<Route> {
    vec![
        operation("GET /v1/workspaces", "list_workspaces", "List the workspaces")
            .gives::<Vec<Workspace>>(200, "In the order of their names")
            .handled_by(workspaces::list_workspaces),
        operation(
            "POST /v1/workspaces",
            "create_workspace",
            "Start a named sandbox that can be suspended",
        )
        .takes::<WorkspaceRequest>()
        .requires("snapshot_tag")
        .gives::<Workspace>(201, "The workspace")
        .handled_by(workspaces::create_workspace),
        operation("GET /v1/workspaces/{name}", "get_workspace", "Show a workspace")
            .gives::<Workspace>(200, "The workspace")
            .handled_by(workspaces::get_workspace),
        operation("DELETE /v1/workspaces/{name}", "delete_workspace", "Delete a workspace")
            .gives_nothing(204, "Its sandbox and its saved state are gone")
            .handled_by(workspaces::delete_workspace),
        operation("POST /v1/workspaces/{name}/suspend", "suspend_workspace", "Suspend its sandbox")
            .gives::<Workspace>(200, "The workspace")
            .handled_by(workspaces::suspend_workspace),
        operation("POST /v1/workspaces/{name}/resume", "resume_workspace", "Wake its sandbox")
            .gives::<Workspace>(200, "The workspace")
            .handled_by(workspaces::resume_workspace),
    ]
}

fn sandboxes() -> Vec<Route> {
    vec![
        operation("GET /v1/sandboxes", "list_sandboxes", "List the sandboxes")
            .query::<SandboxQuery>(&["label", "status", "limit", "after", "usage"])
            .gives::<Vec<Sandbox>>(200, "In the order of their ids")
            .handled_by(sandboxes::list_sandboxes),
        operation("POST /v1/sandboxes", "spawn_sandboxes", "Start children of a snapshot")
            .takes::<SpawnRequest>()
            .header(IDEMPOTENCY_KEY, KEY_MEANING)
            .requires("snapshot_tag")
            .gives::<Vec<Sandbox>>(201, "The children, which all answer")
            .handled_by(creation::spawn_sandboxes),
        operation("GET /v1/sandboxes/{id}", "get_sandbox", "Show a sandbox")
            .gives::<Sandbox>(200, "The sandbox")
            .handled_by(sandboxes::get_sandbox),
        operation("DELETE /v1/sandboxes/{id}", "kill_sandbox", "End a sandbox")
            .gives_nothing(204, "Its process is gone")
            .handled_by(sandboxes::kill_sandbox),
        operation("PATCH /v1/sandboxes/{id}", "update_sandbox", "Set a deadline or labels")
            .takes::<UpdateRequest>()
            .gives::<Sandbox>(200, "The sandbox")
            .handled_by(sandboxes::update_sandbox),
        operation(
            "POST /v1/sandboxes/{id}/suspend",
            "suspend_sandbox",
            "Save a sandbox, and end its process",
        )
        .gives::<Sandbox>(200, "The sandbox, which is suspended")
        .handled_by(sandboxes::suspend_sandbox),
        operation("POST /v1/sandboxes/{id}/resume", "resume_sandbox", "Wake a sandbox")
            .gives::<Sandbox>(200, "The sandbox, which runs")
            .handled_by(sandboxes::resume_sandbox),
        operation("POST /v1/sandboxes/{id}/fork", "fork_sandbox", "Start children of a sandbox")
            .takes::<SpawnRequest>()
            .header(IDEMPOTENCY_KEY, KEY_MEANING)
            .gives::<Vec<Sandbox>>(201, "The children, which all answer")
            .handled_by(creation::fork_sandbox),
        operation(
            "POST /v1/sandboxes/{id}/branch",
            "branch_sandbox",
            "Save a sandbox as a snapshot",
        )
        .takes::<BranchRequest>()
        .header(IDEMPOTENCY_KEY, KEY_MEANING)
        .gives::<Snapshot>(201, "The snapshot, which is durable")
        .gives::<Snapshot>(202, "Without `wait`: the snapshot, which is being written")
        .handled_by(creation::branch_sandbox),
        operation("POST /v1/sandboxes/{id}/rollback", "rollback_sandbox", "Go back to a snapshot")
            .takes::<RollbackRequest>()
            .gives::<Sandbox>(200, "The sandbox, with the same id")
            .handled_by(sandboxes::rollback_sandbox),
        operation("POST /v1/sandboxes/{id}/exec", "exec_command", "Run a command")
            .takes::<ExecRequest>()
            .gives::<ExecReply>(200, "How it ended, also if it failed")
            .handled_by(calls::exec_command),
        operation("GET /v1/sandboxes/{id}/exec", "stream_command", "Stream a command")
            .upgrades(
                "A WebSocket. The client sends a StartRequest, and then StreamCommands, and \
            input as binary messages. The daemon sends StreamNotices, and output as binary \
            messages that start with 1 for stdout or 2 for stderr",
            )
            .handled_by(sockets::stream_command),
        operation(
            "POST /v1/sandboxes/{id}/processes/{pid}/signal",
            "signal_process",
            "Signal a command",
        )
        .takes::<SignalRequest>()
        .gives_nothing(204, "The streamed command has the signal")
        .handled_by(calls::signal_process),
        operation("POST /v1/sandboxes/{id}/eval", "eval_code", "Run code in the warm interpreter")
            .takes::<EvalRequest>()
            .gives::<EvalReply>(200, "How it ended, also if it raised")
            .handled_by(calls::eval_code),
        operation("POST /v1/sandboxes/{id}/ping", "ping_sandbox", "Check that a sandbox answers")
            .gives::<Pong>(200, "Its agent's answer")
            .handled_by(calls::ping_sandbox),
        operation("GET /v1/sandboxes/{id}/logs", "sandbox_logs", "Show a sandbox's console")
            .gives_bytes(TEXT, "Its newest output")
            .handled_by(sandboxes::sandbox_logs),
        operation("GET /v1/sandboxes/{id}/ports/{port}", "connect_port", "Connect to a TCP port")
            .upgrades("A WebSocket of binary messages. An empty one ends its direction")
            .handled_by(sockets::connect_port),
    ]
}

fn network() -> Vec<Route> {
    vec![
        operation("PUT /v1/sandboxes/{id}/network", "set_network", "Replace a sandbox's policy")
            .takes::<Network>()
            .gives::<Sandbox>(200, "The sandbox. Connections that are now forbidden are cut")
            .handled_by(network::set_network),
        operation("GET /v1/sandboxes/{id}/connections", "list_connections", "Show what it reached")
            .gives::<Vec<Connection>>(200, "Its newest connections and look-ups, the oldest first")
            .handled_by(network::list_connections),
        operation("GET /v1/secrets", "list_secrets", "List the secrets, without their values")
            .gives::<Vec<Secret>>(200, "In the order of their names")
            .handled_by(network::list_secrets),
        operation("PUT /v1/secrets/{secret}", "set_secret", "Make or replace a secret")
            .takes::<SecretRequest>()
            .gives::<Secret>(200, "The secret, without its value")
            .handled_by(network::set_secret),
        operation("DELETE /v1/secrets/{secret}", "delete_secret", "Delete a secret")
            .gives_nothing(204, "Its placeholder is no longer swapped")
            .handled_by(network::delete_secret),
    ]
}

fn compare() -> Vec<Route> {
    vec![
        operation(
            "GET /v1/sandboxes/{id}/changes",
            "list_changes",
            "Show the files that it changed",
        )
        .query::<ChangesQuery>(&["path", "against", "format"])
        .gives_bytes(compare::PATCH, "A patch")
        .gives::<Vec<FileChange>>(200, "In the order of their paths, or else a patch")
        .handled_by(compare::list_changes),
        operation("POST /v1/sandboxes/{id}/merge", "merge_sandbox", "Take a relative's changes")
            .takes::<MergeRequest>()
            .gives::<MergeReply>(200, "All of them were applied")
            .handled_by(compare::merge_sandbox),
    ]
}

fn tenants() -> Vec<Route> {
    vec![
        operation("GET /v1/tenants", "list_tenants", "List the tenants. A tenant sees only itself")
            .gives::<Vec<Tenant>>(200, "In the order of their names")
            .handled_by(tenants::list_tenants),
        operation("POST /v1/tenants", "create_tenant", "Make a tenant")
            .takes::<TenantRequest>()
            .requires("name")
            .gives::<Tenant>(201, "The tenant, which has no key yet")
            .handled_by(tenants::create_tenant),
        operation("GET /v1/tenants/{name}", "get_tenant", "Show a tenant's limits and their use")
            .gives::<Tenant>(200, "The tenant")
            .handled_by(tenants::get_tenant),
        operation("PATCH /v1/tenants/{name}", "update_tenant", "Change a tenant's limits")
            .takes::<TenantRequest>()
            .gives::<Tenant>(200, "The tenant")
            .handled_by(tenants::update_tenant),
        operation("DELETE /v1/tenants/{name}", "delete_tenant", "Delete a tenant")
            .query::<DeleteTenantQuery>(&["force"])
            .gives_nothing(204, "It is gone, with all that it had")
            .handled_by(tenants::delete_tenant),
        operation("POST /v1/tenants/{name}/keys", "create_key", "Make a key for a tenant")
            .gives::<NewKey>(201, "The key, with its token")
            .handled_by(tenants::create_key),
        operation("DELETE /v1/tenants/{name}/keys/{key}", "delete_key", "Revoke a key")
            .gives_nothing(204, "Its token is refused from now on")
            .handled_by(tenants::delete_key),
        operation("PATCH /v1/snapshots/{tag}", "update_snapshot", "Share it with the tenants")
            .takes::<ShareRequest>()
            .gives::<Snapshot>(200, "The snapshot")
            .handled_by(tenants::update_snapshot),
    ]
}

fn nodes() -> Vec<Route> {
    vec![
        operation("GET /v1/nodes", "list_nodes", "List the nodes, and their loads")
            .gives::<Vec<Node>>(200, "In the order of their names")
            .handled_by(nodes::list_nodes),
        operation("POST /v1/nodes/{node}/drain", "drain_node", "Move a node's sandboxes away")
            .gives::<DrainReply>(200, "It has none left, and gets no new one")
            .handled_by(nodes::drain_node),
        operation("DELETE /v1/nodes/{node}/drain", "undrain_node", "Let it have sandboxes again")
            .gives_nothing(204, "It is ready")
            .handled_by(nodes::undrain_node),
    ]
}

fn jobs() -> Vec<Route> {
    vec![
        operation("POST /v1/sandboxes/{id}/jobs", "start_job", "Start a background command")
            .takes::<JobRequest>()
            .gives::<Job>(201, "The job")
            .handled_by(jobs::start_job),
        operation("GET /v1/sandboxes/{id}/jobs", "list_jobs", "List the background commands")
            .gives::<Vec<Job>>(200, "In the order of their starts")
            .handled_by(jobs::list_jobs),
        operation("GET /v1/sandboxes/{id}/jobs/{job}", "get_job", "Show a job")
            .gives::<Job>(200, "The job")
            .handled_by(jobs::get_job),
        operation("DELETE /v1/sandboxes/{id}/jobs/{job}", "remove_job", "Kill and forget a job")
            .gives_nothing(204, "It is gone, with its output")
            .handled_by(jobs::remove_job),
        operation("GET /v1/sandboxes/{id}/jobs/{job}/output", "read_job_output", "Read its output")
            .query::<OutputQuery>(&["offset", "wait_secs"])
            .gives::<JobOutput>(200, "Up to 256 KiB, from the offset on")
            .handled_by(jobs::read_job_output),
        operation("POST /v1/sandboxes/{id}/jobs/{job}/input", "write_job_input", "Give it input")
            .query::<InputQuery>(&["eof"])
            .takes_bytes(BYTES)
            .gives_nothing(204, "The job has taken the bytes")
            .handled_by(jobs::write_job_input),
        operation("POST /v1/sandboxes/{id}/jobs/{job}/signal", "signal_job", "Signal a job")
            .takes::<SignalRequest>()
            .gives_nothing(204, "Its process group has the signal")
            .handled_by(jobs::signal_job),
        operation("POST /v1/sandboxes/{id}/jobs/{job}/kill", "kill_job", "End a job")
            .gives::<Job>(200, "The job, which has ended with its descendants")
            .handled_by(jobs::kill_job),
        operation("GET /v1/sandboxes/{id}/sessions", "list_sessions", "List the shell sessions")
            .gives::<Vec<Session>>(200, "In the order of their names")
            .handled_by(jobs::list_sessions),
        operation("DELETE /v1/sandboxes/{id}/sessions/{session}", "remove_session", "Forget one")
            .gives_nothing(204, "The session is gone")
            .handled_by(jobs::remove_session),
    ]
}

fn files() -> Vec<Route> {
    vec![
        operation("GET /v1/sandboxes/{id}/files", "read_file", "Download a file")
            .query::<FileQuery>(&["path", "as_user"])
            .gives_bytes(BYTES, "Its bytes. The header x-offshoot-mode has its mode")
            .handled_by(files::read_file),
        operation(
            "PUT /v1/sandboxes/{id}/files",
            "write_file",
            "Replace a file, and make its folders",
        )
        .query::<FileQuery>(&["path", "mode", "user", "as_user"])
        .takes_bytes(BYTES)
        .gives::<FileInfo>(200, "The file")
        .handled_by(files::write_file),
        operation("DELETE /v1/sandboxes/{id}/files", "remove_file", "Remove a file or a tree")
            .query::<FileQuery>(&["path", "as_user"])
            .gives_nothing(204, "It is gone")
            .handled_by(files::remove_file),
        operation("GET /v1/sandboxes/{id}/files/stat", "stat_file", "Describe a file")
            .query::<FileQuery>(&["path", "as_user"])
            .gives::<FileInfo>(200, "The file")
            .handled_by(files::stat_file),
        operation("GET /v1/sandboxes/{id}/files/list", "list_files", "List a folder")
            .query::<FileQuery>(&["path", "as_user"])
            .gives::<Vec<FileInfo>>(200, "Its files")
            .handled_by(files::list_files),
        operation(
            "POST /v1/sandboxes/{id}/files/mkdir",
            "make_folder",
            "Make a folder and those above",
        )
        .query::<FileQuery>(&["path", "user", "as_user"])
        .gives::<FileInfo>(200, "The folder")
        .handled_by(files::make_folder),
        operation("POST /v1/sandboxes/{id}/files/move", "move_file", "Move a file or a tree")
            .query::<FileQuery>(&["path", "to", "user", "as_user"])
            .requires("to")
            .gives::<FileInfo>(200, "The file at its new place")
            .handled_by(files::move_file),
        operation("GET /v1/sandboxes/{id}/archive", "read_archive", "Download a file or a tree")
            .query::<FileQuery>(&["path", "as_user"])
            .gives_bytes(TAR, "A tar")
            .handled_by(files::read_archive),
        operation("PUT /v1/sandboxes/{id}/archive", "write_archive", "Unpack a tar into a folder")
            .query::<FileQuery>(&["path", "user", "as_user"])
            .takes_bytes(TAR)
            .gives::<FileInfo>(200, "The folder")
            .handled_by(files::write_archive),
    ]
}
