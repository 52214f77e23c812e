//! The parts of the second wall that need a whole daemon.

use std::fs;
use std::os::unix::fs::MetadataExt;

use rustix::process::Signal;
use serde_json::json;

use crate::rig::*;
use crate::support::*;

const FLAGS: [&str; 3] = ["--require-walls", "--max-sandboxes=3", "--pool-size=0"];
/// Runs a program in a new cgroup, as systemd would for a unit that has `Delegate=pids`.
const DELEGATE: &str = r#"cd /sys/fs/cgroup
echo +pids >cgroup.subtree_control; mkdir -p "$0"; echo $$ >"$0/cgroup.procs"
python3 -c 'import os, sys; os.setxattr(sys.argv[1], "user.delegate", b"1")' "$0"; exec "$@""#;

#[test]
fn a_daemon_that_requires_all_walls_names_the_one_that_is_missing() {
    let home = tiny_home();
    let started = Daemon::try_start_by(home.path(), in_home(program(), home.path()), &FLAGS);

    let said = started.err().expect("no cgroup is delegated");
    assert!(said.contains("a cgroup; ") && said.contains("Delegate=pids"), "{said}");
}

#[test]
#[ignore = "long, and it needs the root of the emulated host"]
fn vmms_are_born_in_a_cgroup_that_bounds_their_tasks() {
    let home = tiny_home();
    let start = || {
        let mut launcher = in_home("sh", home.path());
        launcher.args(["-ec", DELEGATE, "offshoot-walls", program()]);
        Daemon::start_by(home.path(), launcher, &FLAGS)
    };
    let first = start();
    let id = first.spawn_one("tiny");
    first.end(Signal::TERM);

    let daemon = start();
    daemon.send(&format!("POST /v1/sandboxes/{id}/fork"), json!({ "n": 2 })).gives(201);

    let name = format!("offshoot-walls/vmms-{}", home.path().metadata().unwrap().ino());
    let vmms = daemon.client.sandboxes().unwrap().into_iter().filter_map(|sandbox| sandbox.pid);
    let cgroups = vmms.map(|vmm| fs::read_to_string(format!("/proc/{vmm}/cgroup")).unwrap());
    assert_eq!(Vec::from_iter(cgroups), vec![format!("0::/{name}\n"); 3]);
    assert_eq!(fs::read_to_string(format!("/sys/fs/cgroup/{name}/pids.max")).unwrap(), "144\n");
}
