//! The tools. The model reads the comments. The first eleven are forkd-mcp's.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use offshoot_api::client::Client;
use offshoot_api::types::{
    BootRequest, BranchRequest, DeleteQuery, ExecRequest, Network, SandboxQuery, SpawnRequest,
    UpdateRequest,
};
use rmcp::handler::server::wrapper::Parameters;
use rmcp::model::CallToolResult;
use rmcp::{tool, tool_router};
use serde_json::json;

use super::arguments::*;
use super::{Server, replies};

const EXCERPT_CHARS: usize = 256;

#[tool_router(vis = "pub")]
impl Server {
    /// List the snapshots, which are the saved machines that sandboxes start from.
    #[tool(annotations(read_only_hint = true))]
    async fn list_snapshots(&self, Parameters(it): Parameters<Page>) -> CallToolResult {
        self.call(move |client| replies::page(&client.snapshots()?, it.offset)).await
    }

    /// Boot a kernel and a root file system of the daemon's host, and save that as a snapshot. To save a running sandbox, use branch_sandbox.
    #[tool(annotations(destructive_hint = false))]
    async fn create_snapshot(&self, Parameters(it): Parameters<CreateSnapshot>) -> CallToolResult {
        let CreateSnapshot { tag, kernel, rootfs, rw, tap, boot_wait_secs } = it;
        let request =
            BootRequest { tag, kernel, rootfs, rw, tap, boot_wait_secs, ..Default::default() };
        self.call(move |client| replies::of(client.boot(&request)?)).await
    }

    /// Start sandboxes from a snapshot. All are ready when this returns.
    #[tool(annotations(destructive_hint = false))]
    async fn spawn_sandboxes(&self, Parameters(it): Parameters<Spawn>) -> CallToolResult {
        let Spawn { snapshot_tag, children, per_child_netns, prewarm, live_fork } = it;
        let request = children.request(Some(&snapshot_tag));
        let request = SpawnRequest { per_child_netns, prewarm, live_fork, ..request };
        self.call(move |client| replies::children(&client.spawn(&request)?)).await
    }

    /// Save a running sandbox's memory and files as a snapshot, to spawn from or to roll back to. The sandbox runs on.
    #[tool(annotations(destructive_hint = false))]
    async fn branch_sandbox(&self, Parameters(it): Parameters<Branch>) -> CallToolResult {
        self.call(move |client| {
            let Branch { sandbox_id, tag, diff, measure_diff, mode, wait } = it;
            let mode = serde_json::from_value(json!(mode)).context("mode")?;
            // As in forkd-mcp, a mode outranks the older flag.
            let diff = diff && Option::is_none(&mode);
            let request = BranchRequest::new(tag.as_deref(), wait);
            replies::of(
                client
                    .branch(&sandbox_id, &BranchRequest { mode, diff, measure_diff, ..request })?,
            )
        })
        .await
    }

    /// List the sandboxes.
    #[tool(annotations(read_only_hint = true))]
    async fn list_sandboxes(&self, Parameters(it): Parameters<ListSandboxes>) -> CallToolResult {
        let labels = it.labels.into_iter().flatten();
        let label = labels.map(|(name, value)| format!("{name}={value}")).collect();
        let query =
            SandboxQuery { label, status: it.status, usage: it.usage, ..SandboxQuery::default() };
        self.call(move |client| replies::page(&client.sandboxes_with(&query)?, it.page.offset))
            .await
    }

    /// Show one sandbox's status, limits and network policy.
    #[tool(annotations(read_only_hint = true))]
    async fn get_sandbox(&self, Parameters(it): Parameters<OneSandbox>) -> CallToolResult {
        self.call(move |client| replies::of(client.sandbox(&it.sandbox_id)?)).await
    }

    /// Check that a sandbox answers. agent_lang is the language of eval_code there.
    #[tool(annotations(read_only_hint = true))]
    async fn ping_sandbox(&self, Parameters(it): Parameters<OneSandbox>) -> CallToolResult {
        self.call(move |client| replies::of(client.ping(&it.sandbox_id)?)).await
    }

