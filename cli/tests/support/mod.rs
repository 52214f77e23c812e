//! What both test programs need: the `offshoot` program, its daemon, and a look at processes.

#![allow(dead_code, reason = "each test program uses a part")]

#[path = "../../../runtime/registry/tests/registry/docker_registry.rs"]
pub mod docker_registry;
pub mod proxy;
pub mod restricted;

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use offshoot_api::client::Client;
use rustix::process::{Pid, Signal, kill_process};

pub const BUILT_PROGRAM: &str = env!("CARGO_BIN_EXE_offshoot");
/// Only a hang takes this long.
pub const PATIENCE: Duration = Duration::from_secs(180);

/// The program under test: the one that cargo has built, unless `OFFSHOOT` names another.
pub fn program() -> &'static str {
    static PROGRAM: LazyLock<String> =
        LazyLock::new(|| std::env::var("OFFSHOOT").unwrap_or_else(|_| BUILT_PROGRAM.into()));
    &PROGRAM
}

/// `program`, with this home and none of the user's own settings.
pub fn in_home(program: &str, home: &Path) -> Command {
    let mut command = Command::new(program);
    for name in [
        "OFFSHOOT_URL",
        "OFFSHOOT_TOKEN",
        "OFFSHOOT_EGRESS_PROXY",
        "FORKD_URL",
        "FORKD_TOKEN",
        "FORKD_BIND",
        "FORKD_TOKEN_FILE",
        "FORKD_TLS_CERT",
        "FORKD_TLS_KEY",
        "FORKD_AUDIT_LOG",
    ] {
        command.env_remove(name);
    }
    command.env("OFFSHOOT_HOME", home).stdin(Stdio::null());
    command
}

/// The status, stdout and stderr.
pub fn outcome(command: &mut Command) -> (i32, String, String) {
    let Output { status, stdout, stderr } = command.output().unwrap();
    (status.code().unwrap(), String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap())
}

#[track_caller]
pub fn stdout_of(command: &mut Command) -> String {
    let (status, stdout, stderr) = outcome(command);
    assert_eq!(status, 0, "{command:?}\n{stdout}{stderr}");
    stdout
}

/// Waits for something that happens on its own, with nobody to report it.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENCE, "still waiting until {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

pub fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

/// The parent of a process that has not ended.
fn parent_of(pid: u32) -> Option<u32> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    fields.next().filter(|state| *state != "Z").and(fields.next()?.parse().ok())
}

pub fn is_alive(pid: u32) -> bool {
    parent_of(pid).is_some()
}

pub fn processes() -> impl Iterator<Item = u32> {
    fs::read_dir("/proc").unwrap().filter_map(|e| e.ok()?.file_name().to_str()?.parse().ok())
}

pub fn descendants(ancestor: u32) -> Vec<u32> {
    let descends = |pid: &u32| {
        std::iter::successors(parent_of(*pid), |p| parent_of(*p)).any(|p| p == ancestor)
    };
    processes().filter(descends).collect()
}

/// The descendants that have this name.
pub fn descendants_called(ancestor: u32, name: &str) -> Vec<u32> {
    let is_called = |pid: &u32| {
        fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|found| found.trim_end() == name)
    };
    descendants(ancestor).into_iter().filter(is_called).collect()
}

/// Enough for [`tiny_image`].
pub const TINY_RAM: &str = "--memory-mib=128";

/// An image of one static program, with a user, a folder and a variable. It is kept beside the
/// `offshoot` program, since a new one would have other dates and so miss the cache.
pub fn tiny_image() -> String {
    let archive = Path::new(BUILT_PROGRAM).with_file_name("tiny-image-1.tar");
    let script = r#"umoci init --layout oci; umoci new --image oci:tiny; mkdir -p root/bin root/work
cp /bin/busybox root/bin; for name in sh cat id env echo sleep sync dd uname nproc; do ln -s busybox root/bin/$name; done
chmod 777 root/work; umoci insert --rootless --image oci:tiny root /
umoci config --image oci:tiny --config.env GREETING=hello --config.workingdir /work --config.user 1234:56
umoci gc --layout oci; tar -cf tiny.tar -C oci .; mv tiny.tar "$0""#;
    if !archive.exists() {
        let dir = tempfile::tempdir_in(archive.parent().unwrap()).unwrap();
        stdout_of(Command::new("sh").args(["-ec", script]).arg(&archive).current_dir(dir.path()));
    }
    format!("oci-archive:{}", archive.display())
}

