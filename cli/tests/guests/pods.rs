//! A daemon under `--kubernetes`. The tests play the gateway's part.

use std::fs;
use std::path::Path;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::requests::*;
use crate::rig::*;
use crate::support::*;

const SPIN: &str = "while :; do :; done";

fn start(home: &Path) -> Daemon {
    Daemon::start_by(home, in_home(program(), home), &["--kubernetes", "--pool-size=0"])
}

fn ticket(daemon: &Daemon) -> Value {
    daemon.get("/v1/node/report").gives(200)["ticket"].clone()
}

fn grant(daemon: &Daemon, ticket: &Value, secs: u64) {
    let grant = json!({ "ticket": ticket, "duration_ms": secs * 1000, "term": 1 });
    daemon.send("PUT /v1/node/lease", grant).gives(200);
}

/// How long its guest has run, in ticks.
fn guest_time(vmm: u32) -> u64 {
    let stat = fs::read_to_string(format!("/proc/{vmm}/stat")).unwrap();
    stat.rsplit_once(") ").unwrap().1.split(' ').nth(40).unwrap().parse().unwrap()
}

#[test]
fn a_sandbox_with_restart_stands_still_past_the_lease_even_without_a_daemon() {
    let home = tiny_home();
    let daemon = start(home.path());
    let restarts = json!({ "snapshot_tag": "tiny", "restart": "on-failure" });
    daemon.send("POST /v1/sandboxes", restarts.clone()).fails(503, "busy");
    let old_ticket = ticket(&daemon);
    grant(&daemon, &old_ticket, 3600);
    let ids = [daemon.spawn_tiny(restarts), daemon.spawn_one("tiny")];
    daemon.note(&ids[0], "kept");
    for id in &ids {
        daemon.post(id, "jobs", json!({ "args": ["sh", "-c", SPIN] })).gives(201);
    }
    let [fenced, other] = [0, 1].map(|at| daemon.vmm(&ids[at]));

    grant(&daemon, &ticket(&daemon), 2);
    daemon.end(Signal::KILL);

    eventually("only the guest without restart runs", || {
        let (before, others) = (guest_time(fenced), guest_time(other));
        eventually("that one has run for a while", || guest_time(other) > others + 100);
        guest_time(fenced) == before
    });
    let daemon = start(home.path());
    grant(&daemon, &old_ticket, 3600);
    daemon.post(&ids[0], "ping", Value::Null).fails(503, "busy");
    daemon.kill(&ids[1]);
    grant(&daemon, &ticket(&daemon), 3600);
    assert_eq!((daemon.notes(&ids[0]), daemon.vmm(&ids[0])), ("kept".into(), fenced));
    daemon.kill(&ids[0]);
}

#[test]
#[ignore = "long"]
fn a_signal_suspends_every_sandbox_and_only_those_that_ran_are_to_be_woken() {
    let home = tiny_home();
    let daemon = start(home.path());
    let [running, asleep] = [0; 2].map(|_| daemon.spawn_one("tiny"));
    daemon.note(&running, "kept");
    daemon.suspend(&asleep);
    let vmm = daemon.vmm(&running);

    assert!(daemon.end(Signal::TERM).success() && !is_alive(vmm));

    let daemon = start(home.path());
    assert_eq!(ids(&daemon.get("/v1/node/moves").gives(200)), [running.as_str()]);
    assert_eq!(
        (daemon.notes(&running), daemon.status(&asleep)),
        ("kept".into(), "suspended".into())
    );
}
