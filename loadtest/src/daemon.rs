//! A daemon of the loadtest's own, on a free port of loopback, with the snapshot to measure.

use std::env;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use offshoot_api::client::Client;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

pub const TAG: &str = "python";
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
    _home: TempDir,
}

impl Daemon {
    pub fn start(offshoot: &Path) -> Result<Self> {
        let home = tempfile::tempdir()?;
        let command = || {
            let mut command = Command::new(offshoot);
            command
                .env("OFFSHOOT_HOME", home.path())
                .env_remove("FORKD_TOKEN_FILE")
                .stdout(Stdio::null());
            command
        };
        let (mut serve, mut build) = (command(), command());
        serve.args(["serve", "--accel", "kvm", "--bind", "127.0.0.1:0"]).stderr(Stdio::piped());
        let mut process = serve.spawn()?;
        let mut said = BufReader::new(process.stderr.take().context("the daemon has no stderr")?);
        let mut line = String::new();
        said.read_line(&mut line)?;
        std::thread::spawn(move || std::io::copy(&mut said, &mut std::io::stderr()));

        let url = line.trim().strip_prefix("Offshoot is listening on ");
        let url = url.with_context(|| format!("the daemon did not start: {line}"))?;
        let token = std::fs::read_to_string(home.path().join("token"))?.trim().to_owned();
        build
            .args(["build", RECIPE, "--tag", TAG, "--daemon-url", url])
            .env("OFFSHOOT_TOKEN", &token);
        let daemon = Self { client: Client::new(url, Some(token)), process, _home: home };
        succeed(&mut build)?;
        Ok(daemon)
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = kill_process(Pid::from_child(&self.process), Signal::TERM);
        let _ = self.process.wait();
    }
}

fn succeed(command: &mut Command) -> Result<()> {
    let status = command.status()?;
    ensure!(status.success(), "offshoot build failed ({status})");
    Ok(())
}
