//! Diff, merge and best-of-N.

use std::fs;

use offshoot::{BestOfOptions, DiffOptions, Difference, Error, MergeOptions, Mount, Sandbox};
use offshoot::{SandboxFilter, SpawnOptions};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::requests::*;
use crate::rig::*;
use crate::support::*;

fn listed(differences: Result<Vec<Difference>, Error>) -> Vec<String> {
    differences.unwrap().iter().map(|it| format!("{:?} {}", it.change, it.path)).collect()
}

#[tokio::test]
async fn a_diff_finds_what_leaves_no_trace_in_an_inode_or_a_cache() {
    let (source, shared) = (python().spawn_one().await, allowed_dir());
    source.sh("mkdir -p /w/gone/deep; cd /w; touch gone/deep/file same; echo old | tee cold mapped >one; ln one two").await;
    source
        .py("import mmap; f = open('/w/mapped', 'r+b'); m = mmap.mmap(f.fileno(), 0); m[0] = 65")
        .await;
    let child =
        source.fork_as(SpawnOptions::default().mounts([Mount::new(shared.path(), "/host")])).await;

    child.py("m[0] = 66; m.close(); f.close()").await;
    child.sh("cd /w; echo new 1<>cold; echo new >>one; rm -r gone; touch same /host/a /run/a /dev/shm/a; chown 5 /etc/passwd; sync; echo 2 >/proc/sys/vm/drop_caches").await;

    let expected = [
        "Modified /etc/passwd",
        "Modified /w/cold",
        "Deleted /w/gone",
        "Deleted /w/gone/deep",
        "Deleted /w/gone/deep/file",
        "Modified /w/mapped",
        "Modified /w/one",
        "Modified /w/two",
    ];
    assert_eq!(listed(child.diff().await), expected);
    assert_eq!((child.sh("cat /w/mapped").await, child.info().branch_count), ("Bld\n".into(), 0));
    for (path, cause) in [("/proc/1", "not on the"), ("/host/a", "in a mount"), ("/no", "neither")]
    {
        let refused = child.diff_with(DiffOptions::default().path(path)).await.unwrap_err();
        assert!(refused.to_string().contains(cause), "{refused}");
    }
}

#[tokio::test]
async fn a_merge_that_cannot_finish_changes_nothing() {
    let source = python().spawn_one().await;
    source.sh("mkdir -p /w/z; cd /w; echo old | tee a b >c").await;
    let child = source.fork_one().await;
    child.sh("cd /w; echo new >a; rm b; chmod 700 c; mkfifo d; rmdir z").await;
    let set_flags = |flags: u32| {
        format!(
            "import fcntl, os; fcntl.ioctl(os.open('/w/c', 0), 0x40086602, ({flags}).to_bytes(8, 'little'))"
        )
    };
    // An immutable file stops the merge after its first steps.
    source.py(&set_flags(0x8_0010)).await;
    let state = "cd /w; ls -li; ls -A /; cat a";
    let before = source.sh(state).await;

    let planned = listed(source.merge_with(&child.0, MergeOptions::default().dry_run(true)).await);
    let refused = source.merge(&child.0).await.unwrap_err().to_string();

    assert_eq!(
        planned,
        ["Modified /w/a", "Deleted /w/b", "Modified /w/c", "Added /w/d", "Deleted /w/z"]
    );
    assert!(refused.contains("/w/c"), "{refused}");
    assert_eq!(source.sh(state).await, before);
    source.py(&set_flags(0x8_0000)).await;
    assert_eq!(listed(source.merge(&child.0).await), planned);
    assert_eq!(listed(source.diff_with(DiffOptions::default().against(&child.0)).await), [""; 0]);
}

