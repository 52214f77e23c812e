//! Crashes stay in their sandbox, and nothing is left behind.

use std::fs;
use std::time::Duration;

use offshoot::{Command, Error, SandboxStatus};
use offshoot_api::client::Client;
use offshoot_api::types::SpawnRequest;
use rustix::process::Signal;
use serde_json::json;

use crate::faults::{Trap, await_request};
use crate::requests::*;
use crate::rig::*;
use crate::support::*;
use crate::world::{FETCH, PUBLIC, Server};

#[tokio::test]
async fn a_sandbox_that_dies_fails_its_calls_and_harms_no_other() {
    let guests = python().spawn_many(4).await;
    let [killed, panicked, powered_off, bystander] = &guests[..] else { unreachable!() };
    let cut_off = async |guest: &Guest, script: &str| {
        let error =
            guest.exec(Command::shell(format!("{script}; sleep 300")).timeout(PATIENCE)).await;
        let Err(Error::SandboxFailed { reason, .. }) = error else { panic!("{error:?}") };
        assert_eq!(
            (guest.info().status, guest.info().error),
            (SandboxStatus::Failed, Some(reason.clone()))
        );
        reason
    };
    let kill = async {
        killed.await_file("/tmp/busy").await;
        signal(killed.info().pid.unwrap(), Signal::KILL);
    };

    assert!(tokio::join!(cut_off(killed, "touch /tmp/busy"), kill).0.contains("VMM process ended"));
    assert!(cut_off(panicked, "echo c > /proc/sysrq-trigger").await.contains("crashed"));
    assert!(cut_off(powered_off, "echo o > /proc/sysrq-trigger").await.contains("powered off"));

    assert!(String::from_utf8_lossy(&panicked.logs().await.unwrap()).contains("Kernel panic"));
    assert!(matches!(killed.branch(new_tag()).await, Err(Error::SandboxFailed { .. })));
    assert_eq!(bystander.fork_one().await.py("1 + 1").await, "2");
    killed.kill().await.unwrap();
    assert!(matches!(RIG.runtime.sandbox(killed.id()).await, Err(Error::SandboxNotFound(_))));
}

#[test]
fn a_killed_spawner_is_replaced_and_a_stop_after_a_killed_daemon_leaves_no_process_or_file() {
    let home = home();
    let daemon = Daemon::start(home.path());
    let files = daemon.stored_files();
    let first = daemon.spawn_one("python");
    let vmm = daemon.client.sandbox(&first).unwrap().pid.unwrap();
    let spawner = descendants_called(daemon.process.id(), "offshoot-spawn")[0];
    signal(spawner, Signal::KILL);
    eventually("the spawner has ended", || !is_alive(spawner));
    let child = daemon.client.fork(&first, &SpawnRequest::new(None, 1)).unwrap().remove(0);
    assert_eq!(daemon.py(&child.id, "1 + 1"), "2");
    let processes = [descendants(daemon.process.id()), vec![vmm]].concat();

    daemon.end(Signal::KILL);
    assert!(
        outcome(in_home(program(), home.path()).arg("stop")).2.contains("Ended the 2 sandboxes")
    );
    eventually("its processes have ended", || !processes.iter().any(|pid| is_alive(*pid)));
    assert_eq!(Daemon::start(home.path()).stored_files(), files);
}

/// All that a daemon holds. The descriptors of its HTTP connections come and go, so the client here
/// keeps none open.
fn holdings(daemon: &Daemon) -> (usize, usize, usize, Vec<String>) {
    let processes = [descendants(daemon.process.id()), vec![daemon.process.id()]].concat();
    let count = |pid: &u32| fs::read_dir(format!("/proc/{pid}/fd")).map_or(0, Iterator::count);
    let maps =
        processes.iter().filter_map(|pid| fs::read_to_string(format!("/proc/{pid}/maps")).ok());
    let mapped_files = maps.collect::<String>().lines().filter(|line| line.contains('/')).count();
    (processes.len(), processes.iter().map(count).sum(), mapped_files, daemon.stored_files())
}

