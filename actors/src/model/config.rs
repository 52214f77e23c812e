use std::env;
use std::path::{self, PathBuf};
use std::time::Duration;

use super::Error;

/// Where a [`Runtime`](crate::Runtime) keeps things.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Config {
    /// Holds the snapshots and the sandboxes' disks. Only one runtime can use it at a time.
    pub home: PathBuf,
    /// Holds kernels and built roots. Runtimes can share it.
    pub cache: PathBuf,
    /// The folders under which a [`Mount`](crate::Mount) may lie. There are none by default.
    pub allowed_paths: Vec<PathBuf>,
    /// Whether sandboxes outlast this process, for the next runtime of the home to adopt. By default they end with it.
    pub lasting: bool,
    /// The most sandboxes that run at a time, 4096 by default. The limit on open files may allow fewer.
    pub max_sandboxes: usize,
    /// The most BRANCHes and forks that are waiting or being written, 256 by default.
    pub max_branches: usize,
    /// The most VMMs that are made ahead of the sandboxes that they will run, 8 by default.
    pub pool_size: usize,
    /// The time to live of a new sandbox that is given no deadline and inherits none, unless it is a
    /// workspace. There is none by default.
    pub default_ttl: Option<Duration>,
    /// Whether it refuses to start on a host that lacks a part of the VMMs' second wall. By default it
    /// uses the parts that the host has.
    pub require_walls: bool,
    /// Whether a kernel is booted only on a KVM that can boot Linux. It is for Offshoot's own benchmark.
    #[doc(hidden)]
    pub probe_kvm: bool,
    /// Whether sandboxes that have `restart` run only while a cluster's gateways renew this node's lease.
    #[doc(hidden)]
    pub is_fenced: bool,
}

impl Config {
    /// The home is `OFFSHOOT_HOME`, or else `offshoot` in the XDG data directory. The cache is
    /// `offshoot` in the XDG cache directory.
    pub fn from_env() -> Result<Self, Error> {
        match env::var_os("OFFSHOOT_HOME").filter(|home| !home.is_empty()) {
            Some(home) => Self::with_home(home),
            None => Self::with_home(xdg("XDG_DATA_HOME", ".local/share")?),
        }
    }

    /// This home, and the usual cache.
    pub fn with_home(home: impl Into<PathBuf>) -> Result<Self, Error> {
        let home = path::absolute(home.into())
            .map_err(|error| Error::InvalidInput(format!("invalid home: {error}")))?;
        Ok(Self {
            home,
            cache: xdg("XDG_CACHE_HOME", ".cache")?,
            allowed_paths: Vec::new(),
            lasting: false,
            max_sandboxes: 4096,
            max_branches: 256,
            pool_size: 8,
            default_ttl: None,
            require_walls: false,
            probe_kvm: true,
            is_fenced: false,
        })
    }

    /// Lets sandboxes mount this folder, and those in it.
    #[must_use]
    pub fn allow_path(mut self, dir: impl Into<PathBuf>) -> Self {
        self.allowed_paths.push(dir.into());
        self
    }
}

fn xdg(variable: &str, default: &str) -> Result<PathBuf, Error> {
    let set = env::var_os(variable).map(PathBuf::from).filter(|dir| dir.is_absolute());
    let dir = set.or_else(|| Some(env::home_dir()?.join(default)));
    let dir =
        dir.ok_or_else(|| Error::InvalidInput(format!("neither {variable} nor HOME is set")))?;
    Ok(dir.join("offshoot"))
}
