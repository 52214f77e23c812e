//! The block device (Virtio 1.2, section 5.2), over the sandbox's private disk.
//!
//! It offers no flush: the disk means nothing without the RAM, and both become durable at a BRANCH.

use std::io::{self, ErrorKind, Read, Write};

use offshoot_store::PrivateDisk;
use virtio_queue::{Queue, QueueOwnedT, Reader, Writer};
use vm_memory::GuestMemoryMmap;

use super::{Chain, Device, Progress, complete, pop};

const SECTOR: u64 = 512;
const F_SIZE_MAX: u64 = 1 << 1;
const F_SEG_MAX: u64 = 1 << 2;
/// Together these bound a request.
const MAX_SEGMENT_LEN: u32 = 256 << 10;
const MAX_SEGMENTS: u32 = 126;
const REQUESTS_PER_TURN: usize = 16;
const CHUNK: usize = 128 << 10;

const READ: u32 = 0;
const WRITE: u32 = 1;

const OK: u8 = 0;
const IO_ERROR: u8 = 1;
const UNSUPPORTED: u8 = 2;

pub struct Block {
    disk: PrivateDisk,
    buffer: Vec<u8>,
}

impl Block {
    pub fn new(disk: PrivateDisk) -> Self {
        Self { disk, buffer: Vec::new() }
    }

    pub fn disk(&mut self) -> &mut PrivateDisk {
        &mut self.disk
    }

    /// Gives how many bytes were written to the guest, or `None` if the host's disk is full.
    fn serve(&mut self, chain: Chain<'_>, ram: &GuestMemoryMmap) -> Option<usize> {
        let (Ok(mut input), Ok(mut output)) = (chain.clone().reader(ram), chain.writer(ram)) else {
            return Some(0);
        };
        let last = output.available_bytes().checked_sub(1);
        let Some(mut status) = last.and_then(|last| output.split_at(last).ok()) else {
            return Some(0);
        };
        let code = match self.transfer(&mut input, &mut output).map_err(|error| error.kind()) {
            Ok(()) => OK,
            // An error would cost the guest its data, so the write waits for room.
            Err(ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => return None,
            Err(ErrorKind::Unsupported) => UNSUPPORTED,
            Err(_) => IO_ERROR,
        };
        Some(output.bytes_written() + status.write(&[code]).unwrap_or(0))
    }

    fn transfer(&mut self, input: &mut Reader<'_>, output: &mut Writer<'_>) -> io::Result<()> {
        let (kind, _reserved): (u32, u32) = (input.read_obj()?, input.read_obj()?);
        let sector: u64 = input.read_obj()?;
        let len = match kind {
            READ => output.available_bytes(),
            WRITE => input.available_bytes(),
            _ => return Err(ErrorKind::Unsupported.into()),
        };
        let fits = |start: &u64| *start <= self.disk.size().saturating_sub(len as u64);
        let start = sector.checked_mul(SECTOR).filter(fits);
        let start = start.filter(|_| len <= (MAX_SEGMENTS * MAX_SEGMENT_LEN) as usize);
        let start = start.ok_or(ErrorKind::InvalidInput)?;

        self.buffer.resize(self.buffer.len().max(len.min(CHUNK)), 0);
        for done in (0..len).step_by(CHUNK) {
            let (chunk, offset) = (&mut self.buffer[..CHUNK.min(len - done)], start + done as u64);
            if kind == READ {
                self.disk.read_at(chunk, offset)?;
                output.write_all(chunk)?;
            } else {
                input.read_exact(chunk)?;
                self.disk.write_at(chunk, offset)?;
            }
        }
        Ok(())
    }
}

impl Device for Block {
    const ID: u32 = 2;
    const QUEUES: usize = 1;
    const FEATURES: u64 = F_SIZE_MAX | F_SEG_MAX;

    fn config(&self) -> Vec<u8> {
        let sectors = self.disk.size() / SECTOR;
        [&sectors.to_le_bytes()[..], &MAX_SEGMENT_LEN.to_le_bytes(), &MAX_SEGMENTS.to_le_bytes()]
            .concat()
    }

    fn work(&mut self, queues: &mut [Queue], ram: &GuestMemoryMmap) -> Progress {
        let queue = &mut queues[0];
        for _ in 0..REQUESTS_PER_TURN {
            let Some(chain) = pop(queue, ram) else { return Progress::Idle };
            let head = chain.head_index();
            let Some(written) = self.serve(chain, ram) else {
                queue.go_to_previous_position();
                return Progress::Stalled;
            };
            complete(queue, ram, head, written);
        }
        Progress::Unfinished
    }
}
