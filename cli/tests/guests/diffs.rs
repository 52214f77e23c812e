//! A snapshot holds exactly what its source held in the pause.

use std::fs;

use offshoot::{BranchOptions, Config, Error, Runtime, SnapshotStatus};
use offshoot_api::types::{BranchRequest, SpawnRequest};

use crate::faults::Trap;
use crate::rig::*;
use crate::support::*;

#[tokio::test]
async fn a_branch_has_what_an_earlier_deleted_branch_had() {
    let source = python().spawn_one().await;
    source
        .py("x = bytearray(b'X') * 4_000_000; open('/root/x', 'wb').write(x); import os; os.sync()")
        .await;
    source.branch_new().await.delete().await.unwrap();
    source.py("y = bytearray(b'Y') * 4_000_000; open('/root/y', 'wb').write(y)").await;

    let child = source.branch_new().await.spawn_one().await;

    child.sh("sync; echo 3 > /proc/sys/vm/drop_caches").await;
    assert_eq!(child.py("x.count(b'X'), y.count(b'Y')").await, "(4000000, 4000000)");
    assert_eq!(child.py("[open('/root/' + n, 'rb').read() for n in 'xy'] == [x, y]").await, "True");
}

#[tokio::test]
async fn writes_after_a_branch_that_did_not_wait_stay_out() {
    let source = python().spawn_one().await;
    source.py("big = np.full(64 << 20, 1, 'u1'); open('/root/when', 'w').write('before')").await;

    let snapshot = source.branch_with(BranchOptions::default().wait(false)).await.unwrap();
    source
        .py("big[::-4096] = 2; open('/root/when', 'w').write('after'); import os; os.sync()")
        .await;
    source.kill().await.unwrap();

    snapshot.ready().await.unwrap();
    let child = snapshot.spawn_one().await;
    assert_eq!(
        child.py("int(big[::-4096].max()), open('/root/when').read()").await,
        "(1, 'before')"
    );
}

#[tokio::test]
async fn pages_that_only_a_device_wrote_are_in_the_diff() {
    let source = python().spawn_one().await;
    source
        .py("import mmap, os; buffer = mmap.mmap(-1, 1 << 20); buffer.write(b'.' * (1 << 20))")
        .await;
    let source = source.fork_one().await;
    source.py("os.preadv(os.open('/usr/bin/python3', os.O_DIRECT), [buffer], 0)").await;

    let child = source.fork_one().await;

    assert_eq!(child.py("buffer[:] == open('/usr/bin/python3', 'rb').read(1 << 20)").await, "True");
}

#[tokio::test]
async fn pages_that_only_a_device_wrote_are_in_a_later_diff_too() {
    let source = python().spawn_one().await;
    source
        .py("import mmap, os; buffer = mmap.mmap(-1, 1 << 20); buffer.write(b'.' * (1 << 20))")
        .await;
    source.fork_one().await;
    source.py("os.preadv(os.open('/usr/bin/python3', os.O_DIRECT), [buffer], 0)").await;

    let child = source.fork_one().await;

    assert_eq!(child.py("buffer[:] == open('/usr/bin/python3', 'rb').read(1 << 20)").await, "True");
}

#[tokio::test]
async fn a_later_branch_writes_only_what_changed_even_back_to_zero() {
    let source = python().spawn_one().await;
    source.py("big = np.full(32 << 20, 1, 'u1')").await;
    assert!(source.branch_new().await.info().diff_bytes >= Some(32 << 20));
    source.py("big[:16 << 20] = 0").await;

    let second = source.branch_new().await;

    assert!(second.info().diff_bytes < Some(12 << 20), "{:?}", second.info());
    assert_eq!(second.spawn_one().await.py("np.count_nonzero(big) >> 20, big[0]").await, "(16, 0)");
}

#[tokio::test]
async fn branches_that_are_asked_for_at_once_all_succeed_but_for_a_taken_tag() {
    let source = python().spawn_one().await;
    source.py("x = 7").await;
    let (taken, other) = (new_tag(), new_tag());

    let (first, again, second, forked) = tokio::join!(
        source.branch(taken.clone()),
        source.branch(taken),
        source.branch(other),
        source.fork_one()
    );

    assert!(matches!(again, Err(Error::TagExists(_))));
    for snapshot in [first.unwrap(), second.unwrap()] {
        assert_eq!(snapshot.info().status, SnapshotStatus::Ready);
        assert_eq!(snapshot.spawn_one().await.py("x").await, "7");
    }
    assert_eq!((forked.py("x").await.as_str(), source.info().branch_count), ("7", 3));
}

#[tokio::test]
async fn forty_branches_in_a_row_lose_nothing_when_their_layers_are_merged() {
    let source = python().spawn_one().await;
    source.py("import os; turns = []").await;
    for turn in 0..40 {
        source
            .py(&format!(
                "turns.append({turn}); open('/root/{turn}', 'w').write('{turn}'); os.sync()"
            ))
            .await;
        source.branch_new().await.delete().await.unwrap();
    }

    let child = source.fork_one().await;

    for guest in [source, child] {
        guest.sh("echo 3 > /proc/sys/vm/drop_caches").await;
        let all = "turns == [int(open(f'/root/{n}').read()) for n in range(40)] == list(range(40))";
        assert_eq!(guest.py(all).await, "True");
    }
}

#[tokio::test]
#[ignore = "long"]
async fn more_scattered_pages_than_a_process_may_have_mappings_are_restored() {
    let source = python().spawn_one().await;
    source.py("big = np.full(300 << 20, 1, 'u1')").await;
    let source = source.fork_one().await;
    source.py("big[::8192] = 2").await;

    let child = source.branch_new().await.spawn_one().await;

    assert_eq!(child.py("np.bincount(big[::4096]).tolist()").await, "[0, 38400, 38400]");
    let maps = fs::read_to_string(format!("/proc/{}/maps", child.info().pid.unwrap())).unwrap();
    assert!(maps.lines().count() < 2200);
}

