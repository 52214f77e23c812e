//! A network namespace for each node, joined to the loadtest's own by a veth pair. None has a route out.

use std::env;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::Result;

use crate::daemon::succeed;

const INSIDE: &str = "OFFSHOOT_LOADTEST_UNSHARED";

/// Returns in a namespace that has only loopback. It gets there by running this program again.
pub fn leave_the_machines_network() -> Result<()> {
    if env::var_os(INSIDE).is_some() {
        return shell("mount -t tmpfs tmpfs /run; ip link set lo up");
    }
    let mut unshare = Command::new("unshare");
    unshare.args(["--net", "--mount"]).env(INSIDE, "1");
    unshare.args((!rustix::process::geteuid().is_root()).then_some("--map-root-user"));
    Err(unshare.arg(env::current_exe()?).args(env::args_os().skip(1)).exec().into())
}

fn shell(script: &str) -> Result<()> {
    succeed(Command::new("sh").args(["-ec", &format!("PATH=$PATH:/usr/sbin; {script}")]))
}

/// It lasts as long as the loadtest.
#[derive(Clone, Copy)]
pub struct Namespace(usize);

impl Namespace {
    pub fn make(number: usize) -> Result<Self> {
        shell(&format!(
            "ip netns add node{number}
             ip link add to{number} up type veth peer eth0 netns node{number}
             ip address add 198.18.{number}.1/30 dev to{number}
             ip -netns node{number} address add 198.18.{number}.2/30 dev eth0
             ip -netns node{number} link set eth0 up"
        ))?;
        Ok(Self(number))
    }

    pub fn address(self) -> String {
        format!("198.18.{}.2", self.0)
    }

    /// For `nsenter`.
    pub fn flag(self) -> String {
        format!("--net=/run/netns/node{}", self.0)
    }

    pub fn set_cut(self, is_cut: bool) -> Result<()> {
        shell(&format!(
            "ip -netns node{} link set eth0 {}",
            self.0,
            if is_cut { "down" } else { "up" }
        ))
    }
}
