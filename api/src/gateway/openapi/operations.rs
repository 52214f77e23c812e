//! Every route of the native API.

use serde_json::{Map, Value};

use super::operation::{Operation, operation};
use crate::types::*;

const BYTES: &str = "application/octet-stream";
const TAR: &str = "application/x-tar";
const TEXT: &str = "text/plain";

pub fn all() -> Vec<Operation> {
    [daemon(), snapshots(), workspaces(), sandboxes(), files()].into_iter().flatten().collect()
}

fn daemon() -> Vec<Operation> {
    vec![
        operation("GET /healthz", "health", "Check that the daemon is up")
            .gives::<Health>(200, "It is"),
        operation("HEAD /healthz", "health_status", "The same without a body")
            .gives_nothing(200, "It is up"),
        operation("GET /version", "version", "Show the daemon's version")
            .gives::<Version>(200, "The version"),
        operation("GET /metrics", "metrics", "Show the metrics")
            .gives_bytes(TEXT, "In the text format of Prometheus"),
        operation("GET /openapi.json", "openapi", "Describe the API")
            .gives::<Map<String, Value>>(200, "This document"),
    ]
}

fn snapshots() -> Vec<Operation> {
    vec![
        operation("GET /v1/snapshots", "list_snapshots", "List the snapshots")
            .gives::<Vec<Snapshot>>(200, "In the order of their tags"),
        operation(
            "POST /v1/snapshots",
            "create_snapshot",
            "Boot a kernel and a root, and save the guest",
        )
        .takes::<BootRequest>()
        .gives::<Snapshot>(201, "The snapshot"),
        operation("POST /v1/builds", "build_snapshot", "Build a recipe")
            .takes::<BuildRequest>()
            .gives::<Snapshot>(201, "The snapshot"),
        operation("GET /v1/snapshots/{tag}", "get_snapshot", "Show a snapshot")
            .gives::<Snapshot>(200, "The snapshot"),
        operation("DELETE /v1/snapshots/{tag}", "delete_snapshot", "Delete a snapshot")
            .query::<DeleteQuery>(&["cascade", "force"])
            .gives_nothing(204, "It is gone. Its sandboxes run on"),
        operation("GET /v1/snapshots/{tag}/info", "snapshot_info", "Show its relatives and sizes")
            .gives::<Detail>(200, "The detail"),
        operation("GET /v1/lineage", "lineage", "Show the relatives and sizes of all snapshots")
            .gives::<Vec<Detail>>(200, "The details"),
        operation("POST /v1/snapshots/{tag}/compact", "compact_snapshot", "Copy it to a flat one")
            .takes::<CompactRequest>()
            .gives::<Snapshot>(200, "The copy"),
        operation("GET /v1/snapshots/{tag}/pack", "pack_snapshot", "Download a snapshot")
            .query::<PackQuery>(&["description"])
            .gives_bytes(BYTES, "A pack"),
        operation("POST /v1/packs", "unpack_snapshot", "Make a snapshot of a pack")
            .query::<UnpackQuery>(&["tag", "force", "check"])
            .takes_bytes(BYTES)
            .gives::<Snapshot>(201, "The snapshot")
            .gives_nothing(204, "With `check`: the pack would be taken"),
        operation("GET /v1/layers", "list_layers", "List the layers that a pack may leave out")
            .gives::<Vec<String>>(200, "Their digests"),
    ]
}

fn workspaces() -> Vec<Operation> {
    vec![
        operation("GET /v1/workspaces", "list_workspaces", "List the workspaces")
            .gives::<Vec<Workspace>>(200, "In the order of their names"),
        operation(
            "POST /v1/workspaces",
            "create_workspace",
            "Start a named sandbox that can be suspended",
        )
        .takes::<WorkspaceRequest>()
        .requires("snapshot_tag")
        .gives::<Workspace>(201, "The workspace"),
        operation("GET /v1/workspaces/{name}", "get_workspace", "Show a workspace")
            .gives::<Workspace>(200, "The workspace"),
        operation("DELETE /v1/workspaces/{name}", "delete_workspace", "Delete a workspace")
            .gives_nothing(204, "Its sandbox and its saved state are gone"),
        operation(
            "POST /v1/workspaces/{name}/suspend",
            "suspend_workspace",
            "Save and end its sandbox",
        )
        .gives::<Workspace>(200, "The workspace"),
        operation(
            "POST /v1/workspaces/{name}/resume",
            "resume_workspace",
            "Start its sandbox again",
        )
        .gives::<Workspace>(200, "The workspace"),
    ]
}

