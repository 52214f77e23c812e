//! Sandboxes that outlast their daemon.

use std::fs;

use offshoot_api::types::{BranchRequest, SpawnRequest};
use rustix::process::Signal;

use crate::rig::*;
use crate::support::*;
use crate::world::{FETCH, PRIVATE, PUBLIC, Server};

#[test]
fn counting_sandboxes_survive_a_killed_daemon_and_go_on_counting() {
    count_through_a_killed_daemon(6);
}

#[test]
#[ignore = "long"]
fn fifty_counting_sandboxes_survive_a_killed_daemon_and_go_on_counting() {
    count_through_a_killed_daemon(50);
}

fn count_through_a_killed_daemon(sandboxes: usize) {
    let home = tiny_home();
    let daemon = Daemon::start(home.path());
    let source = daemon.spawn_one("tiny");
    daemon.sh(&source, "busybox mkfifo idle; (n=0; while :; do n=$((n + 1)); echo $n >> /dev/shm/count; read -t 3 <> idle || :; done) >/dev/null 2>&1 &");
    daemon.client.fork(&source, &SpawnRequest::new(None, sandboxes - 1)).unwrap();
    let list = |daemon: &Daemon| {
        daemon
            .client
            .sandboxes()
            .unwrap()
            .into_iter()
            .map(|s| (s.id, s.pid, s.status))
            .collect::<Vec<_>>()
    };
    let count = |daemon: &Daemon, id: &str| {
        let text = std::io::read_to_string(daemon.client.read_file(id, "/dev/shm/count").unwrap())
            .unwrap();
        assert!(text.lines().zip(1..).all(|(line, n)| line == n.to_string()), "{text}");
        text.lines().count()
    };
    let before = list(&daemon);
    let counts: Vec<_> = before.iter().map(|(id, ..)| count(&daemon, id)).collect();
    daemon.end(Signal::KILL);

    let daemon = Daemon::start(home.path());
    assert_eq!((list(&daemon), before.len()), (before.clone(), sandboxes));
    for ((id, ..), counted) in before.iter().zip(counts) {
        eventually("it has counted on", || count(&daemon, id) > counted);
    }
    drop(daemon);
    assert!(!before.iter().any(|(_, pid, _)| is_alive(pid.unwrap())));
}

#[test]
fn after_a_sigterm_the_next_daemon_has_the_policy_the_mounts_the_deadline_and_the_workspace() {
    let (home, dir, server) = (home(), allowed_dir(), Server::far());
    let daemon = Daemon::allowing(home.path(), dir.path());
    let (files, mount) = (daemon.stored_files(), format!("{}:/shared", dir.path().display()));
    let id = &daemon.ok(&[
        "workspace",
        "create",
        "dev",
        "--snapshot",
        "python",
        "--allow",
        PRIVATE,
        "-v",
        &mount,
        "--label",
        "a=b",
    ]);
    let reach = format!("fetch('{PRIVATE}', {0}), fetch('{PUBLIC}', {0})", server.port);
    assert_eq!(
        daemon.py(
            id,
            &format!("{FETCH}log = open('/shared/log', 'wb', 0); log.write(b'a'); {reach}")
        ),
        "('HELLO', None)"
    );
    daemon.sh(id, "echo one > /root/file; sync");
    let [doomed, phoenix] =
        ["never", "on-failure"].map(|policy| daemon.ok(&["fork", id, "--restart", policy]));
    let pids = [&doomed, &phoenix].map(|id| daemon.client.sandbox(id).unwrap().pid.unwrap());
    daemon.sh(id, "echo two >> /root/file; sync");
    let brief = daemon.ok(&["spawn", "--tag", "python", "--ttl-secs", "5"]);
    daemon.client.branch(id, &BranchRequest::new(Some("pending"), false)).unwrap();
    assert!(daemon.end(Signal::TERM).success());
    pids.iter().for_each(|pid| signal(*pid, Signal::KILL));
    eventually("they have ended", || !pids.iter().any(|pid| is_alive(*pid)));

    let daemon = Daemon::allowing(home.path(), dir.path());
    assert_eq!(daemon.py(id, &format!("log.write(b'b'); {reach}")), "('HELLO', None)");
    assert_eq!(fs::read_to_string(dir.path().join("log")).unwrap(), "ab");
    assert_eq!(daemon.client.sandbox(id).unwrap().labels["a"], "b");
    assert_eq!(daemon.client.workspaces().unwrap()[0].live_sandbox_id.as_ref(), Some(id));
    assert!(daemon.tags().contains(&"ws-dev-state".into()));
    assert!(daemon.client.sandbox(&doomed).unwrap().error.unwrap().contains("while no daemon ran"));
    eventually("it is back", || daemon.client.sandbox(&phoenix).unwrap().restarts == 1);
    let uncached = "echo 3 > /proc/sys/vm/drop_caches; echo $(cat /root/file)";
    assert_eq!(daemon.sh(&phoenix, uncached), "one");
    assert_eq!(daemon.client.logs(&doomed).unwrap(), b"");
    assert_eq!(daemon.sh(&daemon.spawn_one("pending"), uncached), "one two");
    daemon.sh(id, "echo three >> /root/file; sync");
    assert_eq!(daemon.sh(&daemon.ok(&["fork", id]), uncached), "one two three");
    eventually("its time has run out", || daemon.client.sandbox(&brief).is_err());

    daemon.end(Signal::KILL);
    let daemon = Daemon::start(home.path());
    assert!(daemon.client.sandbox(id).unwrap().mounts.is_empty());
    assert_eq!(daemon.sh(id, "ls /shared; echo alive"), "alive");
    for args in [&["workspace", "delete", "dev"][..], &["kill", "--all"], &["rmi", "pending"]] {
        daemon.ok(args);
    }
    assert_eq!(daemon.stored_files(), files);
}

#[test]
fn a_pause_that_the_killed_daemon_never_heard_of_loses_no_write() {
    let home = home();
    let daemon = Daemon::start(home.path());
    let id = &daemon.spawn_one("python");
    daemon.sh(id, "echo one > /root/file; sync");
    let (vmm, client) = (daemon.client.sandbox(id).unwrap().pid.unwrap(), daemon.client.clone());
    signal(vmm, Signal::STOP);
    std::thread::scope(|scope| {
        scope.spawn(|| client.branch(id, &BranchRequest::new(Some("cut"), true)).unwrap_err());
        let entry = home.path().join(format!("running/{id}.json"));
        eventually("the pause is asked for", || {
            fs::read_to_string(&entry).unwrap().contains(r#""next_disk":""#)
        });
        // The actor answers this only after it has passed that request on.
        client.logs(id).unwrap();
        daemon.end(Signal::KILL);
    });
    signal(vmm, Signal::CONT);

    let daemon = Daemon::start(home.path());
    daemon.sh(id, "echo two >> /root/file; sync");
    assert_eq!(
        daemon.sh(&daemon.ok(&["fork", id]), "echo 3 > /proc/sys/vm/drop_caches; cat /root/file"),
        "one\ntwo"
    );
    assert_eq!(daemon.tags(), ["python"]);
}
