//! One vsock connection, joined to a Unix stream, with credit in both directions.

use std::collections::VecDeque;
use std::io::{ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

use rustix::buffer::spare_capacity;
use rustix::io::Errno;

use super::packet::{self, Header, Ports, WILL_NOT_RECEIVE, WILL_NOT_SEND};

/// The most that is held for a slow reader on the host. The guest is given no more credit.
pub const WINDOW: u32 = 256 << 10;
/// The most that is read from the host's stream at a time. Linux takes it in packets of 4 KiB.
const READ_AHEAD: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// The guest has not been asked yet.
    New,
    Requested,
    Open,
    /// The guest has let go. What it sent is still being delivered.
    Draining,
}

/// The connection is over, and the guest is to be sent a reset.
pub struct Over;

pub struct Connection {
    stream: UnixStream,
    phase: Phase,
    /// Whether the stream may have bytes. Its events are edges, so this is kept until it has none.
    pub readable: bool,
    /// What has been read from the stream, and how much of that the guest has had.
    incoming: Vec<u8>,
    given: usize,
    host_ended: bool,
    /// The flags of the guest's shutdowns.
    guest_ended: u32,

    /// The guest's window, what it has consumed, and what it was sent. Counts wrap.
    guest_window: u32,
    guest_consumed: u32,
    sent: u32,

    backlog: VecDeque<u8>,
    delivered: u32,
    /// The value of `delivered` that the guest knows, or `None` if it has asked again.
    reported: Option<u32>,
}

impl Connection {
    /// The stream must not block.
    pub fn new(stream: UnixStream) -> Self {
        Self {
            stream,
            phase: Phase::New,
            readable: true,
            incoming: Vec::new(),
            given: 0,
            host_ended: false,
            guest_ended: 0,
            guest_window: 0,
            guest_consumed: 0,
            sent: 0,
            backlog: VecDeque::new(),
            delivered: 0,
            reported: Some(0),
        }
    }

    /// Takes a packet from the guest. Its data passes through `buffer`.
    pub fn receive(
        &mut self,
        header: &Header,
        mut data: impl Read,
        buffer: &mut Vec<u8>,
    ) -> Result<(), Over> {
        (self.guest_window, self.guest_consumed) = (header.buf_alloc, header.fwd_cnt);
        match (header.op, self.phase) {
            (packet::RESET, _) => self.phase = Phase::Draining,
            (_, Phase::Draining) | (packet::CREDIT_UPDATE, Phase::Open) => {}
            (packet::RESPONSE, Phase::Requested) => self.phase = Phase::Open,
            (packet::CREDIT_REQUEST, Phase::Open) => self.reported = None,
            (packet::SHUTDOWN, Phase::Open) => {
                self.guest_ended |= header.flags & (WILL_NOT_RECEIVE | WILL_NOT_SEND);
                if self.guest_ended == WILL_NOT_RECEIVE | WILL_NOT_SEND {
                    self.phase = Phase::Draining;
                }
            }
            (packet::DATA, Phase::Open) if header.len <= WINDOW - self.backlog.len() as u32 => {
                let len = header.len as usize;
                buffer.resize(buffer.len().max(len), 0);
                data.read_exact(&mut buffer[..len]).map_err(|_| Over)?;
                // An error comes again when the backlog is delivered.
                let at_once =
                    self.backlog.is_empty().then(|| self.stream.write(&buffer[..len]).ok());
                let at_once = at_once.flatten().unwrap_or(0);
                self.delivered = self.delivered.wrapping_add(at_once as u32);
                self.backlog.extend(&buffer[at_once..len]);
            }
            _ => return Err(Over),
        }
        self.deliver()
    }

    /// Writes to the host's stream as much as it takes.
    pub fn deliver(&mut self) -> Result<(), Over> {
        while !self.backlog.is_empty() {
            match self.stream.write(self.backlog.as_slices().0) {
                Ok(len) => {
                    self.backlog.drain(..len);
                    self.delivered = self.delivered.wrapping_add(len as u32);
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                Err(_) => return Err(Over),
            }
        }
        if self.phase == Phase::Draining {
            return Err(Over);
        }
        if self.guest_ended & WILL_NOT_SEND != 0 {
            let _ = self.stream.shutdown(Shutdown::Write);
        }
        Ok(())
    }

    /// How many bytes the guest may be sent.
    fn credit(&self) -> usize {
        if self.host_ended || self.guest_ended & WILL_NOT_RECEIVE != 0 {
            return 0;
        }
        self.guest_window.saturating_sub(self.sent.wrapping_sub(self.guest_consumed)) as usize
    }

    fn owes_report(&self) -> bool {
        self.reported.is_none_or(|known| self.delivered.wrapping_sub(known) >= WINDOW / 4)
    }

    /// Whether [`Self::next_packet`] is worth a call.
    pub fn may_send(&self) -> bool {
        match self.phase {
            Phase::New => true,
            Phase::Open => self.owes_report() || self.readable && self.credit() > 0,
            Phase::Requested | Phase::Draining => false,
        }
    }

    /// Returns how many bytes wait for the guest, which is 0 at the end of the stream.
    fn read_ahead(&mut self) -> rustix::io::Result<usize> {
        if self.given == self.incoming.len() {
            self.given = 0;
            self.incoming.clear();
            self.incoming.reserve_exact(READ_AHEAD);
            let read = rustix::io::read(&self.stream, spare_capacity(&mut self.incoming));
            // An idle connection keeps no buffer.
            read.inspect_err(|_| self.incoming = Vec::new())?;
        }
        Ok(self.incoming.len() - self.given)
    }

    /// The data of the last packet, whose header gave this length.
    pub fn last_data(&self, len: usize) -> &[u8] {
        &self.incoming[self.given - len..self.given]
    }

    /// The next packet for the guest, with up to `room` bytes of data.
    pub fn next_packet(&mut self, ports: Ports, room: usize) -> Result<Option<Header>, Over> {
        let mut header = Header::to_guest(ports, packet::DATA);
        let room = room.min(self.credit());
        if self.phase == Phase::New {
            (header.op, self.phase) = (packet::REQUEST, Phase::Requested);
        } else if self.owes_report() {
            header.op = packet::CREDIT_UPDATE;
        } else if room == 0 {
            // The guest has offered a buffer that holds only a header.
            return Err(Over);
        } else {
            match self.read_ahead().map(|waiting| waiting.min(room)) {
                Ok(0) => {
                    (header.op, header.flags, self.host_ended) =
                        (packet::SHUTDOWN, WILL_NOT_SEND, true)
                }
                Ok(len) => {
                    header.len = len as u32;
                    self.sent = self.sent.wrapping_add(len as u32);
                    self.given += len;
                }
                Err(Errno::AGAIN) => {
                    self.readable = false;
                    return Ok(None);
                }
                Err(_) => return Err(Over),
            }
        }
        (header.buf_alloc, header.fwd_cnt) = (WINDOW, self.delivered);
        self.reported = Some(self.delivered);
        Ok(Some(header))
    }
}
