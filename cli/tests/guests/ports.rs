//! Reaching a guest's ports from outside.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::process::Stdio;

use crate::rig::*;
use crate::support::*;

/// Echoes on the guest's loopback, and at the end of the input says who it is.
const ECHO: &str = "
import _socket, os, threading
def echo(fd):
    while chunk := os.read(fd, 1 << 16):
        while chunk:
            chunk = chunk[os.write(fd, chunk):]
    os.write(fd, os.uname().nodename.encode()); os.close(fd)
def serve():
    while True:
        threading.Thread(target=echo, args=[server._accept()[0]], daemon=True).start()
server = _socket.socket(); server.bind(('127.0.0.1', 7000)); server.listen()
threading.Thread(target=serve, daemon=True).start()";

fn converse(stream: &TcpStream, bytes: &[u8]) {
    let mut echoed = vec![0; bytes.len()];
    std::thread::scope(|scope| {
        scope.spawn(|| (&*stream).write_all(bytes).unwrap());
        (&*stream).read_exact(&mut echoed).unwrap();
    });
    assert!(echoed == bytes);
}

fn farewell(stream: TcpStream) -> String {
    stream.shutdown(Shutdown::Write).unwrap();
    std::io::read_to_string(stream).unwrap()
}

#[test]
fn a_forward_reaches_the_guests_loopback_under_none_and_survives_a_branch() {
    let home = home();
    let daemon = Daemon::start(home.path());
    let source = stdout_of(&mut daemon.cli(&["spawn", "--tag", "python", "--egress", "none"]))
        .trim()
        .to_owned();
    daemon.py(&source, ECHO);
    let forward = |id: &str| {
        let mut process = daemon
            .cli(&["port-forward", id, ":7000"])
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let line = BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        (process, line.split(' ').nth(2).unwrap().to_owned())
    };
    let (to_source, address) = forward(&source);
    let stream = TcpStream::connect(&address).unwrap();
    converse(&stream, b"before");

    let child = stdout_of(&mut daemon.cli(&["fork", &source])).trim().to_owned();

    converse(&stream, &(0..2_000_000u32).map(|n| (n % 251) as u8).collect::<Vec<_>>());
    assert_eq!(farewell(stream), source);
    let (to_child, child_address) = forward(&child);
    assert_eq!(farewell(TcpStream::connect(&child_address).unwrap()), child);
    daemon.refuses(&format!("GET /v1/sandboxes/{source}/ports/7001"), "", 409, "port 7001");
    daemon.refuses(&format!("GET /v1/sandboxes/{source}/ports/70000"), "", 400, "70000");
    daemon.refuses(&format!("GET /v1/sandboxes/{source}/ports/7000"), "", 426, "WebSocket");

    stdout_of(&mut daemon.cli(&["kill", "--all"]));
    for (mut process, address) in [(to_source, address), (to_child, child_address)] {
        let _stream = TcpStream::connect(address).unwrap();
        assert_eq!(process.wait().unwrap().code(), Some(1));
    }
}
