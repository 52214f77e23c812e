//! The gateway on a loopback port, over an empty home. Nothing here needs a guest.

use std::net::SocketAddr;
use std::time::Duration;

use futures_util::future::pending;
use futures_util::{SinkExt, StreamExt, stream};
use offshoot::Config;
use serde_json::Value;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use warp::reply::Response;

use super::*;
use crate::http::server::Responder;
use crate::http::websocket::{self, CloseCode, Message};
use crate::http::{ApiError, Request, reply};
use crate::types::Event;

const METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];
const JSON: &str = "Content-Type: application/json\r\n";

fn usual_limits() -> Limits {
    Limits::new(2048, 0)
}

async fn listen() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

struct Daemon {
    address: SocketAddr,
    served: JoinHandle<()>,
    _home: TempDir,
}

impl Daemon {
    async fn start(limits: Limits) -> Self {
        let home = tempfile::tempdir().unwrap();
        let runtime = Runtime::start(Config::with_home(home.path()).unwrap()).await.unwrap();
        let (listener, address) = listen().await;
        let gateway = Gateway {
            runtime: runtime.clone(),
            token: None,
            accel: Accel::Kvm,
            tls: None,
            audit: None,
            max_requests: 2048,
            chaos: false,
            console: &[],
        };
        let stop = async move { runtime.stopped().await };
        let served = tokio::spawn(gateway.serve_within(limits, listener, stop));
        Self { address, served, _home: home }
    }

    /// `line` is a method and a path.
    async fn call(&self, line: &str, body: &str) -> Reply {
        let headers = format!("{JSON}Content-Length: {}\r\n", body.len());
        Peer::send(self.address, line, &headers, body).await.reply(line).await
    }
}

/// A client's end of one connection.
struct Peer(BufReader<TcpStream>);

#[derive(Debug)]
struct Reply {
    status: u16,
    head: String,
    body: Value,
}

impl Peer {
    async fn connect(address: SocketAddr) -> Self {
        Self(BufReader::new(TcpStream::connect(address).await.unwrap()))
    }

    async fn send(address: SocketAddr, line: &str, headers: &str, body: &str) -> Self {
        let mut peer = Self::connect(address).await;
        peer.write(&format!("{line} HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n{body}")).await;
        peer
    }

    /// Begins an upload, and returns once the daemon has asked for its body and has got a little.
    async fn stall(address: SocketAddr, line: &str, start: &str) -> Self {
        let headers = format!("{JSON}Expect: 100-continue\r\nContent-Length: 1000000\r\n");
        let mut peer = Self::send(address, line, &headers, "").await;
        assert!(peer.head().await.starts_with("HTTP/1.1 100"));
        peer.write(start).await;
        peer
    }

    async fn write(&mut self, text: &str) {
        self.0.write_all(text.as_bytes()).await.unwrap();
    }

    async fn head(&mut self) -> String {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            assert_ne!(self.0.read_line(&mut head).await.unwrap(), 0, "it ends after {head:?}");
        }
        head
    }

    /// Reads the reply to the request that began with `line`. A stream's body is left unread.
    async fn reply(&mut self, line: &str) -> Reply {
        let head = self.head().await;
        let len = header(&head, "content-length").filter(|_| !line.starts_with("HEAD"));
        let mut body = vec![0; len.map_or(0, |len| len.parse().unwrap())];
        self.0.read_exact(&mut body).await.unwrap();
        let body = serde_json::from_slice(&body).unwrap_or_default();
        Reply { status: head["HTTP/1.1 ".len()..][..3].parse().unwrap(), head, body }
    }

    async fn is_closed(&mut self) -> bool {
        !matches!(self.0.read(&mut [0]).await, Ok(1..))
    }
}

fn header<'a>(head: &'a str, name: &str) -> Option<&'a str> {
    head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
}

impl Reply {
    fn error(&self) -> (u16, &str) {
        (self.status, self.body["code"].as_str().unwrap_or_default())
    }
}

