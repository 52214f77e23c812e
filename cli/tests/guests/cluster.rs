//! Gateways over several daemons. At first only node `a` has a snapshot.

use std::collections::BTreeSet;
use std::fs;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Barrier};

use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::e2b::E2bSandbox;
use crate::relay::{Verdict, relay};
use crate::requests::*;
use crate::rig::*;
use crate::support::*;

const NAMES: [&str; 3] = ["a", "b", "c"];

struct Cluster {
    nodes: Vec<Daemon>,
    homes: Vec<TempDir>,
}

impl Cluster {
    /// Each node has room for four running sandboxes.
    fn of(count: usize) -> Self {
        let mut homes = vec![tiny_home()];
        homes.extend((1..count).map(|_| tempfile::tempdir_in(scratch()).unwrap()));
        let start = |home: &TempDir| {
            fs::write(home.path().join("token"), "the-token-of-this-cluster").unwrap();
            let flags = ["--max-sandboxes=4", "--pool-size=0"];
            Daemon::start_by(home.path(), in_home(program(), home.path()), &flags)
        };
        Self { nodes: homes.iter().map(start).collect(), homes }
    }

    fn gateway(&self) -> Daemon {
        self.gateway_with(&[])
    }

    fn gateway_with(&self, flags: &[&str]) -> Daemon {
        self.gateway_over(
            &Vec::from_iter(self.nodes.iter().map(|it| it.client.url().into())),
            flags,
        )
    }

    fn gateway_over(&self, urls: &[String], flags: &[&str]) -> Daemon {
        let home = self.homes[0].path();
        let mut command = in_home(program(), home);
        command.args(["gateway", "--bind=127.0.0.1:0", "--node-timeout-secs=180", "--token-file"]);
        command.arg(home.join("token")).args(flags);
        for (name, url) in NAMES.iter().zip(urls) {
            command.arg(format!("--node={name}={url}"));
        }
        Daemon::try_run(home, command).unwrap()
    }

    fn layers(&self, node: usize) -> usize {
        self.nodes[node].stored_files().iter().filter(|file| file.ends_with(".pages")).count()
    }

    /// One step of a move, as a gateway asks for it.
    fn step(&self, node: usize, id: &str, step: Value) -> Value {
        let line = format!("POST /v1/node/sandboxes/{id}/steps");
        self.nodes[node].send(&line, json!({ "step": step })).gives(200)
    }

    /// The first step of a move from `a` to `b`. Gives the move.
    fn copy(&self, id: &str, name: &str) -> Value {
        let (of, json) = (json!({ "id": name, "from": "a", "to": "b" }), "application/json");
        let held = self.nodes[1].get("/v1/node/layers").gives(200);
        let (path, body) =
            (format!("/v1/node/sandboxes/{id}/parcel"), json!({ "held": held, "of": of }));
        let (_, parcel) =
            self.nodes[0].client.send("POST", &path, json, body.to_string().as_bytes()).unwrap();
        let (status, said) =
            self.nodes[1].client.send("POST", "/v1/node/parcels", json, &parcel).unwrap();
        assert_eq!(status, 200, "{}", String::from_utf8_lossy(&said));
        of
    }
}

fn node_of(gateway: &Daemon, id: &str) -> String {
    text(&gateway.info(id)["node"])
}

