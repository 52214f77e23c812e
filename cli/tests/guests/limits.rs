//! A greedy guest or client harms only itself.

use std::fs;

use offshoot::{Command, Error, SpawnOptions};

use crate::rig::*;
use crate::support::*;

async fn failure(guest: &Guest, script: &str) -> String {
    match guest.exec(Command::shell(format!("{script}; sleep 300")).timeout(PATIENCE)).await {
        Err(Error::SandboxFailed { reason, .. }) => reason,
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn a_memory_or_disk_hog_fails_at_its_limit_and_its_sibling_goes_on() {
    let limited = SpawnOptions::default().memory_limit_mib(40).disk_limit_mib(4);
    let [memory, disk, modest] =
        <[_; 3]>::try_from(python().spawn_with(3, limited).await.unwrap()).unwrap().map(Guest);
    assert_eq!(
        failure(&memory, "yes > /dev/shm/hog").await,
        "the guest passed its memory limit of 40 MiB"
    );
    assert_eq!(
        failure(&disk, "yes | head -c 8M > /root/hog; sync").await,
        "the guest passed its disk limit of 4 MiB"
    );
    assert_eq!(modest.sh("yes | head -c 1M > /root/file; sync; echo fine").await, "fine\n");
    let starved = python().spawn_with(1, SpawnOptions::default().cpu_limit_percent(0)).await;
    assert!(starved.unwrap_err().to_string().contains("cpu_limit_percent must be more than zero"));
}

/// It bounds the CPU time from above, which no load on this machine can break.
#[tokio::test]
async fn a_busy_guest_gets_no_more_than_its_share_of_a_cpu() {
    // It is born busy, since on a tenth of an emulated CPU a command can take too long to start.
    let source = python().spawn_one().await;
    source.sh("(while :; do :; done) >/dev/null 2>&1 &").await;
    let busy = source.branch_new().await;
    drop(source);
    let guest = busy.spawn_as(SpawnOptions::default().cpu_limit_percent(10)).await;
    let stat = format!("/proc/{}/stat", guest.info().pid.unwrap());
    let used = || {
        fs::read_to_string(&stat)
            .unwrap()
            .split(' ')
            .skip(13)
            .take(2)
            .map(|ticks| ticks.parse::<f64>().unwrap() / 100.0)
            .sum::<f64>()
    };
    let (before, began) = (used(), std::time::Instant::now());
    eventually("it has had a second", || used() > before + 1.0);
    assert!((used() - before) / began.elapsed().as_secs_f64() < 0.25);
}

#[test]
#[ignore = "long"]
fn a_fork_bomb_or_a_hog_without_limits_harms_only_its_own_sandbox() {
    let home = tiny_home();
    let daemon = Daemon::start(home.path());
    let [bomb, hog, bystander] = &daemon.spawn("tiny", 3)[..] else { unreachable!() };
    daemon.sh(bomb, "(bomb() { bomb | bomb & }; bomb) >/dev/null 2>&1 &");
    let grow = "piece=$(busybox yes | busybox head -c 1000000); n=0; while :; do n=$((n + 1)); eval \"v$n=\\$piece\"; done";
    // The bomb takes much of an emulated host's CPU. The limit is only so that a hang ends.
    let status = outcome(&mut daemon.cli(&["exec", hog, "--timeout-secs=900", "sh", "-c", grow])).0;
    assert_eq!(status, 137);
    for id in [hog, &daemon.ok(&["fork", bystander])] {
        assert_eq!(daemon.sh(id, "echo fine"), "fine");
    }
    let pid = daemon.client.sandbox(bomb).unwrap().pid;
    daemon.ok(&["kill", bomb]);
    assert!(!pid.is_some_and(is_alive));
}

#[test]
fn past_a_cap_a_request_is_refused_whole_and_at_once() {
    let home = tiny_home();
    let daemon = &Daemon::start_by(
        home.path(),
        in_home(program(), home.path()),
        &["--max-sandboxes=3", "--max-requests=2", "--max-branches=1"],
    );
    let [busy, stuck] = &daemon.spawn("tiny", 2)[..] else { unreachable!() };
    daemon.refuses(
        "POST /v1/sandboxes",
        r#"{"snapshot_tag": "tiny", "n": 2}"#,
        503,
        "the most is 3",
    );
    daemon.refuses(
        "POST /v1/sandboxes",
        r#"{"snapshot_tag": "tiny", "restart": "always"}"#,
        400,
        "always",
    );
    assert_eq!(daemon.client.sandboxes().unwrap().len(), 2);

    signal(daemon.client.sandbox(stuck).unwrap().pid.unwrap(), rustix::process::Signal::STOP);
    let post = |id: &str, verb: &str| format!("POST /v1/sandboxes/{id}/{verb}");
    std::thread::scope(|scope| {
        let branch = scope.spawn(|| daemon.ask(&post(stuck, "branch"), "{}").0);
        eventually("it waits", || {
            daemon.ask("GET /metrics", "").1.contains("forkd_branches_in_flight 1")
        });
        daemon.refuses(&post(busy, "fork"), "{}", 503, "too many BRANCHes");
        let (replies, first) = std::sync::mpsc::channel();
        for replies in [replies.clone(), replies] {
            scope.spawn(move || replies.send(daemon.ask(&post(stuck, "ping"), "")));
        }
        assert_eq!(
            first.recv().unwrap(),
            (
                503,
                r#"{"error":"too many requests are in flight: the most is 2","code":"busy"}"#
                    .into()
            )
        );
        daemon.client.kill(stuck).unwrap();
        assert_eq!(branch.join().unwrap(), 404);
    });
    daemon.ok(&["fork", busy, "-n", "2"]);
}
