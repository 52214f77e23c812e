//! The network device (Virtio 1.2, section 5.1), over a TAP that it is given when it first needs one.
//!
//! Frames go between the guest's buffers and the TAP as they are, with their virtio header. Until
//! there is a TAP they wait in their queue, so a guest's first packet is not lost.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use virtio_queue::{Queue, QueueOwnedT};

use super::segments::Segments;
use super::{Chain, Device, Progress, complete, pop};
use crate::machine::GuestRam;

const F_CSUM: u64 = 1;
const F_GUEST_CSUM: u64 = 1 << 1;
const F_MAC: u64 = 1 << 5;
const F_GUEST_TSO4: u64 = 1 << 7;
const F_HOST_TSO4: u64 = 1 << 11;
const MAC: [u8; 6] = [0x02, 0, 10, 42, 0, 2];
/// Linux uses 19 for the largest frame.
const MAX_SEGMENTS: usize = 64;
const FRAMES_PER_TURN: usize = 64;

#[derive(Default)]
pub struct Net {
    cable: Cable,
    /// Whether it has ever had a TAP. This is all its saved state.
    pub was_linked: bool,
}

#[derive(Default)]
enum Cable {
    #[default]
    Unplugged,
    /// A frame waits, and the owner has not been told.
    Wanted,
    Requested,
    /// The owner has no TAP to give. The frames that wait are dropped, and the next one asks again.
    Refused,
    Plugged(OwnedFd),
    /// It is kept open until it is replaced, so that the event loop can let go of it first.
    Broken(OwnedFd),
}

type Transfer = unsafe extern "C" fn(libc::c_int, *const libc::iovec, libc::c_int) -> isize;

impl Net {
    pub fn tap(&self) -> Option<&OwnedFd> {
        match &self.cable {
            Cable::Plugged(tap) | Cable::Broken(tap) => Some(tap),
            _ => None,
        }
    }

    pub fn plug(&mut self, tap: Option<OwnedFd>) {
        self.was_linked |= tap.is_some();
        self.cable = tap.map_or(Cable::Refused, Cable::Plugged);
    }

    /// Forgets an earlier owner's TAP. The next frame asks for one.
    pub fn unplug(&mut self) {
        self.cable = Cable::Unplugged;
    }

    /// Whether the owner should be asked for a TAP. The old one, if any, is of no more use.
    pub fn wants_tap(&self) -> bool {
        matches!(self.cable, Cable::Wanted | Cable::Broken(_))
    }

    pub fn tap_requested(&mut self) {
        self.cable = Cable::Requested;
    }

    /// Moves frames one way, until the queue or the TAP has no more.
    fn move_frames(&mut self, queue: &mut Queue, ram: &GuestRam, to_guest: bool) -> Progress {
        for _ in 0..FRAMES_PER_TURN {
            let Some(chain) = pop(queue, ram) else { return Progress::Idle };
            let head = chain.head_index();
            let moved = match &self.cable {
                Cable::Plugged(tap) => transfer(tap, chain, ram, to_guest),
                Cable::Refused => Ok(0),
                _ => Err(io::ErrorKind::WouldBlock.into()),
            };
            // The TAP has been deleted, or is down. Any other error is the frame's own.
            let is_broken =
                |error: &io::Error| matches!(error.raw_os_error(), Some(libc::EBADFD | libc::EIO));
            match moved {
                Err(error) if is_broken(&error) || error.kind() == io::ErrorKind::WouldBlock => {
                    queue.go_to_previous_position();
                    self.cable = match std::mem::take(&mut self.cable) {
                        Cable::Plugged(tap) if is_broken(&error) => Cable::Broken(tap),
                        Cable::Unplugged => Cable::Wanted,
                        other => other,
                    };
                    return Progress::Idle;
                }
                moved => complete(queue, ram, head, moved.ok().filter(|_| to_guest).unwrap_or(0)),
            }
        }
        Progress::Unfinished
    }
}

/// One frame. Gives its length.
fn transfer(tap: &OwnedFd, chain: Chain<'_>, ram: &GuestRam, to_guest: bool) -> io::Result<usize> {
    let buffers = Vec::from_iter(chain.take(MAX_SEGMENTS + 1));
    let segments = Segments::new(&buffers, ram, to_guest).filter(|_| buffers.len() <= MAX_SEGMENTS);
    let segments = segments.ok_or(io::ErrorKind::InvalidInput)?;
    let call: Transfer = if to_guest { libc::readv } else { libc::writev };
    // SAFETY: the call uses only the buffers that it is given.
    segments.transfer(|buffers, count| unsafe { call(tap.as_raw_fd(), buffers, count) })
}

impl Device for Net {
    const ID: u32 = 1;
    /// To the guest, and from the guest.
    const QUEUES: usize = 2;
    /// The driver sets 68 KiB aside for each frame that it may receive.
    const QUEUE_SIZE: u16 = 64;
    const FEATURES: u64 = F_CSUM | F_GUEST_CSUM | F_MAC | F_GUEST_TSO4 | F_HOST_TSO4;

    fn config(&self) -> Vec<u8> {
        MAC.to_vec()
    }

    fn work(&mut self, queues: &mut [Queue], ram: &GuestRam) -> Progress {
        let sent = self.move_frames(&mut queues[1], ram, false);
        match self.cable {
            Cable::Plugged(_) => return sent.max(self.move_frames(&mut queues[0], ram, true)),
            Cable::Refused if sent == Progress::Idle => self.cable = Cable::Unplugged,
            _ => {}
        }
        sent
    }
}
