//! The heap does not grow with a snapshot.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::collections::HashSet;
use std::fs::File;

use offshoot_pack::{Outgoing, Remote, pull, push};
use offshoot_store::Stack;

use crate::rig::*;

thread_local! {
    /// The bytes that this thread holds, and the most that it has held.
    static HEAP: Cell<(isize, isize)> = const { Cell::new((0, 0)) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn count(change: isize) {
    let (now, most) = HEAP.get();
    HEAP.set((now + change, most.max(now + change)));
}

// SAFETY: all is left to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: the caller keeps the contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        // SAFETY: as above.
        unsafe { System.dealloc(block, layout) }
    }
}

#[test]
fn moving_a_snapshot_of_32_mib_takes_under_1_mib_of_heap() {
    let (source, target) = (Host::new(), Host::new());
    let memory = stack(&source.store, Stack::zeros(8192), &[&noise(1, 8192)]);
    let contents = source.publish("a", memory, Stack::zeros(1)).contents().unwrap();
    let dir = tempfile::tempdir().unwrap();
    let (path, remote) = (dir.path().join("a"), Remote::file(dir.path().join("b")));
    HEAP.set((0, 0));

    let pack = Outgoing::prepare(&source.store, &tag("a"), &record(), &contents).unwrap();
    pack.write(File::create(&path).unwrap()).unwrap();
    drop((contents, source));
    let moved = push(File::open(&path).unwrap(), &remote, |_, _| ()).unwrap();
    pull(&remote, &HashSet::new(), File::create(&path).unwrap(), |_, _| ()).unwrap();
    target.unpack(File::open(&path).unwrap()).unwrap();

    assert!(moved.bytes_sent > 32 << 20 && HEAP.get().1 < 1 << 20, "{:?}", HEAP.get());
}
