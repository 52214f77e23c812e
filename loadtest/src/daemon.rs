//! A daemon of the loadtest's own, on a free port of loopback.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use offshoot_api::client::Client;
use offshoot_api::types::BootRequest;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::host::Host;

/// The snapshot to measure.
pub const TAG: &str = "measured";
/// Only a call that hangs takes this long.
pub const HANG: Duration = Duration::from_secs(600);
pub const RECIPE: &str = "python-numpy";
pub const RECIPE_TEXT: &str = include_str!("../../recipes/python-numpy/recipe.toml");
pub const MEMORY_MIB: u32 = 512;

pub struct Daemon {
    pub client: Client,
    process: Child,
    offshoot: PathBuf,
    /// The folder from which it may read a kernel. It then runs on any KVM.
    allowed: Option<PathBuf>,
    pub home: TempDir,
}

impl Daemon {
    pub fn with_python(host: &Host) -> Result<Self> {
        let daemon = Self::start(host, None)?;
        daemon.build(RECIPE.as_ref(), TAG)?;
        Ok(daemon)
    }

    pub fn with_kernel(host: &Host, kernel: &Path, root: &Path) -> Result<Self> {
        let daemon = Self::start(host, kernel.parent())?;
        daemon.client.boot(&BootRequest {
            tag: TAG.into(),
            kernel: kernel.display().to_string(),
            rootfs: root.display().to_string(),
            vcpus: Some(1),
            memory_mib: Some(MEMORY_MIB),
            ..BootRequest::default()
        })?;
        Ok(daemon)
    }

    fn start(host: &Host, allowed: Option<&Path>) -> Result<Self> {
        let (home, offshoot) = (tempfile::tempdir()?, host.offshoot.clone());
        let (process, client) = serve(&offshoot, home.path(), allowed)?;
        Ok(Self { client, process, offshoot, allowed: allowed.map(Into::into), home })
    }

    /// The same guest with more RAM.
    pub fn build_python(&self, memory_mib: u32, tag: &str) -> Result<()> {
        let (folder, line) = (tempfile::tempdir()?, |mib| format!("memory_mib = {mib}"));
        let recipe = RECIPE_TEXT.replace(&line(MEMORY_MIB), &line(memory_mib));
        ensure!(recipe != RECIPE_TEXT, "{RECIPE} does not have {MEMORY_MIB} MiB");
        fs::write(folder.path().join("recipe.toml"), recipe)?;
        self.build(folder.path(), tag)
    }

    fn build(&self, recipe: &Path, tag: &str) -> Result<()> {
        let mut build = command(&self.offshoot, self.home.path());
        succeed(build.arg("build").arg(recipe).args([
            "--tag",
            tag,
            "--daemon-url",
            self.client.url(),
        ]))
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.process)
    }

    /// Waits for its end, and starts the next one of its home.
    pub fn replace(&mut self) -> Result<()> {
        self.process.wait()?;
        (self.process, self.client) =
            serve(&self.offshoot, self.home.path(), self.allowed.as_deref())?;
        Ok(())
    }

    pub fn restart(&mut self) -> Result<()> {
        kill_process(self.pid(), Signal::INT)?;
        self.replace()
    }
}

fn command(offshoot: &Path, home: &Path) -> Command {
    let mut command = Command::new(offshoot);
    let inherited =
        env::vars_os().filter(|(name, _)| !name.as_encoded_bytes().starts_with(b"FORKD_"));
    command.env_clear().envs(inherited).env_remove("OFFSHOOT_TOKEN");
    command.env("OFFSHOOT_HOME", home).env("OFFSHOOT_LOG", "warn").stdout(Stdio::null());
    command
}

fn serve(offshoot: &Path, home: &Path, allowed: Option<&Path>) -> Result<(Child, Client)> {
    let mut serve = command(offshoot, home);
    serve.args(["serve", "--chaos", "--bind", "127.0.0.1:0", "--accel"]);
    match allowed {
        Some(dir) => serve.args(["unprobed", "--allow-path"]).arg(dir),
        None => serve.arg("kvm"),
    };
    let mut process = serve.stderr(Stdio::piped()).spawn()?;
    let stderr = process.stderr.take().context("the daemon has no stderr")?;
    let mut said = BufReader::new(stderr).lines().map_while(Result::ok);
    let url = said.find_map(|line| {
        let url = line.strip_prefix("Offshoot is listening on ").map(String::from);
        if url.is_none() {
            eprintln!("{line}");
        }
        url
    });
    std::thread::spawn(move || said.for_each(|line| eprintln!("{line}")));
    let (url, token) =
        (url.context("the daemon did not start")?, fs::read_to_string(home.join("token"))?);
    Ok((process, Client::with_timeout(&url, Some(token.trim().into()), Some(HANG))))
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = kill_process(self.pid(), Signal::INT);
        let _ = self.process.wait();
    }
}

pub fn succeed(command: &mut Command) -> Result<()> {
    let name = command.get_program().display().to_string();
    let status = command.status().with_context(|| format!("cannot run {name}"))?;
    ensure!(status.success(), "{name} failed ({status})");
    Ok(())
}
