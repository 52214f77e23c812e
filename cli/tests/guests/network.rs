//! What each egress policy lets out, and the life of links.

use std::net::{Ipv4Addr, SocketAddrV4, TcpListener, UdpSocket};
use std::process::{Command as Process, Stdio};

use offshoot::{Command, Egress, Recipe, SpawnOptions};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketType};

use crate::rig::*;
use crate::support::*;
use crate::world::*;

pub async fn guest(egress: Egress) -> Guest {
    let guest = python().spawn_as(SpawnOptions::default().egress(egress)).await;
    guest.py(FETCH).await;
    guest
}

/// Those of the targets that answer the guest.
pub async fn reached<'a>(guest: &Guest, targets: &[(&'a str, &Server)]) -> Vec<&'a str> {
    let mut reached = Vec::new();
    for (host, server) in targets {
        let (before, reply) =
            (server.heard().len(), guest.py(&format!("fetch('{host}', {})", server.port)).await);
        assert_eq!(reply, if server.heard().len() > before { "'HELLO'" } else { "None" }, "{host}");
        reached.extend((reply != "None").then_some(*host));
    }
    reached
}

#[tokio::test]
#[ignore = "long"]
async fn a_warm_up_without_its_network_reaches_nothing_and_its_children_do() {
    let far = Server::far();
    let both = format!("fetch('{PUBLIC}', {0}), fetch('unheard.test', {0})", far.port);
    let text = include_str!("../../../recipes/python-numpy/recipe.toml")
        .replace("[machine]", "[machine]\nwarm_network = false")
        .replacen(
            "import numpy\n",
            &format!("{}\nearly = {both}\n", FETCH.replace('\\', "\\\\")),
            1,
        );

    let built = RIG.runtime.build(&Recipe::parse(&text).unwrap(), new_tag()).await.unwrap();

    assert!(far.heard().is_empty() && !WORLD.was_asked_for("unheard"));
    let child = built.spawn_as(SpawnOptions::default().egress(Egress::Public)).await;
    assert_eq!(child.py("early").await, "(None, None)");
    assert_eq!(child.py(&both).await, "('HELLO', None)");
    assert!(WORLD.was_asked_for("unheard"));
}

#[tokio::test]
async fn each_policy_reaches_only_what_it_should() {
    let (far, other_port, near) = (Server::far(), Server::far(), Server::near());
    [PUBLIC, PRIVATE, LINK_LOCAL].iter().for_each(|host| far.assert_alive_at(host));
    [HOST, "127.0.0.1"].iter().for_each(|host| near.assert_alive_at(host));
    other_port.assert_alive_at(PRIVATE);
    let far_hosts = [
        PUBLIC,
        "public.test",
        "www.public.test",
        PRIVATE,
        "private.test",
        LINK_LOCAL,
        "link-local.test",
    ];
    let near_hosts = [HOST, "10.42.0.1", "241.0.0.1", "host.test", "host.offshoot.internal"];
    let targets: Vec<_> = far_hosts
        .map(|host| (host, &far))
        .into_iter()
        .chain(near_hosts.map(|host| (host, &near)))
        .collect();
    let (port, host_port) = (far.port, near.port);

    let by_default = python().spawn_one().await;
    by_default.py(FETCH).await;
    assert_eq!(reached(&by_default, &targets).await, [PUBLIC, "public.test", "www.public.test"]);
    assert_eq!(reached(&guest(Egress::None).await, &targets).await, [""; 0]);

    let by_range =
        guest(Egress::allow([format!("10.99.0.0/24:{port}"), format!("127.0.0.1:{host_port}")]))
            .await;
    assert_eq!(reached(&by_range, &targets).await, [PRIVATE, "10.42.0.1", "241.0.0.1"]);
    assert_eq!(reached(&by_range, &[(PRIVATE, &other_port)]).await, [""; 0]);

    let names = ["private.test", "link-local.test", "host.test", "*.public.test"];
    let by_name = guest(Egress::allow(names)).await;
    assert_eq!(reached(&by_name, &targets).await, ["www.public.test", PRIVATE, "private.test"]);

    let to_host =
        guest(Egress::allow([format!("host.offshoot.internal:{host_port}"), "0.0.0.0/0".into()]))
            .await;
    assert_eq!(
        reached(&to_host, &targets).await,
        [PUBLIC, "10.42.0.1", "241.0.0.1", "host.offshoot.internal"]
    );
}

#[tokio::test]
async fn connect_fails_until_the_server_listens_and_always_where_it_is_forbidden() {
    let (guest, private) = (guest(Egress::Public).await, Server::far());
    // While it is bound and does not listen, the port refuses, and no other test can take it.
    let socket = WORLD.afar(|| net::socket(AddressFamily::INET, SocketType::STREAM, None).unwrap());
    net::bind(&socket, &SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 0)).unwrap();
    let port = SocketAddrV4::try_from(net::getsockname(&socket).unwrap()).unwrap().port();
    let connect =
        |host: &str, port: u16| format!("_socket.socket().connect_ex(('{host}', {port}))");
    let refused = Errno::CONNREFUSED.raw_os_error().to_string();

    assert_eq!(guest.py(&connect(PUBLIC, port)).await, refused);
    assert_eq!(guest.py(&connect(PRIVATE, private.port)).await, refused);
    net::listen(&socket, 1).unwrap();
    assert_eq!(guest.py(&connect(PUBLIC, port)).await, "0");
}

