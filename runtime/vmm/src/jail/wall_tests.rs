//! The second wall, with seccomp left out. A probe in a VMM's place aims only at what the test made.

use std::fs::File;
use std::net::{TcpListener, TcpStream};
use std::os::unix::net::{UnixListener, UnixStream};
use std::panic::{AssertUnwindSafe, catch_unwind};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, test_kill_process, waitpid};

use super::*;

const AIMS: [&str; 4] = ["the home", "a sibling", "a port", "a socket in the home"];

/// The child exits with what `work` returns.
fn fork(work: impl FnOnce() -> i32) -> Pid {
    // SAFETY: the child takes no lock but the allocator's, and runs no exit handler.
    unsafe {
        match libc::fork() {
            0 => libc::_exit(catch_unwind(AssertUnwindSafe(work)).unwrap_or(-1)),
            pid => Pid::from_raw(pid).unwrap(),
        }
    }
}

fn wait(pid: Pid) -> i32 {
    waitpid(Some(pid), WaitOptions::empty()).unwrap().unwrap().1.exit_status().unwrap()
}

fn reached(in_namespaces: bool, in_domain: bool) -> Vec<&'static str> {
    let home = tempfile::tempdir().unwrap();
    let (token, socket) = (home.path().join("token"), home.path().join("socket"));
    let _made = (File::create(&token).unwrap(), UnixListener::bind(&socket).unwrap());
    let port = TcpListener::bind("127.0.0.1:0").unwrap();
    let spawner = || {
        if in_namespaces {
            namespaces::enter().unwrap();
        }
        drop_capabilities().unwrap();
        let mut domain = in_domain.then(|| Domain::new().unwrap());
        let mut confine = || domain.take().map(|domain| domain.enter().unwrap());
        let sibling = fork(|| {
            confine();
            // SAFETY: it only waits.
            unsafe { libc::pause() }
        });
        let found = wait(fork(|| {
            confine();
            let tries = [
                File::open(&token).is_ok(),
                test_kill_process(sibling).is_ok(),
                TcpStream::connect(port.local_addr().unwrap()).is_ok(),
                UnixStream::connect(&socket).is_ok(),
            ];
            tries.into_iter().rfold(0, |bits, passed| bits << 1 | i32::from(passed))
        }));
        kill_process(sibling, Signal::KILL).unwrap();
        found
    };
    let found = wait(fork(spawner));
    assert!(found < 1 << AIMS.len(), "the probe failed");
    (0..).zip(AIMS).filter(|(bit, _)| found >> bit & 1 == 1).map(|(_, aim)| aim).collect()
}

#[test]
fn without_seccomp_a_vmm_still_reaches_no_file_sibling_or_server() {
    let missing = missing_walls(&std::env::temp_dir());
    assert!(missing.iter().all(|wall| wall.name == "a cgroup"), "this host lacks {missing:?}");
    assert_eq!(reached(false, false), AIMS);
    assert_eq!(reached(true, false), ["a sibling"]);
    assert_eq!(reached(false, true), ["a socket in the home"]);
    assert_eq!(reached(true, true), [""; 0]);
}

#[test]
fn a_vmm_cannot_fork_past_the_bound() {
    const BOUND: u64 = 20;
    let forked = wait(fork(|| {
        // Linux does not count for root.
        let _ = rustix::thread::set_thread_uid(rustix::process::Uid::from_raw(1234));
        namespaces::enter().and_then(|()| namespaces::limit_tasks(BOUND)).unwrap();
        enter().unwrap();
        // A child counts until it is waited for.
        // SAFETY: each child ends at once.
        let forks = |_: &u64| unsafe {
            match libc::fork() {
                0 => libc::_exit(0),
                pid => pid > 0,
            }
        };
        (0..2 * BOUND).take_while(forks).count() as i32
    }));
    assert_eq!(forked as u64, BOUND - 1);
}