    /// End a sandbox. Its memory and files are lost. Its forks and snapshots stay.
    #[tool]
    async fn kill_sandbox(&self, Parameters(it): Parameters<OneSandbox>) -> CallToolResult {
        self.call(move |client| {
            client.kill(&it.sandbox_id)?;
            replies::of(json!({ "id": it.sandbox_id, "killed": true }))
        })
        .await
    }

    /// Run a program in a sandbox, and give its stdout, stderr and exit_code. What it starts in the background runs on.
    #[tool]
    async fn exec_command(&self, Parameters(it): Parameters<Exec>) -> CallToolResult {
        let Exec { sandbox_id, args, timeout_secs, env, cwd, user, stdin, session, keep_tail } = it;
        let request = ExecRequest { timeout_secs: Some(timeout_secs), ..ExecRequest::new(args) };
        let request = ExecRequest { env, cwd, user, stdin, session, keep_tail, ..request };
        self.call(move |client| replies::of(client.exec(&sandbox_id, &request)?)).await
    }

    /// Run code in a sandbox's warm interpreter, which is Python or Node. Names persist between calls. result shows the final expression, and error an exception.
    #[tool]
    async fn eval_code(&self, Parameters(it): Parameters<Eval>) -> CallToolResult {
        self.call(move |client| {
            replies::eval(client.eval(&it.sandbox_id, &it.code, it.timeout_secs)?)
        })
        .await
    }

    /// Wait until a text shows near the end of a file in a sandbox, such as a log. found is false if the time ran out.
    #[tool(annotations(read_only_hint = true))]
    async fn wait_for_text(&self, Parameters(it): Parameters<WaitForText>) -> CallToolResult {
        self.call(move |client| watch(&client, &it)).await
    }

    /// Start copies of a running sandbox. Each has its processes, variables and files, and then goes its own way.
    #[tool(annotations(destructive_hint = false))]
    async fn fork_sandbox(&self, Parameters(it): Parameters<Fork>) -> CallToolResult {
        let request = SpawnRequest { inherit: it.inherit, ..it.children.request(None) };
        self.call(move |client| replies::children(&client.fork(&it.sandbox_id, &request)?)).await
    }

    /// Save a sandbox and free its memory. It keeps its id, processes and files, and any call on it wakes it.
    #[tool(annotations(destructive_hint = false, idempotent_hint = true))]
    async fn suspend_sandbox(&self, Parameters(it): Parameters<OneSandbox>) -> CallToolResult {
        self.call(move |client| replies::of(client.suspend(&it.sandbox_id)?)).await
    }

    /// Wake a suspended sandbox, so that its processes go on. A sandbox that has failed goes back to its last suspend.
    #[tool(annotations(destructive_hint = false, idempotent_hint = true))]
    async fn resume_sandbox(&self, Parameters(it): Parameters<OneSandbox>) -> CallToolResult {
        self.call(move |client| replies::of(client.resume(&it.sandbox_id)?)).await
    }

    /// Move or remove a sandbox's deadline, or replace its labels.
    #[tool]
    async fn update_sandbox(&self, Parameters(it): Parameters<Update>) -> CallToolResult {
        self.call(move |client| {
            let Update { sandbox_id, ttl_secs, no_ttl, labels } = it;
            ensure!(!(no_ttl && ttl_secs.is_some()), "give ttl_secs or no_ttl, not both");
            let ttl_secs = (no_ttl || ttl_secs.is_some()).then_some(ttl_secs);
            replies::of(client.update(&sandbox_id, &UpdateRequest { ttl_secs, labels })?)
        })
        .await
    }

    /// Change where a sandbox may connect to. Connections that are now forbidden are cut.
    #[tool]
    async fn set_network(&self, Parameters(it): Parameters<SetNetwork>) -> CallToolResult {
        let network = Network { egress: it.egress, allow: it.allow, ..Network::default() };
        self.call(move |client| replies::of(client.set_network(&it.sandbox_id, &network)?)).await
    }

