//! Holding back a guest's SYN until its server has answered, so that `connect` tells the truth.
//!
//! A link's rules drop each SYN that comes from the guest, and a packet socket hears it. Once the
//! outcome is known, the same frame is written to the TAP again with a [`Verdict`] as its source
//! address, and the kernel completes or refuses the handshake. A guest that forges a verdict gains
//! nothing, since the relay only hands out connections that the policy has allowed.

use std::io::{self, IoSlice};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::{AsRawFd, OwnedFd};

use libc::{BPF_ABS, BPF_ALU, BPF_AND, BPF_B, BPF_H, BPF_IND, BPF_JEQ, BPF_JMP, BPF_JSET};
use libc::{BPF_LD, BPF_LDX, BPF_MSH, BPF_RET, BPF_W};
use rustix::net::{AddressFamily, SocketFlags, SocketType, eth, socket_with};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// Where things are in an Ethernet frame.
pub const SOURCE_MAC: usize = 6;
const IP: usize = 14;
/// Where things are in a TCP header.
pub const TCP_FLAGS: usize = 13;
const TCP_CHECKSUM: u16 = 16;
pub const SYN: u8 = 0x02;
pub const ACK: u8 = 0x10;

const VERDICT_PREFIX: [u8; 4] = *b"\x02off";
/// A SYN may carry data, but is never more than one frame.
const MAX_FRAME: usize = 2048;

#[derive(Debug, Clone, Copy)]
pub enum Verdict {
    Accept,
    Refuse,
}

impl Verdict {
    pub fn mac(self) -> [u8; 6] {
        let [a, b, c, d] = VERDICT_PREFIX;
        [a, b, c, d, 0, self as u8]
    }
}

/// One `connect` of the guest. A SYN that is sent again has the same.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Attempt {
    pub from: SocketAddrV4,
    pub to: SocketAddrV4,
    sequence: u32,
}

pub struct Syn {
    pub attempt: Attempt,
    frame: Vec<u8>,
    /// Where its TCP header starts.
    tcp: usize,
}

impl Syn {
    pub fn parse(frame: &[u8]) -> Option<Self> {
        let tcp = IP + 4 * usize::from(frame.get(IP)? & 0xF);
        let word = |at: usize| Some(u32::from_be_bytes(*frame.get(at..)?.first_chunk()?));
        let ports = word(tcp)?;
        let attempt = Attempt {
            from: SocketAddrV4::new(Ipv4Addr::from(word(IP + 12)?), (ports >> 16) as u16),
            to: SocketAddrV4::new(Ipv4Addr::from(word(IP + 16)?), ports as u16),
            sequence: word(tcp + 4)?,
        };
        Some(Self { attempt, frame: frame.into(), tcp })
    }
}

/// Opens a socket that hears every SYN of this namespace that has no verdict. It allocates nothing.
pub fn syn_socket() -> io::Result<OwnedFd> {
    let step = |code: u32, k: u32, jt, jf| libc::sock_filter { code: code as u16, jt, jf, k };
    // A jump counts the steps that it skips, and each one here leads to the last.
    let mut steps = [
        step(BPF_LD | BPF_W | BPF_ABS, SOURCE_MAC as u32, 0, 0),
        step(BPF_JMP | BPF_JEQ, u32::from_be_bytes(VERDICT_PREFIX), 9, 0),
        step(BPF_LD | BPF_B | BPF_ABS, IP as u32 + 9, 0, 0),
        step(BPF_JMP | BPF_JEQ, libc::IPPROTO_TCP as u32, 0, 7),
        // A fragment has an offset, or says that more follow.
        step(BPF_LD | BPF_H | BPF_ABS, IP as u32 + 6, 0, 0),
        step(BPF_JMP | BPF_JSET, 0x3FFF, 5, 0),
        step(BPF_LDX | BPF_B | BPF_MSH, IP as u32, 0, 0),
        step(BPF_LD | BPF_B | BPF_IND, (IP + TCP_FLAGS) as u32, 0, 0),
        step(BPF_ALU | BPF_AND, (SYN | ACK).into(), 0, 0),
        step(BPF_JMP | BPF_JEQ, SYN.into(), 0, 1),
        step(BPF_RET, MAX_FRAME as u32, 0, 0),
        step(BPF_RET, 0, 0, 0),
    ];
    let filter = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = socket_with(AddressFamily::PACKET, SocketType::RAW, flags, Some(eth::IP))?;
    let (level, name) = (libc::SOL_SOCKET, libc::SO_ATTACH_FILTER);
    let (value, len) = ((&raw const filter).cast(), size_of_val(&filter) as libc::socklen_t);
    // SAFETY: the call copies the filter and its steps, which both outlive it.
    match unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, value, len) } {
        0 => Ok(socket),
        _ => Err(io::Error::last_os_error()),
    }
}

