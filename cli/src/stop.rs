//! `stop`. The daemon decides what ends and what is saved. This only asks it, and waits.

use std::fs;
use std::io::ErrorKind;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use offshoot::{Config, Runtime, SandboxFilter, SandboxStatus};
use offshoot_api::client::{Client, ClientError};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use rustix::process::{PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use crate::connect::Daemon;
use crate::home::{self, Claim, Holder};

const NOT_STOPPED: &str = "cannot stop the daemon";
const EXIT_LIMIT: Duration = Duration::from_secs(180);
const LOOK_PERIOD: Duration = Duration::from_millis(100);

pub fn run(config: &Config, daemon: &Daemon) -> Result<()> {
    match Process::find(&config.home) {
        Some(process) => process.end(process.ask(daemon).context(NOT_STOPPED)?)?,
        None => eprintln!("No daemon is running for {}.", config.home.display()),
    }
    // A daemon has left these to the next one: it was killed, or got SIGTERM, or could not stop.
    if has_lasting_sandboxes(&config.home)? {
        let _claim = Claim::take(&config.home)?;
        end_leftovers(config)?;
    }
    Ok(())
}

/// Ends a daemon that this program has started, as Ctrl-C would if it were in the foreground.
pub fn interrupt(home: &Path) -> Result<()> {
    Process::find(home).map_or(Ok(()), |process| process.end(Some(Signal::INT)))
}

fn has_lasting_sandboxes(home: &Path) -> Result<bool> {
    for home in entries(&home.join(home::TENANTS))?.chain([home.into()]) {
        if entries(&home.join(home::RUNNING))?.next().is_some() {
            return Ok(true);
        }
    }
    Ok(false)
}

fn entries(dir: &Path) -> Result<impl Iterator<Item = PathBuf> + use<>> {
    let entries = match fs::read_dir(dir) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            None
        }
        entries => Some(entries.with_context(|| format!("cannot list {}", dir.display()))?),
    };
    Ok(entries.into_iter().flatten().flatten().map(|entry| entry.path()))
}

/// The daemon of a home.
struct Process<'a> {
    home: &'a Path,
    holder: Holder,
    pidfd: OwnedFd,
}

impl<'a> Process<'a> {
    fn find(home: &'a Path) -> Option<Self> {
        let pid = home::holder(home)?.pid;
        let pidfd = pidfd_open(pid, PidfdFlags::empty()).ok()?;
        // Had the daemon ended just now, its pid could be another process's.
        let holder = home::holder(home).filter(|still| still.pid == pid)?;
        Some(Self { home, holder, pidfd })
    }

    /// Sends the signal, if one is needed, and waits for the exit.
    fn end(&self, signal: Option<Signal>) -> Result<()> {
        let pid = self.holder.pid;
        if let Some(signal) = signal {
            match pidfd_send_signal(&self.pidfd, signal) {
                Ok(()) | Err(rustix::io::Errno::SRCH) => {}
                Err(error) => bail!("cannot stop the daemon (pid {pid}): {error}"),
            }
        }
        self.wait_for_exit()?;
        eprintln!("Stopped the daemon (pid {pid}).");
        Ok(())
    }

    /// Asks by the API. If that cannot be used, this returns the signal to send instead.
    fn ask(&self, daemon: &Daemon) -> Result<Option<Signal>> {
        let Some(client) = daemon.answering_at(&self.holder.url) else {
            return Ok(Some(self.signal_for_any_release()));
        };
        let Err(error) = client.stop() else { return Ok(None) };
        match &error {
            ClientError::Refused { code, .. } if code == "shutting_down" => Ok(None),
            ClientError::Refused { status: 404 | 405, .. } => {
                suspend_workspaces(&client).map(|()| Some(Signal::INT))
            }
            // The first release gives no codes.
            ClientError::Refused { status: 401 | 403, code, .. } if !code.is_empty() => {
                Ok(Some(Signal::INT))
            }
            ClientError::Refused { status: 401 | 403, .. }
            | ClientError::NoDaemon { .. }
            | ClientError::Transport { .. } => Ok(Some(self.signal_for_any_release())),
            ClientError::Refused { .. } => Err(error.into()),
        }
    }

    /// At SIGINT, the first release ends a workspace that it cannot save. At SIGTERM every release
    /// lets go of its sandboxes, which are then stopped as leftovers.
    fn signal_for_any_release(&self) -> Signal {
        if has_lasting_sandboxes(self.home).unwrap_or(true) { Signal::TERM } else { Signal::INT }
    }

    fn wait_for_exit(&self) -> Result<()> {
        let period = LOOK_PERIOD.try_into()?;
        for _ in 0..EXIT_LIMIT.as_millis() / LOOK_PERIOD.as_millis() {
            let mut exit = [PollFd::new(&self.pidfd, PollFlags::IN)];
            if retry_on_intr(|| poll(&mut exit, Some(&period)))? > 0 {
                return Ok(());
            }
            if let Some(failed) = home::holder(self.home).and_then(|now| now.failed_stop)
                && Some(&failed) != self.holder.failed_stop.as_ref()
            {
                bail!("{NOT_STOPPED}: {}", failed.why);
            }
        }
        bail!(
            "the daemon (pid {}) has not exited after {EXIT_LIMIT:?}; it may still be saving, so see its log",
            self.holder.pid
        )
    }
}

/// For a daemon of the first release, which has no route to stop it and only logs a failed save.
fn suspend_workspaces(client: &Client) -> Result<()> {
    for workspace in client.workspaces()?.iter().filter(|one| one.status == "running") {
        let suspended = client.suspend_workspace(&workspace.name);
        suspended.with_context(|| format!("cannot suspend workspace {}", workspace.name))?;
    }
    Ok(())
}

#[tokio::main]
async fn end_leftovers(config: &Config) -> Result<()> {
    // It serves no request, and only opens the mounts that a daemon has allowed before.
    let mut config = config.clone().allow_path("/");
    config.lasting = true;
    let runtime = Runtime::start(config).await?;
    match stop_and_count(&runtime).await {
        Ok(count) => eprintln!("Ended the {count} sandboxes that a daemon had left."),
        Err(error) => {
            runtime.detach().await;
            return Err(error.context("the sandboxes that a daemon had left still run"));
        }
    }
    Ok(())
}

async fn stop_and_count(runtime: &Runtime) -> Result<usize> {
    let mut count = count_ending(runtime).await?;
    for tenant in runtime.tenants() {
        count += count_ending(tenant.runtime()).await?;
    }
    runtime.stop().await?;
    Ok(count)
}

/// Workspaces are suspended and not ended, so they do not count.
async fn count_ending(runtime: &Runtime) -> Result<usize> {
    let running = SandboxFilter::default().status(SandboxStatus::Running);
    let mut ended = runtime.sandboxes_with(running).await?;
    for kept in runtime.workspaces().await?.iter().filter_map(|workspace| workspace.sandbox()) {
        ended.retain(|sandbox| sandbox.id() != kept.id());
    }
    Ok(ended.len())
}