#[test]
fn a_drain_moves_sandboxes_with_all_that_they_have() {
    let mut cluster = Cluster::of(2);
    let (gateway, other) = (cluster.gateway(), cluster.gateway());
    gateway.ok(&["drain", "b"]);
    let counting = gateway.spawn_tiny(json!({ "labels": { "job": "count" }, "ttl_secs": 3600 }));
    gateway.note(&counting, "before");
    let count = "n=0; while :; do n=$((n+1)); echo $n >> /dev/shm/counted; sleep 0.1; done";
    gateway.post(&counting, "jobs", json!({ "args": ["sh", "-c", count] })).gives(201);
    let (workspace, e2b) = (gateway.create_workspace("desk"), E2bSandbox::create(&gateway));
    let asleep = gateway.fork_one(&workspace);
    gateway.suspend(&asleep);
    let (before, e2b_before) = (gateway.info(&counting), e2b.info(&gateway));
    assert_eq!(before["node"], "a");
    gateway.fails(&["drain", "a"], "no other node is ready");
    gateway.ok(&["drain", "b", "--undo"]);
    let mut events = other.events(None);

    let moved = std::thread::scope(|scope| {
        let drain = scope.spawn(|| gateway.json(&["drain", "a"]));
        while !drain.is_finished() {
            assert_eq!(other.run(&workspace, "echo here"), "here");
        }
        drain.join().unwrap()
    });

    let all = BTreeSet::from([&counting, &workspace, &e2b.sandbox, &asleep]);
    assert_eq!(moved["moved"], json!(all));
    assert_eq!(cluster.nodes[0].get("/v1/node/sandboxes").gives(200), json!([]));
    assert_eq!(gateway.json(&["nodes"])[0]["status"], "draining");
    assert!(cluster.nodes.remove(0).end(Signal::INT).success());
    let after = other.info(&counting);
    assert_eq!((&after["node"], &after["status"]), (&json!("b"), &json!("running")));
    for same in ["labels", "expires_at_unix", "created_at_unix", "snapshot_tag"] {
        assert_eq!(after[same], before[same]);
    }
    let counted =
        |text: String| Vec::from_iter(text.lines().map(|it| it.parse::<usize>().unwrap()));
    let so_far = counted(other.run(&counting, "cat /dev/shm/counted")).len();
    eventually("it counts on", || {
        let numbers = counted(other.run(&counting, "cat /dev/shm/counted"));
        assert_eq!(numbers, Vec::from_iter(1..=numbers.len()));
        numbers.len() > so_far
    });
    assert_eq!(other.notes(&counting), "before");
    let changes = other.get(&format!("/v1/sandboxes/{counting}/changes?path=/work")).gives(200);
    assert_eq!(changes[0]["path"], "/work/notes");
    assert_eq!((e2b.info(&other), e2b.run(&other, "echo on").trim()), (e2b_before, "on"));
    assert_eq!(other.workspace("desk")["live_sandbox_id"], workspace);
    assert_eq!(other.status(&asleep), "suspended");
    other.kill(&counting);
    let mut life = events.life_of(&counting);
    life.retain(|event| event != "branched");
    assert_eq!(life, ["suspended", "moved", "resumed", "ended", "killed"]);
}

#[test]
#[ignore = "long"]
fn a_spawn_spreads_whole_and_once_and_a_node_fetches_only_what_it_lacks() {
    let cluster = Cluster::of(3);
    let (gateway, other) = (cluster.gateway(), cluster.gateway());
    let spawn = |through: &Daemon, tag: &str, n: usize| {
        let key = [format!("Idempotency-Key: {tag}-{n}")];
        through.send_with("POST /v1/sandboxes", &key, json!({ "snapshot_tag": tag, "n": n }))
    };

    spawn(&gateway, "tiny", 13).fails(503, "busy");
    assert_eq!(gateway.list(""), [""; 0]);
    let children = spawn(&gateway, "tiny", 9).gives(201);
    assert_eq!(spawn(&other, "tiny", 9).gives(201), children);
    assert_eq!(other.list(""), ids(&children));
    assert_eq!(other.list(&format!("limit=2&after={}", ids(&children)[3])), ids(&children)[4..6]);
    let on =
        |name: &str| ids(&children).into_iter().find(|id| node_of(&other, id) == name).unwrap();
    let [ours, theirs, third] = NAMES.map(on);
    assert_eq!(other.tags(), ["tiny"]);

    gateway.note(&theirs, "theirs");
    gateway.post(&theirs, "branch", json!({ "tag": "step" })).gives(201);
    other.post(&third, "branch", json!({ "tag": "step" })).fails(409, "tag_taken");
    other.suspend(&third);
    let layers = |tag: &str| {
        let info = other.get(&format!("/v1/snapshots/{tag}/info")).gives(200);
        (info["memory_layers"].as_u64().unwrap() + info["disk_layers"].as_u64().unwrap()) as usize
    };
    let before = cluster.layers(2);
    other.get(&format!("/v1/sandboxes/{third}/changes?against=step&path=/work")).gives(200);
    let own = layers("step") - layers("tiny");
    eventually("only its own layers are new", || cluster.layers(2) == before + own);

    let merge = json!({ "from": theirs, "path": "/work" });
    assert_eq!(other.post(&ours, "merge", merge).gives(200)["applied"][0]["path"], "/work/notes");
    assert_eq!(other.run(&ours, "cat notes"), "theirs");
    other.post(&ours, "rollback", json!({ "tag": "step" })).gives(200);
    assert_eq!(other.notes(&ours), "theirs");
    eventually("the merge's snapshot is gone", || gateway.tags() == ["step", "tiny"]);
    gateway.delete("/v1/snapshots/step").gives(204);
    assert!(cluster.nodes.iter().all(|node| node.tags() == ["tiny"]));
    spawn(&other, "step", 1).fails(404, "snapshot_not_found");
}

