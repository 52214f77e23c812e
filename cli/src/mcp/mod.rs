//! `mcp`: a Model Context Protocol server on the standard streams, which is a client of the daemon.

mod arguments;
mod compare;
mod jobs;
mod replies;
mod tools;

use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use offshoot_api::client::Client;
use rmcp::handler::server::tool::{ToolCallContext, ToolRouter};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, Implementation,
    ProgressNotificationParam, ServerCapabilities, ServerConfig,
};
use rmcp::service::{RequestContext, ServerInitializeError};
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt, tool_handler};
use tokio::task::spawn_blocking;

use crate::connect::Daemon;

const PROGRESS_PERIOD: Duration = Duration::from_secs(2);
const INSTRUCTIONS: &str = "Offshoot runs code in Linux microVMs, called sandboxes. \
    Pick a tag from list_snapshots, start a sandbox with spawn_sandboxes, and work in it with \
    exec_command, eval_code and the file tools. For a server or a long build, use start_job. To try several things from one state, use \
    fork_sandbox. Before a risky step, save the state with branch_sandbox, and go back with \
    rollback_sandbox. While a sandbox is not needed, suspend_sandbox frees its memory, and the next \
    call wakes it. Sandboxes last until kill_sandbox, or until their ttl_secs have passed.";

struct Server {
    daemon: Arc<Daemon>,
}

impl Server {
    /// A failure is a result and not a protocol error, since hosts show only those to the model.
    async fn call(
        &self,
        work: impl FnOnce(Client) -> Result<CallToolResult> + Send + 'static,
    ) -> CallToolResult {
        // A daemon can take longer to start than a host waits for its server, so that is left till now.
        let daemon = Arc::clone(&self.daemon);
        let done = async {
            let client = spawn_blocking(move || daemon.connect()).await??;
            let _hang_up = HangUp(client.clone());
            spawn_blocking(move || work(client)).await?
        };
        done.await.unwrap_or_else(|error| replies::failure(&error))
    }
}

/// Ends a call that has been cancelled. The daemon stops the work of a client that has gone.
struct HangUp(Client);

impl Drop for HangUp {
    fn drop(&mut self) {
        self.0.hang_up();
    }
}

/// Tells a host that has asked for it how many seconds a call has taken, so that it goes on waiting.
async fn report_progress(context: &RequestContext<RoleServer>) -> Infallible {
    let Some(token) = context.meta.get_progress_token() else { return pending().await };
    let started = Instant::now();
    loop {
        tokio::time::sleep(PROGRESS_PERIOD).await;
        let seconds = started.elapsed().as_secs() as f64;
        let progress = ProgressNotificationParam::new(token.clone(), seconds);
        let _ = context.peer.notify_progress(progress).await;
    }
}

fn all_tools() -> ToolRouter<Server> {
    Server::tool_router() + Server::job_tools() + Server::compare_tools()
}

#[tool_handler(router = all_tools())]
impl ServerHandler for Server {
    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let tools = all_tools();
        tokio::select! {
            response = tools.call(ToolCallContext::new(self, request, context.clone())) => response,
            () = context.ct.cancelled() => Err(ErrorData::internal_error("it was cancelled", None)),
            never = report_progress(&context) => match never {},
        }
    }

    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("offshoot", env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }
}

/// Serves until the host closes the standard input.
pub fn run(daemon: Daemon) -> Result<()> {
    let tokio = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let served = tokio.block_on(async {
        match (Server { daemon: Arc::new(daemon) }).serve(rmcp::transport::stdio()).await {
            Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
            session => Ok(session.context("no MCP session began")?.waiting().await.map(drop)?),
        }
    });
    // Calls still in flight have nobody to answer. The daemon undoes a spawn whose client has gone.
    tokio.shutdown_background();
    served
}
