//! Builds the native rig's guest. It has no operating system, so it cannot be a crate of the workspace.

use std::env;
use std::path::PathBuf;
use std::process::Command;

const FLAGS: &str = "--edition=2024 -O -Dwarnings -Cpanic=abort -Clto -Crelocation-model=static \
    -Cstrip=symbols -Clink-arg=-nostartfiles -Clink-arg=-nostdlib -Clink-arg=-static \
    -Clink-arg=-Wl,--image-base=0x1000000";

fn main() {
    // Clippy comes as a wrapper.
    let words = ["RUSTC_WORKSPACE_WRAPPER", "RUSTC"].into_iter().filter_map(env::var_os);
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let mut rustc = Command::new(&words[0]);
    rustc.args(&words[1..]).args(FLAGS.split_whitespace());
    rustc.arg("guest/main.rs").arg("-o").arg(out.join("tiny-guest"));
    assert!(rustc.status().expect("cannot run rustc").success(), "cannot build the tiny guest");
    println!("cargo::rerun-if-changed=guest");
}
