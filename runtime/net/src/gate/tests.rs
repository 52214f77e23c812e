//! Gates on a scripted uplink, whose whole network is one server on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

use offshoot_agent::frame;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::*;
use crate::settings::tests::read;
use crate::settings::{PROXY, PUBLIC_RANGES};
use crate::uplink::{Found, Question};

const URL: &str = "http://ann:s%40cret@proxy.test:3128";
/// `ann:s@cret`.
const LOGIN: &str = "Proxy-Authorization: Basic YW5uOnNAY3JldA==\r\n";
/// Direct connections to these fail, and hang.
const BLOCKED: [u8; 4] = [192, 0, 2, 66];
const DROPPED: [u8; 4] = [192, 0, 2, 67];
const OPEN: [u8; 4] = [192, 0, 2, 1];

/// Each connection says how it was made, and ends.
fn serve(mut stream: &TcpStream) -> io::Result<()> {
    let reply = |found: Found| frame::write(stream, &found).map_err(io::Error::other);
    match frame::read(stream).map_err(io::Error::other)? {
        Question::Resolve(name) => match name.as_str() {
            "open.test" | "twin.test" => reply(vec![(OPEN.into(), false)]),
            "blocked.test" => reply(vec![(BLOCKED.into(), false)]),
            "private.test" => reply(vec![([10, 0, 0, 1].into(), false)]),
            "fake.test" => reply(vec![([198, 18, 0, 9].into(), false)]),
            "silent.test" => stream.read(&mut [0]).map(drop),
            "failing.test" => Ok(()),
            _ => reply(Vec::new()),
        },
        Question::Classify(ip) => reply(vec![(ip, false)]),
        Question::Connect(to) => match to.ip().octets() {
            BLOCKED => Ok(()),
            DROPPED => stream.read(&mut [0]).map(drop),
            _ => reply(Vec::new()).and_then(|()| write!(stream, "direct {to}")),
        },
        Question::ConnectToHost(host, port) => {
            assert_eq!((host.as_str(), port), ("proxy.test", 3128));
            reply(Vec::new()).and_then(|()| be_proxy(stream))
        }
    }
}

/// It tunnels only to port 443. To a plain request it answers with all that it has been sent.
fn be_proxy(mut stream: &TcpStream) -> io::Result<()> {
    let (mut input, mut head) = (BufReader::new(stream), String::new());
    while input.read_line(&mut head)? > 2 {}
    let answer = match head.split(' ').collect::<Vec<_>>()[..] {
        _ if !head.contains(LOGIN) => "HTTP/1.1 407 Who\r\n\r\n".into(),
        ["CONNECT", to, ..] if to.ends_with(":443") => {
            format!("HTTP/1.0 200 OK\r\n\r\nproxied {to}")
        }
        ["CONNECT", ..] => "HTTP/1.1 403 No\r\n\r\n".into(),
        ["GET", "http://unknown.test/broken", ..] => {
            format!(
                "HTTP/1.1 100 Go\r\n\r\nHTTP/1.1 503 No\r\nContent-Type: text/html\r\n\r\n{head}"
            )
        }
        _ => {
            let mut body = [0; 99];
            let len = input.read(&mut body)?;
            format!("HTTP/1.1 200 OK\r\n\r\n{head}{}", str::from_utf8(&body[..len]).unwrap())
        }
    };
    stream.write_all(answer.as_bytes())
}

fn gate(allowed: &[&str], env: &[(&str, &str)]) -> Gate {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let uplink = Uplink::Relayed(listener.local_addr().unwrap());
    thread::spawn(move || {
        for stream in listener.incoming() {
            thread::spawn(move || serve(&stream?));
        }
    });
    let rules = allowed.iter().map(|rule| rule.parse().unwrap()).collect();
    let policy = if allowed.is_empty() { Policy::Public } else { Policy::Allow(rules) };
    Gate::with(policy, read(env).unwrap().into(), uplink)
}

async fn connect(gate: &Gate, host: &str, port: u16) -> io::Result<Connection> {
    let ip = match host.parse() {
        Ok(ip) => ip,
        Err(_) => *gate.look_up(host).await?.first().ok_or(io::Error::other("no such name"))?,
    };
    gate.connect(&gate.admit(SocketAddrV4::new(ip, port)).await?).await
}

/// What the far side says, or the error.
async fn reach(gate: &Gate, host: &str, port: u16) -> String {
    let mut said = String::new();
    match connect(gate, host, port).await {
        Ok(Connection::Stream(mut stream)) => drop(stream.read_to_string(&mut said).await.unwrap()),
        Ok(Connection::Http(_)) => said += "plain HTTP",
        Err(error) => said = error.to_string(),
    }
    said
}

#[tokio::test]
async fn the_proxy_gets_each_public_name_whether_or_not_the_host_resolves_it() {
    let gate = gate(&[], &[(PROXY, URL)]);
    let earlier = gate.look_up("open.test").await.unwrap()[0].to_string();

    for host in ["twin.test", "unknown.test", "failing.test", "silent.test", "192.0.2.1"] {
        assert_eq!(reach(&gate, host, 443).await, format!("proxied {host}:443"));
    }
    assert_eq!(reach(&gate, &earlier, 443).await, "proxied open.test:443");
}

