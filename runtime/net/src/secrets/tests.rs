//! The relay between a test's client, in a guest's place, and a test's server on loopback.

use std::net::SocketAddrV4;

use base64::prelude::{BASE64_STANDARD, Engine};
use offshoot_agent::protocol::GATEWAY;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::authority::client_trusting;
use super::*;
use crate::address::HOST_NAME as HOST;
use crate::history::{Entry, Status};
use crate::uplink::Uplink;
use crate::{Gate, Policy, Traffic, relay, settings};

const VALUE: &str = "sk-real";

trait Io: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Io for T {}

type End = BufReader<Box<dyn Io>>;

struct Rig {
    vault: Arc<Vault>,
    traffic: Traffic,
    listener: TcpListener,
    port: u16,
    /// It signs for the real server.
    real: Authority,
    _home: TempDir,
}

fn new_authority() -> Authority {
    Authority::with_key(&Authority::new_key().unwrap()).unwrap()
}

fn trusting(authority: &Authority) -> Arc<rustls::ClientConfig> {
    let pem = authority.certificate_pem();
    client_trusting(vec![CertificateDer::from_pem_slice(pem.as_bytes()).unwrap()])
}

fn end(stream: impl Io + 'static) -> End {
    BufReader::new(Box::new(stream))
}

impl Rig {
    /// The sandbox has the secret KEY, and not the secret OTHER.
    async fn new() -> Self {
        let (home, real) = (tempfile::tempdir().unwrap(), new_authority());
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let vault = Arc::new(Vault::open(home.path().into()).unwrap());
        vault.authority().unwrap().client.set(trusting(&real)).unwrap();
        let policy = Policy::Allow(vec![format!("{HOST}:{port}").parse().unwrap()]);
        let gate = Gate::with(policy, settings::tests::read(&[]).unwrap().into(), Uplink::Direct);
        let traffic = Traffic::new(gate, Secrets::new(&vault, &["KEY".into()]));
        let rig = Self { vault, traffic, listener, port, real, _home: home };
        rig.set("KEY", VALUE);
        rig.set("OTHER", "sk-other");
        rig
    }

    fn set(&self, name: &str, value: &str) {
        self.vault.set(name, value.into(), vec![format!("{HOST}:{}", self.port)]).unwrap();
    }

    /// Returns the guest's end, the server's, and the relay between them.
    async fn connect(&self) -> (TcpStream, TcpStream, JoinHandle<std::io::Result<()>>) {
        let link = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let guest = TcpStream::connect(link.local_addr().unwrap()).await.unwrap();
        let (traffic, asked) = (self.traffic.clone(), SocketAddrV4::new(GATEWAY, self.port));
        let relay = tokio::spawn(async move {
            let (flow, (near, _)) = (traffic.begin(asked), link.accept().await?);
            relay::reset_on_close(&near, true)?;
            let near = std::future::ready(Ok(near));
            flow.while_allowed(|gate, target| relay::carry(&flow, gate, target, near)).await
        });
        (guest, self.listener.accept().await.unwrap().0, relay)
    }

    /// The guest asks for `name`, and trusts only `trusted`. The server shows what `signer` signs.
    async fn connect_tls(
        &self,
        name: &'static str,
        trusted: &Authority,
        signer: &Authority,
    ) -> (End, Option<End>, JoinHandle<std::io::Result<()>>) {
        let (guest, server, relay) = self.connect().await;
        let guest = TlsConnector::from(trusting(trusted)).connect(name.try_into().unwrap(), guest);
        let server = TlsAcceptor::from(signer.server(name).unwrap()).accept(server);
        let (guest, server) = tokio::join!(guest, server);
        (end(guest.unwrap()), server.ok().map(end), relay)
    }

    async fn https(&self) -> (End, End, JoinHandle<std::io::Result<()>>) {
        let own = self.vault.authority().unwrap();
        let (guest, server, relay) = self.connect_tls(HOST, &own, &self.real).await;
        (guest, server.unwrap(), relay)
    }

    fn last(&self) -> Entry {
        self.traffic.history().pop().unwrap()
    }
}

