//! Compiles the Node interpreter's addon, a shared library that the agent carries.

use std::env;
use std::path::Path;
use std::process::Command;

const SOURCE: &str = "src/agent/interpreter/node/openssl.rs";

fn main() {
    let variable = |name| env::var_os(name).expect("cargo sets it");
    println!("cargo::rerun-if-changed={SOURCE}");
    // Under `cargo clippy`, the wrapper lints it.
    let wrapper = env::var_os("RUSTC_WORKSPACE_WRAPPER").filter(|wrapper| !wrapper.is_empty());
    let mut words = wrapper.into_iter().chain([variable("RUSTC")]);
    let mut rustc = Command::new(words.next().expect("there is a compiler"));
    rustc.args(words).args([SOURCE, "--edition=2024", "--crate-type=cdylib", "-Copt-level=s"]);
    // Without a C library of its own, it loads on glibc and musl alike.
    rustc.args(["-Cpanic=abort", "-Cstrip=symbols", "-Clink-arg=-nostdlib", "-o"]);
    rustc.arg(Path::new(&variable("OUT_DIR")).join("openssl.node"));
    assert!(rustc.status().expect("cannot run rustc").success(), "cannot compile {SOURCE}");
}