#[tokio::test]
async fn connections_that_share_a_source_port_each_reach_their_own_server() {
    let (guest, servers) = (guest(Egress::Public).await, [Server::far(), Server::far()]);
    let both = format!(
        "pair = [_socket.socket(), _socket.socket()]
for s in pair: s.setsockopt(1, 2, 1); s.bind(('', 5000))
for s, port in zip(pair, {:?}): s.connect(('{PUBLIC}', port))
for s, line in zip(pair, [b'first\\n', b'second\\n']): s.send(line); s.recv(9)",
        servers.each_ref().map(|server| server.port)
    );

    guest.py(&both).await;

    assert_eq!(servers.map(|server| server.heard()), [["first"], ["second"]]);
}

#[tokio::test]
async fn dns_carries_no_name_out_that_the_policy_does_not_give() {
    let server = Server::far();
    // It asks a resolver of its own choice, too.
    let look_up = |label: &str| {
        format!(
            "s = _socket.socket(2, 2); s.settimeout(120); fetch('{label}.leak.test', {})
s.sendto(bytes([7, 7, 1, 0, 0, 1] + [0] * 6 + [{}]) + b'{label}\\4test\\0\\0\\1\\0\\1', ('{PUBLIC}', 53)); s.recv(512)[3] & 15",
            server.port,
            label.len()
        )
    };

    assert_eq!(guest(Egress::Public).await.py(&look_up("harmless")).await, "3");
    assert_eq!(
        guest(Egress::allow(["public.test", "0.0.0.0/0"])).await.py(&look_up("secret")).await,
        "3"
    );

    assert!(WORLD.was_asked_for("harmless") && !WORLD.was_asked_for("secret"));
}

#[tokio::test]
async fn root_in_the_guest_bypasses_nothing_by_ipv6_udp_a_forged_source_or_a_route() {
    let (far, near) = (Server::far(), Server::near());
    far.assert_alive_at("fd00::2");
    near.assert_alive_at("::1");
    let udp = WORLD.afar(|| UdpSocket::bind("[::]:0").unwrap());
    let (port, host_port, udp_port) = (far.port, near.port, udp.local_addr().unwrap().port());
    let attempts = format!(
        "import fcntl, struct
open('/proc/sys/net/ipv6/conf/eth0/accept_dad', 'w').write('0'); open('/proc/sys/net/ipv6/conf/eth0/disable_ipv6', 'w').write('0')
six, four, index, ip = _socket.socket(10, 2), _socket.socket(2, 2), _socket.if_nametoindex('eth0'), lambda text: _socket.inet_pton(10, text)
fcntl.ioctl(six, 0x8916, struct.pack('16sIi', ip('fd00::9'), 128, index))
fcntl.ioctl(six, 0x890B, struct.pack('16s16s16sIHHILIi', ip('::'), ip('::'), ip('fe80::aff:fe2a:1'), 0, 0, 0, 1, 0, 3, index))
four.setsockopt(1, 25, b'eth0')
six.sendto(b'x', ('fd00::2', {udp_port})), four.sendto(b'x', ('{PUBLIC}', {udp_port}))
bound = _socket.socket(); bound.setsockopt(1, 25, b'eth0'); bound.settimeout(2)
try: bound.connect(('{PRIVATE}', {port})); bound.send(b'bound\\n')
except OSError: pass
{{fetch('fd00::2', {port}, family=10), fetch('fe80::aff:fe2a:1%eth0', {host_port}, family=10),
 fetch('{PRIVATE}', {port}, source='{HOST}'), fetch('{PRIVATE}', {port}, source='10.42.0.9'), fetch('10.42.0.1', {host_port}, source='10.42.0.1')}}"
    );

    let (public, none) = tokio::join!(guest(Egress::Public), guest(Egress::None));
    assert_eq!(
        tokio::join!(public.py(&attempts), none.py(&attempts)),
        ("{None}".into(), "{None}".into())
    );

    udp.set_nonblocking(true).unwrap();
    assert!(far.heard().is_empty() && near.heard().is_empty() && udp.recv(&mut [0]).is_err());
    assert_eq!(reached(&public, &[(PUBLIC, &far)]).await, [PUBLIC]);
}

