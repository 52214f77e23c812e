//! No client, however slow or greedy, hangs the daemon or uses up its memory.

use std::io::Read;

use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use serde_json::{Value, json};

use crate::faults::*;
use crate::requests::*;
use crate::rig::*;
use crate::support::*;

fn allow_many_connections() {
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).unwrap();
}

/// Reads the reply of an exec, and gives how many NULs it printed. It must have printed nothing else.
fn count_nuls(mut reply: Pending) -> usize {
    const NUL: &str = r"\u0000";
    const NULS_IN_A_PIECE: usize = 10_000;
    let (run, piece_len) = (NUL.repeat(NULS_IN_A_PIECE + 1), NULS_IN_A_PIECE * NUL.len());
    // A reply may wait for all those before it.
    reply.0.get_ref().set_read_timeout(Some(10 * PATIENCE)).unwrap();
    assert_eq!(reply.status(), 200);
    // A piece from the middle of a run of NULs is only counted. What is left is still JSON.
    let (mut counted, mut rest, mut piece) = (0, Vec::new(), Vec::with_capacity(piece_len));
    while (&mut reply.0).take(piece_len as u64).read_to_end(&mut piece).unwrap() > 0 {
        if (0..NUL.len()).any(|start| run.as_bytes()[start..][..piece_len] == piece) {
            counted += NULS_IN_A_PIECE;
        } else {
            rest.extend(&piece);
        }
        piece.clear();
    }
    let done: Value = serde_json::from_slice(&rest).unwrap();
    let output = text(&done["stdout"]) + &text(&done["stderr"]);
    assert!(output.bytes().all(|byte| byte == 0));
    assert_eq!((&done["exit_code"], &done["truncated"]), (&json!(0), &json!(false)));
    counted + output.len()
}

/// The daemon has done all that it will do unasked, once a pause sees it take no CPU time.
fn await_rest(daemon: &Daemon) {
    let ticks = || {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", daemon.process.id())).unwrap();
        stat.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum::<u64>()
    };
    loop {
        let before = ticks();
        std::thread::sleep(std::time::Duration::from_secs(3));
        if ticks() <= before + 1 {
            return;
        }
    }
}

#[test]
#[ignore = "long"]
fn sixty_four_calls_that_print_32_mib_to_clients_that_do_not_read_take_under_a_gib() {
    let home = tiny_home();
    let daemon = Daemon::start(home.path());
    let print = "dd if=/dev/zero bs=1M count=16 status=none";
    let (ids, body) = (daemon.spawn("tiny", 8), script(&format!("{print}; {print} >&2")));

    let calls: Vec<_> = (0..64).map(|n| daemon.post(&ids[n % 8], "exec", body.clone())).collect();
    await_rest(&daemon);
    println!("at rest, the daemon's peak was {} MiB", daemon.peak_mib());

    assert!(daemon.peak_mib() < 1024, "{} MiB", daemon.peak_mib());
    assert_eq!(daemon.run(&ids[0], "echo served"), "served");
    // The last call gets its reply while all the others are still unread.
    let mut calls = calls.into_iter();
    assert_eq!(count_nuls(calls.next_back().unwrap()), 32 << 20);
    std::thread::scope(|scope| {
        for call in calls {
            scope.spawn(|| assert_eq!(count_nuls(call), 32 << 20));
        }
    });
    println!("the daemon's peak was {} MiB", daemon.peak_mib());
    assert!(daemon.peak_mib() < 1024, "{} MiB", daemon.peak_mib());
}

#[test]
fn a_reply_that_nobody_reads_holds_up_no_other_call_and_then_comes_whole() {
    let home = tiny_home();
    let daemon = Daemon::start(home.path());
    let id = &daemon.spawn_one("tiny");
    let mut unread = daemon.post(id, "exec", script("dd if=/dev/zero bs=1M count=4 status=none"));
    std::io::BufRead::fill_buf(&mut unread.0).unwrap();

    assert_eq!(daemon.run(id, "echo served"), "served");

    assert_eq!(count_nuls(unread), 4 << 20);
}

#[test]
fn with_more_stalled_uploads_than_threads_a_spawn_a_kill_and_a_stop_still_answer() {
    answers_beside_stalled_packs(600);
}

#[test]
#[ignore = "long"]
fn with_2000_stalled_uploads_a_spawn_a_kill_and_a_stop_still_answer() {
    answers_beside_stalled_packs(2000);
}

