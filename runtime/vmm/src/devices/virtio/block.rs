//! The block device (Virtio 1.2, section 5.2), over the sandbox's private disk.
//!
//! It offers no flush: the disk means nothing without the RAM, and both become durable at a BRANCH.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsRawFd;

use offshoot_store::{PAGE, PrivateDisk};
use virtio_queue::{Queue, QueueOwnedT};
use vm_memory::Bytes;

use super::segments::Segments;
use super::{Chain, Device, Progress, Reader, Writer, complete, pop};
use crate::machine::GuestRam;

const SECTOR: u64 = 512;
const F_SIZE_MAX: u64 = 1 << 1;
const F_SEG_MAX: u64 = 1 << 2;
const F_DISCARD: u64 = 1 << 13;
const F_WRITE_ZEROES: u64 = 1 << 14;
/// Together these bound a request.
const MAX_SEGMENT_LEN: u32 = 256 << 10;
const MAX_SEGMENTS: u32 = 126;
/// And these one that discards or writes zeroes.
const MAX_RANGE_SECTORS: u32 = (32 << 20) / SECTOR as u32;
const MAX_RANGES: u32 = 8;
/// The size of `virtio_blk_discard_write_zeroes`, and its one flag.
const RANGE_LEN: usize = 16;
const UNMAP: u32 = 1;
const HEADER_LEN: u32 = 16;
const REQUESTS_PER_TURN: usize = 16;
const CHUNK: usize = 128 << 10;

const READ: u32 = 0;
const WRITE: u32 = 1;
const DISCARD: u32 = 11;
const WRITE_ZEROES: u32 = 13;

const OK: u8 = 0;
const IO_ERROR: u8 = 1;
const UNSUPPORTED: u8 = 2;

type Transfer =
    unsafe extern "C" fn(libc::c_int, *const libc::iovec, libc::c_int, libc::off_t) -> isize;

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
    fn serve(&mut self, chain: Chain<'_>, ram: &GuestRam) -> Option<usize> {
        if let Some(written) = self.serve_directly(chain.clone(), ram) {
            return Some(written);
        }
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

    /// Serves the usual read or write with one system call on the guest's own buffers. Any other, and
    /// any that fails, is left to be served in full through the buffer.
    fn serve_directly(&mut self, chain: Chain<'_>, ram: &GuestRam) -> Option<usize> {
        let parts = Vec::from_iter(chain.take(MAX_SEGMENTS as usize + 3));
        let [header, data @ .., status] = &parts[..] else { return None };
        let is_usual = (header.len(), header.is_write_only()) == (HEADER_LEN, false)
            && (status.len(), status.is_write_only(), status.has_next()) == (1, true, false)
            && data.len() <= MAX_SEGMENTS as usize
            && data.iter().all(|buffer| buffer.len() <= MAX_SEGMENT_LEN);
        let [kind, sector]: [u64; 2] = ram.read_obj(header.addr()).ok().filter(|_| is_usual)?;
        let (kind, start) = (kind as u32, sector.checked_mul(SECTOR)?);
        let segments = Segments::new(data, ram, kind == READ)?;
        let len = segments.len();
        let transfer = |call: Transfer, file: &File, at: u64| {
            // SAFETY: the call uses only the buffers that it is given.
            let call = |buffers, count| unsafe { call(file.as_raw_fd(), buffers, count, at as _) };
            segments.transfer(call).is_ok_and(|moved| moved == len)
        };
        let is_done = match kind {
            READ => {
                let (file, at) = self.disk.place_of(start, len as u64)?;
                transfer(libc::preadv, file, at)
            }
            WRITE if segments.are_solid_pages() => {
                self.disk
                    .write_solid(start, len as u64, |file| transfer(libc::pwritev, file, start))
            }
            _ => false,
        };
        is_done.then(|| ram.write_obj(OK, status.addr()).ok())??;
        Some(if kind == READ { len + 1 } else { 1 })
    }

    fn transfer(&mut self, input: &mut Reader<'_>, output: &mut Writer<'_>) -> io::Result<()> {
        let (kind, _reserved): (u32, u32) = (input.read_obj()?, input.read_obj()?);
        let sector: u64 = input.read_obj()?;
        let len = match kind {
            READ => output.available_bytes(),
            WRITE => input.available_bytes(),
            DISCARD | WRITE_ZEROES => return self.clear(kind, input),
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

    /// Changes nothing unless all of the request's ranges are good.
    fn clear(&mut self, kind: u32, input: &mut Reader<'_>) -> io::Result<()> {
        let (count, odd) =
            (input.available_bytes() / RANGE_LEN, input.available_bytes() % RANGE_LEN);
        if odd != 0 || !(1..=MAX_RANGES as usize).contains(&count) {
            return Err(ErrorKind::InvalidInput.into());
        }
        let known_flags = if kind == WRITE_ZEROES { UNMAP } else { 0 };
        let mut ranges = Vec::with_capacity(count);
        for _ in 0..count {
            let (sector, sectors, flags): (u64, u32, u32) =
                (input.read_obj()?, input.read_obj()?, input.read_obj()?);
            if flags & !known_flags != 0 {
                return Err(ErrorKind::Unsupported.into());
            }
            let end = sector.saturating_add(sectors.into());
            if sectors > MAX_RANGE_SECTORS || end > self.disk.size() / SECTOR {
                return Err(ErrorKind::InvalidInput.into());
            }
            ranges.push((sector * SECTOR, u64::from(sectors) * SECTOR));
        }
        ranges.into_iter().try_for_each(|(offset, len)| match kind {
            DISCARD => self.disk.discard(offset, len),
            _ => self.disk.write_zeroes(offset, len),
        })
    }
}

impl Device for Block {
    const ID: u32 = 2;
    const QUEUES: usize = 1;
    const FEATURES: u64 = F_SIZE_MAX | F_SEG_MAX | F_DISCARD | F_WRITE_ZEROES;

    fn config(&self) -> Vec<u8> {
        let sectors = self.disk.size() / SECTOR;
        let transfers = [MAX_SEGMENT_LEN, MAX_SEGMENTS];
        // Geometry, block size, topology, writeback and queues: none of these is offered.
        let unused = [0; 5];
        let discards = [MAX_RANGE_SECTORS, MAX_RANGES, (PAGE / SECTOR) as u32];
        // The last says that zeroes may be unmapped.
        let zeroes = [MAX_RANGE_SECTORS, MAX_RANGES, 1];
        let words = [&transfers[..], &unused, &discards, &zeroes].concat();
        sectors
            .to_le_bytes()
            .into_iter()
            .chain(words.into_iter().flat_map(u32::to_le_bytes))
            .collect()
    }

    fn work(&mut self, queues: &mut [Queue], ram: &GuestRam) -> Progress {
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
