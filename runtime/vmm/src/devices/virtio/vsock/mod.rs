//! The vsock device (Virtio 1.2, section 5.10). Only the host opens connections.
//!
//! A child gets none of its source's connections. The guest is sent a reset for each, on the same
//! queue as, and so strictly before, the child's first request. The specification's reset event
//! has a queue of its own, and could overtake a new connection and end it.

mod connection;
pub(super) mod packet;

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use rustix::event::{Timespec, epoll};
use serde::{Deserialize, Serialize};
use virtio_queue::{Queue, QueueOwnedT};
use zerocopy::IntoBytes;

use self::connection::{Connection, Over};
use self::packet::{GUEST_CID, HOST_CID, Header, Ports};
use super::{Chain, Device, Progress, QUEUE_SIZE, Writer, complete, pop};
use crate::machine::GuestRam;

const MAX_CONNECTIONS: usize = 1024;
/// Beyond this, a guest's packets for connections that do not exist get no answer.
const MAX_OWED_RESETS: usize = 2 * MAX_CONNECTIONS;
const MAX_PACKET_DATA: usize = 64 << 10;
const FIRST_HOST_PORT: u32 = 1 << 16;

pub struct Vsock {
    connections: BTreeMap<Ports, Connection>,
    /// Watches the connections' streams.
    streams: OwnedFd,
    owed_resets: VecDeque<Ports>,
    /// Host ports are not used again, in children either, so a stale packet finds no connection.
    next_port: u32,
    /// Who was served last, so that connections take turns.
    last_served: Ports,
    first_dial: FirstDial,
    buffer: Vec<u8>,
}

enum FirstDial {
    Awaited,
    Seen(u32),
    Reported,
}

#[derive(Serialize, Deserialize)]
pub struct VsockState {
    next_port: u32,
    to_reset: Vec<Ports>,
}

