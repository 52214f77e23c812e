//! What comes back after a crash, and the jail of a real VMM.

use std::fs;

use offshoot::{Config, Error, Restart, Runtime, SandboxStatus, SpawnOptions};
use rustix::process::Signal;

use crate::rig::*;
use crate::support::*;
use crate::world::{FETCH, PUBLIC, Server};

#[tokio::test]
async fn a_sandbox_restarts_from_its_latest_snapshot_until_the_limit() {
    let guest = python().spawn_as(SpawnOptions::default().restart(Restart::OnFailure)).await;
    guest.py("x = 'saved'; open('/root/x', 'w').write(x)").await;
    guest.branch_new().await.delete().await.unwrap();
    for restarts in 1..=5 {
        guest.py("x = 'lost'; open('/root/x', 'w').write(x)").await;
        signal(guest.info().pid.unwrap(), Signal::KILL);
        eventually("it is back", || guest.info().restarts == restarts);
        assert_eq!(guest.py("x, open('/root/x').read()").await, "('saved', 'saved')");
        assert_eq!((guest.info().status, guest.info().error), (SandboxStatus::Running, None));
    }
    signal(guest.info().pid.unwrap(), Signal::KILL);
    assert!(matches!(
        guest.eval("__import__('time').sleep(300)").await,
        Err(Error::SandboxFailed { .. })
    ));
    assert_eq!(guest.info().status, SandboxStatus::Failed);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_snapshots_actor_and_a_link_in_use_that_crash_each_get_a_successor() {
    let (home, server) = (home(), Server::far());
    let runtime = Runtime::start(Config::with_home(home.path()).unwrap()).await.unwrap();
    let snapshot = runtime.snapshot(&tag("python")).await.unwrap();
    let guest = snapshot.spawn_one().await;
    let fetch = format!("{FETCH}fetch('{PUBLIC}', {})", server.port);
    assert_eq!(guest.py(&fetch).await, "'HELLO'");
    let vmm = guest.info().pid;

    // The second round crashes the successors.
    for round in 0..2 {
        snapshot.crash_actor();
        eventually("the snapshot's actor has crashed", || runtime.crashes() == 2 * round + 1);
        snapshot.spawn_one().await.ping().await.unwrap();

        guest.crash_link();
        eventually("the link has crashed", || runtime.crashes() == 2 * round + 2);
        assert_eq!(guest.py(&fetch).await, "'HELLO'");
    }

    assert_eq!((guest.info().pid, runtime.crashes()), (vmm, 4));
    snapshot.delete().await.unwrap();
}

#[tokio::test]
async fn a_vmm_has_no_capability_a_filter_and_only_its_own_descriptors() {
    let guest = python().spawn_one().await;
    guest.sh("echo a > /root/a; sync").await;
    guest.branch_new().await;
    guest.ping().await.unwrap();
    let pid = guest.info().pid.unwrap();
    for task in fs::read_dir(format!("/proc/{pid}/task")).unwrap() {
        let status = fs::read_to_string(task.unwrap().path().join("status")).unwrap();
        for field in [
            "CapPrm:\t0000000000000000",
            "CapEff:\t0000000000000000",
            "NoNewPrivs:\t1",
            "Seccomp:\t2",
        ] {
            assert!(status.contains(field), "{field} is not in {status}");
        }
    }
    for kind in ["user", "mnt", "net", "ipc", "uts"] {
        let namespace = |pid: &str| fs::read_link(format!("/proc/{pid}/ns/{kind}")).unwrap();
        assert_ne!(namespace(&pid.to_string()), namespace("self"));
    }
    assert_eq!(fs::read_dir(format!("/proc/{pid}/root")).unwrap().count(), 0);
    let writable_files = || {
        let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().flatten();
        let writable =
            descriptors.filter(|fd| fd.metadata().is_ok_and(|link| !link.permissions().readonly()));
        let paths = writable
            .filter_map(|fd| fs::read_link(fd.path()).ok())
            .map(|path| path.display().to_string());
        paths
            .filter(|path| {
                path.starts_with('/')
                    && !["/dev/null", "/dev/kvm", "/memfd:offshoot-"]
                        .iter()
                        .any(|own| path.starts_with(own))
            })
            .collect::<Vec<_>>()
    };
    eventually(
        "only its private disk is writable",
        || matches!(&writable_files()[..], [disk] if disk.ends_with(".pages")),
    );
}