#[tokio::test]
async fn each_documented_route_is_served_and_other_methods_get_405() {
    let daemon = Daemon::start(usual_limits()).await;
    for (template, operations) in crate::openapi()["paths"].as_object().unwrap() {
        let path = template.replace(['{', '}'], "");
        let operation = |method: &str| operations.get(method.to_lowercase());
        let listed: Vec<_> = METHODS.into_iter().filter(|it| operation(it).is_some()).collect();
        for method in METHODS.into_iter().filter(|it| (*it, &*path) != ("POST", "/v1/stop")) {
            let line = format!("{method} {path}");

            let reply = daemon.call(&line, "{}").await;

            if let Some(operation) = operation(method) {
                let is_documented = operation["responses"].get(reply.status.to_string()).is_some();
                assert!(is_documented && reply.error().1 != "route_not_found", "{line}: {reply:?}");
            } else {
                let mut allowed: Vec<_> =
                    header(&reply.head, "allow").unwrap().split(", ").collect();
                allowed.sort_by_key(|method| METHODS.iter().position(|it| it == method));
                assert_eq!((reply.status, &allowed), (405, &listed), "{line}");
            }
        }
    }
}

#[tokio::test]
async fn an_error_has_the_code_of_its_kind() {
    let daemon = Daemon::start(usual_limits()).await;
    let huge = " ".repeat(3 << 20);
    for (line, body, status, code) in [
        ("GET /v1/sandboxes/a/other", "", 404, "route_not_found"),
        ("POST /chaos/1", "", 404, "route_not_found"),
        ("PUT /v1/sandboxes", "", 405, "method_not_allowed"),
        ("GET /v1/sandboxes/absent", "", 404, "sandbox_not_found"),
        ("GET /v1/snapshots/absent", "", 404, "snapshot_not_found"),
        ("GET /v1/workspaces/absent", "", 404, "workspace_not_found"),
        ("GET /v1/sandboxes?label=team", "", 400, "invalid_input"),
        ("GET /v1/sandboxes?status=asleep", "", 400, "invalid_input"),
        ("GET /v1/sandboxes?limit=0", "", 400, "invalid_input"),
        ("GET /v1/sandboxes?label=a=1&limit=2&label=b%3D2&status=failed&after=sb-1", "", 200, ""),
        ("POST /v1/sandboxes", "{", 400, "invalid_input"),
        ("POST /v1/sandboxes", "{}", 422, "invalid_body"),
        ("POST /v1/sandboxes", &huge, 413, "body_too_large"),
    ] {
        assert_eq!(daemon.call(line, body).await.error(), (status, code), "{line}");
    }
    for (headers, status, code) in
        [("", 415, "unsupported_media_type"), ("Origin: https://page.test\r\n", 403, "forbidden")]
    {
        let mut peer = Peer::send(daemon.address, "POST /v1/sandboxes", headers, "").await;
        assert_eq!(peer.reply("POST").await.error(), (status, code));
    }
}