async fn say(to: &mut End, text: &str) {
    to.write_all(text.as_bytes()).await.unwrap();
    to.flush().await.unwrap();
}

async fn head(from: &mut End) -> String {
    let mut head = String::new();
    while from.read_line(&mut head).await.unwrap() > 2 {}
    head
}

/// Returns the head that the server hears of a request, which it answers.
async fn heard(guest: &mut End, server: &mut End, request: &str) -> String {
    say(guest, &format!("{request}\r\n\r\n")).await;
    let heard = head(server).await;
    say(server, "HTTP/1.1 204 No Content\r\n\r\n").await;
    assert_eq!(head(guest).await, "HTTP/1.1 204 No Content\r\n\r\n");
    heard.trim_end().into()
}

fn get(host: &str, key: &str) -> String {
    format!("GET / HTTP/1.1\r\nHost: {host}\r\nX-API-Key: Bearer {key}")
}

#[tokio::test]
async fn a_placeholder_is_swapped_in_headers_and_logins_and_nowhere_else() {
    let rig = Rig::new().await;
    let (key, other) = (placeholder("KEY"), placeholder("OTHER"));
    let request = |header: &str| {
        let login = BASE64_STANDARD.encode(format!("git:{header}"));
        format!(
            "GET /{key} HTTP/1.1\r\nHost: {HOST}\r\nX-Both: {header} {other}\r\n\
             Authorization: Basic {login}"
        )
    };
    let (plain_guest, plain_server, plain_relay) = rig.connect().await;

    for (mut guest, mut server, relay) in
        [(end(plain_guest), end(plain_server), plain_relay), rig.https().await]
    {
        assert_eq!(heard(&mut guest, &mut server, &request(&key)).await, request(VALUE));
        drop(guest);
        relay.await.unwrap().unwrap();
    }

    let Entry { status, secrets, host, sent_bytes, .. } = rig.last();
    assert_eq!((status, secrets, host), (Status::Closed, vec!["KEY".into()], Some(HOST.into())));
    assert!(sent_bytes > 0);
}

#[tokio::test]
async fn a_request_that_could_reach_another_site_or_come_back_keeps_its_placeholder() {
    let (rig, key) = (Rig::new().await, placeholder("KEY"));
    let (mut guest, mut server, _relay) = rig.https().await;

    for request in [
        get("b.test", &key),
        get(&format!("{HOST}:1"), &key),
        get(&format!("{HOST}\r\nHost: b.test"), &key),
        get(HOST, &key).replace("GET /", "GET https://b.test/"),
        get(HOST, &key).replace("GET", "TRACE"),
    ] {
        assert_eq!(heard(&mut guest, &mut server, &request).await, request);
    }
    assert!(rig.last().secrets.is_empty());
}

#[tokio::test]
async fn a_change_of_a_secret_applies_to_the_next_request_of_an_open_connection() {
    let (rig, key) = (Rig::new().await, placeholder("KEY"));
    let (mut guest, mut server, _relay) = rig.https().await;
    let mut hear = async || heard(&mut guest, &mut server, &get(HOST, &key)).await;

    assert_eq!(hear().await, get(HOST, VALUE));
    rig.set("KEY", "sk-new");
    assert_eq!(hear().await, get(HOST, "sk-new"));
    rig.vault.set("KEY", VALUE.into(), vec!["b.test".into()]).unwrap();
    assert_eq!(hear().await, get(HOST, &key));
    rig.vault.remove("KEY").unwrap();
    assert_eq!(hear().await, get(HOST, &key));
}

#[tokio::test]
async fn a_server_with_a_bad_certificate_is_sent_nothing() {
    let rig = Rig::new().await;
    let (own, forger) = (rig.vault.authority().unwrap(), new_authority());

    let (mut guest, server, _relay) = rig.connect_tls(HOST, &own, &forger).await;

    assert!(server.is_none());
    say(&mut guest, &format!("{}\r\n\r\n", get(HOST, &placeholder("KEY")))).await;
    let mut reply = String::new();
    guest.read_to_string(&mut reply).await.unwrap();
    assert!(reply.starts_with("HTTP/1.1 502") && reply.contains("cannot verify"), "{reply}");
    assert_eq!(rig.last().status, Status::Failed);
}

