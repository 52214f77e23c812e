//! The routes, by their raw requests and replies.

use offshoot_api::client::Client;
use serde_json::{Value, json};

use crate::rig::*;
use crate::support::*;
use crate::world::{FETCH, PUBLIC, Server};

/// `line` is a method and a path.
fn call(client: &Client, line: &str, body: &str) -> (u16, Value) {
    let (method, path) = line.split_once(' ').unwrap();
    let (status, body) = client.send(method, path, "application/json", body.as_bytes()).unwrap();
    (status, if body.is_empty() { Value::Null } else { serde_json::from_slice(&body).unwrap() })
}

#[track_caller]
fn assert_has((status, body): &(u16, Value), expected_status: u16, expected: Value) {
    assert_eq!(*status, expected_status, "{body}");
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(body.get(key), Some(value), "{key} of {body}");
    }
}

/// More than there are links in reserve.
#[test]
fn twelve_children_answer_and_fetch_their_own_nonce_at_the_first_try() {
    children_fetch_their_nonces(12);
}

#[test]
#[ignore = "long"]
fn a_hundred_children_answer_and_fetch_their_own_nonce_at_the_first_try() {
    children_fetch_their_nonces(100);
}

fn children_fetch_their_nonces(count: usize) {
    let server = &Server::far();
    let home = home();
    let daemon = &Daemon::start(home.path());

    let ids = daemon.spawn("python", count);

    assert_eq!(daemon.client.sandboxes().unwrap().len(), count);
    std::thread::scope(|scope| {
        for share in ids.chunks(count / 4) {
            scope.spawn(move || {
                for id in share {
                    let code = format!(
                        "{FETCH}numpy.zeros(2).tolist(), fetch('{PUBLIC}', {}, '{id}')",
                        server.port
                    );
                    assert_eq!(
                        daemon.py(id, &code),
                        format!("([0.0, 0.0], '{}')", id.to_uppercase())
                    );
                }
            });
        }
    });
    assert_eq!(server.heard().len(), count);
}

