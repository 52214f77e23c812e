//! `stop`. If a workspace cannot be suspended, nothing is ended.

use std::fs;

use anyhow::{Context, Result};
use offshoot::{Config, Runtime};
use offshoot_api::client::ClientError;

use crate::connect::Daemon;
use crate::home::{self, Claim};

const KEPT: &str = "so nothing was stopped; make room, or delete that workspace";

pub fn run(config: &Config, daemon: &Daemon) -> Result<()> {
    if let Some(holder) = home::holder(&config.home) {
        suspend_workspaces(daemon, &holder.url)?;
    }
    if !home::stop(&config.home)? {
        eprintln!("No daemon is running for {}.", config.home.display());
    }
    // An earlier daemon may have left sandboxes, or this one was already letting go of them.
    if fs::read_dir(config.home.join(home::RUNNING)).is_ok_and(|mut files| files.next().is_some()) {
        let _claim = Claim::take(&config.home)?;
        end_leftovers(config)?;
    }
    Ok(())
}

/// The daemon does this at its end too, but can then only log a failure. That is all there is for
/// one that does not answer, or does not take this token.
fn suspend_workspaces(daemon: &Daemon, url: &str) -> Result<()> {
    let Some(client) = daemon.answering_at(url) else { return Ok(()) };
    for workspace in client.workspaces().unwrap_or_default() {
        if workspace.status == "running"
            && let Err(error @ ClientError::Refused { status: 400 | 500, .. }) =
                client.suspend_workspace(&workspace.name)
        {
            return Err(error)
                .with_context(|| format!("cannot suspend {}, {KEPT}", workspace.name));
        }
    }
    Ok(())
}

#[tokio::main]
async fn end_leftovers(config: &Config) -> Result<()> {
    // It serves no request, and only opens the mounts that a daemon has allowed before.
    let mut config = config.clone().allow_path("/");
    config.lasting = true;
    let runtime = Runtime::start(config).await?;
    let count = runtime.sandboxes().await?.len();
    for workspace in runtime.workspaces().await?.iter().filter(|one| one.sandbox().is_some()) {
        if let Err(error) = workspace.suspend().await {
            runtime.detach().await;
            return Err(error)
                .with_context(|| format!("cannot suspend {}, {KEPT}", workspace.name()));
        }
    }
    runtime.shutdown().await;
    eprintln!("Ended the {count} sandboxes that a daemon had left.");
    Ok(())
}
