//! `doctor`: what this host can do, and the fix for what it cannot.

mod host;
mod network;
mod own_daemon;
mod self_test;

use std::fs::File;
use std::io::ErrorKind;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use offshoot::{Config, Cpu};
use offshoot_api::client::ClientError;
use offshoot_api::types::Accel;
use offshoot_image::{Lack, Need};
use offshoot_vmm::jail::{MissingWall, missing_walls};
use rustix::fs::{Access, access, statvfs};
use rustix::process::{Resource, getrlimit};
use serde::Serialize;

use crate::connect::Daemon;
use crate::print::{Printer, lines};

/// About what the quickstart takes in the cache, and again in the home.
const WANTED_MIB: u64 = 1500;
/// Eight for each of a thousand sandboxes.
const WANTED_DESCRIPTORS: u64 = 8192;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Ok,
    /// Offshoot works, but not as well as it could.
    Warn,
    Fail,
}

#[derive(Serialize)]
struct Check {
    name: &'static str,
    status: Status,
    detail: String,
    fix: Option<String>,
}

impl Check {
    fn ok(name: &'static str, detail: impl Into<String>) -> Self {
        Self { name, status: Status::Ok, detail: detail.into(), fix: None }
    }

    fn lacking(
        name: &'static str,
        status: Status,
        detail: impl Into<String>,
        fix: impl Into<String>,
    ) -> Self {
        Self { name, status, detail: detail.into(), fix: Some(fix.into()) }
    }
}

/// `self_test` is the CPU of the guest to test, if one is wanted.
pub fn run(
    config: &Config,
    daemon: &Daemon,
    self_test: Option<Cpu>,
    out: Printer,
) -> Result<ExitCode> {
    let kvm = kvm();
    let emulated = kvm.status != Status::Ok || std::env::var_os(offshoot_image::EMULATED).is_some();
    // The emulated host makes its own links.
    let links = (kvm.status == Status::Ok).then(links);
    let spawns = (kvm.status == Status::Ok).then(host::vm_creation).flatten();
    let mut checks: Vec<_> =
        [host::describe(), kvm].into_iter().chain(spawns).chain(links).collect();
    checks.extend([jail(), second_wall(config), network::namespaces()]);
    checks.extend(network::egress());
    checks.extend(images());
    checks.push(folder("home", &config.home, "OFFSHOOT_HOME"));
    checks.push(folder("cache", &config.cache, "XDG_CACHE_HOME"));
    checks.extend([descriptors(), reach(daemon)]);
    checks.extend(self_test.into_iter().flat_map(|cpu| self_test::run(config, cpu)));

    let accel = if emulated { Accel::Emulated } else { Accel::Kvm };
    out.result(&serde_json::json!({ "accel": accel, "checks": checks }), || {
        lines(checks.iter().map(|Check { name, status, detail, fix }| {
            let status = ["ok", "warn", "FAIL"][*status as usize];
            let fix = fix.as_ref().map_or(String::new(), |fix| format!("\n{:21}fix: {fix}", ""));
            format!("{status:5} {name:14} {detail}{fix}")
        }))
    })?;
    if self_test.is_none() {
        out.say("No guest was booted. To try one, run `offshoot doctor --self-test`.")?;
    }
    Ok(u8::from(checks.iter().any(|check| check.status == Status::Fail)).into())
}

fn kvm() -> Check {
    let Err(error) = offshoot::check_kvm() else {
        return Check::ok("kvm", "guest code runs on KVM");
    };
    let opened = File::options().read(true).write(true).open("/dev/kvm");
    let fix = match opened.map_err(|error| error.kind()) {
        Err(ErrorKind::PermissionDenied) => "sudo usermod -aG kvm $USER, then log in again",
        _ => {
            "for full speed, use a machine with VT-x or AMD-V turned on, or a VM with nested virtualization"
        }
    };
    Check::lacking("kvm", Status::Warn, format!("{error}; the emulated host will be used"), fix)
}