#[test]
#[ignore = "long"]
fn a_tag_that_is_replaced_has_no_older_copy_left() {
    let cluster = Cluster::of(2);
    let (gateway, other) = (cluster.gateway(), cluster.gateway());
    let source = E2bSandbox::create(&gateway);
    for word in ["first", "second"] {
        source.run(&gateway, &format!("echo {word} > /work/word"));
        source.post(&gateway, "snapshots", json!({ "name": "saved" })).gives(201);

        for id in other.spawn("saved", 6) {
            assert_eq!(other.run(&id, "cat /work/word"), word);
            other.kill(&id);
        }
        assert!(cluster.nodes.iter().all(|node| node.tags().contains(&"saved".into())));
    }
}

#[test]
#[ignore = "long"]
fn a_move_that_is_cut_off_is_undone_before_its_release_and_completed_after_it() {
    let cluster = Cluster::of(2);
    let [undone, changed, completed] = [0; 3].map(|_| cluster.nodes[0].spawn_one("tiny"));
    cluster.copy(&undone, "undone");
    let of = cluster.copy(&changed, "changed");
    cluster.nodes[0].note(&changed, "late");
    assert_eq!(cluster.step(0, &changed, json!({ "release": of }))["movement"], Value::Null);
    cluster.nodes[0].note(&completed, "kept");
    let of = cluster.copy(&completed, "completed");
    assert_eq!(cluster.step(0, &completed, json!({ "release": of }))["movement"]["released"], of);
    for node in &cluster.nodes {
        node.post(&completed, "resume", Value::Null).fails(404, "sandbox_not_found");
    }

    let gateway = cluster.gateway();

    assert_eq!(
        (gateway.notes(&completed), gateway.notes(&changed)),
        ("kept".into(), "late".into())
    );
    for node in &cluster.nodes {
        eventually("no move is left", || node.get("/v1/node/moves").gives(200) == json!([]));
    }
    assert_eq!(cluster.nodes[0].list("status=running"), [undone, changed]);
    assert_eq!(cluster.nodes[1].list("status=running"), [completed]);
}

#[test]
#[ignore = "long"]
fn a_drain_that_finds_no_room_fails_and_leaves_the_sandbox_running() {
    let cluster = Cluster::of(2);
    let gateway = cluster.gateway();
    let children = gateway.spawn("tiny", 8);

    gateway.fails(&["drain", "a"], "no room");

    assert_eq!(gateway.list("status=running"), children);
    assert_eq!(cluster.nodes[0].list("").len(), 4);
}

