//! Programs that are already running when a snapshot is taken.

use std::collections::HashSet;
use std::time::Duration;

use serde::Deserialize;

use super::keys::{Variables, pairs};
use super::values::{Argv, GuestPath, UserName, Within};

const DEFAULT_TIMEOUT_SECS: u32 = 60;

/// A program to start in the guest and leave running.
#[derive(Debug, Clone, PartialEq)]
pub struct Service {
    /// Unique in its recipe, and safe as a file's name.
    pub name: String,
    pub argv: Vec<String>,
    /// Without one, the service is ready once it has started.
    pub ready: Option<Readiness>,
    /// How long it may take to become ready.
    pub timeout: Duration,
    pub user: Option<String>,
    pub cwd: Option<String>,
    pub env: Vec<(String, String)>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Readiness {
    /// This program ends with status 0.
    Command(Vec<String>),
    /// This TCP port accepts connections in the guest.
    Port(u16),
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `name` and `command`")]
pub struct ServiceKeys {
    name: String,
    command: Argv,
    ready_command: Option<Argv>,
    ready_port: Option<Within<1, 65_535>>,
    timeout_secs: Option<Within<1, 3600>>,
    user: Option<UserName>,
    cwd: Option<GuestPath>,
    #[serde(default)]
    env: Variables,
}

impl ServiceKeys {
    pub fn check<'a>(&'a self, taken: &mut HashSet<&'a str>) -> Result<(), String> {
        let name = &self.name;
        let plain = |c: char| c.is_ascii_alphanumeric();
        if name.len() > 64
            || !name.starts_with(plain)
            || !name.chars().all(|c| plain(c) || "-_.".contains(c))
        {
            return Err(format!("{name:?} is not a name of 1 to 64 letters, digits, - _ and ."));
        }
        if !taken.insert(name) {
            return Err(format!("two services are called {name:?}"));
        }
        if self.ready_command.is_some() && self.ready_port.is_some() {
            return Err("give only one of `ready_command` and `ready_port`".into());
        }
        Ok(())
    }

    pub fn service(&self) -> Service {
        let command = self.ready_command.clone().map(|argv| Readiness::Command(argv.0));
        let seconds = self.timeout_secs.map_or(DEFAULT_TIMEOUT_SECS, |seconds| seconds.0);
        Service {
            name: self.name.clone(),
            argv: self.command.0.clone(),
            ready: command.or(self.ready_port.map(|port| Readiness::Port(port.0 as u16))),
            timeout: Duration::from_secs(seconds.into()),
            user: self.user.clone().map(|user| user.0),
            cwd: self.cwd.clone().map(|cwd| cwd.0),
            env: pairs(&self.env),
        }
    }
}
