//! A network for one Firecracker guest: a TAP in a namespace that has no route out.

use std::process::Command;

use anyhow::{Context, Result};
use offshoot_agent::protocol::GATEWAY;
use rustix::thread::{UnshareFlags, unshare_unsafe};

use crate::daemon::succeed;

const NAME: &str = "tap0";

/// Runs `work` in such a namespace, with the TAP's name. The processes and sockets that it makes stay there.
pub fn inside<T: Send>(work: impl FnOnce(&str) -> Result<T> + Send) -> Result<T> {
    let enter = || {
        // SAFETY: this leaves the table of descriptors shared.
        unsafe { unshare_unsafe(UnshareFlags::NEWNET) }.context(
            "cannot make a network for Firecracker, which takes root; leave `work` and `idle` out with --only",
        )?;
        for line in [
            format!("tuntap add {NAME} mode tap"),
            format!("address add {GATEWAY}/24 dev {NAME}"),
            format!("link set {NAME} up"),
        ] {
            succeed(Command::new("ip").args(line.split(' ')))?;
        }
        work(NAME)
    };
    std::thread::scope(|scope| scope.spawn(enter).join().expect("it does not panic"))
}
