//! The chaos test. `offshoot` must have been built beside the loadtest, as `scripts/test` does.

use std::process::{Command, Stdio};

fn chaos(operations: &str) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_offshoot-loadtest"));
    let output =
        command.args(["chaos", "--operations", operations]).stdin(Stdio::null()).output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    let has_each_fault = ["VMMs killed", "Actors crashed", "Daemons killed"]
        .iter()
        .all(|fault| stdout.contains(fault));
    assert!(output.status.success() && has_each_fault, "{stdout}{stderr}");
}

#[test]
fn a_short_run_loses_and_leaks_nothing() {
    chaos("48");
}

#[test]
#[ignore = "long"]
fn a_thousand_operations_lose_and_leak_nothing() {
    chaos("1000");
}
