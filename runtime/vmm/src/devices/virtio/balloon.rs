//! The balloon (Virtio 1.2, section 5.5), with free page reporting alone. It never asks for memory.
//!
//! A reported page loses its private copy, and then reads as its layer has it and not as zeros. So
//! page poisoning is not offered, and a guest that counts on what its free pages hold reports none.

use offshoot_store::PAGE;
use rustix::mm::{Advice, madvise};
use virtio_queue::Queue;
use virtio_queue::desc::split::Descriptor;
use vm_memory::GuestMemoryBackend;

use super::{Device, Progress, complete, pop};
use crate::machine::GuestRam;
use crate::machine::layout::offset_in_ram;
use crate::pages::{Pages, union};

const F_PAGE_REPORTING: u64 = 1 << 5;
/// It comes after the queues that inflate and deflate, since no other is offered.
const REPORTS: usize = 2;
/// Linux puts up to 32 ranges in a report.
const MAX_RANGES: usize = 64;

#[derive(Default)]
pub struct Balloon {
    freed: Pages,
}

impl Balloon {
    /// Returns the pages that have been given back since the last call.
    pub fn take_freed(&mut self) -> Pages {
        union(&std::mem::take(&mut self.freed), &[])
    }

    /// A range that is not whole pages of RAM is ignored.
    fn free(&mut self, range: Descriptor, ram: &GuestRam) {
        let (address, len) = (range.addr(), u64::from(range.len()));
        let is_whole = len > 0 && (address.0 | len).is_multiple_of(PAGE);
        let Some(slice) = ram.get_slice(address, len as usize).ok().filter(|_| is_whole) else {
            return;
        };
        let start = slice.ptr_guard_mut().as_ptr().cast();
        // SAFETY: the range lies in the guest's RAM, which stays mapped, and which no reference covers.
        if unsafe { madvise(start, slice.len(), Advice::LinuxDontNeed) }.is_ok() {
            let first = offset_in_ram(address.0) / PAGE;
            self.freed.push(first..first + len / PAGE);
        }
    }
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

    fn work(&mut self, queues: &mut [Queue], ram: &GuestRam) -> Progress {
        let queue = &mut queues[REPORTS];
        for _ in 0..Self::QUEUE_SIZE {
            let Some(chain) = pop(queue, ram) else { return Progress::Idle };
            let head = chain.head_index();
            chain.writable().take(MAX_RANGES).for_each(|range| self.free(range, ram));
            complete(queue, ram, head, 0);
        }
        Progress::Unfinished
    }
}