#[tokio::test]
async fn another_site_at_the_same_address_and_other_protocols_pass_untouched() {
    let (rig, key) = (Rig::new().await, placeholder("KEY"));

    let (mut guest, server, _relay) = rig.connect_tls("b.test", &rig.real, &rig.real).await;
    assert_eq!(heard(&mut guest, &mut server.unwrap(), &get(HOST, &key)).await, get(HOST, &key));

    for guest_is_first in [true, false] {
        let (guest, server, _relay) = rig.connect().await;
        let mut ends = [end(guest), end(server)];
        ends.rotate_left(usize::from(!guest_is_first));
        let [first, second] = &mut ends;
        assert_eq!(heard(first, second, &format!("AUTH {key}")).await, format!("AUTH {key}"));
    }
}

#[tokio::test]
async fn a_reply_is_streamed_and_one_that_is_cut_short_does_not_look_whole() {
    let rig = Rig::new().await;
    let (mut guest, mut server, _relay) = rig.https().await;
    say(&mut guest, &format!("{}\r\n\r\n", get(HOST, "none"))).await;
    head(&mut server).await;

    say(&mut server, "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3\r\none\r\n").await;
    head(&mut guest).await;
    let mut first = [0; 8];
    guest.read_exact(&mut first).await.unwrap();
    drop(server);

    assert_eq!(&first, b"3\r\none\r\n");
    let mut rest = Vec::new();
    let _ = guest.read_to_end(&mut rest).await;
    assert_eq!(rest, b"");
}

#[tokio::test]
async fn a_server_that_closes_after_a_large_reply_closes_the_guests_connection_too() {
    let rig = Rig::new().await;
    let (mut guest, mut server, _relay) = rig.https().await;
    let body = "x".repeat(4 << 20);
    say(&mut guest, &format!("{}\r\n\r\n", get(HOST, "none"))).await;
    head(&mut server).await;
    let reply = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len());

    let mut got = String::new();
    let answer = async {
        say(&mut server, &reply).await;
        server.shutdown().await.unwrap();
    };
    tokio::join!(answer, guest.read_to_string(&mut got)).1.unwrap();

    assert!(got.ends_with(&format!("\r\n\r\n{body}")));
}

#[tokio::test]
async fn an_upgrade_gets_its_secret_and_then_passes_bytes() {
    let rig = Rig::new().await;
    let (mut guest, mut server, _relay) = rig.https().await;
    let upgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n";
    let agreed = format!("HTTP/1.1 101 Switching Protocols\r\n{upgrade}");

    say(&mut guest, &format!("{}\r\n{upgrade}", get(HOST, &placeholder("KEY")))).await;
    assert!(head(&mut server).await.contains(VALUE));
    say(&mut server, &agreed).await;

    assert_eq!(head(&mut guest).await, agreed);
    assert_eq!(heard(&mut guest, &mut server, "a frame").await, "a frame");
}

#[tokio::test]
async fn a_new_policy_cuts_only_the_connections_that_it_forbids() {
    let rig = Rig::new().await;
    let (mut guest, mut server, relay) = rig.https().await;
    let by_address = Policy::Allow(vec!["127.0.0.1".parse().unwrap()]);

    rig.traffic.set_gate(Some(rig.traffic.gate().with_policy(by_address)));
    assert_eq!(heard(&mut guest, &mut server, &get(HOST, "a")).await, get(HOST, "a"));
    rig.traffic.set_gate(None);

    relay.await.unwrap().unwrap_err();
    guest.read(&mut [0]).await.unwrap_err();
    assert_eq!(rig.last().status, Status::Cut);
    assert_eq!(rig.traffic.look_up(HOST).await.unwrap(), [GATEWAY; 0]);
    assert_eq!((rig.last().status, rig.last().port), (Status::Refused, None));
}
