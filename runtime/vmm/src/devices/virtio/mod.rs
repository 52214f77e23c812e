//! Virtio 1.2 devices, on the MMIO transport.

pub mod balloon;
pub mod block;
pub mod mmio;
pub mod net;
mod segments;
pub mod vsock;

use virtio_queue::{DescriptorChain, Queue, QueueT};
use vm_memory::bitmap::{AtomicBitmap, BS};

use crate::machine::GuestRam;

pub const QUEUE_SIZE: u16 = 256;

type Chain<'a> = DescriptorChain<&'a GuestRam>;
type Reader<'a> = virtio_queue::Reader<'a, BS<'a, AtomicBitmap>>;
type Writer<'a> = virtio_queue::Writer<'a, BS<'a, AtomicBitmap>>;

/// How a turn of work ended. A turn is bounded, so that a guest cannot keep the thread.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Progress {
    Idle,
    /// There may be more to do at once.
    Unfinished,
    /// A request waits in its queue until the host has room.
    Stalled,
}

/// What a device does behind the transport.
pub trait Device {
    const ID: u32;
    const QUEUES: usize;
    const QUEUE_SIZE: u16 = QUEUE_SIZE;
    /// The features of its own kind.
    const FEATURES: u64;

    fn config(&self) -> Vec<u8>;

    /// The driver has let go of the device.
    fn reset(&mut self) {}

    /// Does what can be done now. No request is left half done.
    fn work(&mut self, queues: &mut [Queue], ram: &GuestRam) -> Progress;
}

/// The next request. If there is none, the driver is asked to ring when it adds one.
fn pop<'a>(queue: &mut Queue, ram: &'a GuestRam) -> Option<Chain<'a>> {
    queue.pop_descriptor_chain(ram).or_else(|| {
        // One may have come just before the driver saw the wish.
        queue.enable_notification(ram).ok()?.then(|| queue.pop_descriptor_chain(ram))?
    })
}

/// Hands a request back. A driver that gave a bad index or ring gets nothing.
fn complete(queue: &mut Queue, ram: &GuestRam, head: u16, written: usize) {
    let _ = queue.add_used(ram, head, written as u32);
}

#[cfg(test)]
mod tests;
