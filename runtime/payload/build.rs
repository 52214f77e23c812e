//! Builds the static programs with a cargo of their own, since stable cargo cannot depend on a
//! binary, and since they need other flags than the program that embeds them.

use std::env;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

const TARGET: &str = "x86_64-unknown-linux-gnu";
const PROGRAMS: [(&str, &str); 3] = [
    ("offshoot-agent", "offshoot-agent"),
    ("offshoot-vmm", "offshoot-spawner"),
    ("offshoot-emulate-init", "offshoot-emulate-init"),
];
const SOURCES: [&str; 6] = [
    "Cargo.lock",
    "Cargo.toml",
    "guest-agent",
    "runtime/emulate-init",
    "runtime/store",
    "runtime/vmm",
];
/// What the outer build sets for itself. Clippy, for one, comes as a wrapper.
const OUTER_SETTINGS: [&str; 4] =
    ["RUSTC_WORKSPACE_WRAPPER", "RUSTFLAGS", "CARGO_BUILD_TARGET", "CARGO_BUILD_BUILD_DIR"];

fn main() {
    let variable = |name| env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"));
    assert_eq!(variable("TARGET"), TARGET, "Offshoot runs only on x86-64 Linux with glibc");
    let workspace = Path::new(&variable("CARGO_MANIFEST_DIR")).join("../..");
    let out = PathBuf::from(variable("OUT_DIR"));
    // One folder beside `debug` and `release` serves every profile.
    let target_dir = out.ancestors().nth(4).unwrap_or(&out).join("offshoot-payload");

    let profile = if variable("OPT_LEVEL") == "0" { "payload-quick" } else { "payload" };
    let mut cargo = Command::new(variable("CARGO"));
    cargo.args(["build", "--locked", "--profile", profile, "--target", TARGET]);
    cargo.arg("--target-dir").arg(&target_dir).current_dir(&workspace);
    cargo.env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+crt-static");
    for (package, program) in PROGRAMS {
        cargo.args(["--package", package, "--bin", program]);
    }
    for name in OUTER_SETTINGS {
        cargo.env_remove(name);
    }
    assert!(
        cargo.status().expect("cannot run cargo").success(),
        "cannot build the static programs"
    );

    for (_, program) in PROGRAMS {
        let built = target_dir.join(TARGET).join(profile).join(program);
        fs::copy(built, out.join(program)).expect("cannot copy a static program");
    }
    for source in SOURCES {
        println!("cargo::rerun-if-changed={}", workspace.join(source).display());
    }
}
