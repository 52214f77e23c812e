//! Getting Debian's packages with mmdebstrap, which knows the mirror and checks the signatures.

use std::env;
use std::fs::File;
use std::path::Path;
use std::process::Command;

use rustix::process::geteuid;
use rustix::thread::{CapabilitySet, capabilities};

use crate::ImageError;
use crate::jail::ids;
use crate::tools::run;

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";
const INSTALL: &str =
    "apt-get update && apt-get install -y mmdebstrap debian-archive-keyring uidmap gpg";

/// Something that building an image needs and this host does not have.
#[derive(Debug, Clone)]
pub struct Lack {
    pub problem: String,
    /// One shell command.
    pub fix: String,
}

/// All that stands in the way of building a root.
pub fn lacks() -> Vec<Lack> {
    missing_tool().into_iter().chain(ids::lack()).collect()
}

pub(crate) fn on_path(name: &str) -> bool {
    env::split_paths(&env::var_os("PATH").unwrap_or_default()).any(|dir| dir.join(name).is_file())
}

fn missing_tool() -> Option<Lack> {
    let root = geteuid().is_root();
    let needed = [
        ("mmdebstrap", on_path("mmdebstrap")),
        ("Debian's archive keyring", Path::new(KEYRING).exists()),
        ("newuidmap", root || on_path("newuidmap")),
    ];
    let (name, _) = needed.into_iter().find(|(_, found)| !found)?;
    let fix = if root { INSTALL.into() } else { INSTALL.replace("apt-get", "sudo apt-get") };
    Some(Lack { problem: format!("{name} is not installed"), fix })
}

fn mmdebstrap<S: AsRef<str>>(options: &[&str], suite: &str, packages: &[S]) -> Command {
    let mut command = Command::new("mmdebstrap");
    command.arg("--architectures=amd64").args(options);
    command.args(packages.iter().map(|package| format!("--include={}", package.as_ref())));
    command.arg(suite);
    command
}

/// Unpacks packages and their dependencies into `dir`. None of their scripts runs.
pub(crate) fn extract(suite: &str, packages: &[&str], dir: &Path) -> Result<(), ImageError> {
    missing_tool().map_or(Ok(()), |lack| Err(ImageError::Lacks(lack)))?;
    // The check that is skipped warns of scripts that would write to the host.
    let options =
        ["--mode=chrootless", "--variant=extract", "--skip=check/chrootless", "--format=directory"];
    run("mmdebstrap", mmdebstrap(&options, suite, packages).arg(dir))
}

/// Installs a minimal system and `packages`, in namespaces, and writes it as a tar.
pub(crate) fn install(suite: &str, packages: &[String], tar: File) -> Result<(), ImageError> {
    lacks().into_iter().next().map_or(Ok(()), |lack| Err(ImageError::Lacks(lack)))?;
    // Root in a container may make no namespace, and has that container around it instead.
    let may_unshare =
        capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::SYS_ADMIN));
    let options = [
        if geteuid().is_root() && !may_unshare { "--mode=root" } else { "--mode=unshare" },
        "--variant=minbase",
        "--format=tar",
        "--skip=output/dev",
        // mmdebstrap copies these two from the host.
        r#"--customize-hook=rm -f "$1/etc/resolv.conf" "$1/etc/hostname""#,
    ];
    run("mmdebstrap", mmdebstrap(&options, suite, packages).arg("-").stdout(tar))
}