#[tokio::test]
async fn a_request_that_fails_leaves_its_key_free() {
    let daemon = Daemon::start(usual_limits()).await;
    for (line, body, code) in [
        ("POST /v1/sandboxes", r#"{"snapshot_tag": "absent"}"#, "snapshot_not_found"),
        ("POST /v1/sandboxes/absent/fork", "{}", "sandbox_not_found"),
        ("POST /v1/sandboxes/absent/branch", "{}", "sandbox_not_found"),
        ("POST /v1/sandboxes", "{}", "invalid_body"),
    ] {
        let headers = format!("{JSON}Idempotency-Key: same\r\nContent-Length: {}\r\n", body.len());
        let mut peer = Peer::send(daemon.address, line, &headers, body).await;

        assert_eq!(peer.reply(line).await.error().1, code);
    }
}

#[tokio::test]
async fn a_stop_is_answered_before_the_gateway_ends() {
    let daemon = Daemon::start(usual_limits()).await;
    let mut peer = Peer::send(daemon.address, "POST /v1/stop", "", "").await;

    daemon.served.await.unwrap();

    assert_eq!(peer.reply("POST").await.status, 204);
}

#[tokio::test]
async fn a_reader_of_events_whose_id_is_from_another_daemon_is_told_that_it_has_missed_some() {
    let next_field = async |peer: &mut Peer, name: &str| loop {
        let mut line = String::new();
        assert_ne!(peer.0.read_line(&mut line).await.unwrap(), 0);
        if let Some(value) = line.strip_prefix(name) {
            break value.trim().to_owned();
        }
    };
    let (first, second) =
        tokio::join!(Daemon::start(usual_limits()), Daemon::start(usual_limits()));
    let mut reader = Peer::send(first.address, "GET /v1/events", "", "").await;
    assert_eq!(header(&reader.head().await, "content-type"), Some("text/event-stream"));
    let id = next_field(&mut reader, "id:").await;

    let headers = format!("Last-Event-ID: {id}\r\n");
    let mut reader = Peer::send(second.address, "GET /v1/events", &headers, "").await;

    let event: Event = serde_json::from_str(&next_field(&mut reader, "data:").await).unwrap();
    assert_eq!((event.kind.as_str(), event.count), ("missed", None));
}

#[test]
fn the_health_check_fails_while_the_runtime_has_no_thread_to_work_on() {
    let mut tokio = tokio::runtime::Builder::new_multi_thread();
    tokio.worker_threads(2).max_blocking_threads(1).enable_all().build().unwrap().block_on(async {
        let daemon = Daemon::start(usual_limits()).await;
        assert_eq!(daemon.call("GET /healthz", "").await.status, 200);
        let (release, held) = oneshot::channel::<()>();
        tokio::task::spawn_blocking(|| held.blocking_recv());

        assert_eq!(daemon.call("GET /healthz", "").await.error(), (503, "busy"));

        drop(release);
        assert_eq!(daemon.call("GET /healthz", "").await.status, 200);
    });
}

#[tokio::test]
async fn a_url_that_is_not_utf8_is_refused() {
    let daemon = Daemon::start(usual_limits()).await;
    for line in [
        "PUT /v1/sandboxes/a/files?path=caf%E9",
        "GET /v1/sandboxes/caf%E9",
        "GET /sandboxes/caf%E9",
        "GET /v2/sandboxes?metadata=a%3Dcaf%25E9",
        "POST /files?path=caf%E9&signature=x",
    ] {
        let reply = daemon.call(line, "").await;

        assert!(reply.status == 400 && reply.body.to_string().contains("not UTF-8"), "{reply:?}");
    }
    assert_eq!(daemon.call("GET /v1/sandboxes/a/files?path=caf%C3%A9", "").await.status, 404);
}

#[tokio::test]
async fn a_body_that_stalls_is_cut_off() {
    let limits = Limits { stalled_body: Duration::from_millis(20), ..usual_limits() };
    let daemon = Daemon::start(limits).await;
    for (line, status) in [
        ("POST /v1/sandboxes", 408),
        ("POST /v1/packs", 408),
        ("POST /v1/packs?check=true", 408),
        ("POST /sandboxes", 408),
        // Its body is only being discarded.
        ("POST /v1/sandboxes/absent/exec", 404),
    ] {
        let headers = format!("{JSON}Content-Length: 100\r\n");
        let mut peer = Peer::send(daemon.address, line, &headers, "offshoot").await;

        assert_eq!(peer.reply(line).await.status, status, "{line}");
        assert!(peer.is_closed().await, "{line}");
    }
}

#[test]
fn stalled_uploads_leave_threads_for_the_runtime_and_for_a_whole_upload() {
    let mut tokio = tokio::runtime::Builder::new_multi_thread();
    tokio.worker_threads(2).max_blocking_threads(8).enable_all().build().unwrap().block_on(async {
        let daemon = Daemon::start(Limits { stalled_body: Duration::MAX, ..usual_limits() }).await;
        let mut stalled = Vec::new();
        for line in ["POST /v1/packs", "POST /v1/packs?check=true"].repeat(50) {
            stalled.push(Peer::stall(daemon.address, line, "offshoot-pack 1\n").await);
        }

        let whole = daemon.call("POST /v1/packs", &"no pack ".repeat(50_000)).await;

        assert_eq!(whole.error(), (400, "invalid_input"));
        assert_eq!(daemon.call("GET /v1/layers", "").await.status, 200);
        assert_eq!(daemon.call("GET /healthz", "").await.status, 200);
    });
}

#[tokio::test]
async fn large_bodies_that_stall_are_in_nobodys_way() {
    let limits = Limits { spool_bytes: 0, body_bytes: 1 << 20, ..usual_limits() };
    let daemon = Daemon::start(limits).await;
    let padding = " ".repeat(900_000);
    let _stalled = Peer::stall(daemon.address, "POST /v1/sandboxes", &padding).await;

    let body = format!(r#"{{{padding}"snapshot_tag": "absent"}}"#);

    assert_eq!(daemon.call("POST /v1/sandboxes", &body).await.error().1, "snapshot_not_found");
}

#[tokio::test]
async fn at_the_cap_an_idle_connection_gives_way_before_one_that_is_at_work() {
    let daemon = Daemon::start(Limits { connections: 2, ..usual_limits() }).await;
    let mut at_work = Peer::stall(daemon.address, "POST /v1/sandboxes", "{}").await;
    let mut idle = Peer::connect(daemon.address).await;

    let kill = daemon.call("DELETE /v1/sandboxes/absent", "").await;

    assert_eq!(kill.error().1, "sandbox_not_found");
    assert!(idle.is_closed().await);
    at_work.write(&" ".repeat(1_000_000 - 2)).await;
    assert_eq!(at_work.reply("POST").await.error().1, "invalid_body");
}

/// Serves one handler in place of the APIs, for what only a guest would otherwise make happen.
async fn serve(
    limits: Limits,
    handler: impl Fn(Request) -> Response + Send + Sync + 'static,
) -> SocketAddr {
    struct Only<F>(F);

    impl<F: Fn(Request) -> Response + Send + Sync + 'static> Responder for Only<F> {
        async fn respond(&self, _: &str, _: &str, request: Request) -> Response {
            self.0(request)
        }
    }

    let (listener, address) = listen().await;
    let server = Server { tls: None, limits, memory: Memory::new("unused".into(), &limits) };
    tokio::spawn(server.serve(listener, Only(handler), pending()));
    address
}

#[tokio::test]
async fn a_client_that_never_reads_is_cut_off() {
    let (begun, mut replies) = mpsc::unbounded_channel();
    let limits = Limits { stalled_reader: Duration::from_millis(100), ..usual_limits() };
    let address = serve(limits, move |_| {
        let (held, dropped) = oneshot::channel::<()>();
        begun.send(dropped).unwrap();
        let endless = stream::repeat_with(move || {
            assert!(!held.is_closed());
            Ok::<_, ApiError>(vec![0; 1 << 16])
        });
        reply::stream("text/plain", endless)
    });

    let _never_reads = Peer::send(address.await, "GET /", "", "").await;

    assert!(replies.recv().await.unwrap().await.is_err(), "the reply has been dropped");
}

#[tokio::test]
async fn websockets_share_one_budget_for_their_large_messages() {
    let limits = Limits { buffer_bytes: 1 << 20, ..usual_limits() };
    let address = serve(limits, |mut request| {
        let accepted = websocket::accept(&mut request, async |mut outgoing, mut incoming| {
            loop {
                let answer = match incoming.next().await {
                    Ok(Some(message)) => message.len().to_string(),
                    Ok(None) => return,
                    Err(error) => {
                        break outgoing.send(error.code.to_string().into()).await.unwrap();
                    }
                };
                outgoing.send(answer.into()).await.unwrap();
            }
            websocket::close(outgoing, incoming, CloseCode::Again).await;
        });
        accepted.unwrap_or_else(ApiError::into_response)
    })
    .await;
    let connect = async || {
        let stream = TcpStream::connect(address).await.unwrap();
        tokio_tungstenite::client_async("ws://localhost/", stream).await.unwrap().0
    };
    let answer = async |socket: &mut tokio_tungstenite::WebSocketStream<TcpStream>, len| {
        // A refusal may cut the sending off.
        let _ = socket.send(Message::binary(vec![0; len])).await;
        socket.next().await.unwrap().unwrap().to_string()
    };
    let (mut greedy, mut other) = (connect().await, connect().await);

    for _ in 0..3 {
        assert_eq!(answer(&mut greedy, 1_200_000).await, "1200000");
        assert_eq!(answer(&mut other, 128 << 10).await, "131072");
    }

    assert_eq!(answer(&mut other, 256 << 10).await, "busy");
    let plain = Peer::send(address, "GET /", "", "").await.reply("GET").await;
    assert_eq!(plain.error(), (426, "upgrade_required"));
}