#[test]
fn relatives_merge_from_an_ancestor_that_outlasts_its_tag_its_source_and_the_daemon() {
    let home = tiny_home();
    let daemon = Daemon::start(home.path());
    let fork = |id: &str| {
        ids(&daemon.send(&format!("POST /v1/sandboxes/{id}/fork"), json!({})).gives(201)).remove(0)
    };
    let source = daemon.spawn_one("tiny");
    daemon.sh(&source, r"echo -e '1\n2\n3\n4' >text");
    let early = fork(&source);
    daemon.sh(&source, r"echo -e 'S\n2\n3\n4' >text");
    let middle = fork(&source);
    let late = fork(&middle);
    daemon.sh(&early, r"echo -e '1\n2\n3\nE' >text");
    daemon.sh(&late, r"echo -e 'L\n2\n3\n4' >text; echo >new");
    daemon.ok(&["kill", &source, &middle]);
    daemon.ok(&["rmi", "tiny"]);
    daemon.ok(&["suspend", &late]);
    daemon.end(Signal::TERM);
    let daemon = Daemon::start(home.path());

    assert_eq!(daemon.ok(&["diff", &late]), "added     /work/new\nmodified  /work/text");
    assert!(daemon.ok(&["diff", &late, "--patch", "--path=text"]).ends_with("-S\n+L\n 2\n 3\n 4"));
    daemon.ok(&["merge", &early, "--from", &late]);
    assert_eq!(daemon.sh(&early, "cat text new"), "L\n2\n3\nE");
    assert_eq!(daemon.client.sandbox(&late).unwrap().status, "suspended");

    daemon.sh(&early, "echo mine >new");
    let merge = |body| daemon.send(&format!("POST /v1/sandboxes/{early}/merge"), body);
    let conflict = merge(json!({ "from": late })).gives(409);
    assert_eq!(
        (&conflict["code"], &conflict["conflicts"]),
        (&json!("merge_conflict"), &json!(["/work/new"]))
    );
    merge(json!({ "from": late, "dryrun": true })).fails(422, "invalid_body");
    merge(json!({ "from": "absent" })).fails(404, "snapshot_not_found");
    daemon.ok(&["kill", &early, &late]);
    for folder in ["ancestors", "store/layers"] {
        assert_eq!(fs::read_dir(daemon.home.join(folder)).unwrap().count(), 0, "{folder}");
    }
}

#[test]
fn a_snapshot_of_another_image_can_be_compared_and_not_merged() {
    let (home, other) = (home(), tiny_home());
    let daemon = Daemon::start(home.path());
    let pack = scratch().join("tiny.pack");
    Daemon::start(other.path()).ok(&["pack", "--tag=tiny", "-o", pack.to_str().unwrap()]);
    daemon.ok(&["unpack", pack.to_str().unwrap()]);
    let id = daemon.spawn_one("tiny");

    let changes = daemon
        .send(&format!("GET /v1/sandboxes/{id}/changes?against=python&path=/etc"), Value::Null);

    let deleted = json!({ "path": "/etc/debian_version", "change": "deleted", "is_dir": false });
    assert!(changes.gives(200).as_array().unwrap().contains(&deleted));
    daemon.fails(&["merge", &id, "--from", "python"], "no common ancestor");
}

#[tokio::test]
async fn best_of_n_merges_its_winner_and_leaves_no_fork_after_an_error_or_a_cancel() {
    let source = python().spawn_one().await;
    let options = BestOfOptions::default().concurrency(2);
    let forks = async || {
        let all = RIG.runtime.sandboxes_with(SandboxFilter::default()).await.unwrap();
        all.iter().filter(|it| it.info().parent_id.as_ref() == Some(source.id())).count()
    };

    let write = async |fork: Sandbox, index: usize| {
        fork.files().write("/w/answer", index.to_string()).await?;
        Ok::<_, Error>([Some(1.0), Some(f64::NAN), Some(2.0), Some(2.0), None][index])
    };
    let winner = source.best_of(5, options.clone().merge("/w"), write).await.unwrap().unwrap();
    assert_eq!((winner.index, winner.applied.len(), forks().await), (2, 2, 0));
    assert_eq!(source.sh("cat /w/answer").await, "2");

    let fail = async |fork: Sandbox, _| fork.files().read("/absent").await.map(Some);
    assert!(matches!(source.best_of(3, options.clone(), fail).await, Err(Error::NotFound(_))));
    assert_eq!(forks().await, 0);

    let begun = tokio::sync::Notify::new();
    let hang = async |_, _| {
        begun.notify_one();
        std::future::pending::<Result<Option<u8>, Error>>().await
    };
    tokio::select! {
        _ = source.best_of(3, options, hang) => unreachable!(),
        () = begun.notified() => {}
    }
    let gone = async {
        while forks().await > 0 {
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(PATIENCE, gone).await.unwrap();
}
