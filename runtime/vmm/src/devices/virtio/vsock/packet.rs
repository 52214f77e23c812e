//! The header of a vsock packet (Virtio 1.2, section 5.10.6).

use zerocopy::{FromBytes, Immutable, IntoBytes};

pub const HOST_CID: u64 = 2;
pub const GUEST_CID: u64 = 3;
pub const STREAM: u16 = 1;

pub const REQUEST: u16 = 1;
pub const RESPONSE: u16 = 2;
pub const RESET: u16 = 3;
pub const SHUTDOWN: u16 = 4;
pub const DATA: u16 = 5;
pub const CREDIT_UPDATE: u16 = 6;
pub const CREDIT_REQUEST: u16 = 7;

/// The flags of a [`SHUTDOWN`].
pub const WILL_NOT_RECEIVE: u32 = 1;
pub const WILL_NOT_SEND: u32 = 2;

/// The fields are little-endian, as is every host that has this VMM.
#[derive(Debug, Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C, packed)]
pub struct Header {
    pub src_cid: u64,
    pub dst_cid: u64,
    pub src_port: u32,
    pub dst_port: u32,
    pub len: u32,
    pub kind: u16,
    pub op: u16,
    pub flags: u32,
    pub buf_alloc: u32,
    pub fwd_cnt: u32,
}

/// A connection's host port and guest port.
pub type Ports = (u32, u32);

impl Header {
    pub fn to_guest((src_port, dst_port): Ports, op: u16) -> Self {
        let (src_cid, dst_cid) = (HOST_CID, GUEST_CID);
        Self { src_cid, dst_cid, src_port, dst_port, kind: STREAM, op, ..Self::default() }
    }
}
