//! A request's buffers, for the kernel to read or fill without a copy in between.

use std::io;

use offshoot_store::PAGE;
use virtio_queue::desc::split::Descriptor;
use vm_memory::bitmap::{AtomicBitmap, BS, Bitmap};
use vm_memory::{Bytes, GuestMemoryBackend, VolatileSlice};

use crate::machine::GuestRam;

pub struct Segments<'a> {
    slices: Vec<VolatileSlice<'a, BS<'a, AtomicBitmap>>>,
    to_guest: bool,
}

impl<'a> Segments<'a> {
    /// Returns `None` if a buffer is outside the RAM, or is meant for the other direction.
    pub fn new(buffers: &[Descriptor], ram: &'a GuestRam, to_guest: bool) -> Option<Self> {
        let slice = |buffer: &Descriptor| {
            let slice = ram.get_slice(buffer.addr(), buffer.len() as usize).ok();
            slice.filter(|_| buffer.is_write_only() == to_guest)
        };
        Some(Self { slices: buffers.iter().map(slice).collect::<Option<_>>()?, to_guest })
    }

    pub fn len(&self) -> usize {
        self.slices.iter().map(VolatileSlice::len).sum()
    }

    /// Whether these are whole pages, none of which is all zeros.
    pub fn are_solid_pages(&self) -> bool {
        const PAGE_LEN: usize = PAGE as usize;
        self.slices.iter().all(|slice| {
            let has_data = |at| slice.read_obj::<u64>(at).is_ok_and(|word| word != 0);
            let is_solid = |page: usize| (page..page + PAGE_LEN).step_by(8).any(has_data);
            slice.len().is_multiple_of(PAGE_LEN) && (0..slice.len()).step_by(PAGE_LEN).all(is_solid)
        })
    }

    /// `call` is a vectored system call in this direction. The buffers that it gets lie in the
    /// guest's RAM, which stays mapped, and which no reference covers. Returns the bytes moved.
    pub fn transfer(
        &self,
        call: impl FnOnce(*const libc::iovec, libc::c_int) -> isize,
    ) -> io::Result<usize> {
        let buffers = Vec::from_iter(self.slices.iter().map(|slice| libc::iovec {
            iov_base: slice.ptr_guard_mut().as_ptr().cast(),
            iov_len: slice.len(),
        }));
        let len = call(buffers.as_ptr(), buffers.len() as _);
        let len = usize::try_from(len).map_err(|_| io::Error::last_os_error())?;
        // A TAP gives a frame's full length even if it had to cut it.
        let mut moved = 0;
        for slice in &self.slices {
            let part = slice.len().min(len - moved);
            if self.to_guest {
                slice.bitmap().mark_dirty(0, part);
            }
            moved += part;
        }
        Ok(moved)
    }
}
