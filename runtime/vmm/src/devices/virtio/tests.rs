//! The devices against drivers that break the rules.

use std::io::Read;
use std::os::unix::net::UnixStream;

use offshoot_store::{PrivateDisk, View};
use virtio_queue::desc::{RawDescriptor, split::Descriptor};
use virtio_queue::mock::MockSplitQueue;
use vm_memory::bitmap::Bitmap;
use vm_memory::{Bytes, GuestAddress, GuestMemoryBackend, GuestMemoryRegion};
use zerocopy::IntoBytes;

use super::block::Block;
use super::vsock::Vsock;
use super::vsock::packet::{self, Header};
use super::*;

const NEXT: u16 = 1;
const WRITABLE: u16 = 2;
const HEADER: u64 = 0x10_0000;
const DATA: u64 = 0x11_0000;
const STATUS: u64 = 0x20_0000;

fn ram() -> GuestRam {
    GuestRam::from_ranges(&[(GuestAddress(0), 4 << 20)]).unwrap()
}

/// A queue at `at` that holds one chain of (address, length, flags).
fn queue_with(ram: &GuestRam, at: u64, parts: &[(u64, u32, u16)]) -> Queue {
    ram.write_slice(&[0; 4096], GuestAddress(at)).unwrap();
    let mock = MockSplitQueue::create(ram, GuestAddress(at), 16);
    let link = |(next, &(address, len, flags))| Descriptor::new(address, len, flags, next).into();
    let descriptors: Vec<RawDescriptor> = (1..).zip(parts).map(link).collect();
    mock.add_desc_chains(&descriptors, 0).unwrap();
    mock.create_queue().unwrap()
}

fn block_status(kind: u32, sector: u64, data: (u64, u32, u16)) -> u8 {
    let ram = ram();
    ram.write_obj([u64::from(kind), sector], GuestAddress(HEADER)).unwrap();
    ram.write_obj(0xEEu8, GuestAddress(STATUS)).unwrap();
    let queue = queue_with(&ram, 0, &[(HEADER, 16, NEXT), data, (STATUS, 1, WRITABLE)]);
    let mut block = Block::new(PrivateDisk::new(View::zeros(2), tempfile::tempfile().unwrap()));
    let mut queues = [queue];
    assert_eq!(block.work(&mut queues, &ram), Progress::Idle);
    assert_eq!(queues[0].next_used(), 1);
    ram.read_obj(GuestAddress(STATUS)).unwrap()
}

#[test]
fn block_requests_outside_the_disk_or_the_ram_fail_alone() {
    assert_eq!(block_status(1, 15, (DATA, 512, NEXT)), 0);
    assert_eq!(block_status(1, 16, (DATA, 512, NEXT)), 1);
    assert_eq!(block_status(1, u64::MAX, (DATA, 512, NEXT)), 1);
    assert_eq!(block_status(0, 0, (DATA, 1 << 20, NEXT | WRITABLE)), 1);
    assert_eq!(block_status(99, 0, (DATA, 512, NEXT)), 2);
    assert_eq!(block_status(0, 0, (u64::MAX - 9, 512, NEXT | WRITABLE)), 0xEE);
}

/// Sends (sector, sectors, flags) ranges to a disk of 64 MiB that starts with 32 sectors of ones.
/// Gives the status, and which of those sectors are then zero.
fn clear(kind: u32, ranges: &[(u64, u32, u32)], cut: u32) -> (u8, Vec<usize>) {
    let ram = ram();
    ram.write_obj([u64::from(kind), 0], GuestAddress(HEADER)).unwrap();
    for (at, &(sector, sectors, flags)) in (DATA..).step_by(16).zip(ranges) {
        ram.write_obj(sector, GuestAddress(at)).unwrap();
        ram.write_obj([sectors, flags], GuestAddress(at + 8)).unwrap();
    }
    let data = (DATA, 16 * ranges.len() as u32 - cut, NEXT);
    let queue = queue_with(&ram, 0, &[(HEADER, 16, NEXT), data, (STATUS, 1, WRITABLE)]);
    let disk = PrivateDisk::new(View::zeros(16_384), tempfile::tempfile().unwrap());
    let (mut block, mut bytes) = (Block::new(disk), [1; 32 * 512]);
    block.disk().write_at(&bytes, 0).unwrap();

    assert_eq!(block.work(&mut [queue], &ram), Progress::Idle);

    block.disk().read_at(&mut bytes, 0).unwrap();
    let zero = (0..32).filter(|sector| bytes[sector * 512..][..512] == [0; 512]);
    (ram.read_obj(GuestAddress(STATUS)).unwrap(), zero.collect())
}

#[test]
fn a_discard_frees_whole_pages_and_zeroes_are_written_exactly() {
    assert_eq!(clear(11, &[(7, 10, 0), (24, 8, 0)], 0), (0, (8..16).chain(24..32).collect()));
    assert_eq!(clear(13, &[(7, 10, 0), (30, 1, 1)], 0), (0, (7..17).chain([30]).collect()));
    assert_eq!(clear(11, &[(65_536, 65_536, 0)], 0), (0, vec![]));
}

