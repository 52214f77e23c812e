//! VMMs that are made ahead of their sandboxes.

use std::fs;
use std::time::{Duration, Instant};

use offshoot_api::types::{BranchRequest, SpawnRequest};
use rustix::process::Signal;

use crate::rig::*;
use crate::support::*;

/// The pids of its VMMs, once it has made all that it wants.
fn full_pool(daemon: &Daemon) -> Vec<u32> {
    eventually("the pool is full", || {
        daemon.ask("GET /metrics", "").1.contains("offshoot_pool_missing 0")
    });
    descendants_called(daemon.process.id(), "offshoot-spare")
}

fn pid_of(daemon: &Daemon, id: &str) -> u32 {
    daemon.client.sandbox(id).unwrap().pid.unwrap()
}

fn has_a_snapshot_loaded(pid: &u32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/maps")).is_ok_and(|maps| maps.contains(".pages"))
}

fn with_pool_of(size: usize, home: &std::path::Path) -> Daemon {
    Daemon::start_by(home, in_home(program(), home), &[&format!("--pool-size={size}")])
}

#[test]
fn every_kind_of_start_takes_a_vmm_from_the_pool_and_none_is_used_twice() {
    let home = tiny_home();
    let daemon = with_pool_of(2, home.path());
    let client = &daemon.client;
    let source = daemon.spawn_one("tiny");
    let mut used = vec![pid_of(&daemon, &source)];
    let mut takes_one = |what: &str, start: &dyn Fn() -> String| {
        let pool = full_pool(&daemon);
        let id = start();
        let pid = pid_of(&daemon, &id);
        assert!(pool.len() <= 2 && pool.contains(&pid) && !used.contains(&pid), "{what}: {pool:?}");
        assert_eq!(daemon.sh(&id, "uname -n"), id);
        assert_eq!(fs::read_to_string(format!("/proc/{pid}/comm")).unwrap(), "offshoot-vmm\n");
        used.push(pid);
    };

    takes_one("a fork", &|| {
        client.fork(&source, &SpawnRequest::new(None, 1)).unwrap().remove(0).id
    });
    client.suspend(&source).unwrap();
    takes_one("a wake", &|| client.resume(&source).unwrap().id);
    takes_one("a spawn", &|| daemon.spawn_one("tiny"));
    takes_one("a rollback", &|| client.rollback(&source, "tiny").unwrap().id);

    // A VMM has its vCPUs before it is asked for.
    let pool = full_pool(&daemon);
    for pid in &pool {
        let fds = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().flatten();
        let mut targets = fds.map(|fd| fs::read_link(fd.path()).unwrap());
        assert!(targets.any(|target| target.to_string_lossy().contains("kvm-vcpu")));
    }
    assert!(daemon.end(Signal::TERM).success() && !pool.into_iter().any(is_alive));
    Daemon::start(home.path());
}

#[test]
fn a_child_cannot_tell_how_long_its_vmm_has_waited() {
    let home = tiny_home();
    let daemon = with_pool_of(1, home.path());
    let uptime = |id: &str| -> f64 {
        daemon.sh(id, "cat /proc/uptime").split(' ').next().unwrap().parse().unwrap()
    };
    let unpooled = uptime(&daemon.spawn_one("tiny"));
    daemon.spawn_one("tiny");
    let pool = full_pool(&daemon);
    assert!(pool.iter().all(has_a_snapshot_loaded));
    std::thread::sleep(Duration::from_secs(4));

    let asked = Instant::now();
    let child = daemon.spawn_one("tiny");

    assert!(uptime(&child) <= unpooled + asked.elapsed().as_secs_f64());
    assert_eq!([pid_of(&daemon, &child)], pool[..]);
    assert_eq!(daemon.sh(&child, "sleep 1; echo woken"), "woken");
}

#[test]
fn a_vmm_that_has_died_or_holds_an_old_snapshot_is_never_used() {
    let home = tiny_home();
    let daemon = with_pool_of(2, home.path());
    let (source, files) = (daemon.spawn_one("tiny"), daemon.stored_files());
    let branch = |word: &str| {
        daemon.sh(&source, &format!("echo {word} > /work/word"));
        daemon.client.branch(&source, &BranchRequest::new(Some("busy"), true)).unwrap();
    };
    let word_of_a_child = || {
        let child = daemon.spawn_one("busy");
        let word = daemon.sh(&child, "cat /work/word");
        daemon.client.kill(&child).unwrap();
        word
    };
    branch("old");
    (0..3).for_each(|_| drop(word_of_a_child()));
    for pid in full_pool(&daemon) {
        signal(pid, Signal::KILL);
        eventually("it has ended", || !is_alive(pid));
    }
    assert_eq!(word_of_a_child(), "old");
    let loaded = Vec::from_iter(full_pool(&daemon).into_iter().filter(has_a_snapshot_loaded));
    assert!(!loaded.is_empty());

    daemon.client.delete_snapshot("busy", &Default::default()).unwrap();

    assert!(!loaded.into_iter().any(is_alive));
    branch("new");
    assert_eq!(word_of_a_child(), "new");
    let sockets = |files: &[String]| files.iter().filter(|file| file.ends_with(".sock")).count();
    full_pool(&daemon);
    assert_eq!(sockets(&daemon.stored_files()), sockets(&files));
}
