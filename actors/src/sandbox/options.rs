//! What callers can choose when they start, branch and use a sandbox.

use std::collections::BTreeMap;
use std::time::Duration;

use offshoot_agent::protocol::{Exec, WindowSize};
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::{Egress, Error, Mount, Tag};

pub(super) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
/// Linux's `MAX_ARG_STRLEN`, less the closing zero.
const MAX_STRING: usize = (128 << 10) - 1;
/// The most entries and bytes of `env`, and of `labels`. Each of 1000 children gets a copy.
const MAX_PAIRS: usize = 256;
const MAX_PAIRS_LEN: usize = 64 << 10;
const MAX_INPUT: usize = 16 << 20;

/// How new sandboxes start.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(default)]
#[must_use]
pub struct SpawnOptions {
    pub(crate) env: BTreeMap<String, String>,
    pub(crate) labels: BTreeMap<String, String>,
    pub(crate) ttl: Option<Duration>,
    pub(crate) reseed: bool,
    pub(crate) memory_limit_mib: Option<u64>,
    pub(crate) egress: Option<Egress>,
    pub(crate) mounts: Option<Vec<Mount>>,
}

impl Default for SpawnOptions {
    fn default() -> Self {
        Self {
            env: BTreeMap::new(),
            labels: BTreeMap::new(),
            ttl: None,
            reseed: true,
            memory_limit_mib: None,
            egress: None,
            mounts: None,
        }
    }
}

impl SpawnOptions {
    /// Sets a variable for the interpreter and for every command. Children inherit it.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.env.insert(name.into(), value.into());
        self
    }

    /// Adds a note of the caller's own, which [`SandboxInfo`](crate::SandboxInfo) shows.
    pub fn label(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.labels.insert(name.into(), value.into());
        self
    }

    /// Kills each sandbox this long after the spawn returns.
    pub fn ttl(self, ttl: Duration) -> Self {
        Self { ttl: Some(ttl), ..self }
    }

    /// With `false`, the interpreter's generators go on from the snapshot's state, the same in every
    /// child. The kernel's is reseeded in any case.
    pub fn reseed(self, reseed: bool) -> Self {
        Self { reseed, ..self }
    }

    /// A limit on the host memory of each sandbox. It is recorded, and is not enforced.
    pub fn memory_limit_mib(self, mib: u64) -> Self {
        Self { memory_limit_mib: Some(mib), ..self }
    }

    /// Where they may connect to. The default is their source's policy, or else [`Egress::Public`].
    pub fn egress(self, egress: Egress) -> Self {
        Self { egress: Some(egress), ..self }
    }

    /// Their host folders, in place of their source's.
    pub fn mounts(self, mounts: impl IntoIterator<Item = Mount>) -> Self {
        Self { mounts: Some(mounts.into_iter().collect()), ..self }
    }

    pub(crate) fn check(&self) -> Result<()> {
        check_env(&self.env)?;
        check_pairs("env", &self.env)?;
        check_pairs("labels", &self.labels)?;
        self.ttl.map_or(Ok(()), |ttl| check_time("the ttl", ttl))
    }
}

/// How a sandbox is branched.
#[derive(Debug, Clone)]
#[must_use]
pub struct BranchOptions {
    pub(crate) tag: Option<Tag>,
    pub(crate) parent: Option<Tag>,
    pub(crate) wait: bool,
}

impl Default for BranchOptions {
    fn default() -> Self {
        Self { tag: None, parent: None, wait: true }
    }
}

impl BranchOptions {
    /// The new snapshot's tag. Without one, it gets `branch-<sandbox id>-<time>-<random>`.
    pub fn tag(self, tag: Tag) -> Self {
        Self { tag: Some(tag), ..self }
    }

    /// Names the snapshot that the sandbox started from as the parent, which
    /// [`Snapshot::delete`](crate::Snapshot::delete) then refuses to delete.
    pub fn parent(self, parent: Tag) -> Self {
        Self { parent: Some(parent), ..self }
    }

    /// With `false`, the call returns after the pause, while the snapshot is still being written.
    pub fn wait(self, wait: bool) -> Self {
        Self { wait, ..self }
    }
}

/// A program to run, with no shell. By default it has the image's user and working directory, which
/// are root and `/` unless the image says otherwise.
#[derive(Debug, Clone)]
#[must_use]
pub struct Command {
    pub(crate) args: Vec<String>,
    pub(crate) env: BTreeMap<String, String>,
    pub(crate) cwd: Option<String>,
    pub(crate) user: Option<String>,
    pub(crate) stdin: Vec<u8>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) terminal: Option<WindowSize>,
}