fn stall_pack(daemon: &Daemon) -> Pending {
    daemon.stall_upload("POST /v1/packs", b"offshoot-pack 1\n").unwrap()
}

fn answers_beside_stalled_packs(count: usize) {
    allow_many_connections();
    let home = tiny_home();
    let mut daemon = Daemon::start(home.path());
    let id = &daemon.spawn_one("tiny");

    let uploads: Vec<_> = (0..count).map(|_| stall_pack(&daemon)).collect();

    daemon.kill(id);
    daemon.get("/healthz").gives(200);
    daemon.suspend(&daemon.spawn_tiny(json!({})));
    let newest = uploads[count - 1].0.get_ref();
    newest.set_nonblocking(true).unwrap();
    assert!(newest.peek(&mut [0]).is_err(), "the daemon answered only by ending the uploads");
    daemon.ok(&["stop"]);
    assert!(daemon.process.wait().unwrap().success());
}

#[test]
#[ignore = "long"]
fn an_upload_that_stalls_is_cut_off_and_leaves_nothing() {
    let home = tiny_home();
    let daemon = Daemon::start(home.path());
    let id = &daemon.spawn_one("tiny");
    let files = daemon.stored_files();
    let stall = |line: &str| daemon.stall_upload(line, b"{").unwrap();

    let uploads = [stall_pack(&daemon), stall(&format!("PUT /v1/sandboxes/{id}/files?path=half"))];

    for mut upload in uploads {
        upload.0.get_ref().set_read_timeout(Some(4 * PATIENCE)).unwrap();
        assert_eq!(upload.status(), 408);
    }
    eventually("the half file is gone", || daemon.run(id, "busybox ls -A").is_empty());
    assert_eq!(daemon.stored_files(), files);
}

#[test]
#[ignore = "long"]
fn a_call_past_a_sandboxs_thousand_is_refused_with_the_limit() {
    allow_many_connections();
    let home = home();
    let daemon = Daemon::start(home.path());
    let id = &daemon.spawn_one("python");
    let stall =
        |n| daemon.stall_upload(&format!("PUT /v1/sandboxes/{id}/files?path=/tmp/{n}"), b"x");

    let mut uploads = Vec::new();
    // Each gets a byte now and then, so that none is cut off for its silence.
    let refusal = loop {
        match stall(uploads.len()) {
            Ok(upload) => uploads.push(upload),
            Err(status) => break status,
        }
        if uploads.len() % 50 == 0 {
            for upload in &mut uploads {
                std::io::Write::write_all(upload.0.get_mut(), b"x").unwrap();
            }
        }
    };

    assert_eq!((uploads.len(), refusal), (1000, 503));
    let refusal = daemon.post(id, "exec", script("true")).fails(503, "busy");
    assert!(refusal.contains("1000"), "{refusal}");
    drop(uploads);
    eventually("it takes calls again", || daemon.post(id, "ping", Value::Null).reply().0 == 200);
}

#[test]
#[ignore = "long"]
fn only_the_newest_256_failed_sandboxes_and_failed_snapshots_are_kept() {
    let home = SmallHome::new();
    let daemon = Daemon::start(&home.path);
    let (mut events, mut failed) = (daemon.events(None), Vec::new());
    for count in [1].into_iter().chain([16; 16]) {
        for id in daemon.spawn("tiny", count) {
            signal(daemon.vmm(&id), Signal::KILL);
            eventually("it has failed", || daemon.status(&id) == "failed");
            failed.push(id);
        }
    }

    assert_eq!(events.life_of(&failed[0]), ["started", "failed", "ended", "evicted"]);
    assert_eq!(daemon.list(""), failed[1..]);

    let source = &daemon.spawn_one("tiny");
    let vmm = daemon.vmm(source);
    let tags: Vec<_> = (0..257).map(|n| format!("failed-{n:03}")).collect();
    let trap = Trap::crash_at(vmm, "seccomp");
    for tag in &tags {
        let request = json!({ "tag": tag, "mode": "live", "wait": false });
        let (status, reply) = daemon.post(source, "branch", request).reply();
        // The twin dies at once, which the daemon may know before it replies. The tag is listed either way.
        assert!(status == 202 || reply["code"] == "storage_error", "{status} {reply}");
        eventually("its twin has died", || {
            daemon.get(&format!("/v1/snapshots/{tag}")).gives(200)["status"] == "failed"
        });
    }
    drop(trap);

    eventually("the oldest has gone", || daemon.tags() == [&tags[1..], &["tiny".into()]].concat());
}
