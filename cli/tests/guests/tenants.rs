//! Tenants: what each can see and reach, and what outlasts the daemon.

use std::fs;
use std::io::BufRead;
use std::sync::Barrier;

use offshoot::{Config, Egress, Runtime, SpawnOptions, TenantLimits};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::network::reached;
use crate::requests::*;
use crate::rig::*;
use crate::support::*;
use crate::world::*;

/// A client that has a tenant's key.
#[derive(Clone)]
struct Key {
    id: String,
    token: String,
}

impl Key {
    /// Makes the tenant, and shares `tiny`.
    fn of_new(daemon: &Daemon, tenant: Value) -> Self {
        daemon.ok(&["share", "tiny"]);
        let name = text(&daemon.send("POST /v1/tenants", tenant).gives(201)["name"]);
        let key = daemon.json(&["tenant", "key", &name]);
        Self { id: text(&key["id"]), token: text(&key["token"]) }
    }

    fn send_with(&self, daemon: &Daemon, line: &str, headers: &[&str], body: Value) -> Pending {
        let own =
            [&format!("Authorization: Bearer {}", self.token), "Content-Type: application/json"];
        let headers = Vec::from_iter(own.iter().chain(headers).map(|it| it.to_string()));
        let body = if body.is_null() { String::new() } else { body.to_string() };
        daemon.send_raw(line, &headers, body.as_bytes())
    }

    fn send(&self, daemon: &Daemon, line: &str, body: Value) -> Pending {
        self.send_with(daemon, line, &[], body)
    }

    fn get(&self, daemon: &Daemon, path: &str) -> Value {
        self.send(daemon, &format!("GET {path}"), Value::Null).gives(200)
    }

    fn post(&self, daemon: &Daemon, id: &str, verb: &str, body: Value) -> Pending {
        self.send(daemon, &format!("POST /v1/sandboxes/{id}/{verb}"), body)
    }

    fn spawn(&self, daemon: &Daemon, mut body: Value) -> Pending {
        body["snapshot_tag"] = body.get("snapshot_tag").cloned().unwrap_or("tiny".into());
        self.send(daemon, "POST /v1/sandboxes", body)
    }

    fn spawn_one(&self, daemon: &Daemon, body: Value) -> String {
        ids(&self.spawn(daemon, body).gives(201)).remove(0)
    }

    #[track_caller]
    fn run(&self, daemon: &Daemon, id: &str, commands: &str) -> String {
        let done = self.post(daemon, id, "exec", script(commands)).gives(200);
        assert_eq!(done["exit_code"], 0, "{commands}: {done}");
        text(&done["stdout"]).trim_end().into()
    }

    fn used(&self, daemon: &Daemon) -> Value {
        self.get(daemon, "/v1/tenants")[0]["used"].take()
    }
}

/// All that a tenant's lists show.
fn lists(daemon: &Daemon, key: &Key) -> [Value; 6] {
    ["/v1/sandboxes", "/v1/snapshots", "/v1/workspaces", "/v1/secrets", "/v1/tenants", "/v1/layers"]
        .map(|path| key.get(daemon, path))
}