impl Command {
    /// The program, then its arguments.
    pub fn new(args: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let args = args.into_iter().map(Into::into).collect();
        Self {
            args,
            env: BTreeMap::new(),
            cwd: None,
            user: None,
            stdin: Vec::new(),
            timeout: None,
            terminal: None,
        }
    }

    /// A script for `/bin/sh -c`.
    pub fn shell(script: impl Into<String>) -> Self {
        Self::new(["/bin/sh".into(), "-c".into(), script.into()])
    }

    /// Sets a variable.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.env.insert(name.into(), value.into());
        self
    }

    /// The working directory.
    pub fn cwd(self, dir: impl Into<String>) -> Self {
        Self { cwd: Some(dir.into()), ..self }
    }

    /// `user` or `user:group`, by name or by number.
    pub fn user(self, user: impl Into<String>) -> Self {
        Self { user: Some(user.into()), ..self }
    }

    /// What the program reads, up to 16 MiB.
    pub fn stdin(self, bytes: impl Into<Vec<u8>>) -> Self {
        Self { stdin: bytes.into(), ..self }
    }

    /// After this long, the program and all its descendants are killed. The default is 30 seconds for
    /// [`Sandbox::exec`](crate::Sandbox::exec), and never for [`Sandbox::start`](crate::Sandbox::start).
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Gives it a terminal of this size as its three streams. Only for
    /// [`Sandbox::start`](crate::Sandbox::start).
    pub fn terminal(self, cols: u16, rows: u16) -> Self {
        Self { terminal: Some(WindowSize { cols, rows }), ..self }
    }

    pub(crate) fn into_request(self, default_timeout: Duration, output_limit: u64) -> Result<Exec> {
        if self.args.is_empty() {
            return Err(Error::InvalidInput("args is empty; give at least a program".into()));
        }
        self.args.iter().try_for_each(|arg| check_string("an argument", arg))?;
        self.cwd.iter().try_for_each(|cwd| check_string("cwd", cwd))?;
        check_env(&self.env)?;
        check_len("stdin", self.stdin.len(), MAX_INPUT)?;
        let Self { args, env, cwd, user, stdin, timeout, .. } = self;
        let (env, timeout) = (env.into_iter().collect(), timeout.unwrap_or(default_timeout));
        check_time("the timeout", timeout)?;
        Ok(Exec { args, env, cwd, user, stdin, timeout, output_limit })
    }
}

/// Source for the warm interpreter. By default it may run for 30 seconds.
#[derive(Debug, Clone)]
#[must_use]
pub struct Code {
    pub(crate) source: String,
    pub(crate) timeout: Duration,
}

impl Code {
    /// Statements, of which the last may be an expression.
    pub fn new(source: impl Into<String>) -> Self {
        Self { source: source.into(), timeout: DEFAULT_TIMEOUT }
    }

    /// After this long, the code is interrupted.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    pub(crate) fn check(&self) -> Result<()> {
        check_len("the code", self.source.len(), MAX_INPUT)?;
        check_time("the timeout", self.timeout)
    }
}

impl From<&str> for Code {
    fn from(source: &str) -> Self {
        Self::new(source)
    }
}

impl From<String> for Code {
    fn from(source: String) -> Self {
        Self::new(source)
    }
}

fn check_pairs(what: &str, pairs: &BTreeMap<String, String>) -> Result<()> {
    if pairs.len() > MAX_PAIRS {
        return Err(Error::InvalidInput(format!("{what} has more than {MAX_PAIRS} entries")));
    }
    check_len(what, pairs.iter().map(|(name, value)| name.len() + value.len()).sum(), MAX_PAIRS_LEN)
}

fn check_env(env: &BTreeMap<String, String>) -> Result<()> {
    env.iter().try_for_each(|(name, value)| {
        if name.is_empty() || name.contains('=') {
            return Err(Error::InvalidInput(format!(
                "{name:?} cannot be the name of a variable in env"
            )));
        }
        check_string("a variable in env", &format!("{name}={value}"))
    })
}

fn check_string(what: &str, text: &str) -> Result<()> {
    if text.contains('\0') {
        return Err(Error::InvalidInput(format!("{what} contains a NUL character")));
    }
    check_len(what, text.len(), MAX_STRING)
}

fn check_len(what: &str, len: usize, limit: usize) -> Result<()> {
    if len > limit {
        return Err(Error::InvalidInput(format!(
            "{what} has {len} bytes, and the limit is {limit}"
        )));
    }
    Ok(())
}

fn check_time(what: &str, time: Duration) -> Result<()> {
    if time.is_zero() {
        return Err(Error::InvalidInput(format!("{what} must be more than zero")));
    }
    Ok(())
}