fn images() -> impl Iterator<Item = Check> {
    let lacking = |name, status, needs| {
        Lack::of(needs).map(|lack| Check::lacking(name, status, lack.problem, lack.fix))
    };
    let fetch = lacking("images", Status::Fail, &[Need::Fetch][..]);
    let checks = [
        fetch.or_else(|| Some(Check::ok("images", "container images can be built"))),
        lacking("debian", Status::Warn, &[Need::DebianBase]),
        lacking("recipes", Status::Warn, &[Need::Steps, Need::StepNetwork]),
    ];
    checks.into_iter().flatten()
}

fn jail() -> Check {
    match offshoot::check_jail() {
        Ok(()) => Check::ok("jail", "VMMs can be confined by seccomp"),
        Err(error) => Check::lacking(
            "jail",
            Status::Fail,
            format!("{error}; no sandbox will start"),
            "use a kernel with CONFIG_SECCOMP_FILTER, and let a container call seccomp and capset",
        ),
    }
}

fn second_wall(config: &Config) -> Check {
    let missing = missing_walls(&config.home);
    if missing.is_empty() {
        let detail =
            "VMMs also get empty namespaces, Landlock and a cgroup, and layers are guarded";
        return Check::ok("second wall", detail);
    }
    let (names, fixes) = MissingWall::describe(&missing);
    Check::lacking(
        "second wall",
        Status::Warn,
        format!("besides seccomp, VMMs lack {names}"),
        fixes,
    )
}

#[tokio::main(flavor = "current_thread")]
async fn links() -> Check {
    match offshoot_net::Link::create().await {
        Ok(_) => Check::ok("network", "sandboxes can have links"),
        Err(error) => Check::lacking(
            "network",
            Status::Fail,
            format!("{error}; sandboxes will reach nothing"),
            error.fix(),
        ),
    }
}

fn folder(name: &'static str, dir: &Path, variable: &str) -> Check {
    let (shown, existing) =
        (dir.display(), dir.ancestors().find(|dir| dir.exists()).unwrap_or(dir));
    let elsewhere = format!("set {variable} to another folder");
    let free =
        statvfs(existing).map_or(0, |space| space.f_bavail.saturating_mul(space.f_frsize) >> 20);
    if !existing.is_dir() || access(existing, Access::WRITE_OK).is_err() {
        Check::lacking(name, Status::Fail, format!("{shown} cannot be written"), elsewhere)
    } else if free < WANTED_MIB {
        Check::lacking(
            name,
            Status::Warn,
            format!("{shown} has only {free} MiB free"),
            format!("free some space, or {elsewhere}"),
        )
    } else {
        Check::ok(name, format!("{shown}, {} GiB free", free >> 10))
    }
}

fn descriptors() -> Check {
    match getrlimit(Resource::Nofile).maximum {
        Some(most @ ..WANTED_DESCRIPTORS) => Check::lacking(
            "open files",
            Status::Warn,
            format!("the hard limit of {most} is enough for about {} sandboxes", most / 8),
            format!("sudo prlimit --pid $$ --nofile=:{WANTED_DESCRIPTORS}"),
        ),
        _ => Check::ok("open files", "the hard limit is enough for 1000 sandboxes"),
    }
}

fn reach(daemon: &Daemon) -> Check {
    let url = &daemon.url;
    match daemon.probe().version() {
        Ok(found) => Check::ok("daemon", format!("version {} at {url}", found.version)),
        Err(ClientError::NoDaemon { .. }) => Check::ok("daemon", format!("none at {url}")),
        Err(error @ ClientError::Refused { status: 401, .. }) => Check::lacking(
            "daemon",
            Status::Fail,
            format!("{url}: {error}"),
            "set OFFSHOOT_TOKEN to its token",
        ),
        Err(error) => Check::lacking(
            "daemon",
            Status::Warn,
            error.to_string(),
            "wait if it is starting, or check OFFSHOOT_URL",
        ),
    }
}
