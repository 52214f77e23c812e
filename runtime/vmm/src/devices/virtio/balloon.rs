//! The balloon (Virtio 1.2, section 5.5), with free page reporting alone. It never asks for memory.
//!
//! A reported page may afterwards read as its layer has it, and not as zeros. So page poisoning is
//! not offered, and a guest that counts on what its free pages hold reports none.

use std::ops::Range;

use offshoot_store::PAGE;
use virtio_queue::Queue;
use virtio_queue::desc::split::Descriptor;
use vm_memory::GuestMemoryBackend;

use super::{Device, Progress, complete, pop};
use crate::machine::GuestRam;
use crate::machine::layout::offset_in_ram;

const F_PAGE_REPORTING: u64 = 1 << 5;
/// It comes after the queues that inflate and deflate, since no other is offered.
const REPORTS: usize = 2;
/// Linux puts up to 32 ranges in a report.
const MAX_RANGES: usize = 64;

pub struct Balloon;

impl Balloon {
    /// Gives `free` the pages of a report, and only then lets the guest use them again.
    pub fn take_report(
        queues: &mut [Queue],
        ram: &GuestRam,
        free: impl FnMut(Range<u64>),
    ) -> Progress {
        let queue = &mut queues[REPORTS];
        let Some(chain) = pop(queue, ram) else { return Progress::Idle };
        let head = chain.head_index();
        chain.writable().take(MAX_RANGES).filter_map(|range| pages_of(range, ram)).for_each(free);
        complete(queue, ram, head, 0);
        Progress::Unfinished
    }
}

/// A range that is not whole pages of RAM has none.
fn pages_of(range: Descriptor, ram: &GuestRam) -> Option<Range<u64>> {
    let (address, len) = (range.addr(), u64::from(range.len()));
    let is_whole = len > 0 && (address.0 | len).is_multiple_of(PAGE);
    ram.get_slice(address, len as usize).ok().filter(|_| is_whole)?;
    let first = offset_in_ram(address.0) / PAGE;
    Some(first..first + len / PAGE)
}

impl Device for Balloon {
    const ID: u32 = 5;
    const QUEUES: usize = 3;
    const QUEUE_SIZE: u16 = MAX_RANGES as u16;
    const FEATURES: u64 = F_PAGE_REPORTING;

    /// No page is wanted, and none is held.
    fn config(&self) -> Vec<u8> {
        vec![0; 8]
    }

    /// Only the machine can free pages. Alone, the device answers and leaves them as they are.
    fn work(&mut self, queues: &mut [Queue], ram: &GuestRam) -> Progress {
        Self::take_report(queues, ram, drop)
    }
}