#[test]
fn a_request_with_one_bad_range_clears_nothing() {
    let good = (0, 8, 0);
    for kind in [11, 13] {
        for bad in [(131_072, 1, 0), (u64::MAX, 8, 0), (0, 65_537, 0), (8, u32::MAX, 0)] {
            assert_eq!(clear(kind, &[good, bad], 0), (1, vec![]));
        }
        assert_eq!(clear(kind, &[good, (8, 8, 2)], 0), (2, vec![]));
        assert_eq!(clear(kind, &[good; 9], 0), (1, vec![]));
        assert_eq!(clear(kind, &[good; 2], 1), (1, vec![]));
    }
    assert_eq!(clear(11, &[(0, 8, 1)], 0), (2, vec![]));
}

#[test]
fn the_limits_of_a_discard_are_where_a_driver_looks_for_them() {
    let disk = PrivateDisk::new(View::zeros(2), tempfile::tempfile().unwrap());
    let config = Block::new(disk).config();
    assert_eq!(&config[36..], [65_536u32, 8, 8, 65_536, 8, 1].as_bytes());
}

/// Gives the device one packet, and room for one. Returns the operation that it sent, or 0.
fn exchange(vsock: &mut Vsock, op: u16, len: u32) -> u16 {
    let ram = ram();
    let header = Header {
        src_cid: packet::GUEST_CID,
        dst_cid: packet::HOST_CID,
        len,
        buf_alloc: 4096,
        ..Header::to_guest((7, 1 << 16), op)
    };
    ram.write_slice(header.as_bytes(), GuestAddress(HEADER)).unwrap();
    let from_guest: &[_] = if op == 0 { &[] } else { &[(HEADER, 44, NEXT), (DATA, 64 << 10, 0)] };
    let mut queues =
        [queue_with(&ram, 0, &[(STATUS, 4096, WRITABLE)]), queue_with(&ram, 0x8000, from_guest)];
    vsock.work(&mut queues, &ram);
    ram.read_obj(GuestAddress(STATUS + 30)).unwrap()
}

fn connected() -> (Vsock, UnixStream) {
    let (ours, theirs) = UnixStream::pair().unwrap();
    let mut vsock = Vsock::new().unwrap();
    vsock.connect(7, theirs);
    assert_eq!(exchange(&mut vsock, 0, 0), packet::REQUEST);
    assert_eq!(exchange(&mut vsock, packet::RESPONSE, 0), 0);
    (vsock, ours)
}

#[test]
fn a_guest_that_ignores_its_credit_is_reset() {
    let (mut vsock, mut stream) = connected();

    let sent = (1..100).find(|_| exchange(&mut vsock, packet::DATA, 64 << 10) == packet::RESET);

    let received = stream.read_to_end(&mut Vec::new()).unwrap();
    assert!(sent.unwrap() * (64 << 10) <= received + (384 << 10));
}

#[test]
fn a_packet_shorter_than_it_claims_is_reset() {
    assert_eq!(exchange(&mut connected().0, packet::DATA, 65 << 10), packet::RESET);
    assert_eq!(exchange(&mut connected().0, packet::DATA, u32::MAX), packet::RESET);
}

#[test]
fn a_child_resets_its_sources_connections_before_it_opens_its_own() {
    let (source, _stream) = connected();
    let (_ours, theirs) = UnixStream::pair().unwrap();
    let mut child = Vsock::new().unwrap();
    child.restore(source.save());
    child.connect(7, theirs);

    assert_eq!(exchange(&mut child, 0, 0), packet::RESET);
    assert_eq!(exchange(&mut child, 0, 0), packet::REQUEST);
    assert_eq!(exchange(&mut child, packet::DATA, 1), packet::RESET);
}

#[test]
fn a_frame_waits_for_a_tap_and_one_outside_the_ram_is_dropped() {
    let (ram, mut net) = (ram(), net::Net::default());
    ram.write_slice(b"frame", GuestAddress(DATA)).unwrap();
    let queues =
        |part| [queue_with(&ram, 0, &[(STATUS, 64, WRITABLE)]), queue_with(&ram, 0x1000, &[part])];
    let mut waiting = queues((DATA, 5, 0));
    net.work(&mut waiting, &ram);
    assert!(net.wants_tap() && waiting[1].next_used() == 0);

    let (tap, wire) = std::os::unix::net::UnixDatagram::pair().unwrap();
    tap.set_nonblocking(true).and(wire.set_nonblocking(true)).unwrap();
    wire.send(&[7; 100]).unwrap();
    net.plug(Some(tap.into()));
    net.work(&mut waiting, &ram);
    assert_eq!(wire.recv(&mut [0; 64]).unwrap(), 5);
    assert_eq!(ram.read_obj::<[u8; 2]>(GuestAddress(STATUS + 63)).unwrap(), [7, 0]);
    assert!(ram.iter().next().unwrap().bitmap().dirty_at(STATUS as usize));

    for part in [(u64::MAX - 9, 64, 0), (DATA, 64 << 20, 0), (DATA, 5, WRITABLE)] {
        let mut queues = queues(part);
        net.work(&mut queues, &ram);
        assert!(queues[1].next_used() == 1 && wire.recv(&mut [0]).is_err());
    }
}

