//! A link's nftables rules, which are the same in every one:
//!
//! ```text
//! table ip offshoot {
//!     chain guest {
//!         type nat hook prerouting priority -100;
//!         meta l4proto tcp redirect to :1
//!         meta l4proto udp redirect
//!     }
//! }
//! ```
//!
//! UDP keeps its port, so DNS finds the resolver and all else is refused at once. The numbers are
//! from `linux/netfilter/nf_tables.h`.

use std::io;
use std::os::fd::OwnedFd;

use crate::namespace::RELAY_PORT;

const TABLE: &[u8] = b"offshoot\0";
const CHAIN: &[u8] = b"guest\0";
const NESTED: u16 = 1 << 15;
const HEADER_LEN: usize = 16;
const REGISTER: u32 = libc::NFT_REG_1 as u32;

fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let mut bytes = [&(4 + value.len() as u16).to_ne_bytes(), &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

fn number(kind: u16, value: u32) -> Vec<u8> {
    attribute(kind, &value.to_be_bytes())
}

fn nested(kind: u16, parts: &[Vec<u8>]) -> Vec<u8> {
    attribute(kind | NESTED, &parts.concat())
}

fn expression(name: &str, fields: &[Vec<u8>]) -> Vec<u8> {
    nested(1, &[attribute(1, &[name.as_bytes(), &[0]].concat()), nested(2, fields)])
}

fn message(
    kind: libc::c_int,
    flags: libc::c_int,
    family: libc::c_int,
    attributes: &[Vec<u8>],
) -> Vec<u8> {
    let subsystem = (libc::NFNL_SUBSYS_NFTABLES as u16).to_be_bytes();
    let body = [&[family as u8, 0], &subsystem, &attributes.concat()[..]].concat();
    let (len, flags) = ((HEADER_LEN + body.len()) as u32, (libc::NLM_F_REQUEST | flags) as u16);
    [&len.to_ne_bytes()[..], &(kind as u16).to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], &body]
        .concat()
}

fn create(kind: libc::c_int, attributes: &[Vec<u8>]) -> Vec<u8> {
    message(
        libc::NFNL_SUBSYS_NFTABLES << 8 | kind,
        libc::NLM_F_CREATE,
        libc::NFPROTO_IPV4,
        attributes,
    )
}

fn rule(protocol: libc::c_int, port: Option<u16>) -> Vec<u8> {
    let data = |kind, bytes: &[u8]| nested(kind, &[attribute(1, bytes)]);
    let mut steps = vec![
        expression("meta", &[number(1, REGISTER), number(2, libc::NFT_META_L4PROTO as u32)]),
        expression(
            "cmp",
            &[number(1, REGISTER), number(2, libc::NFT_CMP_EQ as u32), data(3, &[protocol as u8])],
        ),
    ];
    steps.extend(
        port.map(|port| {
            expression("immediate", &[number(1, REGISTER), data(2, &port.to_be_bytes())])
        }),
    );
    steps.push(expression("redir", port.map(|_| number(1, REGISTER)).as_slice()));
    create(libc::NFT_MSG_NEWRULE, &[attribute(1, TABLE), attribute(2, CHAIN), nested(4, &steps)])
}

/// `netfilter` is a socket of the namespace that does not block.
pub fn install(netfilter: &OwnedFd) -> io::Result<()> {
    let hook = nested(
        4,
        &[number(1, libc::NF_INET_PRE_ROUTING as u32), number(2, libc::NF_IP_PRI_NAT_DST as u32)],
    );
    let batch = [
        message(libc::NFNL_MSG_BATCH_BEGIN, 0, libc::AF_UNSPEC, &[]),
        create(libc::NFT_MSG_NEWTABLE, &[attribute(1, TABLE)]),
        create(
            libc::NFT_MSG_NEWCHAIN,
            &[attribute(1, TABLE), attribute(3, CHAIN), hook, attribute(7, b"nat\0")],
        ),
        rule(libc::IPPROTO_TCP, Some(RELAY_PORT)),
        rule(libc::IPPROTO_UDP, None),
        message(libc::NFNL_MSG_BATCH_END, 0, libc::AF_UNSPEC, &[]),
    ];
    rustix::io::write(netfilter, &batch.concat())?;

    // The kernel has done all of it by now, and has answered only if it failed.
    let mut reply = [0; HEADER_LEN + 4];
    match rustix::io::read(netfilter, &mut reply) {
        Err(rustix::io::Errno::AGAIN) => Ok(()),
        Err(error) => Err(error.into()),
        Ok(_) => {
            let [.., a, b, c, d] = reply;
            Err(io::Error::from_raw_os_error(-i32::from_ne_bytes([a, b, c, d])))
        }
    }
}