#[test]
#[ignore = "long"]
fn a_node_that_lacks_a_layer_of_a_thin_parcel_says_so_and_keeps_nothing() {
    let (cluster, json) = (Cluster::of(2), "application/json");
    let parcel = |held: Value| {
        let (path, body) = ("/v1/node/tags/tiny/parcel", json!({ "held": held }).to_string());
        cluster.nodes[0].client.send("POST", path, json, body.as_bytes()).unwrap().1
    };
    let take =
        |it: &[u8]| cluster.nodes[1].client.send("POST", "/v1/node/parcels", json, it).unwrap();
    let whole = parcel(json!([]));

    let thin = parcel(cluster.nodes[0].get("/v1/node/layers").gives(200));

    assert_eq!((take(&thin), cluster.layers(1)), ((200, b"false".into()), 0));
    assert_eq!(
        (take(&whole), cluster.nodes[1].tags()),
        ((200, b"true".into()), vec!["tiny".into()])
    );
}

#[test]
#[ignore = "long"]
fn a_lost_nodes_sandboxes_show_that_and_the_others_work_on() {
    let mut cluster = Cluster::of(2);
    let gateway = cluster.gateway();
    let children = gateway.spawn("tiny", 5);
    let on = |name: &str| children.iter().find(|id| node_of(&gateway, id) == name).unwrap();
    let (kept, lost) = (on("a"), on("b"));
    gateway.kill(kept);

    let node = cluster.nodes.remove(1);
    let vmms = Vec::from_iter(node.list("").iter().map(|id| node.vmm(id)));
    node.end(Signal::KILL);
    vmms.into_iter().for_each(|vmm| signal(vmm, Signal::KILL));

    eventually("it is lost", || gateway.json(&["nodes"])[1]["status"] == "lost");
    assert!(gateway.list("status=failed").contains(lost));
    assert!(text(&gateway.info(lost)["error"]).contains("node b is out of reach"));
    gateway.post(lost, "ping", Value::Null).fails(503, "node_unavailable");
    gateway.post(kept, "ping", Value::Null).fails(404, "sandbox_not_found");
    gateway.delete("/v1/snapshots/tiny").fails(503, "node_unavailable");
    assert_eq!(node_of(&gateway, &gateway.spawn_one("tiny")), "a");
}

#[test]
#[ignore = "long"]
fn a_sandbox_whose_node_comes_back_during_a_search_is_not_said_to_be_gone() {
    let cluster = Cluster::of(2);
    let id = cluster.nodes[0].spawn_one("tiny");
    let (is_back, last_search) = (Arc::new(AtomicBool::new(false)), Arc::new(Barrier::new(2)));
    let (is_open, held, searches) = (is_back.clone(), last_search.clone(), AtomicU32::new(0));
    let a = relay(&cluster.nodes[0], move |_| match is_open.load(SeqCst) {
        true => Verdict::Pass,
        false => Verdict::Close,
    });
    let b = relay(&cluster.nodes[1], move |piece| {
        if piece.starts_with("GET /v1/node/sandboxes/sb-") && searches.fetch_add(1, SeqCst) == 1 {
            held.wait();
            held.wait();
        }
        Verdict::Pass
    });
    let gateway = cluster.gateway_over(&[a, b], &[]);

    let call = gateway.post(&id, "ping", Value::Null);
    last_search.wait();
    is_back.store(true, SeqCst);
    eventually("it is back", || gateway.json(&["nodes"])[0]["status"] == "ready");
    last_search.wait();

    assert!(call.fails(503, "node_unavailable").contains("node a has only just come back"));
    gateway.post(&id, "ping", Value::Null).gives(200);
}

#[test]
#[ignore = "long"]
fn a_replacement_is_not_acknowledged_if_its_node_is_lost_before_the_gateway_has_heard_of_it() {
    let (cluster, is_sent) = (Cluster::of(2), AtomicBool::new(false));
    let pack = cluster.homes[0].path().join("tiny.pack").display().to_string();
    cluster.nodes[0].ok(&["pack", "--tag=tiny", "-o", &pack]);
    let b = relay(&cluster.nodes[1], move |piece| {
        is_sent.fetch_or(piece.contains("force=true") && !piece.contains("check=true"), SeqCst);
        match is_sent.load(SeqCst) {
            true if piece.starts_with("GET /v1/node/tags/") => Verdict::Close,
            true if piece.contains("data: ") => Verdict::Stall,
            _ => Verdict::Pass,
        }
    });
    let gateway = cluster.gateway_over(&[cluster.nodes[0].client.url().into(), b], &[]);
    gateway.ok(&["drain", "a"]);

    gateway.fails(&["unpack", &pack, "--force"], "has not replaced the old one yet");
}