    /// List what a sandbox has reached and what its policy refused, with the newest first.
    #[tool(annotations(read_only_hint = true))]
    async fn list_connections(
        &self,
        Parameters(it): Parameters<ListConnections>,
    ) -> CallToolResult {
        self.call(move |client| {
            let mut connections = client.connections(&it.sandbox_id)?;
            connections.reverse();
            replies::page(&connections, it.page.offset)
        })
        .await
    }

    /// List the secrets that a new sandbox can be given, with their hosts. No value is shown.
    #[tool(annotations(read_only_hint = true))]
    async fn list_secrets(&self, Parameters(it): Parameters<Page>) -> CallToolResult {
        self.call(move |client| replies::page(&client.secrets()?, it.offset)).await
    }

    /// Take a sandbox back to a snapshot, such as one from branch_sandbox. It keeps its id, and loses all that it did since.
    #[tool]
    async fn rollback_sandbox(&self, Parameters(it): Parameters<Rollback>) -> CallToolResult {
        self.call(move |client| replies::of(client.rollback(&it.sandbox_id, &it.tag)?)).await
    }

    /// Delete a snapshot for good. Sandboxes that came from it run on.
    #[tool]
    async fn delete_snapshot(&self, Parameters(it): Parameters<OneSnapshot>) -> CallToolResult {
        self.call(move |client| {
            client.delete_snapshot(&it.tag, &DeleteQuery::default())?;
            replies::of(json!({ "tag": it.tag, "deleted": true }))
        })
        .await
    }

    /// Read a file in a sandbox, as text or else as base64. A long one comes in parts. A PNG, JPEG or GIF comes as a picture.
    #[tool(annotations(read_only_hint = true))]
    async fn read_file(&self, Parameters(it): Parameters<ReadFile>) -> CallToolResult {
        self.call(move |client| {
            let size = client.stat(&it.sandbox_id, &it.path)?.size;
            replies::file(client.read_file(&it.sandbox_id, &it.path)?, size, it.offset)
        })
        .await
    }

    /// Create or replace a file in a sandbox. Missing folders are made.
    #[tool]
    async fn write_file(&self, Parameters(it): Parameters<WriteFile>) -> CallToolResult {
        self.call(move |client| {
            let bytes = match it.encoding.as_deref() {
                None | Some("utf-8") => it.content.into_bytes(),
                Some("base64") => {
                    BASE64_STANDARD.decode(it.content).context("content is not base64")?
                }
                Some(other) => bail!(r#"encoding is "utf-8" or "base64", not {other:?}"#),
            };
            replies::of(client.write_file(&it.sandbox_id, &it.path, &bytes[..])?)
        })
        .await
    }

    /// List a folder in a sandbox.
    #[tool(annotations(read_only_hint = true))]
    async fn list_files(&self, Parameters(it): Parameters<ListFiles>) -> CallToolResult {
        self.call(move |client| {
            replies::page(&client.list_files(&it.sandbox_id, &it.path)?, it.page.offset)
        })
        .await
    }
}

fn watch(client: &Client, it: &WaitForText) -> Result<CallToolResult> {
    let limit = Duration::try_from_secs_f64(it.timeout_secs).context("timeout_secs")?;
    let tail = ExecRequest::new(["tail", "-c", "4096", "--", &it.path].map(String::from).into());
    let started = Instant::now();
    loop {
        let end = client.exec(&it.sandbox_id, &tail)?;
        // `tail` gives 1 for a file that is not there yet.
        ensure!(!matches!(end.exit_code, 126 | 127), "{}", end.stderr.trim());
        let (found, elapsed) = (end.stdout.contains(&it.marker), started.elapsed());
        if found || elapsed >= limit {
            let from =
                end.stdout.char_indices().nth_back(EXCERPT_CHARS - 1).map_or(0, |(at, _)| at);
            let (excerpt, ms) = (&end.stdout[from..], elapsed.as_millis() as u64);
            return replies::of(
                json!({ "found": found, "elapsed_ms": ms, "last_excerpt": excerpt }),
            );
        }
        thread::sleep(Duration::from_millis(it.poll_interval_ms).min(limit - elapsed));
    }
}
