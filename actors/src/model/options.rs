//! What callers can choose when they start, change and branch a sandbox.

use std::collections::BTreeMap;
use std::time::Duration;

use offshoot_vmm::protocol::Limits;
use serde::{Deserialize, Serialize};

use super::{Egress, Error, Mount, PausePolicy, Restart, Result, Tag};

/// Linux's `MAX_ARG_STRLEN`, less the closing zero.
const MAX_STRING: usize = (128 << 10) - 1;
/// The most entries and bytes of `env`, and of `labels`. Each of 1000 children gets a copy.
const MAX_PAIRS: usize = 256;
const MAX_PAIRS_LEN: usize = 64 << 10;
const MAX_ANNOTATIONS_LEN: usize = 1 << 20;
const MAX_SECRETS: usize = 64;
/// The most sandboxes that one call starts.
const MAX_BATCH: usize = 1000;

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
    pub(crate) disk_limit_mib: Option<u64>,
    pub(crate) cpu_limit_percent: Option<u32>,
    pub(crate) huge_pages: bool,
    pub(crate) restart: Restart,
    pub(crate) egress: Option<Egress>,
    pub(crate) mounts: Option<Vec<Mount>>,
    /// These two matter only to the spawn. The sandbox keeps them with its egress and its mounts.
    #[serde(skip)]
    pub(crate) bandwidth_mbps: Option<u32>,
    #[serde(skip)]
    pub(crate) secrets: Option<Vec<String>>,
    pub(crate) idle_suspend: Option<Duration>,
    pub(crate) inherit: bool,
    pub(crate) annotations: BTreeMap<String, String>,
    pub(crate) pause_policy: Option<PausePolicy>,
}

impl Default for SpawnOptions {
    fn default() -> Self {
        Self {
            env: BTreeMap::new(),
            labels: BTreeMap::new(),
            ttl: None,
            reseed: true,
            memory_limit_mib: None,
            disk_limit_mib: None,
            cpu_limit_percent: None,
            huge_pages: false,
            restart: Restart::Never,
            egress: None,
            mounts: None,
            bandwidth_mbps: None,
            secrets: None,
            idle_suspend: None,
            inherit: false,
            annotations: BTreeMap::new(),
            pause_policy: None,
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

    /// Keeps a text with each sandbox, for the program that manages it. Only
    /// [`Sandbox::annotation`](crate::Sandbox::annotation) shows it, and forks never inherit it.
    pub fn annotation(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.annotations.insert(name.into(), value.into());
        self
    }

    /// Suspends each sandbox when it has had no call, stream or connection for this long.
    pub fn idle_suspend(self, idle: Duration) -> Self {
        Self { idle_suspend: Some(idle), ..self }
    }

    /// With `true`, the children of a fork keep their source's labels, limits, idle time and deadline,
    /// wherever these options name no others.
    pub fn inherit(self, inherit: bool) -> Self {
        Self { inherit, ..self }
    }

    #[doc(hidden)]
    pub fn pause_policy(self, policy: PausePolicy) -> Self {
        Self { pause_policy: Some(policy), ..self }
    }

    /// Kills each sandbox this long after the spawn returns, whether it then runs or is suspended.
    pub fn ttl(self, ttl: Duration) -> Self {
        Self { ttl: Some(ttl), ..self }
    }

    /// With `false`, the interpreter's generators go on from the snapshot's state, the same in every
    /// child. The kernel's is reseeded in any case.
    pub fn reseed(self, reseed: bool) -> Self {
        Self { reseed, ..self }
    }

    /// Each fails when the host memory that it does not share passes this. Its guest's RAM is not changed.
    pub fn memory_limit_mib(self, mib: u64) -> Self {
        Self { memory_limit_mib: Some(mib), ..self }
    }

    /// Each fails when what it has written to its disk takes more than this on the host.
    pub fn disk_limit_mib(self, mib: u64) -> Self {
        Self { disk_limit_mib: Some(mib), ..self }
    }

    /// Each is slowed to this share of one CPU. 200 is two CPUs.
    pub fn cpu_limit_percent(self, percent: u32) -> Self {
        Self { cpu_limit_percent: Some(percent), ..self }
    }

    /// With `true`, memory that the snapshot never used gets huge pages. A guest fills that faster, and
    /// takes 2 MiB of the host for each piece that it touches.
    pub fn huge_pages(self, huge_pages: bool) -> Self {
        Self { huge_pages, ..self }
    }

    /// What becomes of each when it fails.
    pub fn restart(self, restart: Restart) -> Self {
        Self { restart, ..self }
    }

    /// Where they may connect to. The default is their source's policy, or else [`Egress::Public`].
    pub fn egress(self, egress: Egress) -> Self {
        Self { egress: Some(egress), ..self }
    }

    /// Holds each direction of each one's traffic to so many megabits a second. The default is their
    /// source's limit, and 0 is none.
    pub fn bandwidth_mbps(self, mbps: u32) -> Self {
        Self { bandwidth_mbps: Some(mbps), ..self }
    }

    /// The names of their [secrets](crate::Runtime::set_secret), in place of their source's. The
    /// variable of each name holds a placeholder, which becomes the value on the way to that secret's hosts.
    pub fn secrets(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { secrets: Some(names.into_iter().map(Into::into).collect()), ..self }
    }

    /// Their host folders, in place of their source's.
    pub fn mounts(self, mounts: impl IntoIterator<Item = Mount>) -> Self {
        Self { mounts: Some(mounts.into_iter().collect()), ..self }
    }

    /// Fills in what a fork inherits, but for the deadline.
    pub(crate) fn inheriting_from(self, source: &Self) -> Self {
        Self {
            labels: source.labels.clone().into_iter().chain(self.labels).collect(),
            memory_limit_mib: self.memory_limit_mib.or(source.memory_limit_mib),
            disk_limit_mib: self.disk_limit_mib.or(source.disk_limit_mib),
            cpu_limit_percent: self.cpu_limit_percent.or(source.cpu_limit_percent),
            huge_pages: self.huge_pages || source.huge_pages,
            idle_suspend: self.idle_suspend.or(source.idle_suspend),
            ..self
        }
    }

    pub(crate) fn limits(&self) -> Limits {
        Limits {
            memory_mib: self.memory_limit_mib,
            disk_mib: self.disk_limit_mib,
            cpu_percent: self.cpu_limit_percent,
        }
    }

    /// Checks these options for a spawn of `count` sandboxes.
    pub(crate) fn check(&self, count: usize) -> Result<()> {
        if !(1..=MAX_BATCH).contains(&count) {
            return Err(Error::InvalidInput(format!(
                "n must be between 1 and {MAX_BATCH}, not {count}"
            )));
        }
        let limits = [
            ("memory_limit_mib", self.memory_limit_mib),
            ("disk_limit_mib", self.disk_limit_mib),
            ("cpu_limit_percent", self.cpu_limit_percent.map(u64::from)),
        ];
        if let Some((name, _)) = limits.iter().find(|(_, limit)| *limit == Some(0)) {
            return Err(Error::InvalidInput(format!("{name} must be more than zero")));
        }
        let secrets = self.secrets.as_deref().unwrap_or_default();
        if secrets.len() > MAX_SECRETS {
            return Err(Error::InvalidInput(format!("there are more than {MAX_SECRETS} secrets")));
        }
        if let Some(name) = secrets.iter().find(|name| self.env.contains_key(*name)) {
            return Err(Error::InvalidInput(format!(
                "{name} is both in env and among the secrets"
            )));
        }
        check_env(&self.env)?;
        check_pairs("env", &self.env)?;
        check_pairs("labels", &self.labels)?;
        check_len("annotations", pairs_len(&self.annotations), MAX_ANNOTATIONS_LEN)?;
        self.idle_suspend.map_or(Ok(()), |idle| check_time("the idle time", idle))?;
        self.ttl.map_or(Ok(()), |ttl| check_time("the ttl", ttl))
    }
}

/// What to change in a sandbox. What is not named stays as it is.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct SandboxUpdate {
    pub(crate) ttl: Option<Option<Duration>>,
    pub(crate) only_extends: bool,
    pub(crate) labels: Option<BTreeMap<String, String>>,
    pub(crate) retention: Option<Option<Duration>>,
}

impl SandboxUpdate {
    /// Moves its deadline to this long from now. `None` takes the deadline away.
    pub fn ttl(self, ttl: Option<Duration>) -> Self {
        Self { ttl: Some(ttl), only_extends: false, ..self }
    }

