//! The chaos test. `offshoot` must have been built beside the loadtest, as `scripts/test` does.

use std::collections::BTreeSet;
use std::process::{Command, Stdio};

use serde_json::Value;

const FAULTS: [&str; 5] =
    ["Actors crashed", "Daemons killed", "Daemons terminated", "Daemons stopped", "Disks filled"];
/// What a run of some hundred operations is sure to have too.
const COVERED: [&str; 9] = [
    "VMMs killed",
    "Writes acknowledged",
    "Suspends acknowledged",
    "Rollbacks acknowledged",
    "Snapshots acknowledged",
    "Forks acknowledged",
    "Workspace suspends acknowledged",
    "E2B pauses acknowledged",
    "Refused with 500 storage_error",
];

/// Fails unless the run passes, and counts at least one of each of `expected`.
fn chaos(rig: &str, operations: &str, expected: &[&str]) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_offshoot-loadtest"));
    command.args(["chaos", "--json", "--rig", rig, "--operations", operations]);

    let output = command.stdin(Stdio::null()).output().unwrap();

    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let figures = report["rigs"][0]["figures"].as_array().unwrap().iter();
    let counted = figures.filter(|figure| figure["series"][0]["median"].as_f64() > Some(0.0));
    let counted: BTreeSet<_> = counted.filter_map(|figure| figure["name"].as_str()).collect();
    assert!(expected.iter().all(|name| counted.contains(name)), "it had only {counted:?}");
}

#[test]
fn a_short_run_on_the_tiny_guest_loses_and_leaks_nothing() {
    chaos("native", "1000", &[&FAULTS[..], &COVERED].concat());
}

#[test]
fn a_short_run_on_linux_loses_and_leaks_nothing() {
    chaos("linux", "64", &FAULTS);
}

#[test]
#[ignore = "long"]
fn ten_thousand_operations_on_the_tiny_guest_lose_and_leak_nothing() {
    chaos("native", "10000", &[&FAULTS[..], &COVERED].concat());
}

#[test]
#[ignore = "long"]
fn a_thousand_operations_on_linux_lose_and_leak_nothing() {
    chaos("linux", "1000", &[&FAULTS[..], &COVERED].concat());
}

#[test]
#[ignore = "long"]
fn two_thousand_operations_on_a_cluster_lose_nothing_and_run_nothing_twice() {
    let mut command = Command::new(env!("CARGO_BIN_EXE_offshoot-loadtest"));

    let output =
        command.args(["cluster-chaos", "--emulated"]).stdin(Stdio::null()).output().unwrap();

    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let table = String::from_utf8_lossy(&output.stdout);
    for covered in ["Sandboxes moved", "Gateways killed", "Disks lost", "Nodes cut"] {
        assert!(table.contains(covered), "{table}");
    }
}