#[tokio::test]
async fn the_policy_comes_before_the_proxy() {
    let public = gate(&[], &[(PROXY, URL)]);
    for name in ["private.test", "intranet", "a.localhost", "a.test.internal", "a\r\nb.test"] {
        assert_eq!(reach(&public, name, 443).await, "no such name");
    }
    for ip in ["10.0.0.1", "10.42.0.1", "242.0.0.1"] {
        assert_eq!(reach(&public, ip, 443).await, "permission denied");
    }

    let listed = gate(&["unknown.test:443", "private.test"], &[(PROXY, URL)]);
    assert_eq!(reach(&listed, "unknown.test", 443).await, "proxied unknown.test:443");
    assert_eq!(reach(&listed, "unknown.test", 80).await, "permission denied");
    assert_eq!(reach(&listed, "open.test", 443).await, "no such name");
    assert_eq!(reach(&listed, "private.test", 443).await, "direct 10.0.0.1:443");
}

#[tokio::test]
async fn a_stand_in_from_a_snapshot_holds_only_where_its_name_is_allowed() {
    let under = |rule| gate(&[rule], &[(PROXY, URL)]);
    let cached = under("*").look_up("unknown.test").await.unwrap()[0].to_string();

    assert_eq!(reach(&under("unknown.test"), &cached, 443).await, "proxied unknown.test:443");
    assert_eq!(reach(&under("open.test"), &cached, 443).await, "permission denied");
    assert_eq!(reach(&under("0.0.0.0/0"), &cached, 443).await, "permission denied");
}

#[tokio::test]
async fn no_proxy_is_heeded_by_name_by_range_and_by_port() {
    for exempt in ["open.test", "192.0.2.0/24", ".test:22", "*"] {
        let gate = gate(&[], &[(PROXY, URL), ("NO_PROXY", exempt)]);
        assert_eq!(reach(&gate, "open.test", 22).await, "direct 192.0.2.1:22", "{exempt}");
    }
    let other_port = gate(&[], &[(PROXY, URL), ("no_proxy", "open.test:22")]);
    assert_eq!(reach(&other_port, "open.test", 443).await, "proxied 192.0.2.1:443");
}

#[tokio::test]
async fn a_refusal_is_named_without_the_password_and_nothing_goes_direct() {
    let refused = "the proxy proxy.test:3128 did not connect a guest to open.test";
    let wrong_login = gate(&[], &[(PROXY, "ann:guess@proxy.test:3128")]);

    assert_eq!(
        reach(&gate(&[], &[(PROXY, URL)]), "open.test", 22).await,
        format!("{refused}:22: it answered 403")
    );
    assert_eq!(
        reach(&wrong_login, "open.test", 80).await,
        format!("{refused}:80: it answered 407; check the login in its URL")
    );
}

#[tokio::test]
async fn an_inherited_proxy_gets_only_what_has_no_direct_way() {
    let inherited = gate(&[], &[("HTTPS_PROXY", URL)]);

    assert_eq!(reach(&inherited, "192.0.2.67", 443).await, "proxied 192.0.2.67:443");
    assert_eq!(reach(&inherited, "blocked.test", 443).await, "proxied 192.0.2.66:443");
    assert_eq!(reach(&inherited, "open.test", 22).await, "direct 192.0.2.1:22");
    assert_eq!(reach(&inherited, "unknown.test", 443).await, "no such name");
    let exempt = gate(&[], &[("HTTPS_PROXY", URL), ("NO_PROXY", "blocked.test")]);
    assert_eq!(reach(&exempt, "blocked.test", 443).await, "early eof");
}

/// What a guest hears that sends this to port 80 of an allowed name.
async fn ask_plainly(request: &str) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut guest = tokio::net::TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    let mut near = listener.accept().await.unwrap().0;
    guest.write_all(request.as_bytes()).await.unwrap();
    guest.shutdown().await.unwrap();
    let connection = connect(&gate(&["unknown.test"], &[(PROXY, URL)]), "unknown.test", 80).await;
    let Ok(Connection::Http(http)) = connection else { panic!("it is not plain HTTP") };
    http.carry(&mut near, crate::meter::tests::free()).await.unwrap();
    let mut heard = String::new();
    guest.read_to_string(&mut heard).await.unwrap();
    heard
}

#[tokio::test]
async fn plain_http_passes_a_proxy_that_will_not_tunnel_it_one_request_at_a_time() {
    let request = "POST /a?b HTTP/1.1\r\nhost: other.test\r\nAccept: */*\r\ncontent-length: 4\r\n\
                   Connection: keep-alive\r\n\r\nbodyCONNECT other.test:443 HTTP/1.1\r\n\r\n";

    let expected = format!(
        "HTTP/1.1 200 OK\r\n\r\nPOST http://unknown.test/a?b HTTP/1.1\r\nHost: unknown.test\r\n\
         {LOGIN}Connection: close\r\nContent-Length: 4\r\nAccept: */*\r\n\r\nbody"
    );
    assert_eq!(ask_plainly(request).await, expected);
}

#[tokio::test]
async fn an_error_page_does_not_show_the_guest_the_login() {
    let heard = ask_plainly("GET /broken HTTP/1.1\r\n\r\n").await;

    assert!(heard.contains("HTTP/1.1 503") && !heard.contains(LOGIN), "{heard}");
}

#[tokio::test]
async fn a_fake_address_is_reached_once_its_range_is_public() {
    let declared = gate(&[], &[(PUBLIC_RANGES, "198.18.0.0/15")]);

    assert_eq!(reach(&gate(&[], &[]), "fake.test", 443).await, "no such name");
    assert_eq!(reach(&declared, "fake.test", 443).await, "direct 198.18.0.9:443");
}
