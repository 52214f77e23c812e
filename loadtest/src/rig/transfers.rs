//! Bytes between the host and a guest: as a file, through a mount, and by TCP.

use std::fs;
use std::io::{self, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener};

use anyhow::{Result, ensure};
use serde_json::json;

use super::linux::Linux;
use super::timed;
use crate::contender::Child;
use crate::report::{Report, Take, in_turns};

const PROGRAM: &str = r#"
import _socket, os
block = memoryview(bytearray(1 << 20))

def pour(read, write):
    return sum(write(block[:size]) for size in iter(lambda: read(block), 0))

def connect(port, verb):
    stream = _socket.socket()
    stream.connect(("10.42.0.1", port))
    stream.send(verb)
    return stream

def receive(port):
    return pour(connect(port, b"<").recv_into, len)

def receive_file(port):
    with open("/root/new", "wb", buffering=0) as file:
        size = pour(connect(port, b"<").recv_into, file.write)
    os.rename("/root/new", "/root/file")
    return size

def send_file(port):
    stream = connect(port, b">")
    with open("/root/file", "rb", buffering=0) as file:
        pour(file.readinto, lambda part: stream.sendall(part) or 0)
    stream.shutdown(1)
    return int(stream.recv(64))

def read_mounted():
    with open("/mnt/file", "rb", buffering=0) as file:
        return pour(file.readinto, len)
0
"#;
const TCP_TO_FILE: &str = "TCP to a file";

impl Linux<'_> {
    pub fn transfers(&self, report: &mut Report) -> Result<()> {
        let (client, mib) = (&self.offshoot.client, self.options.transfer_mib);
        let bytes = &vec![7; usize::from(mib) << 20];
        fs::write(self.mounted.path().join("file"), bytes)?;
        let port = serve(bytes.clone())?;
        let child = &self.offshoot.spawn_with(json!({
            "network": { "allow": [format!("127.0.0.1:{port}")] },
            "mounts": [{ "host": self.mounted.path(), "guest": "/mnt" }],
        }))?;
        child.expect(PROGRAM, "0")?;

        let write = || Ok(client.write_file(&child.id, "/root/file", &bytes[..])?.size);
        let read =
            || Ok(io::copy(&mut client.read_file(&child.id, "/root/file")?, &mut io::sink())?);
        let [receive, receive_file, send_file, read_mounted] =
            ["receive(PORT)", "receive_file(PORT)", "send_file(PORT)", "read_mounted()"].map(
                |code| {
                    let code = code.replace("PORT", &port.to_string());
                    move || Ok(child.eval(&code)?.parse()?)
                },
            );
        let compare = |ways: &[(&str, &dyn Fn() -> Result<u64>)]| {
            let takes = || {
                ways.iter().map(|&(of, work)| {
                    Take::new(of, move || {
                        let (took, moved) = timed(work)?;
                        ensure!(moved == bytes.len() as u64, "{moved} bytes were moved");
                        Ok([took])
                    })
                })
            };
            // The first round touches new pages.
            in_turns(1, takes())?;
            in_turns(self.options.rounds(3), takes()).map(|[times]| times)
        };

        let times =
            compare(&[("files", &write), (TCP_TO_FILE, &receive_file), ("TCP alone", &receive)])?;
        let figure = report.compare(format!("A file of {mib} MiB into a guest"), "ms", times);
        figure.at_most(1.5, TCP_TO_FILE).at_most(1.5, "TCP alone");
        let times = compare(&[("files", &read), ("TCP", &send_file)])?;
        report.compare(format!("A file of {mib} MiB out of a guest"), "ms", times);
        let times = compare(&[("mount", &read_mounted), ("TCP alone", &receive)])?;
        report.compare(format!("Reading {mib} MiB of the host's"), "ms", times);
        Ok(())
    }
}

/// Starts a server, and returns its port. A client that says `<` gets the bytes. Any other is told
/// how many it has sent after that.
fn serve(bytes: Vec<u8>) -> Result<u16> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let port = listener.local_addr()?.port();
    std::thread::spawn(move || -> io::Result<()> {
        loop {
            let ((mut stream, _), mut verb) = (listener.accept()?, [0]);
            stream.read_exact(&mut verb)?;
            if verb == *b"<" {
                stream.write_all(&bytes)?;
            } else {
                let heard =
                    io::copy(&mut BufReader::with_capacity(1 << 20, &stream), &mut io::sink())?;
                stream.write_all(heard.to_string().as_bytes())?;
            }
        }
    });
    Ok(port)
}
