//! Ending the TCP connections that a child has from its source's link.
//!
//! Their other ends stay with the source. A program that waits for a reply on one would wait for
//! ever, so it is given an error. The messages are those of `sock_diag(7)`.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::os::fd::OwnedFd;

use offshoot_agent::protocol::GUEST_ADDRESS;
use rustix::net::{AddressFamily, SocketFlags, SocketType, netlink, socket_with};
use zerocopy::{FromBytes, Immutable, IntoBytes};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const SOCK_DESTROY: u16 = 21;
/// ESTABLISHED, FIN_WAIT1 and FIN_WAIT2: the states in which more is expected of the other end. A
/// connection that is still being opened goes through the child's own link.
const EXPECTANT: u32 = 1 << 1 | 1 << 4 | 1 << 5;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    len: u32,
    kind: u16,
    flags: u16,
    sequence_and_port: [u32; 2],
}

#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct SocketId {
    ports: [u8; 4],
    local: [u8; 16],
    remote: [u8; 16],
    device_and_cookie: [u32; 3],
}

#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct Question {
    header: Header,
    family_and_protocol: [u8; 4],
    states: u32,
    id: SocketId,
}

pub fn end_connections() -> io::Result<()> {
    let (family, flags) = (AddressFamily::NETLINK, SocketFlags::CLOEXEC);
    let diag = socket_with(family, SocketType::DGRAM, flags, Some(netlink::SOCK_DIAG))?;
    let mut doomed = Vec::new();
    // An IPv6 socket can have an IPv4 connection.
    for family in [libc::AF_INET as u8, libc::AF_INET6 as u8] {
        let address = |bytes: [u8; 16]| match family.into() {
            libc::AF_INET => bytes.first_chunk().copied().map(Ipv4Addr::from),
            _ => Ipv6Addr::from(bytes).to_ipv4_mapped(),
        };
        let is_outside = |remote: Ipv4Addr| remote != GUEST_ADDRESS && !remote.is_loopback();
        let is_linked = |id: &SocketId| {
            address(id.local) == Some(GUEST_ADDRESS) && address(id.remote).is_some_and(is_outside)
        };
        doomed.extend(list(&diag, family)?.into_iter().filter(is_linked).map(|id| (family, id)));
    }
    doomed.into_iter().try_for_each(|(family, id)| ask(&diag, SOCK_DESTROY, 0, family, id))
}

fn ask(diag: &OwnedFd, kind: u16, flags: libc::c_int, family: u8, id: SocketId) -> io::Result<()> {
    let (len, flags) = (size_of::<Question>() as u32, (libc::NLM_F_REQUEST | flags) as u16);
    let question = Question {
        header: Header { len, kind, flags, sequence_and_port: [0; 2] },
        family_and_protocol: [family, libc::IPPROTO_TCP as u8, 0, 0],
        states: EXPECTANT,
        id,
    };
    Ok(rustix::io::write(diag, question.as_bytes()).map(drop)?)
}

fn list(diag: &OwnedFd, family: u8) -> io::Result<Vec<SocketId>> {
    ask(diag, SOCK_DIAG_BY_FAMILY, libc::NLM_F_DUMP, family, SocketId::default())?;
    let (mut buffer, mut ids) = (vec![0; 8 << 10], Vec::new());
    loop {
        let len = rustix::io::read(diag, &mut buffer)?;
        let mut rest = &buffer[..len];
        while let Ok((header, body)) = Header::read_from_prefix(rest) {
            if header.kind != SOCK_DIAG_BY_FAMILY {
                return Ok(ids);
            }
            // The id comes after the family, the state and two bytes about timers.
            ids.extend(
                <[u8; 4]>::read_from_prefix(body)
                    .ok()
                    .and_then(|(_, id)| SocketId::read_from_prefix(id).ok())
                    .map(|(id, _)| id),
            );
            rest = rest.get(header.len.next_multiple_of(4) as usize..).unwrap_or_default();
        }
    }
}
