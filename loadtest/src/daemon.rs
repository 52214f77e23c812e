//! A daemon of the loadtest's own, on a free port of loopback, with the snapshot to measure.

use std::env;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use offshoot_api::client::Client;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

pub const TAG: &str = "python";
/// Only a call that hangs takes this long.
pub const HANG: Duration = Duration::from_secs(600);
const RECIPE: &str = "python-numpy";

/// Returns if this host has KVM, and else runs this program again in the emulated host. The client
/// has to be beside the VMMs to read their memory.
pub fn move_to_a_host_with_kvm(offshoot: &Path) -> Result<()> {
    let doctor = Command::new(offshoot).args(["doctor", "--json"]).output();
    let doctor = doctor.with_context(|| {
        format!("cannot run {}; build it, or name it with --offshoot", offshoot.display())
    })?;
    let doctor: serde_json::Value = serde_json::from_slice(&doctor.stdout)?;
    let is_usable_kvm =
        |check: &serde_json::Value| check["name"] == "kvm" && check["status"] == "ok";
    if doctor["checks"].as_array().into_iter().flatten().any(is_usable_kvm) {
        return Ok(());
    }
    succeed(Command::new(offshoot).args(["build", "--prepare", RECIPE]).stdout(Stdio::null()))?;
    let (this, offshoot) = (env::current_exe()?, offshoot.canonicalize()?);
    let mut emulate = Command::new(&offshoot);
    emulate.arg("emulate").env("TMPDIR", "/tmp");
    for dir in [&this, &offshoot].into_iter().filter_map(|program| program.parent()) {
        emulate.arg("--allow-path").arg(dir);
    }
    Err(emulate.arg("--").arg(this).args(env::args_os().skip(1)).exec().into())
}

pub struct Daemon {
    pub client: Client,
    process: Child,
    offshoot: PathBuf,
    pub home: TempDir,
}

impl Daemon {
    pub fn start(offshoot: &Path) -> Result<Self> {
        let home = tempfile::tempdir()?;
        let (process, client) = serve(offshoot, home.path())?;
        let daemon = Self { client, process, offshoot: offshoot.into(), home };
        succeed(command(offshoot, daemon.home.path()).args([
            "build",
            RECIPE,
            "--tag",
            TAG,
            "--daemon-url",
            daemon.client.url(),
        ]))?;
        Ok(daemon)
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.process)
    }

    /// Waits for its end, and starts the next one of its home.
    pub fn replace(&mut self) -> Result<()> {
        self.process.wait()?;
        (self.process, self.client) = serve(&self.offshoot, self.home.path())?;
        Ok(())
    }
}

fn command(offshoot: &Path, home: &Path) -> Command {
    let mut command = Command::new(offshoot);
    command
        .env_clear()
        .envs(env::vars_os().filter(|(name, _)| !name.as_encoded_bytes().starts_with(b"FORKD_")));
    command
        .env("OFFSHOOT_HOME", home)
        .env("OFFSHOOT_LOG", "warn")
        .env_remove("OFFSHOOT_TOKEN")
        .stdout(Stdio::null());
    command
}

fn serve(offshoot: &Path, home: &Path) -> Result<(Child, Client)> {
    let mut serve = command(offshoot, home);
    let mut process = serve
        .args(["serve", "--accel", "kvm", "--chaos", "--bind", "127.0.0.1:0"])
        .stderr(Stdio::piped())
        .spawn()?;
    let mut said = BufReader::new(process.stderr.take().context("the daemon has no stderr")?)
        .lines()
        .map_while(Result::ok);
    let url = said.find_map(|line| {
        let url = line.strip_prefix("Offshoot is listening on ").map(String::from);
        if url.is_none() {
            eprintln!("{line}");
        }
        url
    });
    std::thread::spawn(move || said.for_each(|line| eprintln!("{line}")));
    let (url, token) =
        (url.context("the daemon did not start")?, std::fs::read_to_string(home.join("token"))?);
    Ok((process, Client::with_timeout(&url, Some(token.trim().into()), Some(HANG))))
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = kill_process(self.pid(), Signal::INT);
        let _ = self.process.wait();
    }
}

fn succeed(command: &mut Command) -> Result<()> {
    let status = command.status()?;
    ensure!(status.success(), "offshoot build failed ({status})");
    Ok(())
}