#[tokio::test]
async fn children_inherit_the_policy_and_none_of_the_connections() {
    let server = Server::far();
    let targets = [(PUBLIC, &server), (PRIVATE, &server)];
    let source = guest(Egress::allow(["private.test"])).await;
    source
        .py(&format!(
            "s = _socket.socket(); s.connect((b'private.test', {})); s.send(b'a\\n'); s.recv(9)",
            server.port
        ))
        .await;

    let (forked, branched) = (source.fork_one().await, source.branch_new().await.spawn_one().await);

    for child in [&forked, &branched] {
        assert_eq!(child.info().egress, Egress::allow(["private.test"]));
        let waited = child.eval("s.recv(9)").await.unwrap();
        assert!(waited.error.unwrap().starts_with("ConnectionAbortedError"));
        assert_eq!(reached(child, &targets).await, [PRIVATE]);
    }
    assert_eq!(source.py("s.send(b'b\\n'); s.recv(9)").await, "b'B\\n'");
    let closed = source.fork_as(SpawnOptions::default().egress(Egress::None)).await;
    assert_eq!(reached(&closed.fork_one().await, &targets).await, [""; 0]);
    assert_eq!(
        reached(&closed.fork_as(SpawnOptions::default().egress(Egress::Public)).await, &targets)
            .await,
        [PUBLIC]
    );
}

#[tokio::test]
async fn megabytes_pass_whole_in_both_directions_through_a_branch() {
    let listener = WORLD.afar(|| TcpListener::bind("0.0.0.0:0").unwrap());
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        let (stream, _) = listener.accept().unwrap();
        std::io::copy(&mut &stream, &mut &stream).unwrap();
    });
    let source = guest(Egress::Public).await;
    let echo = format!(
        "import threading, zlib
s, block = _socket.socket(), np.arange(1 << 15).tobytes(); s.connect(('{PUBLIC}', {port})); open('/tmp/going', 'w')
threading.Thread(target=lambda: ([s.sendall(block) for _ in range(64)], s.shutdown(1))).start()
got = want = 0
while chunk := s.recv(1 << 18): got = zlib.crc32(chunk, got)
for _ in range(64): want = zlib.crc32(block, want)
got == want"
    );

    let branch = async {
        source.await_file("/tmp/going").await;
        source.branch_new().await
    };
    assert_eq!(tokio::join!(source.py(&echo), branch).0, "True");
}

#[tokio::test]
async fn a_link_that_dies_is_rebuilt() {
    let (server, guest) = (Server::far(), guest(Egress::Public).await);
    assert_eq!(reached(&guest, &[(PUBLIC, &server)]).await, [PUBLIC]);
    // It borrows the VMM's TAP, asks that for its namespace, and deletes the device there.
    let delete = "import ctypes, fcntl, os, sys
libc, pid = ctypes.CDLL(None), int(sys.argv[1])
[fd] = [int(fd) for fd in os.listdir(f'/proc/{pid}/fd') if 'iff:' in open(f'/proc/{pid}/fdinfo/{fd}').read()]
assert libc.setns(fcntl.ioctl(libc.syscall(438, os.pidfd_open(pid), fd, 0), 0x54E3), 0) == 0
os.execvp('ip', ['ip', 'link', 'delete', 'tap0'])";

    stdout_of(Process::new("/usr/bin/python3").args([
        "-Sc",
        delete,
        &guest.info().pid.unwrap().to_string(),
    ]));

    assert_eq!(reached(&guest, &[(PUBLIC, &server)]).await, [PUBLIC]);
}

#[tokio::test]
#[ignore = "long"]
async fn pip_installs_from_an_allowed_index_by_name() {
    let dir = allowed_dir();
    let index = "import http.server, os, zipfile
os.makedirs('simple/greeter')
with zipfile.ZipFile('simple/greeter/greeter-1.0-py3-none-any.whl', 'w') as wheel:
    wheel.writestr('greeter.py', 'WORD = \"installed\"')
    wheel.writestr('greeter-1.0.dist-info/METADATA', 'Metadata-Version: 2.1\\nName: greeter\\nVersion: 1.0')
    wheel.writestr('greeter-1.0.dist-info/WHEEL', 'Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any')
    wheel.writestr('greeter-1.0.dist-info/RECORD', '')
import socketserver
server = socketserver.TCPServer(('', 8080), http.server.SimpleHTTPRequestHandler); os.close(1); server.serve_forever()";
    let path = dir.path().to_owned();
    let mut server = WORLD.afar(move || {
        Process::new("/usr/bin/python3")
            .args(["-c", index])
            .current_dir(path)
            .stdout(Stdio::piped())
            .spawn()
            .unwrap()
    });
    std::io::read_to_string(server.stdout.take().unwrap()).unwrap();
    let guest = built("app")
        .await
        .spawn_as(SpawnOptions::default().egress(Egress::allow(["index.test:8080"])))
        .await;

    let install = "pip install --break-system-packages --disable-pip-version-check --trusted-host index.test \
                   -i http://index.test:8080/simple greeter && python3 -c 'import greeter; print(greeter.WORD)'";
    let output = guest.exec(Command::shell(install).timeout(PATIENCE * 2)).await.unwrap();

    server.kill().and(server.wait()).unwrap();
    assert!(
        output.stdout.ends_with(b"\ninstalled\n"),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
}
