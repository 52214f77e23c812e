//! One Firecracker process, and its API.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::event::{PollFd, PollFlags, poll};
use serde_json::Value;
use tempfile::TempDir;

use crate::daemon::HANG;

/// Nothing tells when its socket is there. Looking takes CPU from it, so the gaps grow with the wait.
const SHORTEST_GAP: Duration = Duration::from_micros(50);
const GAPS_PER_WAIT: u32 = 10;

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub struct Process {
    running: Running,
    api: UnixStream,
    dir: TempDir,
}

impl Process {
    /// It works in a new folder under `parent`.
    pub fn start(program: &Path, parent: &Path) -> Result<Self> {
        let (dir, started) = (tempfile::tempdir_in(parent)?, Instant::now());
        let mut command = Command::new(program);
        command.args(["--api-sock", "api", "--no-seccomp", "--level", "Off"]).env_clear();
        command.current_dir(dir.path()).stdin(Stdio::null()).stdout(Stdio::null());
        let mut running = Running(command.spawn().context("cannot run Firecracker")?);
        loop {
            std::thread::sleep(SHORTEST_GAP.max(started.elapsed() / GAPS_PER_WAIT));
            if let Ok(api) = UnixStream::connect(dir.path().join("api")) {
                api.set_read_timeout(Some(HANG))?;
                return Ok(Self { running, api, dir });
            }
            if let Some(status) = running.0.try_wait()? {
                bail!("Firecracker ended at its start ({status})");
            }
            ensure!(started.elapsed() < HANG, "Firecracker opens no socket");
        }
    }

    pub fn pid(&self) -> u32 {
        self.running.0.id()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// `request` is a method and a path.
    pub fn call(&self, request: &str, body: &Value) -> Result<()> {
        let body = body.to_string();
        let text = format!("{request} HTTP/1.1\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        (&self.api).write_all(text.as_bytes())?;
        let (mut reply, mut head) = (BufReader::new(&self.api), String::new());
        while !head.ends_with("\r\n\r\n") {
            ensure!(reply.read_line(&mut head)? > 0, "Firecracker ended at {request}");
        }
        let len = head.lines().find_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok());
        let mut said = String::new();
        reply.take(len.unwrap_or(0)).read_to_string(&mut said)?;
        ensure!(head.starts_with("HTTP/1.1 2"), "Firecracker refused {request}: {said}");
        Ok(())
    }

    /// Returns when its guest dials.
    pub fn wait_for(&self, listener: &UnixListener) -> Result<()> {
        // The API's socket closes with the process.
        let fds = [listener.as_fd(), self.api.as_fd()];
        let mut fds = fds.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        poll(&mut fds, Some(&HANG.try_into()?))?;
        ensure!(!fds[0].revents().is_empty(), "it ended, or hangs");
        Ok(listener.accept().map(drop)?)
    }
}