fn sandboxes() -> Vec<Operation> {
    vec![
        operation("GET /v1/sandboxes", "list_sandboxes", "List the sandboxes")
            .gives::<Vec<Sandbox>>(200, "In the order of their ids"),
        operation("POST /v1/sandboxes", "spawn_sandboxes", "Start children of a snapshot")
            .takes::<SpawnRequest>()
            .requires("snapshot_tag")
            .gives::<Vec<Sandbox>>(201, "The children, which all answer"),
        operation("GET /v1/sandboxes/{id}", "get_sandbox", "Show a sandbox")
            .gives::<Sandbox>(200, "The sandbox"),
        operation("DELETE /v1/sandboxes/{id}", "kill_sandbox", "End a sandbox")
            .gives_nothing(204, "Its process is gone"),
        operation("POST /v1/sandboxes/{id}/fork", "fork_sandbox", "Start children of a sandbox")
            .takes::<SpawnRequest>()
            .gives::<Vec<Sandbox>>(201, "The children, which all answer"),
        operation(
            "POST /v1/sandboxes/{id}/branch",
            "branch_sandbox",
            "Save a sandbox as a snapshot",
        )
        .takes::<BranchRequest>()
        .gives::<Snapshot>(201, "The snapshot, which is durable")
        .gives::<Snapshot>(202, "Without `wait`: the snapshot, which is being written"),
        operation("POST /v1/sandboxes/{id}/rollback", "rollback_sandbox", "Go back to a snapshot")
            .takes::<RollbackRequest>()
            .gives::<Sandbox>(200, "The sandbox, with the same id"),
        operation("POST /v1/sandboxes/{id}/exec", "exec_command", "Run a command")
            .takes::<ExecRequest>()
            .gives::<ExecReply>(200, "How it ended, also if it failed"),
        operation("GET /v1/sandboxes/{id}/exec", "stream_command", "Stream a command").upgrades(
            "A WebSocket. The client sends a StartRequest, and then StreamCommands, and \
            input as binary messages. The daemon sends StreamNotices, and output as binary \
            messages that start with 1 for stdout or 2 for stderr",
        ),
        operation(
            "POST /v1/sandboxes/{id}/processes/{pid}/signal",
            "signal_process",
            "Signal a command",
        )
        .takes::<SignalRequest>()
        .gives_nothing(204, "The streamed command has the signal"),
        operation("POST /v1/sandboxes/{id}/eval", "eval_code", "Run code in the warm interpreter")
            .takes::<EvalRequest>()
            .gives::<EvalReply>(200, "How it ended, also if it raised"),
        operation("POST /v1/sandboxes/{id}/ping", "ping_sandbox", "Check that a sandbox answers")
            .gives::<Pong>(200, "Its agent's answer"),
        operation("GET /v1/sandboxes/{id}/logs", "sandbox_logs", "Show a sandbox's console")
            .gives_bytes(TEXT, "Its newest output"),
        operation("GET /v1/sandboxes/{id}/ports/{port}", "connect_port", "Connect to a TCP port")
            .upgrades("A WebSocket of binary messages. An empty one ends its direction"),
    ]
}

fn files() -> Vec<Operation> {
    vec![
        operation("GET /v1/sandboxes/{id}/files", "read_file", "Download a file")
            .query::<FileQuery>(&["path"])
            .gives_bytes(BYTES, "Its bytes. The header x-offshoot-mode has its mode"),
        operation(
            "PUT /v1/sandboxes/{id}/files",
            "write_file",
            "Replace a file, and make its folders",
        )
        .query::<FileQuery>(&["path", "mode", "user"])
        .takes_bytes(BYTES)
        .gives::<FileInfo>(200, "The file"),
        operation("DELETE /v1/sandboxes/{id}/files", "remove_file", "Remove a file or a tree")
            .query::<FileQuery>(&["path"])
            .gives_nothing(204, "It is gone"),
        operation("GET /v1/sandboxes/{id}/files/stat", "stat_file", "Describe a file")
            .query::<FileQuery>(&["path"])
            .gives::<FileInfo>(200, "The file"),
        operation("GET /v1/sandboxes/{id}/files/list", "list_files", "List a folder")
            .query::<FileQuery>(&["path"])
            .gives::<Vec<FileInfo>>(200, "Its files"),
        operation(
            "POST /v1/sandboxes/{id}/files/mkdir",
            "make_folder",
            "Make a folder and those above",
        )
        .query::<FileQuery>(&["path", "user"])
        .gives::<FileInfo>(200, "The folder"),
        operation("POST /v1/sandboxes/{id}/files/move", "move_file", "Move a file or a tree")
            .query::<FileQuery>(&["path", "to", "user"])
            .requires("to")
            .gives::<FileInfo>(200, "The file at its new place"),
        operation("GET /v1/sandboxes/{id}/archive", "read_archive", "Download a file or a tree")
            .query::<FileQuery>(&["path"])
            .gives_bytes(TAR, "A tar"),
        operation("PUT /v1/sandboxes/{id}/archive", "write_archive", "Unpack a tar into a folder")
            .query::<FileQuery>(&["path", "user"])
            .takes_bytes(TAR)
            .gives::<FileInfo>(200, "The folder"),
    ]
}
