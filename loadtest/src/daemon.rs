//! A daemon of the loadtest's own, on a free port of loopback.

use std::ffi::OsString;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Sender};
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use offshoot_api::client::Client;
use offshoot_api::types::BootRequest;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process, pidfd_open};
use tempfile::TempDir;

use crate::cluster::network::Namespace;
use crate::host::Host;
use crate::tiny::TinyGuest;

/// The snapshot to measure.
pub const TAG: &str = "measured";
/// Only a call that hangs takes this long.
pub const HANG: Duration = Duration::from_secs(600);
pub const RECIPE: &str = "python-numpy";
pub const RECIPE_TEXT: &str = include_str!("../../recipes/python-numpy/recipe.toml");
pub const MEMORY_MIB: u32 = 512;

pub struct Setup {
    pub home: TempDir,
    /// Takes every line of the log. Without it, warnings are printed.
    pub log: Option<Sender<String>>,
    /// The most that a call, a start or a stop may take.
    pub time_limit: Duration,
    /// More flags for `offshoot serve`.
    pub flags: Vec<OsString>,
    /// Where it runs, in place of loopback.
    pub namespace: Option<Namespace>,
}

impl Setup {
    pub fn temporary() -> Result<Self> {
        Ok(Self {
            home: tempfile::tempdir()?,
            log: None,
            time_limit: HANG,
            flags: Vec::new(),
            namespace: None,
        })
    }

    pub fn with(mut self, flag: &str, value: impl Into<OsString>) -> Self {
        self.flags.extend([flag.into(), value.into()]);
        self
    }
}

pub struct Daemon {
    pub client: Client,
    process: Child,
    offshoot: PathBuf,
    /// The folder from which it may read a kernel. It then runs on any KVM.
    allowed: Option<PathBuf>,
    setup: Setup,
}

impl Daemon {
    pub fn with_python(host: &Host, setup: Setup) -> Result<Self> {
        let daemon = Self::start(host, None, setup)?;
        daemon.build(RECIPE.as_ref(), TAG)?;
        Ok(daemon)
    }

    pub fn with_tiny_guest(host: &Host, guest: &TinyGuest, setup: Setup) -> Result<Self> {
        let daemon = Self::start(host, Some(guest.folder()), setup)?;
        daemon.boot_tiny_guest(guest, MEMORY_MIB, TAG)?;
        Ok(daemon)
    }

    pub fn boot_tiny_guest(&self, guest: &TinyGuest, memory_mib: u32, tag: &str) -> Result<()> {
        self.client.boot(&BootRequest {
            tag: tag.into(),
            kernel: guest.kernel().display().to_string(),
            rootfs: guest.root().display().to_string(),
            vcpus: Some(1),
            memory_mib: Some(memory_mib),
            ..BootRequest::default()
        })?;
        Ok(())
    }

    pub fn start(host: &Host, allowed: Option<&Path>, setup: Setup) -> Result<Self> {
        let offshoot = host.offshoot.clone();
        let (process, client) = serve(&offshoot, allowed, &setup)?;
        Ok(Self { client, process, offshoot, allowed: allowed.map(Into::into), setup })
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
        let mut build = command(&self.offshoot, self.home());
        succeed(build.arg("build").arg(recipe).args([
            "--tag",
            tag,
            "--daemon-url",
            self.client.url(),
        ]))
    }

    pub fn home(&self) -> &Path {
        self.setup.home.path()
    }

    /// A client with a timeout starts a thread for each call, which the figures would include.
    pub fn client_without_timeout(&self) -> Client {
        let token = fs::read_to_string(self.home().join("token")).ok();
        Client::new(self.client.url(), token.map(|token| token.trim().into()))
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.process)
    }

    /// Ends it as Ctrl-C does, and waits for that.
    pub fn stop(&mut self) -> Result<()> {
        if self.process.try_wait()?.is_none() {
            kill_process(self.pid(), Signal::INT)?;
        }
        self.wait()
    }

    /// Waits for its end. If that does not come in time, it is killed, and that is an error.
    pub fn wait(&mut self) -> Result<()> {
        if self.process.try_wait()?.is_some() {
            return Ok(());
        }
        let (pidfd, limit) = (pidfd_open(self.pid(), PidfdFlags::empty())?, self.setup.time_limit);
        let has_ended =
            poll(&mut [PollFd::new(&pidfd, PollFlags::IN)], Some(&limit.try_into()?))? > 0;
        self.process.kill()?;
        self.process.wait()?;
        ensure!(has_ended, "the daemon hung: it did not end within {limit:?}");
        Ok(())
    }

    /// Waits for its end, and starts the next one of its home.
    pub fn replace(&mut self) -> Result<()> {
        self.wait()?;
        (self.process, self.client) = serve(&self.offshoot, self.allowed.as_deref(), &self.setup)?;
        Ok(())
    }

    pub fn restart(&mut self) -> Result<()> {
        self.stop()?;
        self.replace()
    }
}

pub fn command(offshoot: &Path, home: &Path) -> Command {
    let mut command = Command::new(offshoot);
    let inherited =
        env::vars_os().filter(|(name, _)| !name.as_encoded_bytes().starts_with(b"FORKD_"));
    command.env_clear().envs(inherited).env_remove("OFFSHOOT_TOKEN");
    command.env("OFFSHOOT_HOME", home).stdout(Stdio::null());
    command
}

fn serve(offshoot: &Path, allowed: Option<&Path>, setup: &Setup) -> Result<(Child, Client)> {
    let launcher = setup.namespace.map_or(offshoot, |_| "nsenter".as_ref());
    let mut serve = command(launcher, setup.home.path());
    if let Some(namespace) = setup.namespace {
        serve.arg(namespace.flag()).arg(offshoot);
    }
    let address = setup.namespace.map_or("127.0.0.1".into(), Namespace::address);
    serve.args(["serve", "--chaos", "--bind", &format!("{address}:0"), "--accel"]);
    match allowed {
        Some(dir) => serve.args(["unprobed", "--allow-path"]).arg(dir),
        None => serve.arg("kvm"),
    };
    listen(serve, setup)
}

/// Starts a `serve` or a `gateway` whose token is in the home.
pub fn listen(mut serve: Command, setup: &Setup) -> Result<(Child, Client)> {
    let (home, log) = (setup.home.path(), setup.log.clone());
    serve.env("OFFSHOOT_LOG", if log.is_some() { "debug" } else { "warn" });
    let mut process = serve.args(&setup.flags).stderr(Stdio::piped()).spawn()?;
    let stderr = process.stderr.take().context("the daemon has no stderr")?;
    let (announce, announced) = mpsc::channel();
    std::thread::spawn(move || {
        for line in BufReader::new(stderr).lines().map_while(Result::ok) {
            match (line.strip_prefix("Offshoot is listening on "), &log) {
                (Some(url), _) => drop(announce.send(url.to_owned())),
                (None, Some(log)) => drop(log.send(line)),
                (None, None) => eprintln!("{line}"),
            }
        }
    });
    let url = announced.recv_timeout(setup.time_limit).inspect_err(|_| drop(process.kill()));
    let (url, token) =
        (url.context("the daemon did not start")?, fs::read_to_string(home.join("token"))?);
    Ok((process, Client::with_timeout(&url, Some(token.trim().into()), Some(setup.time_limit))))
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.stop();
    }
}

pub fn succeed(command: &mut Command) -> Result<()> {
    let name = command.get_program().display().to_string();
    let status = command.status().with_context(|| format!("cannot run {name}"))?;
    ensure!(status.success(), "{name} failed ({status})");
    Ok(())
}