/// An `offshoot serve` on a free port.
pub struct Daemon {
    pub process: Child,
    pub client: Client,
    pub home: PathBuf,
    pub token: String,
    /// What it said before it listened.
    pub preamble: String,
}

impl Daemon {
    pub fn start(home: &Path) -> Self {
        Self::start_by(home, in_home(program(), home), &[])
    }

    pub fn allowing(home: &Path, dir: &Path) -> Self {
        Self::start_by(home, in_home(program(), home), &["--allow-path", dir.to_str().unwrap()])
    }

    /// `launcher` ends in the `offshoot` program, and takes its arguments.
    pub fn start_by(home: &Path, launcher: Command, flags: &[&str]) -> Self {
        Self::try_start_by(home, launcher, flags)
            .unwrap_or_else(|said| panic!("the daemon ended:\n{said}"))
    }

    /// The error is what a daemon said that failed before it listened.
    pub fn try_start_by(
        home: &Path,
        mut launcher: Command,
        flags: &[&str],
    ) -> Result<Self, String> {
        launcher.args(["serve", "--bind", "127.0.0.1:0"]).args(flags);
        Self::try_run(home, launcher)
    }

    /// `command` is a whole `serve` or `gateway`, and `home` has its token.
    pub fn try_run(home: &Path, mut command: Command) -> Result<Self, String> {
        let mut process = command.stderr(Stdio::piped()).spawn().unwrap();
        let mut lines =
            BufReader::new(process.stderr.take().unwrap()).lines().map_while(Result::ok);
        let mut preamble = String::new();
        let url = loop {
            let Some(line) = lines.next() else {
                assert!(!process.wait().unwrap().success(), "{preamble}");
                return Err(preamble);
            };
            match line.strip_prefix("Offshoot is listening on ") {
                Some(url) => break url.to_owned(),
                None => preamble += &format!("{line}\n"),
            }
        };
        std::thread::spawn(move || lines.for_each(|line| eprintln!("daemon: {line}")));

        // The daemon may have mounts of its own.
        let home = PathBuf::from(format!("/proc/{}/root{}", process.id(), home.display()));
        let token = fs::read_to_string(home.join("token")).unwrap().trim().to_owned();
        Ok(Self { process, client: Client::new(&url, Some(token.clone())), home, token, preamble })
    }

    /// What a verb prints, without the last line end. It must succeed.
    #[track_caller]
    pub fn ok(&self, args: &[&str]) -> String {
        stdout_of(&mut self.cli(args)).trim_end().into()
    }

    #[track_caller]
    pub fn json(&self, args: &[&str]) -> serde_json::Value {
        serde_json::from_str(&self.ok(&[&["--json"], args].concat())).unwrap()
    }

    #[track_caller]
    pub fn fails(&self, args: &[&str], cause: &str) {
        let (status, _, stderr) = outcome(&mut self.cli(args));
        assert!(status == 1 && stderr.contains(cause), "{args:?}: {status} {stderr}");
    }

    #[track_caller]
    pub fn sh(&self, id: &str, script: &str) -> String {
        self.ok(&["exec", id, "--timeout-secs=180", "--", "sh", "-ec", script])
    }

    /// Ends it by this signal, and waits.
    pub fn end(mut self, by: Signal) -> std::process::ExitStatus {
        signal(self.process.id(), by);
        self.process.wait().unwrap()
    }

    /// The CLI, aimed at this daemon.
    pub fn cli(&self, args: &[&str]) -> Command {
        let mut command = in_home(program(), &self.home);
        command.env("OFFSHOOT_URL", self.client.url()).args(args);
        command
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if self.process.try_wait().unwrap().is_none() {
            signal(self.process.id(), Signal::INT);
            // A daemon that hangs, or that refuses to stop, must not hide a test's failure.
            let started = Instant::now();
            while self.process.try_wait().unwrap().is_none() {
                if started.elapsed() > PATIENCE {
                    self.process.kill().unwrap();
                    assert!(std::thread::panicking(), "the daemon did not stop");
                }
                std::thread::sleep(Duration::from_millis(20));
            }
        }
    }
}
