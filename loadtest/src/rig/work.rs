//! The speed of a child that runs: its own work, and calls to it.

use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Shutdown, TcpListener};

use anyhow::{Result, ensure};
use offshoot_agent::protocol::GATEWAY;
use offshoot_api::types::ExecRequest;
use serde_json::{Value, json};

use super::linux::{Linux, ask_numpy};
use super::timed;
use crate::contender::firecracker::{FIRECRACKER, Firecracker, tap};
use crate::contender::server::OFFSHOOT;
use crate::contender::{Child, Contender};
use crate::report::{Report, Take, in_turns};

const PROGRAM: &str = r#"
import _socket, os
block = bytearray(b"x" * (1 << 20))

def cpu(turns):
    return sum(n * n % 7 for n in range(turns))

def disk(mib):
    with open("/root/file", "wb+", buffering=0) as file:
        for _ in range(mib):
            file.write(block)
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        file.seek(0)
        return sum(iter(lambda: file.readinto(block), 0))

def network(mib, port):
    stream = _socket.socket()
    stream.connect(("10.42.0.1", port))
    for _ in range(mib):
        stream.sendall(block)
    stream.shutdown(1)
    return sum(iter(lambda: stream.recv_into(block), 0))
0
"#;
const TURNS: u64 = 100_000;

impl Linux<'_> {
    pub fn work(&self, report: &mut Report) -> Result<()> {
        let port = serve(Ipv4Addr::LOCALHOST.into())?;
        let own = self.offshoot.spawn_one(json!({ "allow": [format!("127.0.0.1:{port}")] }))?;
        let mut workers: Vec<(_, &dyn Child, _)> = vec![(OFFSHOOT, &own, port)];
        let mut firecracker = None;
        let theirs = self.options.firecracker.as_ref().map(|program| {
            let (slot, guest) = (&mut firecracker, &self.guest);
            tap::inside(move |tap| {
                let firecracker = slot.insert(Firecracker::prepare(program, guest, Some(tap), 1)?);
                Ok((firecracker.spawn(1)?, serve(GATEWAY.into())?))
            })
        });
        let theirs = theirs.transpose()?;
        workers.extend(theirs.iter().map(|(children, port)| (FIRECRACKER, &*children.0[0], *port)));
        workers.iter().try_for_each(|(_, child, _)| child.expect(PROGRAM, "0"))?;

        let (mib, sum) = (self.options.transfer_mib, (0..TURNS).map(|n| n * n % 7).sum());
        for (name, code, answer) in [
            ("CPU work in the guest".into(), format!("cpu({TURNS})"), sum),
            (
                format!("Disk work, {mib} MiB each way"),
                format!("disk({mib})"),
                u64::from(mib) << 20,
            ),
            (
                format!("TCP, {mib} MiB each way"),
                format!("network({mib}, PORT)"),
                u64::from(mib) << 20,
            ),
        ] {
            let takes = || {
                workers.iter().map(|&(of, child, port)| {
                    let (code, answer) =
                        (code.replace("PORT", &port.to_string()), answer.to_string());
                    Take::new(of, move || Ok([timed(|| child.expect(&code, &answer))?.0]))
                })
            };
            // The first rounds touch new pages.
            in_turns(2, takes())?;
            let [times] = in_turns(self.options.rounds(5), takes())?;
            report.compare(name, "ms", times).at_most(1.05, FIRECRACKER);
        }
        Ok(())
    }

    pub fn calls(&self, report: &mut Report) -> Result<()> {
        let (client, child) = (&self.offshoot.client, self.offshoot.spawn_one(Value::Null)?);
        let request = ExecRequest::new(["sh", "-c", "true"].map(String::from).into());
        let exec = || Ok(client.exec(&child.id, &request)?.exit_code == 0);
        let calls: [(&str, &dyn Fn() -> Result<bool>, _); 2] = [
            ("A warm eval", &|| ask_numpy(&child).map(|()| true), 34),
            ("A warm exec of sh -c true", &exec, 7),
        ];
        for (name, call, share) in calls {
            let take = || {
                let (took, right) = timed(call)?;
                ensure!(right, "{name} gave a wrong result");
                Ok([took])
            };
            take()?;
            let [times] = in_turns(self.options.rounds(share), [Take::new(OFFSHOOT, take)])?;
            report.compare(name, "ms", times);
        }

        let spawn = |egress: &'static str| {
            self.offshoot.take(egress, move || {
                Ok([timed(|| self.offshoot.spawn_one(json!({ "egress": egress })))?.0])
            })
        };
        let [times] = in_turns(self.options.rounds(5), ["public", "none"].map(spawn))?;
        report.compare("A spawn, by its egress policy", "ms", times);
        Ok(())
    }
}

/// Starts a server that sends each client as much as that has sent. Gives its port.
fn serve(address: IpAddr) -> Result<u16> {
    let listener = TcpListener::bind((address, 0))?;
    let port = listener.local_addr()?.port();
    std::thread::spawn(move || -> io::Result<()> {
        let mut block = vec![0; 1 << 20];
        loop {
            let ((mut stream, _), mut heard) = (listener.accept()?, 0);
            while let len @ 1.. = stream.read(&mut block)? {
                heard += len;
            }
            (0..heard >> 20).try_for_each(|_| stream.write_all(&block))?;
            stream.shutdown(Shutdown::Write)?;
        }
    });
    Ok(port)
}
