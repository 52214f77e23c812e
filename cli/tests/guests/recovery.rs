//! A full disk, a crash or an I/O error leaves the old state or the new one.

use std::fs;
use std::io::Read;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::faults::*;
use crate::requests::*;
use crate::rig::*;
use crate::support::*;

#[test]
fn on_a_full_disk_a_suspend_fails_and_a_wake_or_an_update_happens_whole_or_not_at_all() {
    let home = SmallHome::new();
    let daemon = Daemon::start(&home.path);
    let running = &daemon.spawn_one("tiny");
    daemon.note(running, "one");
    let (asleep, vmm) = (&daemon.fork_one(running), daemon.vmm(running));
    daemon.suspend(asleep);
    home.fill();

    let refusal = daemon.post(running, "suspend", Value::Null).fails(500, "storage_error");
    assert!(refusal.contains("No space left"), "{refusal}");
    assert_eq!((daemon.status(running), daemon.vmm(running)), ("running".into(), vmm));
    home.fill();
    let labels = json!({ "labels": { "new": "yes" } });
    let updated = has_happened(daemon.send(&format!("PATCH /v1/sandboxes/{asleep}"), labels));
    let woke = has_happened(daemon.post(asleep, "resume", Value::Null));
    let state_of = |daemon: &Daemon| {
        (daemon.status(asleep) == "running", daemon.info(asleep)["labels"]["new"] == "yes")
    };
    assert_eq!(state_of(&daemon), (woke, updated));

    daemon.end(Signal::KILL);
    home.make_room();
    let daemon = Daemon::start(&home.path);
    assert_eq!(state_of(&daemon), (woke, updated));
    daemon.note(running, "two");
    daemon.suspend(running);
    assert_eq!([running, asleep].map(|id| daemon.notes(id)), ["one two", "one"]);
}

/// Whether a change was acknowledged. Only the full disk may refuse it.
#[track_caller]
fn has_happened(change: Pending) -> bool {
    let (status, body) = change.reply();
    assert!(
        status == 200 || (status == 500 && body.to_string().contains("No space left")),
        "{body}"
    );
    status == 200
}

#[test]
#[ignore = "long"]
fn a_rollback_on_a_full_disk_is_acknowledged_only_if_the_next_daemon_knows_of_it() {
    let home = SmallHome::new();
    let daemon = Daemon::start(&home.path);
    let id = &daemon.spawn_one("tiny");
    daemon.note(id, "one");
    daemon.post(id, "branch", json!({ "tag": "early" })).gives(201);
    daemon.note(id, "two");
    home.fill();

    let rolled_back = has_happened(daemon.post(id, "rollback", json!({ "tag": "early" })));

    daemon.end(Signal::TERM);
    home.make_room();
    let daemon = Daemon::start(&home.path);
    assert_eq!(daemon.notes(id), if rolled_back { "one" } else { "one two" });
}

#[test]
fn a_stop_that_cannot_save_a_workspace_fails_and_ends_nothing() {
    let home = SmallHome::new();
    let mut daemon = Daemon::start(&home.path);
    let id = &daemon.create_workspace("dev");
    daemon.note(id, "one");
    let vmms = [id, &daemon.spawn_one("tiny")].map(|id| daemon.vmm(id));
    home.fill();

    daemon.fails(&["stop"], "No space left");
    home.fill();
    daemon.send("POST /v1/stop", Value::Null).fails(500, "storage_error");
    assert_eq!(daemon.list("status=running").len(), 2);
    // Without the token, all that `stop` can do is what Ctrl-C does.
    home.fill();
    let mut stop = in_home(program(), &home.path);
    let (status, _, stderr) = outcome(stop.arg("stop").env("OFFSHOOT_TOKEN", "x".repeat(64)));
    assert!(status == 1 && stderr.contains("No space left"), "{stderr}");

    assert_eq!(daemon.process.wait().unwrap().code(), Some(1));
    assert!(vmms.into_iter().all(is_alive));
    home.make_room();
    let daemon = Daemon::start(&home.path);
    assert_eq!(daemon.workspace("dev")["live_sandbox_id"], *id);
    assert_eq!((daemon.vmm(id), daemon.notes(id)), (vmms[0], "one".into()));
}

const RENAME: &str = "rename,renameat,renameat2";
const SYNC: &str = "fsync,fdatasync";
const KILL: &str = "kill,pidfd_send_signal";
const UNLINK: &str = "unlink,unlinkat";

#[test]
#[ignore = "long"]
fn a_daemon_that_dies_at_any_step_of_a_suspend_or_a_resume_leaves_the_workspace_one_guest() {
    // Each case is a verb, and the system calls at the first of which the daemon dies.
    let steps = [RENAME, SYNC, KILL, UNLINK, "sendmsg"];
    let cases = steps.map(|calls| [("suspend", calls), ("resume", calls)]).concat();
    let home = tiny_home();
    let mut daemon = Daemon::start(home.path());
    let (files, mut notes) = (daemon.stored_files(), Vec::new());
    let mut id = daemon.create_workspace("dev");
    for (round, (verb, calls)) in cases.iter().enumerate() {
        notes.push(round.to_string());
        daemon.note(&id, &notes[round]);
        if *verb == "resume" {
            daemon.suspend_workspace("dev").gives(200);
        }

        let trap = Trap::crash_at(daemon.process.id(), calls);
        let mut request = daemon.send(&format!("POST /v1/workspaces/dev/{verb}"), json!({}));
        // A verb that makes no such call is answered, and the daemon dies just after that.
        let _ = request.0.read_to_end(&mut Vec::new());
        signal(daemon.process.id(), Signal::KILL);
        drop(trap);
        daemon.process.wait().unwrap();

        daemon = Daemon::start(home.path());
        let workspace = daemon.workspace("dev");
        id = match workspace["status"].as_str() {
            Some("running") => text(&workspace["live_sandbox_id"]),
            Some("suspended") => daemon.resume_workspace("dev"),
            _ => panic!("{verb} at {calls}: {workspace}"),
        };
        assert_eq!(daemon.list(""), [id.clone()], "{verb} at {calls}");
        assert_eq!(daemon.notes(&id), notes.join(" "), "{verb} at {calls}");
        let vmm = daemon.vmm(&id);
        eventually("one guest runs", || guest_processes(home.path()) == [vmm]);
    }
    daemon.delete("/v1/workspaces/dev").gives(204);
    eventually("nothing of it is stored", || daemon.stored_files() == files);
}