#[test]
fn a_full_disk_gives_an_error_no_tag_a_live_source_and_a_good_retry() {
    let (template, small) = (home(), tempfile::tempdir().unwrap());
    let script = r#"mount -t tmpfs -o size=700m small "$OFFSHOOT_HOME" && cp -a "$0/store" "$OFFSHOOT_HOME" && exec "$@""#;
    let mut launcher = in_home("unshare", small.path());
    launcher.args(["-Urm", "sh", "-c", script]).arg(template.path()).arg(program());
    let daemon = Daemon::start_by(small.path(), launcher, &[]);
    let (client, source) = (&daemon.client, daemon.spawn_one("python"));
    daemon.py(
        &source,
        "import os; big = np.full(32 << 20, 7, 'u1'); open('/root/a', 'w').write('a'); os.sync()",
    );
    // While writes wait, so do reads. This brings in the code that is needed then.
    daemon.py(
        &source,
        "import threading; t = threading.Thread(target=os.sync); t.start(); t.is_alive(), t.join()",
    );
    let filler = fs::File::create(daemon.home.join("filler")).unwrap();
    let space = rustix::fs::fstatvfs(&filler).unwrap();
    let fill =
        |len| rustix::fs::fallocate(&filler, rustix::fs::FallocateFlags::empty(), 0, len).unwrap();
    fill(space.f_bavail * space.f_frsize - (2 << 20));

    let refusals = [
        client.branch(&source, &BranchRequest::new(Some("kept"), true)).map(drop),
        client.fork(&source, &SpawnRequest::new(None, 1)).map(drop),
    ];

    for refusal in refusals {
        assert!(refusal.unwrap_err().to_string().contains("No space left"));
    }
    assert_eq!(
        (daemon.tags(), client.sandbox(&source).unwrap().branch_count),
        (vec!["python".into()], 0)
    );
    client.branch(&source, &BranchRequest::new(Some("kept"), false)).unwrap();
    eventually("it is listed as failed", || client.snapshots().unwrap()[0].status == "failed");

    // The guest's own writes wait for room, and are not lost.
    daemon.py(&source, "open('/root/b', 'wb').write(big[:8 << 20]); t = threading.Thread(target=os.sync); t.start()");
    eventually("the disk is full", || rustix::fs::fstatvfs(&filler).unwrap().f_bavail == 0);
    assert_eq!(daemon.py(&source, "t.is_alive()"), "True");
    filler.set_len(0).unwrap();
    daemon.py(&source, "t.join()");

    client.branch(&source, &BranchRequest::new(Some("kept"), true)).unwrap();
    let check = "open('/proc/sys/vm/drop_caches', 'w').write('3')\n\
                 int(big[::4096].min()), open('/root/a').read(), open('/root/b', 'rb').read().count(7) >> 20";
    assert_eq!(daemon.py(&daemon.spawn_one("kept"), check), "(7, 'a', 8)");
}

#[test]
fn a_damaged_layer_is_named_and_harms_no_other_snapshot() {
    let home = home();
    let daemon = Daemon::start(home.path());
    let base = daemon.stored_files();
    let source = daemon.spawn_one("python");
    daemon.client.branch(&source, &BranchRequest::new(Some("damaged"), true)).unwrap();
    daemon.client.kill(&source).unwrap();
    let layer =
        daemon.stored_files().into_iter().find(|f| f.ends_with(".pages") && !base.contains(f));
    drop(daemon);
    let layer = home.path().join(layer.unwrap());
    let mut bytes = fs::read(&layer).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(&layer, bytes).unwrap();

    let daemon = Daemon::start(home.path());

    let refusal =
        daemon.client.spawn(&SpawnRequest::new(Some("damaged"), 2)).unwrap_err().to_string();
    assert!(refusal.contains(".pages is damaged"), "{refusal}");
    assert!(!daemon.client.snapshots().unwrap()[0].bootable);
    assert_eq!(daemon.py(&daemon.spawn_one("python"), "1 + 1"), "2");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_branch_that_replaces_a_tag_differs_from_any_other_only_in_its_last_step() {
    let home = tiny_home();
    let mut config = Config::with_home(home.path()).unwrap();
    config.max_branches = 1;
    let runtime = Runtime::start(config).await.unwrap();
    let tiny = runtime.snapshot(&tag("tiny")).await.unwrap();
    let source = Guest(tiny.spawn(1).await.unwrap().remove(0));
    source.branch(tag("kept")).await.unwrap();
    source.branch(tag("between")).await.unwrap();
    source.sh("echo new > file").await;
    let trap = Trap::hold_twins(source.info().pid.unwrap());

    let options = BranchOptions::default().tag(tag("kept")).parent(tag("tiny"));
    let replacing = source.branch_with(options.replace(true).wait(false));
    let replacing = tokio::time::timeout(PATIENCE, replacing).await.unwrap().unwrap();

    assert!(matches!(source.branch(new_tag()).await, Err(Error::Busy(_))));
    drop(trap);
    replacing.ready().await.unwrap();
    let kept = runtime.snapshot(&tag("kept")).await.unwrap();
    assert_eq!((kept.info().parent, kept.info().chained), (Some(tag("tiny")), true));
    let child = kept.spawn(1).await.unwrap().remove(0);
    assert_eq!(child.files().read("file").await.unwrap(), b"new\n");
    runtime.shutdown().await;
}
