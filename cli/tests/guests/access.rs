//! TLS, the logs, the metrics, and a daemon without privilege.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::rig::*;
use crate::support::*;
use crate::world::*;

#[test]
fn the_cli_talks_tls_to_a_daemon_whose_certificate_it_trusts() {
    let (home, dir) = (tiny_home(), scratch());
    let make = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert -subj /CN=test \
        -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE";
    stdout_of(Command::new("openssl").args(make.split_whitespace()).current_dir(&dir));
    let [cert, key] = ["cert", "key"].map(|name| dir.join(name).display().to_string());
    let swapped = outcome(in_home(program(), home.path()).args([
        "serve",
        "--tls-cert",
        &cert,
        "--tls-key",
        &cert,
    ]));
    assert!(swapped.2.contains("no unencrypted private key"), "{swapped:?}");

    let daemon = Daemon::start_by(
        home.path(),
        in_home(program(), home.path()),
        &["--tls-cert", &cert, "--tls-key", &key],
    );
    assert!(daemon.client.url().starts_with("https://"));
    assert_eq!(
        stdout_of(
            daemon.cli(&["run", "--tag", "tiny", "echo", "private"]).env("SSL_CERT_FILE", &cert)
        ),
        "private\n"
    );
    daemon.fails(&["ls"], "certificate");
    daemon.fails(
        &["ls", "--daemon-url", &daemon.client.url().replace("https", "http")],
        "cannot talk",
    );
}

#[test]
fn the_metrics_count_and_the_audit_log_has_each_request_and_no_secret() {
    let home = tiny_home();
    let daemon = Daemon::start(home.path());
    let id = daemon.ok(&["spawn", "--tag", "tiny", "-e", "KEY=hunter2"]);
    daemon.ok(&["fork", &id, "-n", "2"]);
    daemon.client.stat(&id, "/hunter2").unwrap_err();
    daemon.refuses("POST /chaos/0", "", 404, "no route");
    offshoot_api::client::Client::new(daemon.client.url(), Some("hunter2".into()))
        .sandboxes()
        .unwrap_err();

    let metrics = daemon.ask("GET /metrics", "").1;
    for line in [
        "forkd_snapshots_total 1",
        "forkd_sandboxes_active 3",
        "forkd_branch_concurrency_cap 256",
        "offshoot_spawn_seconds_count 3",
        "offshoot_branch_pause_seconds_bucket{le=\"+Inf\"} 1",
        "offshoot_http_requests_total{status=\"401\"} 1",
        concat!("forkd_build_info{version=\"", env!("CARGO_PKG_VERSION"), "\"} 1"),
    ] {
        assert!(metrics.lines().any(|other| other == line), "{line} is not in {metrics}");
    }
    let [log, token] =
        ["audit.log", "token"].map(|name| fs::read_to_string(home.path().join(name)).unwrap());
    assert!(!log.contains("hunter2") && !log.contains(token.trim()), "{log}");
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(
        json!(lines.iter().map(|line| &line["status"]).collect::<Vec<_>>()),
        json!([201, 201, 404, 404, 401, 200])
    );
    assert_eq!((&lines[0]["method"], &lines[0]["path"]), (&json!("POST"), &json!("/v1/sandboxes")));
    assert!(
        lines[0]["latency_us"].is_u64() && lines[0]["ts"].is_string() && lines[0]["ua"].is_string()
    );
}

#[test]
fn each_policy_holds_for_the_daemon_of_an_ordinary_user() {
    let (home, far, near) = (home(), Server::far(), Server::near());
    [PUBLIC, PRIVATE, LINK_LOCAL].iter().for_each(|host| far.assert_alive_at(host));
    near.assert_alive_at("127.0.0.1");
    let daemon = ordinary_daemon(home.path(), &[]);
    let status = fs::read_to_string(format!("/proc/{}/status", daemon.process.id())).unwrap();
    assert!(status.contains("CapEff:\t0000000000000000"), "{status}");
    let source = daemon.spawn_one("python");
    daemon.py(&source, &format!("{FETCH}targets = [(host, {}) for host in ['public.test', 'private.test', '{LINK_LOCAL}']] + [('10.42.0.1', {})]", far.port, near.port));
    for (policy, reached) in [
        ("--egress=public".into(), "['public.test']"),
        ("--egress=none".into(), "[]"),
        (format!("--allow=private.test,127.0.0.1:{}", near.port), "['private.test', '10.42.0.1']"),
    ] {
        let child = daemon.ok(&["fork", &source, &policy]);
        assert_eq!(
            daemon.py(&child, "[host for host, port in targets if fetch(host, port)]"),
            reached
        );
    }
    assert_eq!((far.heard().len(), near.heard().len()), (2, 1));
}
