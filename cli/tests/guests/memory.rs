//! Memory goes back to the host: what a layer holds, and what a guest frees.

use std::os::fd::AsRawFd;
use std::process::Command;
use std::{env, fs};

use offshoot::SpawnOptions;
use offshoot_api::types::SpawnRequest;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open};

use crate::rig::*;
use crate::support::*;

const CHURN: &str = include_str!("churn.py");
const COUNTS: &str = "np.bincount(big[::4096]).tolist()";

fn private_mib(guest: &Guest) -> u64 {
    guest.usage().memory_bytes >> 20
}

#[test]
fn a_source_shares_what_it_has_forked_and_a_new_daemon_still_finds_all_its_changes() {
    let home = home();
    let daemon = Daemon::start(home.path());
    let source = daemon.spawn_one("python");
    let pid = daemon.client.sandbox(&source).unwrap().pid.unwrap();
    let fork = |daemon: &Daemon| {
        daemon.client.fork(&source, &SpawnRequest::new(None, 1)).unwrap().remove(0).id
    };
    daemon.py(&source, "big = np.full(48 << 20, 1, 'u1')");
    let first = fork(&daemon);
    daemon.py(&source, "big[:1 << 20] = 2");

    eventually("it has given up its copy", || status_kib(pid, "RssAnon") < 16 << 10);

    daemon.py(&source, "big[-1 << 20:] = 3");
    assert_eq!(daemon.py(&first, COUNTS), "[0, 12288]");
    assert_eq!(daemon.py(&fork(&daemon), COUNTS), "[0, 11776, 256, 256]");
    // The next daemon knows only the layers that the source started from.
    daemon.client.kill(&first).unwrap();
    daemon.end(Signal::KILL);
    let daemon = Daemon::start(home.path());
    for id in [fork(&daemon), source.clone()] {
        assert_eq!(daemon.py(&id, COUNTS), "[0, 11776, 256, 256]");
    }
}

#[tokio::test]
async fn what_a_guest_frees_returns_to_the_host_and_stays_out_of_its_snapshots() {
    let source = python().spawn_one().await;
    source.py("big = np.full(64 << 20, 1, 'u1')").await;
    assert!(private_mib(&source) >= 64);

    // Before its first BRANCH, and after it, when there is a log of its writes.
    for _ in 0..2 {
        source.py("del big").await;
        eventually("the host has it back", || private_mib(&source) < 24);
        let snapshot = source.branch_new().await;
        assert!(snapshot.info().diff_bytes < Some(24 << 20), "{:?}", snapshot.info());
        source.py("big = np.full(64 << 20, 2, 'u1')").await;
    }

    assert_eq!(source.fork_one().await.py(COUNTS).await, "[0, 0, 16384]");
}

#[tokio::test]
async fn huge_pages_are_asked_for_only_with_their_option() {
    for huge in [false, true] {
        let guest = python().spawn_as(SpawnOptions::default().huge_pages(huge)).await;
        guest.py("big = np.full(8 << 20, 1, 'u1')").await;

        let maps =
            fs::read_to_string(format!("/proc/{}/smaps", guest.info().pid.unwrap())).unwrap();
        assert_eq!(
            maps.lines().any(|line| line.starts_with("VmFlags") && line.contains(" hg")),
            huge
        );
        assert_eq!(guest.fork_one().await.py(COUNTS).await, "[0, 2048]");
    }
}

/// BRANCHes and forks a guest that churns, and checks every fourth child. `between` follows each.
async fn check_pages_through(branches: usize, source: &Guest, mut between: impl FnMut(usize)) {
    source.py(CHURN).await;
    for turn in 1..=branches {
        if turn % 4 == 0 {
            assert_eq!(
                source.fork_one().await.py("check()").await,
                "[]",
                "the child of turn {turn}"
            );
        } else {
            source.branch_new().await.delete().await.unwrap();
        }
        between(turn);
    }
    assert_eq!(source.py(&format!("check(), turns > {branches}")).await, "([], True)");
}

#[tokio::test]
async fn pages_that_check_themselves_stay_right_through_branches_under_load() {
    check_pages_through(8, &python().spawn_one().await, |_| ()).await;
}

/// Has the kernel move a process's large mappings to swap, and drop their cached pages.
fn page_out(pid: u32) {
    let process = pidfd_open(Pid::from_raw(pid as i32).unwrap(), PidfdFlags::empty()).unwrap();
    for line in fs::read_to_string(format!("/proc/{pid}/maps")).unwrap().lines() {
        let address = |text| usize::from_str_radix(text, 16).unwrap();
        let (start, end) = line.split(' ').next().unwrap().split_once('-').unwrap();
        let range = [address(start), address(end) - address(start)];
        // SAFETY: the call reads one `iovec`, which has this layout.
        unsafe {
            libc::syscall(
                libc::SYS_process_madvise,
                process.as_raw_fd(),
                &range,
                1,
                libc::MADV_PAGEOUT,
                0,
            )
        };
    }
}

#[tokio::test]
#[ignore = "long"]
async fn pages_that_check_themselves_stay_right_through_200_branches_with_freeing_and_swap() {
    let source = python_on(2, 512).await.spawn_one().await;
    // A real host must have swap of its own.
    if env::var_os(offshoot_image::EMULATED).is_some() {
        let script = r#"fallocate -l 512M "$0"; chmod 600 "$0"; /usr/sbin/mkswap -q "$0"; /usr/sbin/swapon "$0""#;
        stdout_of(Command::new("sh").args(["-ec", script, "/tmp/swap"]));
    }
    let pid = source.info().pid.unwrap();
    let mapped_layers = || {
        let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
        let layers = maps.lines().filter(|line| line.contains(".pages"));
        layers.map(|line| line.split_whitespace().nth(4).unwrap().to_owned()).collect::<Vec<_>>()
    };
    let reports = async || -> u64 {
        let script = "grep $(basename $(dirname $(grep -l 0x0005 /sys/bus/virtio/devices/*/device)))$ /proc/interrupts";
        source
            .sh(script)
            .await
            .split_whitespace()
            .skip(1)
            .map_while(|n| n.parse::<u64>().ok())
            .sum()
    };
    let (first_layers, first_reports) = (mapped_layers(), reports().await);
    let (mut swapped_kib, mut has_shared) = (0, false);

    check_pages_through(200, &source, |turn| {
        has_shared |= mapped_layers().iter().any(|layer| !first_layers.contains(layer));
        if turn % 10 == 1 {
            page_out(pid);
            swapped_kib += status_kib(pid, "VmSwap");
        }
    })
    .await;

    let reports = reports().await - first_reports;
    println!(
        "{swapped_kib} KiB were seen in swap, and the guest made {reports} reports of free pages"
    );
    assert!(swapped_kib > 32 << 10 && has_shared && reports > 5);
}