#[test]
#[ignore = "long"]
fn a_named_branch_outlives_its_node_through_the_store_and_a_deleted_one_stays_deleted() {
    let (mut cluster, store) = (Cluster::of(2), tempfile::tempdir_in(scratch()).unwrap());
    let flag = format!("--store=file://{}", store.path().display());
    let stored_layers = || fs::read_dir(store.path().join("layers")).unwrap().count();
    let gateway = cluster.gateway_with(&[&flag]);
    let source = cluster.nodes[0].spawn_one("tiny");
    gateway.post(&source, "branch", json!({ "tag": "deleted" })).gives(201);
    gateway.note(&source, "kept");
    let before = stored_layers();
    gateway.post(&source, "branch", json!({ "tag": "kept" })).gives(201);
    assert!((1..=2).contains(&(stored_layers() - before)), "only its own layers are new");
    gateway.delete("/v1/snapshots/deleted").gives(204);
    let unnamed = text(&gateway.post(&source, "branch", json!({})).gives(201)["tag"]);

    drop(gateway);
    assert!(cluster.nodes.remove(0).end(Signal::INT).success());
    let gateway = cluster.gateway_with(&[&flag]);

    assert_eq!(gateway.notes(&gateway.spawn_one("kept")), "kept");
    eventually("the list has what no request has asked for", || gateway.tags() == ["kept", "tiny"]);
    for gone in ["deleted", &unnamed] {
        gateway.get(&format!("/v1/snapshots/{gone}")).fails(404, "snapshot_not_found");
    }
}

#[test]
#[ignore = "long"]
fn a_copy_that_is_not_used_is_evicted_and_the_last_one_stays() {
    let cluster = Cluster::of(3);
    let children = cluster.gateway().spawn("tiny", 9);
    let in_use = cluster.nodes[2].list("");
    let gateway = cluster.gateway_with(&["--keep-copies-secs=1"]);
    children.iter().filter(|id| !in_use.contains(id)).for_each(|id| gateway.kill(id));

    eventually("the unused copy has gone", || cluster.layers(1) == 0);

    let has_it = || Vec::from_iter(cluster.nodes.iter().map(|node| node.tags() == ["tiny"]));
    assert_eq!(has_it(), [true, false, true]);
    gateway.ok(&["drain", "a"]);
    cluster.nodes[0].delete("/v1/snapshots/tiny").gives(204);
    in_use.iter().for_each(|id| gateway.kill(id));
    gateway.ok(&["drain", "c"]);
    assert!(has_it()[1]);
}

#[test]
fn a_gateway_routes_every_route_and_admits_only_the_token() {
    let cluster = Cluster::of(1);
    let gateway = cluster.gateway();
    for (template, operations) in offshoot_api::openapi()["paths"].as_object().unwrap() {
        let path = template.replace(['{', '}'], "");
        for method in operations.as_object().unwrap().keys().map(|it| it.to_uppercase()) {
            let line = format!("{method} {path}");
            let expected = if path == "/healthz" { 200 } else { 401 };
            assert_eq!(gateway.send_raw(&line, &[], b"").status(), expected, "{line}");
            if path != "/v1/events" {
                let (_, reply) = gateway.send(&line, json!({})).reply();
                assert!(
                    reply["code"] != "route_not_found" && reply["code"] != "internal",
                    "{line}: {reply}"
                );
            }
        }
    }
    let refused = gateway.send_raw("POST /v1/packs", &[gateway.bearer()], &vec![0; 16 << 20]);
    refused.fails(400, "invalid_input");
    gateway.get("/v1/node/report").fails(404, "route_not_found");
    assert_eq!(gateway.send_raw("GET /v2/sandboxes", &[], b"").status(), 401);
}
