//! That the benchmark runs. It checks each answer itself, and no test looks at its times.

use std::fs;
use std::process::{Command, Stdio};

use serde_json::Value;

/// At the smallest sizes, and with an SVG.
fn figures(rig: &str) -> Vec<Value> {
    let dir = tempfile::tempdir().unwrap();
    let small = "--json -n 2 --repeats 1 --cycles 4 --dirty-mib 2 --transfer-mib 1 \
        --written-mib 4 --steps 3 --diff-files 1 --rest-secs 1 --svg chart.svg";
    let mut command = Command::new(env!("CARGO_BIN_EXE_offshoot-loadtest"));
    command.args(["--rig", rig]).args(small.split(' ')).current_dir(dir.path());

    let output = command.stdin(Stdio::null()).output().unwrap();

    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert!(fs::read_to_string(dir.path().join("chart.svg")).unwrap().ends_with("</svg>\n"));
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    report["rigs"][0]["figures"].as_array().unwrap().clone()
}

#[test]
#[ignore = "long"]
fn the_native_rig_compares_each_figure() {
    let figures = figures("native");

    let ratios: Vec<_> = figures.iter().map(|figure| &figure["ratios"][0]).collect();
    assert_eq!(ratios.iter().filter(|ratio| ratio["value"].is_number()).count(), 13);
    assert_eq!(ratios.iter().filter(|ratio| ratio["at_most"].is_number()).count(), 9);
    assert_eq!(figures.iter().filter(|figure| figure["at_most"].is_number()).count(), 3);
}

#[test]
#[ignore = "long"]
fn the_linux_rig_takes_each_figure() {
    assert_eq!(figures("linux").len(), 33);
}