/// The SYNs of one link, and the way to answer them.
pub struct Handshakes {
    /// The packet socket and the TAP. They are taken only when this is dropped.
    ends: Option<(AsyncFd<OwnedFd>, OwnedFd)>,
}

impl Handshakes {
    pub fn new(syns: OwnedFd, tap: OwnedFd) -> io::Result<Self> {
        // SAFETY: an `OwnedFd` keeps its one descriptor open until it is dropped.
        let syns = unsafe { AsyncFd::register_with_interest(syns, Interest::READABLE) }?;
        Ok(Self { ends: Some((syns, tap)) })
    }

    fn ends(&self) -> &(AsyncFd<OwnedFd>, OwnedFd) {
        self.ends.as_ref().expect("they are taken only in `drop`")
    }

    /// Waits for the guest's next SYN. None is lost if the future is dropped.
    pub async fn next(&self) -> io::Result<Syn> {
        let mut frame = [0; MAX_FRAME];
        loop {
            let read = |socket: &OwnedFd| Ok(rustix::io::read(socket, &mut frame)?);
            let len = self.ends().0.async_io(Interest::READABLE, read).await?;
            if let Some(syn) = Syn::parse(&frame[..len]) {
                return Ok(syn);
            }
        }
    }

    pub fn answer(&self, syn: &Syn, verdict: Verdict) -> io::Result<()> {
        // This `virtio_net_hdr` says that the checksum is left to do, as the guest's own did.
        const NEEDS_CHECKSUM: u16 = 1;
        let header = [NEEDS_CHECKSUM, 0, 0, syn.tcp as u16, TCP_CHECKSUM, 0].map(u16::to_le_bytes);
        let mac = verdict.mac();
        let (before, after) = (&syn.frame[..SOURCE_MAC], &syn.frame[SOURCE_MAC + mac.len()..]);
        let parts = [header.as_flattened(), before, &mac, after].map(IoSlice::new);
        Ok(rustix::io::writev(&self.ends().1, &parts).map(drop)?)
    }
}

impl Drop for Handshakes {
    /// Closing either waits for the kernel's readers, which would stall a thread of the runtime.
    fn drop(&mut self) {
        let ends = self.ends.take().map(|(syns, tap)| (syns.into_inner(), tap));
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn_blocking(move || drop(ends));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_syn_is_read_past_its_ip_options_and_a_cut_one_is_ignored() {
        let mut frame = vec![0; IP + 24 + 8];
        frame[IP] = 0x46;
        frame[IP + 12..][..8].copy_from_slice(&[10, 42, 0, 2, 192, 0, 2, 2]);
        frame[IP + 24..].copy_from_slice(&[0x80, 0, 0, 80, 0, 0, 0, 7]);

        let Attempt { from, to, sequence } = Syn::parse(&frame).unwrap().attempt;

        assert_eq!(format!("{from} {to} {sequence}"), "10.42.0.2:32768 192.0.2.2:80 7");
        assert!((0..frame.len()).all(|len| Syn::parse(&frame[..len]).is_none()));
    }
}