    /// Moves its deadline to this long from now, unless the deadline is later than that.
    pub fn ttl_at_least(self, ttl: Duration) -> Self {
        Self { ttl: Some(Some(ttl)), only_extends: true, ..self }
    }

    /// Replaces all its labels.
    pub fn labels(self, labels: BTreeMap<String, String>) -> Self {
        Self { labels: Some(labels), ..self }
    }

    /// Changes [`PausePolicy::retention`].
    #[doc(hidden)]
    pub fn retention(self, retention: Option<Duration>) -> Self {
        Self { retention: Some(retention), ..self }
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.labels.iter().try_for_each(|labels| check_pairs("labels", labels))?;
        self.ttl.flatten().map_or(Ok(()), |ttl| check_time("the ttl", ttl))
    }
}

/// How a sandbox is branched.
#[derive(Debug, Clone)]
#[must_use]
pub struct BranchOptions {
    pub(crate) tag: Option<Tag>,
    pub(crate) parent: Option<Tag>,
    pub(crate) wait: bool,
    pub(crate) replace: bool,
}

impl Default for BranchOptions {
    fn default() -> Self {
        Self { tag: None, parent: None, wait: true, replace: false }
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

    /// With `true`, a snapshot that has the tag gives way once the new one is durable.
    pub fn replace(self, replace: bool) -> Self {
        Self { replace, ..self }
    }
}

fn check_pairs(what: &str, pairs: &BTreeMap<String, String>) -> Result<()> {
    if pairs.len() > MAX_PAIRS {
        return Err(Error::InvalidInput(format!("{what} has more than {MAX_PAIRS} entries")));
    }
    check_len(what, pairs_len(pairs), MAX_PAIRS_LEN)
}

fn pairs_len(pairs: &BTreeMap<String, String>) -> usize {
    pairs.iter().map(|(name, value)| name.len() + value.len()).sum()
}

pub(super) fn check_env(env: &BTreeMap<String, String>) -> Result<()> {
    env.iter().try_for_each(|(name, value)| {
        if name.is_empty() || name.contains('=') {
            return Err(Error::InvalidInput(format!(
                "{name:?} cannot be the name of a variable in env"
            )));
        }
        check_string("a variable in env", &format!("{name}={value}"))
    })
}

pub(super) fn check_string(what: &str, text: &str) -> Result<()> {
    if text.contains('\0') {
        return Err(Error::InvalidInput(format!("{what} contains a NUL character")));
    }
    check_len(what, text.len(), MAX_STRING)
}

pub(super) fn check_len(what: &str, len: usize, limit: usize) -> Result<()> {
    if len > limit {
        return Err(Error::InvalidInput(format!(
            "{what} has {len} bytes, and the limit is {limit}"
        )));
    }
    Ok(())
}

pub(super) fn check_time(what: &str, time: Duration) -> Result<()> {
    if time.is_zero() {
        return Err(Error::InvalidInput(format!("{what} must be more than zero")));
    }
    Ok(())
}
