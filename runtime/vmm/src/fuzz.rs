//! Entry points for the fuzzers in `fuzz/`. None may panic or hang, whatever its bytes.

use std::fs::File;
use std::io::Write;
use std::os::unix::net::{UnixDatagram, UnixStream};

use offshoot_store::{PrivateDisk, View};
use rustix::fs::{MemfdFlags, memfd_create};
use virtio_queue::{Queue, QueueT};
use vm_memory::{Bytes, GuestAddress};

use crate::devices::virtio::Device;
use crate::devices::virtio::balloon::Balloon;
use crate::devices::virtio::block::Block;
use crate::devices::virtio::net::Net;
use crate::devices::virtio::vsock::Vsock;
use crate::machine::{GuestRam, MachineState};

const RAM_LEN: usize = 64 << 10;
const QUEUE_SIZE: u16 = 4;
/// Each queue's descriptors and its two rings fit in this.
const QUEUE_LEN: u32 = 128;
const TURNS: usize = 4;
const TURN_LEN: usize = 1024;

/// The bytes are the guest's RAM, which starts with its queues.
fn drive<D: Device>(mut device: D, bytes: &[u8]) {
    let ram = GuestRam::from_ranges(&[(GuestAddress(0), RAM_LEN)]).expect("there is RAM");
    let queue = |index: usize| {
        let (mut queue, at) =
            (Queue::new(QUEUE_SIZE).expect("the size is valid"), index as u32 * QUEUE_LEN);
        queue.set_desc_table_address(Some(at + 16), None);
        queue.set_avail_ring_address(Some(at + 2), None);
        queue.set_used_ring_address(Some(at + 80), None);
        queue.set_event_idx(bytes.len() % 2 == 1);
        queue.set_ready(true);
        queue
    };
    let mut queues: Vec<_> = (0..D::QUEUES).map(queue).collect();
    for (number, turn) in (1..).zip(bytes.chunks(TURN_LEN).take(TURNS)) {
        let mut turn = turn.to_vec();
        if turn[0] % 2 == 0 {
            turn.chunks_exact_mut(QUEUE_LEN as usize)
                .take(D::QUEUES)
                .for_each(|queue| tame(queue, number));
        }
        ram.write_slice(&turn, GuestAddress(0)).expect("it fits");
        device.work(&mut queues, &ram);
    }
}

/// Random rings seldom get past their first check. This one offers a chain that lies in the input.
fn tame(queue: &mut [u8], offered: u8) {
    queue[4..6].copy_from_slice(&[offered, 0]);
    let heads = queue[6..14].iter_mut().zip([3, 0].into_iter().cycle());
    heads.for_each(|(byte, mask)| *byte &= mask);
    // An address, a length, flags, and the next descriptor.
    let masks = [0xFF, 3, 0, 0, 0, 0, 0, 0, 0xFF, 3, 0, 0, 7, 0, 3, 0];
    queue[16..80].iter_mut().zip(masks.into_iter().cycle()).for_each(|(byte, mask)| *byte &= mask);
}

/// The block, network and balloon devices.
pub fn virtqueues(bytes: &[u8]) {
    let file =
        File::from(memfd_create("disk", MemfdFlags::CLOEXEC).expect("there is a descriptor"));
    drive(Block::new(PrivateDisk::new(View::zeros(64), file)), bytes);
    let (tap, wire) = UnixDatagram::pair().expect("there are descriptors");
    tap.set_nonblocking(true).and(wire.send(&[7; 100])).expect("the frame fits");
    let mut net = Net::default();
    net.plug(Some(tap.into()));
    drive(net, bytes);
    drive(Balloon, bytes);
}

pub fn vsock(bytes: &[u8]) {
    let (mut host, stream) = UnixStream::pair().expect("there are descriptors");
    host.write_all(&[7; 100]).expect("the bytes fit");
    let mut vsock = Vsock::new().expect("there is a descriptor");
    vsock.connect(0, stream);
    drive(vsock, bytes);
}

pub fn saved_state(bytes: &[u8]) {
    if let Ok(state) = MachineState::decode(bytes) {
        let encoded = state.encode().expect("what was decoded can be encoded");
        MachineState::decode(&encoded).expect("what was encoded can be decoded");
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn rings_of_every_small_byte_are_survived() {
        for byte in (0..16).chain([0xFF]) {
            for target in [super::virtqueues, super::vsock, super::saved_state] {
                target(&[byte; 2048]);
            }
        }
    }
}