/// Its descriptors of TAPs, and the network namespaces that its sockets keep alive.
fn links(daemon: &Daemon) -> (usize, usize) {
    let count = "import fcntl, os, sys, ctypes
taps, spaces = 0, set()
for pid in sys.argv[1:]:
    try:
        process = os.pidfd_open(int(pid))
        for fd in os.listdir(f'/proc/{pid}/fd'):
            taps += 'iff:' in open(f'/proc/{pid}/fdinfo/{fd}').read()
            if os.readlink(f'/proc/{pid}/fd/{fd}').startswith('socket:'):
                spaces.add(os.fstat(fcntl.ioctl(ctypes.CDLL(None).syscall(438, process, int(fd), 0), 0x894C)).st_ino)
    except (OSError, ValueError):
        taps += 1000
print(taps, len(spaces))";
    let pids = descendants(daemon.process.id())
        .into_iter()
        .chain([daemon.process.id()])
        .map(|pid| pid.to_string());
    let counts =
        stdout_of(std::process::Command::new("/usr/bin/python3").args(["-Sc", count]).args(pids));
    let (taps, spaces) = counts.trim().split_once(' ').unwrap();
    (taps.parse().unwrap(), spaces.parse().unwrap())
}

/// The pool's four, and the daemon's own namespace.
/// A link keeps a descriptor of its TAP for handshakes, beside the one for a VMM.
const IDLE_LINKS: (usize, usize) = (4 * 2, 5);