/// A file or a folder that cannot be opened, even by root, until this is dropped.
struct Unreadable {
    path: PathBuf,
    aside: PathBuf,
}

impl Unreadable {
    fn new(path: PathBuf) -> Self {
        let aside = scratch().join("aside");
        if path.exists() {
            fs::rename(&path, &aside).unwrap();
        }
        symlink(&path, &path).unwrap();
        Self { path, aside }
    }
}

impl Drop for Unreadable {
    fn drop(&mut self) {
        // A daemon that fails this test may have deleted the link.
        let _ = fs::remove_file(&self.path);
        if self.aside.exists() {
            fs::rename(&self.aside, &self.path).unwrap();
        }
    }
}

fn files_in(dir: &Path, extension: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(dir).into_iter().flatten().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|other| other == extension)).collect()
}

#[test]
fn an_io_error_at_the_start_fails_the_start_and_ends_nothing() {
    let home = tiny_home();
    let (home, daemon) = (home.path(), Daemon::start(home.path()));
    let layers = home.join("store/layers");
    let running = &daemon.spawn_one("tiny");
    daemon.note(running, "one");
    let mut needed = files_in(&layers, "pages");
    daemon.create_workspace("dev");
    daemon.suspend_workspace("dev").gives(200);
    let vmm = daemon.vmm(running);
    daemon.end(Signal::KILL);
    needed.push(home.join(format!("running/{running}.json")));
    needed.extend(files_in(&home.join("sandboxes"), "json"));
    needed.extend(["sandboxes", "e2b", "store/workspaces"].map(|dir| home.join(dir)));

    for path in needed {
        let _unreadable = Unreadable::new(path.clone());
        let started = Daemon::try_start_by(home, in_home(program(), home), &[]);
        let Err(said) = started else { panic!("it started without {}", path.display()) };
        assert!(said.contains(path.file_name().unwrap().to_str().unwrap()), "{said}");
        assert!(is_alive(vmm), "{}", path.display());
    }

    let daemon = Daemon::start(home);
    assert_eq!((daemon.vmm(running), daemon.notes(running)), (vmm, "one".into()));
    assert_eq!(daemon.run(&daemon.resume_workspace("dev"), "echo whole"), "whole");
}

#[test]
#[ignore = "long"]
fn an_adopted_sandbox_answers_and_can_be_killed_while_its_first_branch_verifies_its_layers() {
    let home = tiny_home();
    let layers = files_in(&home.path().join("store/layers"), "pages");
    let daemon = Daemon::start(home.path());
    let id = &daemon.spawn_one("tiny");
    daemon.end(Signal::TERM);
    let daemon = Daemon::start(home.path());
    let slow_disk = Trap::hold_opening(daemon.process.id(), &layers);
    let branch = daemon.post(id, "branch", json!({ "tag": "first" }));
    slow_disk.await_catch();

    assert_eq!(daemon.run(id, "echo awake"), "awake");
    daemon.kill(id);

    drop(slow_disk);
    branch.fails(404, "sandbox_not_found");
    assert_eq!(daemon.tags(), ["tiny"]);
}

#[test]
#[ignore = "long"]
fn a_twin_that_stalls_is_killed_and_holds_up_neither_the_next_branch_nor_a_stop() {
    let home = tiny_home();
    let mut daemon = Daemon::start(home.path());
    let id = &daemon.spawn_one("tiny");
    daemon.note(id, "one");
    let vmm = daemon.vmm(id);
    let stall_a_twin = |tag: &str| {
        let trap = Trap::hold_twins(vmm);
        daemon.post(id, "branch", json!({ "tag": tag, "mode": "live", "wait": false })).gives(202);
        trap.await_catch();
        // The twin of a later BRANCH maps no layer, so only its parent tells whose it is.
        let [twin] = descendants_called(vmm, "offshoot-twin")[..] else { panic!("not one twin") };
        signal(twin, Signal::STOP);
        twin
    };

    let twin = stall_a_twin("stalled");
    daemon.post(id, "branch", json!({ "tag": "next" })).gives(201);

    eventually("the twin has ended", || !is_alive(twin));
    assert_eq!(daemon.get("/v1/snapshots/stalled").gives(200)["status"], "failed");
    let child = &daemon.spawn_one("next");
    assert_eq!(daemon.notes(child), "one");
    daemon.kill(child);

    let twin = stall_a_twin("stalled-again");
    signal(daemon.process.id(), Signal::INT);
    eventually("the daemon has ended", || daemon.process.try_wait().unwrap().is_some());
    eventually("no process is left", || !is_alive(twin) && guest_processes(home.path()).is_empty());
}