#[test]
fn the_routes_keep_forkds_contract() {
    let home = home();
    let daemon = Daemon::start(home.path());
    let call = |line: &str, body: &str| call(&daemon.client, line, body);
    assert_has(&call("GET /version", ""), 200, json!({ "api": "v1" }));
    let body = r#"{"snapshot_tag": "python", "memory_limit_mib": 256, "per_child_netns": true, "unknown": 1}"#;
    let (status, spawned) = call("POST /v1/sandboxes", body);
    assert_eq!((status, spawned.as_array().unwrap().len()), (201, 1));
    let id = spawned[0]["id"].as_str().unwrap();
    let post = |verb: &str, body: &str| call(&format!("POST /v1/sandboxes/{id}/{verb}"), body);

    let expected = json!({
        "snapshot_tag": "python", "netns": null, "guest_addr": "10.42.0.2:8888", "memory_limit_mib": 256,
        "has_branched": false, "branch_count": 0, "last_branch_memory_path": null, "status": "running",
    });
    assert_has(&call(&format!("GET /v1/sandboxes/{id}"), ""), 200, expected);
    let expected = json!({ "pong": true, "agent_lang": "python", "warmup_ready": true, "numpy_version": "1.24.2" });
    assert_has(&post("ping", ""), 200, expected);
    let exec = post(
        "exec",
        r#"{"args": ["sh", "-c", "printf 'a\\377'; exit 2"], "timeout_secs": 18446744073709551615}"#,
    );
    assert_has(
        &exec,
        200,
        json!({ "stdout": "a\u{FFFD}", "stderr": "", "exit_code": 2, "timed_out": false }),
    );
    let eval = post("eval", r#"{"code": "x = 2; x + 2"}"#);
    assert_has(&eval, 200, json!({ "result": "4", "value": 4, "error": null, "exit_code": 0 }));
    let raised = post("eval", r#"{"code": "y"}"#);
    assert_has(
        &raised,
        200,
        json!({ "result": null, "error": "NameError: name 'y' is not defined", "exit_code": 1 }),
    );

    let (status, unnamed) = post("branch", "{}");
    assert!(
        status == 201 && unnamed["tag"].as_str().unwrap().starts_with(&format!("branch-{id}-"))
    );
    let chained = post("branch", r#"{"tag": "v1.0", "diff": true, "parent_tag": "python"}"#);
    assert_has(&chained, 201, json!({ "status": "ready", "bootable": true, "branched_from": id }));
    assert!(chained.1["pause_ms"].is_u64() && chained.1["diff_physical_bytes"].is_u64());
    post("eval", r#"{"code": "big = np.ones(8 << 20)"}"#);
    let live = post("branch", r#"{"tag": "live", "mode": "live", "wait": false}"#);
    assert_has(&live, 202, json!({ "status": "writing" }));
    eventually("it is ready", || call("GET /v1/snapshots/live", "").1["status"] == "ready");
    let (status, forked) = post("fork", r#"{"n": 2}"#);
    assert_eq!((status, daemon.py(forked[1]["id"].as_str().unwrap(), "x")), (201, "2".into()));
    assert_eq!(daemon.tags()[1..], ["live", "python", "v1.0"]);

    let (status, refusal) = call("DELETE /v1/snapshots/python", "");
    assert!(status == 409 && refusal["error"].as_str().unwrap().contains("v1.0"));
    assert_eq!(call("DELETE /v1/snapshots/python?cascade=true", "").0, 204);
    assert_eq!(daemon.tags()[1..], ["live"]);
    assert_eq!(daemon.py(&daemon.spawn_one("live"), "x, len(big) >> 20"), "(2, 8)");
    assert_eq!(call(&format!("DELETE /v1/sandboxes/{id}"), "").0, 204);
    let again = call(&format!("DELETE /v1/sandboxes/{id}"), "");
    assert_has(&again, 404, json!({ "error": format!("sandbox {id} not found") }));
}

#[test]
fn bad_input_gets_a_json_error_that_names_the_cause_and_leaves_nothing() {
    let home = home();
    let daemon = Daemon::start(home.path());
    let id = daemon.spawn_one("python");
    let files = daemon.stored_files();
    let huge = format!(r#"{{"code": "{}"}}"#, "1".repeat(3 << 20));

    for (line, body, status, cause) in [
        ("GET /v2/anything", "", 404, "no route"),
        ("PUT /v1/sandboxes", "", 405, "GET or POST"),
        ("POST /v1/sandboxes", "{", 400, "not valid JSON"),
        ("POST /v1/sandboxes", "[]", 422, "JSON object"),
        ("POST /v1/sandboxes", "{}", 422, "snapshot_tag"),
        ("POST /v1/sandboxes", r#"{"snapshot_tag": "python", "n": "2"}"#, 422, "n: invalid type"),
        ("POST /v1/sandboxes", r#"{"snapshot_tag": "python", "n": 0}"#, 400, "between 1 and 1000"),
        (
            "POST /v1/sandboxes",
            r#"{"snapshot_tag": "python", "n": 1001}"#,
            400,
            "between 1 and 1000",
        ),
        ("POST /v1/sandboxes", r#"{"snapshot_tag": "python", "env": {"A=B": ""}}"#, 400, "A=B"),
        ("POST /v1/sandboxes", r#"{"snapshot_tag": "python", "mounts": [{}]}"#, 422, "mounts"),
        ("POST /v1/sandboxes", r#"{"snapshot_tag": "../x"}"#, 400, "invalid tag"),
        ("POST /v1/sandboxes", r#"{"snapshot_tag": "absent"}"#, 404, "snapshot absent not found"),
        ("POST /v1/sandboxes/absent/exec", r#"{"args": []}"#, 404, "sandbox absent not found"),
        ("POST /v1/sandboxes/ID/exec", r#"{"args": []}"#, 400, "args is empty"),
        ("POST /v1/sandboxes/ID/exec", r#"{"args": ["a\u0000"]}"#, 400, "NUL"),
        (
            "POST /v1/sandboxes/ID/exec",
            r#"{"args": ["true"], "timeout_secs": -1}"#,
            422,
            "timeout_secs",
        ),
        ("POST /v1/sandboxes/ID/eval", &huge, 413, "2 MiB"),
        ("POST /v1/sandboxes/ID/fork", r#"{"n": 0}"#, 400, "between 1 and 1000"),
        ("POST /v1/sandboxes/ID/branch", r#"{"tag": "python"}"#, 409, "already exists"),
        ("POST /v1/sandboxes/ID/branch", r#"{"tag": "a b"}"#, 400, "invalid tag"),
        ("POST /v1/sandboxes/ID/branch", r#"{"mode": "fast"}"#, 422, "mode"),
        ("POST /v1/sandboxes/ID/branch", r#"{"mode": "full", "diff": true}"#, 400, "not both"),
        ("POST /v1/sandboxes/ID/branch", r#"{"wait": false}"#, 400, "live"),
        ("POST /v1/sandboxes/ID/branch", r#"{"diff": true, "parent_tag": "other"}"#, 400, "parent"),
        ("POST /v1/builds", r#"{"tag": "x", "recipe": "[base"}"#, 400, "recipe.toml:1"),
        ("DELETE /v1/snapshots/..%2Flayers", "", 400, "invalid tag"),
        ("DELETE /v1/snapshots/python?cascade=true&force=true", "", 400, "exclude each other"),
    ] {
        let (got, reply) = call(&daemon.client, &line.replace("ID", &id), body);
        assert!(
            got == status && reply["error"].as_str().unwrap().contains(cause),
            "{line}: {got} {reply}"
        );
    }
    assert_eq!(daemon.client.send("POST", "/v1/sandboxes", "text/plain", b"{}").unwrap().0, 415);
    for (token, error) in
        [(None, "missing bearer token"), (Some("x".repeat(64)), "invalid bearer token")]
    {
        let stranger = Client::new(daemon.client.url(), token);
        assert_has(&call(&stranger, "GET /healthz", ""), 200, json!({ "ok": true }));
        assert_has(&call(&stranger, "GET /version", ""), 401, json!({ "error": error }));
    }
    assert_eq!((daemon.stored_files(), daemon.client.sandboxes().unwrap().len()), (files, 1));
}