/// Runs `work`, and then expects the daemon to be as it was. The client that `work` is given closes its
/// connections at the end, which the daemon's own would not.
fn leaves_nothing(work: impl FnOnce(&Daemon, &Client)) {
    let home = home();
    let mut launcher = in_home("sh", home.path());
    launcher.args(["-c", r#"ulimit -Sn 1024 && exec "$@""#, "sh", program()]);
    // What the pool holds follows the last starts. The chaos test accounts for that.
    let daemon = Daemon::start_by(home.path(), launcher, &["--pool-size=0"]);
    // The first spawn starts the spawner and opens the snapshot, which both stay. The count of open
    // sockets is settled once the daemon has seen the CLI's connections close.
    stdout_of(&mut daemon.cli(&["spawn", "--tag", "python"]));
    stdout_of(&mut daemon.cli(&["kill", "--all"]));
    let tcp = || fs::read_to_string("/proc/net/tcp").unwrap();
    let port = format!(
        ":{:04X} ",
        daemon.client.url().rsplit(':').next().unwrap().parse::<u16>().unwrap()
    );
    let is_open = |line: &&str| {
        line.get(14..20) == Some(&port) && line.split_whitespace().nth(9) != Some("0")
    };
    eventually("only the listener is left", || tcp().lines().filter(is_open).count() == 1);
    eventually("the pool is full", || links(&daemon) == IDLE_LINKS);
    let baseline = holdings(&daemon);

    work(&daemon, &Client::new(daemon.client.url(), Some(daemon.token.clone())));

    eventually("the daemon holds what it held before", || {
        let now = holdings(&daemon);
        (now.0, now.2, &now.3) == (baseline.0, baseline.2, &baseline.3) && now.1 <= baseline.1
    });
    eventually("only the pool's links are left", || links(&daemon) == IDLE_LINKS);
    assert_eq!(
        (daemon.client.sandboxes().unwrap().len(), daemon.tags()),
        (0, vec!["python".into()])
    );
}

#[test]
fn a_kill_in_each_step_of_a_branch_gives_that_steps_result_and_leaves_nothing_behind() {
    leaves_nothing(|daemon, client| {
        kill_while_pausing(daemon);
        kill_while_writing(daemon);
        kill_while_idle(daemon);

        // A client that hangs up in the middle of a spawn.
        let impatient = Client::with_timeout(
            client.url(),
            Some(daemon.token.clone()),
            Some(Duration::from_millis(150)),
        );
        assert!(impatient.spawn(&SpawnRequest::new(Some("python"), 1000)).is_err());
    });
}

fn spawn_from(daemon: &Daemon, tag: &str) -> String {
    ids(&daemon.send("POST /v1/sandboxes", json!({ "snapshot_tag": tag })).gives(201)).remove(0)
}

/// A sandbox that has written a file, and an exec that is still running in it.
fn busy_sandbox(daemon: &Daemon) -> (String, Pending) {
    let id = spawn_from(daemon, "python");
    let exec =
        daemon.post(&id, "exec", script("echo x > /root/x; sync; : > /tmp/busy; sleep 3600"));
    daemon.run(&id, "until test -e /tmp/busy; do sleep 0.1; done");
    (id, exec)
}

/// A fork that waits behind the one BRANCH in flight.
fn queued_fork(daemon: &Daemon, id: &str) -> Pending {
    let fork = daemon.post(id, "fork", json!({ "n": 2 }));
    eventually("both are in flight", || {
        text(&daemon.get("/metrics").gives(200)).contains("forkd_branches_in_flight 2")
    });
    fork
}

/// The snapshot has the file of [`busy_sandbox`], and its child outlives it.
fn use_and_delete(daemon: &Daemon, tag: &str) {
    let child = spawn_from(daemon, tag);
    daemon.delete(&format!("/v1/snapshots/{tag}")).gives(204);
    assert_eq!(daemon.run(&child, "cat /root/x"), "x");
    daemon.kill(&child);
}

/// Nothing has been captured, so all who wait are told that the sandbox is gone.
fn kill_while_pausing(daemon: &Daemon) {
    let (id, exec) = busy_sandbox(daemon);
    let vmm = daemon.vmm(&id);
    signal(vmm, Signal::STOP);
    let branch = daemon.post(&id, "branch", json!({ "tag": "pausing" }));
    await_request(vmm);
    let fork = queued_fork(daemon, &id);

    daemon.kill(&id);

    assert!(!is_alive(vmm));
    for call in [exec, branch, fork] {
        call.fails(404, "sandbox_not_found");
    }
    daemon.get("/v1/snapshots/pausing").fails(404, "snapshot_not_found");
}

/// The twin does not need its source, so the BRANCH that it writes is finished.
fn kill_while_writing(daemon: &Daemon) {
    let (id, exec) = busy_sandbox(daemon);
    let vmm = daemon.vmm(&id);
    let trap = Trap::hold_twins(vmm);
    let status = || daemon.get("/v1/snapshots/writing").gives(200)["status"].clone();
    daemon
        .post(&id, "branch", json!({ "tag": "writing", "mode": "live", "wait": false }))
        .gives(202);
    trap.await_catch();
    let fork = queued_fork(daemon, &id);

    daemon.kill(&id);

    assert!(!is_alive(vmm));
    for call in [exec, fork] {
        call.fails(404, "sandbox_not_found");
    }
    assert_eq!(status(), "writing");
    drop(trap);
    eventually("it is written", || status() != "writing");
    use_and_delete(daemon, "writing");
}

/// Its snapshots and its children stay.
fn kill_while_idle(daemon: &Daemon) {
    let (id, exec) = busy_sandbox(daemon);
    daemon.post(&id, "branch", json!({ "tag": "idle" })).gives(201);
    let (child, vmm) = (daemon.fork_one(&id), daemon.vmm(&id));

    daemon.kill(&id);

    assert!(!is_alive(vmm));
    exec.fails(404, "sandbox_not_found");
    assert_eq!(daemon.run(&child, "cat /root/x"), "x");
    daemon.kill(&child);
    use_and_delete(daemon, "idle");
}

#[test]
#[ignore = "long"]
fn a_thousand_cycles_and_more_children_than_a_soft_limit_of_1024_allows_leave_nothing_behind() {
    leaves_nothing(|_, client| {
        for count in [300].into_iter().chain([10; 70]) {
            for sandbox in client.spawn(&SpawnRequest::new(Some("python"), count)).unwrap() {
                client.kill(&sandbox.id).unwrap();
            }
        }
    });
}

#[test]
fn a_child_that_uses_the_network_leaves_no_link_namespace_or_descriptor() {
    fetches_leave_nothing(1, 1);
}

#[test]
#[ignore = "long"]
fn five_hundred_cycles_that_use_the_network_leave_no_link_namespace_or_descriptor() {
    fetches_leave_nothing(50, 10);
}

fn fetches_leave_nothing(rounds: usize, children: usize) {
    let server = Server::far();
    leaves_nothing(|_, client| {
        let fetch = format!("{FETCH}fetch('{PUBLIC}', {})", server.port);
        for _ in 0..rounds {
            for sandbox in client.spawn(&SpawnRequest::new(Some("python"), children)).unwrap() {
                assert_eq!(
                    client.eval(&sandbox.id, &fetch, PATIENCE.as_secs()).unwrap().result.unwrap(),
                    "'HELLO'"
                );
                client.kill(&sandbox.id).unwrap();
            }
        }
    });
}