impl Vsock {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            connections: BTreeMap::new(),
            streams: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            owed_resets: VecDeque::new(),
            next_port: FIRST_HOST_PORT,
            last_served: (0, 0),
            first_dial: FirstDial::Awaited,
            buffer: Vec::new(),
        })
    }

    pub fn save(&self) -> VsockState {
        let to_reset = self.owed_resets.iter().chain(self.connections.keys()).copied().collect();
        VsockState { next_port: self.next_port, to_reset }
    }

    pub fn restore(&mut self, state: VsockState) {
        (self.next_port, self.owed_resets) = (state.next_port, state.to_reset.into());
    }

    /// Readable when a stream needs the device to work.
    pub fn streams(&self) -> &OwnedFd {
        &self.streams
    }

    /// Asks the guest for a connection to `port`. If there can be none, the stream is closed.
    pub fn connect(&mut self, port: u32, stream: UnixStream) {
        let ports = (self.next_port, port);
        self.next_port =
            self.next_port.checked_add(1).filter(|p| *p < u32::MAX).unwrap_or(FIRST_HOST_PORT);
        let key = epoll::EventData::new_u64(u64::from(ports.0) << 32 | u64::from(ports.1));
        // A new stream is writable, so its first event comes at once and sends the request.
        let edges = epoll::EventFlags::IN | epoll::EventFlags::OUT | epoll::EventFlags::ET;
        if self.connections.len() < MAX_CONNECTIONS
            && stream.set_nonblocking(true).is_ok()
            && epoll::add(&self.streams, &stream, key, edges).is_ok()
        {
            self.connections.insert(ports, Connection::new(stream));
        }
    }

    /// The host port that the guest first dialled, once.
    pub fn take_first_dial(&mut self) -> Option<u32> {
        let FirstDial::Seen(port) = self.first_dial else { return None };
        self.first_dial = FirstDial::Reported;
        Some(port)
    }

    fn end(&mut self, ports: Ports) {
        self.connections.remove(&ports);
        if self.owed_resets.len() < MAX_OWED_RESETS {
            self.owed_resets.push_back(ports);
        }
    }

    /// The streams that have had an event. Any beyond these keep [`Self::streams`] readable.
    fn stream_events(&self) -> Vec<Ports> {
        let mut events = Vec::with_capacity(32);
        let spare = rustix::buffer::spare_capacity(&mut events);
        let _ = epoll::wait(&self.streams, spare, Some(&Timespec::default()));
        events
            .iter()
            .map(|event| event.data.u64())
            .map(|key| ((key >> 32) as u32, key as u32))
            .collect()
    }

    fn serve_streams(&mut self) {
        for ports in self.stream_events() {
            let Some(connection) = self.connections.get_mut(&ports) else { continue };
            connection.readable = true;
            if let Err(Over) = connection.deliver() {
                self.end(ports);
            }
        }
    }

    fn take_packets(&mut self, queue: &mut Queue, ram: &GuestRam) -> Progress {
        for _ in 0..QUEUE_SIZE {
            let Some(chain) = pop(queue, ram) else { return Progress::Idle };
            let head = chain.head_index();
            self.take_packet(chain, ram);
            complete(queue, ram, head, 0);
        }
        Progress::Unfinished
    }

    fn take_packet(&mut self, chain: Chain<'_>, ram: &GuestRam) {
        let mut header = Header::default();
        let Ok(mut data) = chain.reader(ram) else { return };
        if data.read_exact(header.as_mut_bytes()).is_err()
            || (header.src_cid, header.dst_cid, header.kind)
                != (GUEST_CID, HOST_CID, packet::STREAM)
        {
            return;
        }
        let ports = (header.dst_port, header.src_port);
        if let (packet::REQUEST, FirstDial::Awaited) = (header.op, &self.first_dial) {
            self.first_dial = FirstDial::Seen(header.dst_port);
        }
        let connection = self.connections.get_mut(&ports);
        match connection.map(|connection| connection.receive(&header, data, &mut self.buffer)) {
            Some(Ok(())) => {}
            // A reset is never answered.
            _ if header.op == packet::RESET => drop(self.connections.remove(&ports)),
            _ => self.end(ports),
        }
    }

    fn give_packets(&mut self, queue: &mut Queue, ram: &GuestRam) -> Progress {
        for _ in 0..QUEUE_SIZE {
            if self.owed_resets.is_empty() && self.next_sender().is_none() {
                return Progress::Idle;
            }
            let Some(chain) = pop(queue, ram) else { return Progress::Idle };
            let head = chain.head_index();
            let room =
                |output: &Writer<'_>| output.available_bytes().checked_sub(size_of::<Header>());
            let Some((room, mut output)) =
                chain.writer(ram).ok().and_then(|o| Some((room(&o)?, o)))
            else {
                complete(queue, ram, head, 0);
                continue;
            };
            match self.next_packet(room.min(MAX_PACKET_DATA)) {
                Some(header) => {
                    let data = match header.len as usize {
                        0 => &[],
                        len => self.connections[&self.last_served].last_data(len),
                    };
                    let _ =
                        output.write_all(header.as_bytes()).and_then(|()| output.write_all(data));
                    complete(queue, ram, head, output.bytes_written());
                }
                None => queue.go_to_previous_position(),
            }
        }
        Progress::Unfinished
    }

    fn next_sender(&self) -> Option<Ports> {
        let later =
            self.connections.range(self.last_served..).filter(|(p, _)| **p != self.last_served);
        let mut in_turn = later.chain(self.connections.range(..=self.last_served));
        in_turn.find(|(_, connection)| connection.may_send()).map(|(ports, _)| *ports)
    }

    fn next_packet(&mut self, room: usize) -> Option<Header> {
        if let Some(ports) = self.owed_resets.pop_front() {
            return Some(Header::to_guest(ports, packet::RESET));
        }
        let ports = self.next_sender()?;
        self.last_served = ports;
        let packet = self.connections.get_mut(&ports)?.next_packet(ports, room);
        packet.unwrap_or_else(|Over| {
            self.end(ports);
            None
        })
    }
}

impl Device for Vsock {
    const ID: u32 = 19;
    /// To the guest, from the guest, and events.
    const QUEUES: usize = 3;
    const FEATURES: u64 = 0;

    fn config(&self) -> Vec<u8> {
        GUEST_CID.to_le_bytes().to_vec()
    }

    fn reset(&mut self) {
        self.connections.clear();
        self.owed_resets.clear();
        self.stream_events();
    }

    fn work(&mut self, queues: &mut [Queue], ram: &GuestRam) -> Progress {
        self.serve_streams();
        self.take_packets(&mut queues[1], ram).max(self.give_packets(&mut queues[0], ram))
    }
}
