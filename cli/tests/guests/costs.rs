//! What a spawn, a BRANCH and a resting child cost, in counts that do not depend on the machine.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use rustix::process::Signal;

use crate::rig::*;
use crate::support::*;

const SPAWNS: usize = 5;
/// Their number follows the timing, the allocator or the working set.
const UNCOUNTED: &str = "trace=!futex,epoll_wait,epoll_pwait,poll,ppoll,sched_yield,madvise,brk";
const UNCOUNTED_IOCTLS: [&str; 3] = ["KVM_RUN", "KVM_IRQ_LINE", "0xae, 0xd5"];

/// The system calls of a daemon and all its processes during `work`, by name.
fn calls_during(daemon: &Daemon, work: impl FnOnce()) -> BTreeMap<String, usize> {
    let log = scratch().join("calls");
    let mut traced = descendants(daemon.process.id());
    traced.push(daemon.process.id());
    let mut strace = Command::new("strace");
    strace.args(["-f", "-s0", "-e", UNCOUNTED, "-o"]).arg(&log);
    strace.args(traced.iter().map(|pid| format!("-p{pid}")));
    let mut strace = strace.stderr(Stdio::piped()).spawn().unwrap();
    let mut said = BufReader::new(strace.stderr.take().unwrap()).lines().map(Result::unwrap);
    for _ in &traced {
        assert!(said.next().unwrap().contains("attached"));
    }
    work();
    signal(strace.id(), Signal::INT);
    said.for_each(drop);
    strace.wait().unwrap();

    let mut counts = BTreeMap::new();
    for line in fs::read_to_string(log).unwrap().lines() {
        let call = line.split_once(' ').unwrap().1.trim_start();
        let name = call.split_once('(').map(|(name, _)| name).filter(|name| !name.contains(' '));
        if let Some(name) = name
            && !UNCOUNTED_IOCTLS.iter().chain(&["KVM_PRE_FAULT"]).any(|it| call.contains(it))
        {
            *counts.entry(name.to_owned()).or_default() += 1;
        }
    }
    counts
}

#[test]
fn a_spawn_makes_few_system_calls_and_none_that_waits_for_the_disk_or_the_host() {
    let home = home();
    let daemon = Daemon::start_by(home.path(), in_home(program(), home.path()), &["--pool-size=0"]);
    // The first opens the snapshot, and starts the spawner.
    daemon.client.kill(&daemon.spawn_one("python")).unwrap();

    let calls =
        calls_during(&daemon, || (0..SPAWNS).for_each(|_| drop(daemon.spawn_one("python"))));

    let each = calls.values().sum::<usize>() / SPAWNS;
    println!("{each} system calls for each spawn; in all: {calls:?}");
    assert!((100..=300).contains(&each), "{each} for each: {calls:?}");
    for slow in ["execve", "fsync", "fdatasync", "copy_file_range", "unshare", "setns", "seccomp"] {
        assert!(!calls.contains_key(slow), "{calls:?}");
    }
}

#[tokio::test]
async fn each_of_ten_branches_writes_what_changed_since_the_last() {
    let source = python().spawn_one().await;
    source.py("held = np.ones(16 << 20, 'u1')").await;
    source.branch_new().await;
    let mut written = Vec::new();

    for step in 0..10 {
        source.py(&format!("held[{step} << 20 : {step} + 1 << 20] = 2")).await;
        written.push(source.branch_new().await.info().diff_bytes.unwrap() >> 10);
    }

    // The rest is the guest's own work for the call.
    assert!(written.iter().all(|kib| (1024..3072).contains(kib)), "KiB: {written:?}");
}

#[tokio::test]
async fn a_resting_child_gives_memory_back_and_loses_nothing() {
    let source = python().spawn_one().await;
    let private_kib = || status_kib(source.info().pid.unwrap(), "RssAnon");
    source.py("x = list(range(100))").await;
    let earlier = source.branch_new().await;
    let awake = private_kib();

    eventually("it has been trimmed", || private_kib() < awake - 256);

    // This one builds on the earlier, from which a trimmed page may differ.
    let later = source.branch_new().await;
    for guest in [source, earlier.spawn_one().await, later.spawn_one().await] {
        assert_eq!(guest.py("int(np.sum(x))").await, "4950");
        assert_eq!(guest.sh("dmesg | grep -c -e BUG -e WARNING || true").await, "0\n");
    }
}

#[test]
fn bench_gives_its_figures_and_leaves_nothing() {
    let home = home();
    let daemon = Daemon::start(home.path());

    let report =
        daemon.json(&["bench", "-n", "2", "--repeats", "1", "--steps=2", "--written-mib=4"]);

    let figures = report["figures"].as_array().unwrap();
    assert_eq!(figures.len(), 9);
    assert!(figures.iter().all(|figure| figure["median_us"].as_u64() > Some(0)), "{report}");
    assert!(daemon.client.sandboxes().unwrap().is_empty() && daemon.tags() == ["python"]);
    daemon.fails(&["bench", "--tag", "absent"], "absent not found");
}
