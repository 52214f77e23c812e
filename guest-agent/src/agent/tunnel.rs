//! Joining a connection from the host to a TCP port of the guest.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::os::fd::OwnedFd;
use std::time::Duration;

use offshoot_agent::protocol::{CHUNK, GUEST_ADDRESS, Reply};
use rustix::net::{Shutdown, shutdown, sockopt};

use crate::caller::Caller;

pub fn run(port: u16, mut caller: Caller) {
    let addresses: [SocketAddr; 3] = [
        (Ipv4Addr::LOCALHOST, port).into(),
        (Ipv6Addr::LOCALHOST, port).into(),
        (GUEST_ADDRESS, port).into(),
    ];
    // A socket can meet itself, if the kernel gives it the very port that it dials.
    let is_other = |stream: &TcpStream| stream.local_addr().ok() != stream.peer_addr().ok();
    let Some(stream) = TcpStream::connect(&addresses[..]).ok().filter(is_other) else {
        return caller.send(&Reply::Missing(format!("nothing listens on port {port}")));
    };
    let _ = stream.set_nodelay(true);
    caller.send(&Reply::Done);

    let (host, guest) = (caller.into_connection(), File::from(OwnedFd::from(stream)));
    let one_way = |from: &File, to: &File| match copy(from, to) {
        Ok(()) => drop(shutdown(to, Shutdown::Write)),
        Err(_) => {
            let _ = sockopt::set_socket_linger(&guest, Some(Duration::ZERO));
            let _ = (shutdown(&guest, Shutdown::Read), shutdown(&host, Shutdown::Both));
        }
    };
    std::thread::scope(|scope| {
        if std::thread::Builder::new().spawn_scoped(scope, || one_way(&host, &guest)).is_ok() {
            one_way(&guest, &host);
        }
    });
}

/// Unlike `io::copy`, in large pieces, and without trying calls that vsock lacks.
pub fn copy(mut from: impl Read, mut to: impl Write) -> io::Result<()> {
    let mut buffer = vec![0; CHUNK];
    loop {
        match from.read(&mut buffer)? {
            0 => return Ok(()),
            len => to.write_all(&buffer[..len])?,
        }
    }
}
