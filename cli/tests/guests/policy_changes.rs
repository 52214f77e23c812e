//! Changing a running sandbox's network, and the list of what it has reached.

use std::io::Write;
use std::net::TcpListener;

use offshoot::{ConnectionStatus, Egress, NetworkUpdate, SandboxStatus, SpawnOptions};
use rustix::process::Signal;
use serde_json::json;

use crate::e2b::E2bSandbox;
use crate::network::{guest, reached};
use crate::rig::*;
use crate::support::*;
use crate::world::*;

async fn set(guest: &Guest, egress: Egress) {
    guest.set_network(NetworkUpdate::default().egress(egress)).await.unwrap();
}

/// Returns the port of a far server that sends to its one client without end.
fn endless_server() -> u16 {
    let listener = WORLD.afar(|| TcpListener::bind("0.0.0.0:0").unwrap());
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        while stream.write_all(&[7; 4096]).is_ok() {}
    });
    port
}

#[tokio::test]
async fn a_policy_that_closes_cuts_a_download_in_flight_and_the_list_shows_it() {
    let (server, port) = (Server::far(), endless_server());
    let guest = python().spawn_as(SpawnOptions::default().bandwidth_mbps(1)).await;
    guest.py(FETCH).await;
    guest
        .py(&format!(
            "kept = _socket.socket(); kept.connect((b'www.public.test', {}))",
            server.port
        ))
        .await;
    let download = format!(
        "s = _socket.socket(); s.connect((b'public.test', {port})); s.recv(1); open('/tmp/going', 'w')
while s.recv(1 << 16): pass"
    );

    let narrow = async {
        guest.await_file("/tmp/going").await;
        set(&guest, Egress::allow([format!("*.public.test:{}", server.port)])).await;
    };
    let (ended, ()) =
        tokio::join!(guest.eval(offshoot::Code::new(download).timeout(PATIENCE)), narrow);

    assert!(ended.unwrap().error.unwrap().starts_with("ConnectionResetError"));
    assert_eq!(guest.py("kept.send(b'a\\n'); kept.recv(9)").await, "b'A\\n'");
    assert_eq!(
        guest.py(&format!("fetch('index.test', 80), fetch('{PUBLIC}', 80)")).await,
        "(None, None)"
    );
    let listed = guest.connections().await.unwrap();
    let seen =
        Vec::from_iter(listed.iter().map(|it| (it.host.as_deref().unwrap(), it.port, it.status)));
    assert_eq!(
        seen,
        [
            ("www.public.test", None, ConnectionStatus::Resolved),
            ("www.public.test", Some(server.port), ConnectionStatus::Open),
            ("public.test", None, ConnectionStatus::Resolved),
            ("public.test", Some(port), ConnectionStatus::Cut),
            ("index.test", None, ConnectionStatus::Refused),
            ("public.test", Some(80), ConnectionStatus::Refused),
        ]
    );
    assert_eq!((listed[1].sent_bytes, listed[1].received_bytes), (2, 2));
    // A slow host only moves fewer bytes.
    let allowed = 125_000.0 * (listed[3].at.elapsed().unwrap().as_secs_f64() + 0.1);
    assert!((1..allowed as u64).contains(&listed[3].received_bytes), "{listed:?}");
}

#[tokio::test]
async fn a_network_opens_and_closes_whether_its_guest_runs_or_is_suspended() {
    let (server, other) = (Server::far(), Server::far());
    let targets = [(PUBLIC, &server), ("public.test", &other)];
    let source = guest(Egress::None).await;
    let earlier = source.fork_one().await;

    set(&source, Egress::Public).await;
    assert_eq!(reached(&source, &targets).await, [PUBLIC, "public.test"]);
    assert_eq!(reached(&earlier, &targets).await, [""; 0]);

    set(&source, Egress::deny([format!("192.0.2.0/24:{}", other.port)])).await;
    assert_eq!(reached(&source, &targets).await, [PUBLIC]);
    assert_eq!(reached(&source.fork_one().await, &targets).await, [PUBLIC]);

    set(&source, Egress::None).await;
    assert_eq!(reached(&source, &targets).await, [""; 0]);

    source.suspend().await.unwrap();
    set(&source, Egress::Public).await;
    assert_eq!(source.info().status, SandboxStatus::Suspended);
    assert_eq!(reached(&source, &targets).await, [PUBLIC, "public.test"]);
}

#[tokio::test]
async fn a_change_that_races_a_wake_holds() {
    let server = Server::far();
    let guest = guest(Egress::Public).await;
    for (egress, expected) in [(Egress::None, &[][..]), (Egress::Public, &[PUBLIC])] {
        guest.suspend().await.unwrap();

        tokio::join!(guest.resume(), set(&guest, egress)).0.unwrap();

        assert_eq!(reached(&guest, &[(PUBLIC, &server)]).await, expected);
    }
}

#[test]
fn each_api_changes_the_policy_and_the_next_daemon_keeps_it() {
    let home = tiny_home();
    let daemon = Daemon::start(home.path());
    let created = E2bSandbox::create(&daemon);
    let id = &created.sandbox;
    let network = |daemon: &Daemon| json!(daemon.client.sandbox(id).unwrap().network);
    let update = |body| daemon.send(&format!("PUT /sandboxes/{}/network", created.id), body);

    update(json!({ "denyOut": [PUBLIC] })).gives(204);
    assert_eq!(network(&daemon), json!({ "egress": "deny", "deny": [PUBLIC] }));
    update(json!({ "allow_internet_access": false })).gives(204);
    assert_eq!(network(&daemon), json!({ "egress": "none" }));
    update(json!({})).gives(204);
    daemon.ok(&["network", id, "--bandwidth-mbps", "5"]);
    assert_eq!(network(&daemon), json!({ "egress": "public", "bandwidth_mbps": 5 }));
    daemon.ok(&["network", id, "--allow", "a.test:443"]);

    daemon.fails(&["network", id], "give egress");
    daemon.fails(&["network", id, "--deny", "a.test"], "give an address");
    let route = format!("PUT /v1/sandboxes/{id}/network");
    daemon.refuses(&route, r#"{"allow": ["a.test"], "deny": ["192.0.2.1"]}"#, 400, "a deny list");
    assert_eq!(daemon.json(&["connections", id]), json!([]));
    daemon.end(Signal::KILL);
    assert_eq!(
        network(&Daemon::start(home.path())),
        json!({ "egress": "allow", "allow": ["a.test:443"], "bandwidth_mbps": 5 })
    );
}