#[test]
fn only_whole_pages_of_ram_are_freed_by_a_report() {
    let (ram, mut freed) = (ram(), Vec::new());
    let ranges = [
        (DATA, 8192),
        (DATA + 8193, 4096),
        (DATA + 8192, 4097),
        (4 << 20, 4096),
        (3 << 20, 2 << 20),
    ];
    let mut parts = ranges.map(|(address, len)| (address, len, WRITABLE | NEXT)).to_vec();
    parts.push((DATA + 4 * 4096, 4096, 0));
    let mut queues = [&[][..], &[], &parts].map(|parts| queue_with(&ram, 0, parts));

    balloon::Balloon::take_report(&mut queues, &ram, |pages| freed.push(pages));

    assert_eq!(queues[2].next_used(), 1);
    assert_eq!(freed, vec![DATA / 4096..DATA / 4096 + 2; 1]);
}

/// Sends one read or write, in buffers of these lengths, and returns its status.
fn request(block: &mut Block, ram: &GuestRam, kind: u32, sector: u64, lengths: &[u32]) -> u8 {
    ram.write_obj([u64::from(kind), sector], GuestAddress(HEADER)).unwrap();
    let (mut parts, mut at) = (vec![(HEADER, 16, NEXT)], DATA);
    for &len in lengths {
        parts.push((at, len, if kind == 0 { NEXT | WRITABLE } else { NEXT }));
        at += u64::from(len);
    }
    parts.push((STATUS, 1, WRITABLE));
    block.work(&mut [queue_with(ram, 0, &parts)], ram);
    ram.read_obj(GuestAddress(STATUS)).unwrap()
}

#[test]
fn a_disk_holds_the_same_whether_or_not_a_request_can_go_straight_to_its_file() {
    let (ram, mut lower, mut model) = (ram(), View::zeros(16), vec![0u8; 16 * 4096]);
    let layer = tempfile::tempfile().unwrap();
    let stored = Vec::from_iter((0..6 * 4096).map(|n| (n / 512 + 100) as u8));
    std::io::Write::write_all(&mut &layer, &stored).unwrap();
    lower.push(layer.into(), &[offshoot_store::Extent { first: 4, count: 5, at: Some(1) }]);
    model[4 * 4096..9 * 4096].copy_from_slice(&stored[4096..]);
    let mut block = Block::new(PrivateDisk::new(lower, tempfile::tempfile().unwrap()));
    let shapes: [&[u32]; 4] = [&[4096], &[8192, 4096], &[512], &[512, 3584, 4096]];
    let requests = || (0..100).step_by(4).flat_map(|sector| shapes.map(|shape| (sector, shape)));
    let range = |sector: u64, shape: &[u32]| {
        sector as usize * 512..sector as usize * 512 + shape.iter().sum::<u32>() as usize
    };

    for (turn, (sector, shape)) in requests().step_by(7).enumerate() {
        for (sector, shape) in requests() {
            let mut read = vec![0xEE; range(sector, shape).len()];
            ram.write_slice(&read, GuestAddress(DATA)).unwrap();
            assert_eq!(request(&mut block, &ram, 0, sector, shape), 0);
            ram.read_slice(&mut read, GuestAddress(DATA)).unwrap();
            assert!(read == model[range(sector, shape)], "{turn}: {sector} {shape:?}");
        }
        let bytes = &mut model[range(sector, shape)];
        bytes.fill((turn % 3) as u8);
        ram.write_slice(bytes, GuestAddress(DATA)).unwrap();
        assert_eq!(request(&mut block, &ram, 1, sector, shape), 0);
    }
}

#[test]
fn a_direct_read_is_noted_as_a_write_to_the_ram_and_a_page_of_zeros_takes_no_space() {
    let (ram, fresh) = (ram(), ram());
    let mut block = Block::new(PrivateDisk::new(View::zeros(4), tempfile::tempfile().unwrap()));
    ram.write_obj(1u8, GuestAddress(DATA + 4095)).unwrap();

    request(&mut block, &ram, 1, 0, &[4096]);
    request(&mut block, &ram, 1, 8, &[8192]);
    request(&mut block, &fresh, 0, 0, &[8192]);

    assert_eq!(block.disk().written_bytes(), 2 * 4096);
    let noted = fresh.iter().next().unwrap().bitmap();
    let is_noted = [0, 1, 2].map(|page| noted.dirty_at(DATA as usize + page * 4096));
    assert_eq!(is_noted, [true, true, false]);
}