#[test]
fn no_route_shows_or_changes_another_tenants_things() {
    let home = tiny_home();
    let daemon = Daemon::start(home.path());
    let [owner, other] =
        ["amber", "other"].map(|name| Key::of_new(&daemon, json!({ "name": name })));
    let mut events = other.send(&daemon, "GET /v1/events", Value::Null);
    assert_eq!(events.status(), 200);
    let id = owner.spawn_one(&daemon, json!({ "labels": { "of": "amber" } }));
    owner.post(&daemon, &id, "branch", json!({ "tag": "amber" })).gives(201);
    owner
        .send(&daemon, "POST /v1/workspaces", json!({ "name": "amber", "snapshot_tag": "amber" }))
        .gives(201);
    owner
        .send(&daemon, "PUT /v1/secrets/amber", json!({ "value": "v", "hosts": ["a.test"] }))
        .gives(200);
    owner.get(&daemon, "/v1/snapshots/amber/info");
    let before = lists(&daemon, &owner);

    let upgrade = ["Connection: Upgrade", "Upgrade: websocket", "Sec-WebSocket-Version: 13"];
    let attempt = |method: &str, template: &str, [id, name, key]: [&str; 3]| {
        let parts = template.split('/').map(|part| match part {
            "{id}" => id,
            "{tag}" | "{name}" | "{secret}" | "{session}" | "{node}" => name,
            "{key}" => key,
            "{job}" | "{pid}" | "{port}" => "1",
            _ if part.starts_with('{') => panic!("give {part} a value of the owner's"),
            _ => part,
        });
        let line = format!("{method} {}?path=/a&to=/b&tag=new", Vec::from_iter(parts).join("/"));
        let body = json!({
            "snapshot_tag": name, "tag": name, "to": "new", "name": "new", "args": ["true"], "code": "1",
            "signal": 9, "shared": true, "egress": "none", "recipe": "", "kernel": "/k", "rootfs": "/r",
        });
        let body = if ["GET", "HEAD", "DELETE"].contains(&method) { Value::Null } else { body };
        let headers = if template.ends_with("{port}") { &upgrade[..] } else { &[] };
        let (status, reply) = other.send_with(&daemon, &line, headers, body).reply();
        (status, reply.to_string())
    };
    let (theirs, absent) = ([&id, "amber", &owner.id], ["sb-absent", "unheard", "key-absent"]);
    for (template, operations) in offshoot_api::openapi()["paths"].as_object().unwrap() {
        for method in operations.as_object().unwrap().keys().map(|it| it.to_uppercase()) {
            // These name nothing, and are tried below.
            if ["/v1/events", "/v1/sign-ins"].contains(&&**template) {
                continue;
            }
            let (status, reply) = attempt(&method, template, theirs);

            let route = format!("{method} {template}: {status} {reply}");
            if template.contains('{') || !["GET", "HEAD"].contains(&&*method) {
                let same = (0..3).fold(reply, |reply, at| reply.replace(theirs[at], absent[at]));
                assert!((400..500).contains(&status), "{route}");
                assert_eq!((status, same), attempt(&method, template, absent), "{route}");
            } else {
                assert!(
                    status == 200 && !reply.contains("amber") && !reply.contains(&id),
                    "{route}"
                );
            }
        }
    }

    assert_eq!(lists(&daemon, &owner), before);
    assert_eq!(owner.run(&daemon, &id, "echo alive"), "alive");
    let own = other.spawn_one(&daemon, json!({}));
    let first_event = events.0.lines().map(Result::unwrap).find(|line| line.starts_with("data:"));
    assert!(first_event.unwrap().contains(&own));
    let token = text(&other.send(&daemon, "POST /v1/sign-ins", json!({})).gives(201)["token"]);
    assert_eq!(lists(&daemon, &Key { token, ..other.clone() }), lists(&daemon, &other));
    for (name, code) in [(&*id, "sandbox_not_found"), ("amber", "snapshot_not_found")] {
        other.post(&daemon, &own, "merge", json!({ "from": name })).fails(404, code);
        let changes = format!("GET /v1/sandboxes/{own}/changes?against={name}");
        other.send(&daemon, &changes, Value::Null).fails(404, code);
    }
    assert_eq!(
        (daemon.get("/v1/sandboxes").gives(200), daemon.tags()),
        (json!([]), vec!["tiny".into()])
    );
    other.send(&daemon, "DELETE /v1/snapshots/tiny", Value::Null).fails(403, "forbidden");
    other
        .send(&daemon, "PATCH /v1/snapshots/tiny", json!({ "shared": false }))
        .fails(403, "forbidden");
    other
        .send(&daemon, "PATCH /v1/tenants/other", json!({ "may_build": true }))
        .fails(403, "forbidden");
    let audit = fs::read_to_string(daemon.home.join("audit.log")).unwrap();
    assert!(audit.contains(r#""tenant":"amber""#) && !audit.contains(&owner.token));
    let metrics = text(&daemon.get("/metrics").gives(200));
    assert!(
        metrics.contains(r#"offshoot_tenant_used{resource="sandboxes",tenant="amber"} 2"#),
        "{metrics}"
    );
}

#[test]
fn e2bs_api_keeps_tenants_apart() {
    let home = tiny_home();
    let daemon = Daemon::start(home.path());
    let [owner, other] =
        ["amber", "other"].map(|name| Key::of_new(&daemon, json!({ "name": name })));
    let send = |key: &Key, line: &str, body: Value| {
        let headers =
            [format!("X-API-Key: e2b_{}", key.token), "Content-Type: application/json".into()];
        daemon.send_raw(line, &headers, body.to_string().as_bytes())
    };
    let created = send(&owner, "POST /sandboxes", json!({ "templateID": "tiny", "timeout": 3600 }))
        .gives(201);
    let sandbox = crate::e2b::E2bSandbox {
        id: text(&created["sandboxID"]),
        sandbox: text(&created["clientID"]),
        access_token: text(&created["envdAccessToken"]),
        traffic_token: String::new(),
    };

    for route in [
        "GET ",
        "DELETE ",
        "POST /pause",
        "POST /fork",
        "POST /connect",
        "PUT /network",
        "GET /metrics",
    ] {
        let (method, rest) = route.split_once(' ').unwrap();
        send(&other, &format!("{method} /sandboxes/{}{rest}", sandbox.id), json!({})).gives(404);
    }
    assert_eq!(send(&other, "GET /sandboxes", json!({})).gives(200), json!([]));
    assert_eq!(
        send(&owner, "GET /sandboxes", json!({})).gives(200)[0]["clientID"],
        sandbox.sandbox
    );
    assert_eq!(sandbox.try_run(&daemon, "echo mine").unwrap().trim_end(), "mine");
    send(&owner, "POST /v3/templates", json!({ "name": "new" })).gives(403);
}

#[test]
fn of_32_clients_that_race_for_a_quota_of_10_exactly_10_get_a_sandbox() {
    let home = tiny_home();
    let daemon = Daemon::start(home.path());
    let key = Key::of_new(&daemon, json!({ "name": "a", "quota": { "sandboxes": 10 } }));
    key.spawn(&daemon, json!({ "n": 11 })).fails(429, "quota_exceeded");
    let start = Barrier::new(32);

    let race = || {
        start.wait();
        key.spawn(&daemon, json!({})).reply().0
    };
    let mut statuses = std::thread::scope(|scope| {
        [(); 32].map(|()| scope.spawn(race)).map(|client| client.join().unwrap())
    });

    statuses.sort_unstable();
    assert_eq!(statuses[..], [&[201; 10][..], &[429; 22]].concat());
    assert_eq!(key.used(&daemon), json!({ "sandboxes": 10, "memory_mib": 1280, "store_mib": 0 }));
    let first = ids(&key.get(&daemon, "/v1/sandboxes")).remove(0);
    key.send(&daemon, &format!("DELETE /v1/sandboxes/{first}"), Value::Null).gives(204);
    key.spawn_one(&daemon, json!({}));
}

#[test]
fn a_tenant_is_served_while_anothers_flood_still_waits() {
    let home = tiny_home();
    let flags = ["--max-branches=8", "--max-requests=32"];
    let daemon = Daemon::start_by(home.path(), in_home(program(), home.path()), &flags);
    let [flooder, other] =
        ["amber", "other"].map(|name| Key::of_new(&daemon, json!({ "name": name })));
    let stalled = flooder.spawn_one(&daemon, json!({}));
    let vmm = flooder.get(&daemon, &format!("/v1/sandboxes/{stalled}"))["pid"].as_u64().unwrap();
    signal(vmm as u32, Signal::STOP);

    // Two BRANCHes are its share. They wait for the VMM, and the rest are refused.
    let (replies, answered) = std::sync::mpsc::channel();
    for _ in 0..40 {
        let (flood, replies) =
            (flooder.post(&daemon, &stalled, "branch", json!({})), replies.clone());
        std::thread::spawn(move || replies.send(flood.reply().0));
    }
    assert_eq!(Vec::from_iter(answered.iter().take(38)), [503; 38]);

    let own = other.spawn_one(&daemon, json!({}));
    other.post(&daemon, &own, "branch", json!({})).gives(201);
    signal(vmm as u32, Signal::CONT);
    assert_eq!(Vec::from_iter(answered.iter().take(2)), [201; 2]);
}

#[test]
fn memory_and_the_store_have_quotas_that_never_cost_a_sandbox_its_state() {
    let home = tiny_home();
    let daemon = Daemon::start(home.path());
    let key = Key::of_new(
        &daemon,
        json!({ "name": "a", "quota": { "memory_mib": 256, "store_mib": 30 } }),
    );
    let id = key.spawn_one(&daemon, json!({}));

    let refusal = key.post(&daemon, &id, "fork", json!({ "n": 2 })).fails(429, "quota_exceeded");
    assert!(refusal.contains("memory is 256, of which 128 are in use"), "{refusal}");
    assert_eq!(ids(&key.get(&daemon, "/v1/sandboxes")), [&*id]);
    key.post(&daemon, &id, "branch", json!({ "tag": "small" })).gives(201);
    let second = key.spawn_one(&daemon, json!({ "snapshot_tag": "small" }));
    key.post(&daemon, &second, "rollback", json!({ "tag": "tiny" })).gives(200);
    key.send(&daemon, &format!("DELETE /v1/sandboxes/{second}"), Value::Null).gives(204);

    key.run(
        &daemon,
        &id,
        "dd if=/dev/urandom of=/work/big bs=1M count=32; echo kept > /work/a; sync",
    );
    let refusal =
        key.post(&daemon, &id, "branch", json!({ "tag": "big" })).fails(429, "quota_exceeded");
    assert!(refusal.contains("stored MiB is 30"), "{refusal}");
    key.post(&daemon, &id, "suspend", Value::Null).gives(200);
    let used = key.used(&daemon);
    assert!(used["memory_mib"] == 0 && used["store_mib"].as_u64() > Some(32), "{used}");
    key.spawn(&daemon, json!({})).fails(429, "quota_exceeded");
    assert_eq!(key.run(&daemon, &id, "cat /work/a"), "kept");
    key.send(&daemon, &format!("DELETE /v1/sandboxes/{id}"), Value::Null).gives(204);
    key.send(&daemon, "DELETE /v1/snapshots/small", Value::Null).gives(204);
    eventually("its layers are gone", || key.used(&daemon)["store_mib"] == 0);
}

#[test]
fn a_tenant_is_held_to_its_ttl_and_folders_and_gets_nothing_of_a_shared_snapshots_owner() {
    let (home, dir) = (tiny_home(), allowed_dir());
    let [given, private] = ["given", "private"].map(|name| dir.path().join(name));
    for dir in [&given, &private] {
        fs::create_dir(dir).and_then(|()| fs::write(dir.join("a"), "a")).unwrap();
    }
    let daemon = Daemon::allowing(home.path(), dir.path());
    // Only a guest that was built in this home can have its secrets.
    daemon.ok(&["from-image", &tiny_image(), "--tag=tiny", TINY_RAM, "--force"]);
    let key =
        Key::of_new(&daemon, json!({ "name": "a", "max_ttl_secs": 7200, "folders": [given] }));
    let mounts = |host| json!([{ "host": host, "guest": "/mnt" }]);
    daemon.send("PUT /v1/secrets/OWN", json!({ "value": "v", "hosts": ["a.test"] })).gives(200);
    let source = json!({ "snapshot_tag": "tiny", "mounts": mounts(&private), "secrets": ["OWN"] });
    let source = ids(&daemon.send("POST /v1/sandboxes", source).gives(201)).remove(0);
    daemon.post(&source, "branch", json!({ "tag": "base" })).gives(201);
    key.spawn(&daemon, json!({ "snapshot_tag": "base" })).fails(404, "snapshot_not_found");
    daemon.ok(&["share", "base"]);

    let child = key.spawn(&daemon, json!({ "snapshot_tag": "base" })).gives(201)[0].take();
    let id = text(&child["id"]);

    assert_eq!((&child["mounts"], &child["secrets"]), (&json!([]), &Value::Null));
    assert_eq!(key.run(&daemon, &id, "cat /mnt/a || echo none"), "none");
    assert!(!key.get(&daemon, "/v1/snapshots/base").to_string().contains(&source));
    key.spawn(&daemon, json!({ "secrets": ["OWN"] })).fails(404, "secret_not_found");
    key.send(&daemon, "PUT /v1/secrets/MINE", json!({ "value": "v", "hosts": ["a.test"] }))
        .gives(200);
    let mounted = key.spawn_one(&daemon, json!({ "mounts": mounts(&given), "secrets": ["MINE"] }));
    assert_eq!(key.run(&daemon, &mounted, "cat /mnt/a"), "a");
    assert!(
        key.spawn(&daemon, json!({ "mounts": mounts(&private) }))
            .fails(400, "invalid_input")
            .contains("this tenant")
    );
    daemon.fails(&["tenant", "update", "a", "--folder", "/usr"], "--allow-path");

    let left =
        child["expires_at_unix"].as_u64().unwrap() - child["created_at_unix"].as_u64().unwrap();
    assert!((7200..7800).contains(&left), "{child}");
    key.spawn(&daemon, json!({ "ttl_secs": 7201 })).fails(400, "invalid_input");
    for ttl in [json!(7201), Value::Null] {
        let line = format!("PATCH /v1/sandboxes/{id}");
        assert!(
            key.send(&daemon, &line, json!({ "ttl_secs": ttl }))
                .fails(400, "invalid_input")
                .contains("7200")
        );
    }
    daemon.ok(&["tenant", "update", "a", "--max-ttl-secs=1"]);
    key.send(&daemon, "POST /v1/workspaces", json!({ "name": "w", "snapshot_tag": "tiny" }))
        .gives(201);
    eventually("it is saved at its deadline", || {
        key.get(&daemon, "/v1/workspaces/w")["status"] == "suspended"
    });
}

#[test]
fn a_tenant_outlasts_its_daemon_and_the_snapshot_that_was_shared() {
    let home = tiny_home();
    let daemon = Daemon::start(home.path());
    let key = Key::of_new(&daemon, json!({ "name": "a", "quota": { "sandboxes": 2 } }));
    let revoked = daemon.json(&["tenant", "key", "a"]);
    let revoked = Key { id: text(&revoked["id"]), token: text(&revoked["token"]) };
    let id = key.spawn_one(&daemon, json!({}));
    key.run(&daemon, &id, "echo kept > /work/a");
    key.post(&daemon, &id, "branch", json!({ "tag": "own" })).gives(201);
    daemon.ok(&["tenant", "revoke", "a", &revoked.id]);
    revoked.send(&daemon, "GET /v1/sandboxes", Value::Null).fails(401, "unauthorized");
    let used = key.used(&daemon);
    assert!(daemon.end(Signal::TERM).success());

    let daemon = Daemon::start(home.path());
    assert_eq!((key.used(&daemon), key.run(&daemon, &id, "cat /work/a")), (used, "kept".into()));
    assert_eq!(key.get(&daemon, "/v1/snapshots/tiny")["shared"], true);
    revoked.send(&daemon, "GET /v1/sandboxes", Value::Null).fails(401, "unauthorized");
    assert!(
        !fs::read_to_string(daemon.home.join("tenants/a/tenant.json"))
            .unwrap()
            .contains(&key.token)
    );
    daemon.ok(&["rmi", "tiny"]);
    key.spawn(&daemon, json!({})).fails(404, "snapshot_not_found");
    let pid = key.get(&daemon, &format!("/v1/sandboxes/{id}"))["pid"].as_u64().unwrap() as u32;
    assert!(daemon.end(Signal::TERM).success());
    stdout_of(in_home(program(), home.path()).arg("stop"));
    assert!(!is_alive(pid));

    let daemon = Daemon::start(home.path());
    let id = key.spawn_one(&daemon, json!({ "snapshot_tag": "own" }));
    assert_eq!(key.run(&daemon, &id, "cat /work/a"), "kept");
    let pid = key.get(&daemon, &format!("/v1/sandboxes/{id}"))["pid"].as_u64().unwrap() as u32;
    daemon.fails(&["tenant", "rm", "a"], "with force");
    daemon.ok(&["tenant", "rm", "a", "--force"]);
    assert!(!is_alive(pid) && fs::read_dir(daemon.home.join("tenants")).unwrap().count() == 0);
    daemon.ok(&["tenant", "create", "a"]);
    key.send(&daemon, "GET /v1/sandboxes", Value::Null).fails(401, "unauthorized");
    let new = Key { token: daemon.ok(&["tenant", "key", "a"]), ..key };
    assert_eq!(new.get(&daemon, "/v1/snapshots"), json!([]));
}

#[tokio::test]
async fn a_tenants_sandbox_reaches_only_what_its_limit_allows_too() {
    let (home, server) = (home(), Server::far());
    let runtime = Runtime::start(Config::with_home(home.path()).unwrap()).await.unwrap();
    runtime.snapshot(&tag("python")).await.unwrap().set_shared(true).await.unwrap();
    let tenant = runtime.create_tenant(tag("a"), TenantLimits::default()).await.unwrap();
    let shared = tenant.runtime().snapshot(&tag("python")).await.unwrap();
    let guest =
        shared.spawn_as(SpawnOptions::default().egress(Egress::allow([PUBLIC, PRIVATE]))).await;
    guest.py(FETCH).await;
    let targets = [(PUBLIC, &server), (PRIVATE, &server)];

    assert_eq!(reached(&guest, &targets).await, [PUBLIC]);
    tenant.update(|limits| limits.egress = Egress::allow([PRIVATE])).await.unwrap();
    assert_eq!(reached(&guest, &targets).await, [PRIVATE]);
    tenant.update(|limits| limits.egress = Egress::None).await.unwrap();
    assert_eq!(reached(&guest.fork_one().await, &targets).await, [""; 0]);

    let pid = guest.info().pid.unwrap();
    runtime.shutdown().await;
    assert!(!is_alive(pid));
}
