//! A guest's RAM: one private, copy-on-write mapping of a view.

use std::ffi::c_void;
use std::io;
use std::ops::Range;

use kvm_bindings::kvm_userspace_memory_region;
use kvm_ioctls::VmFd;
use offshoot_store::{PAGE, Place, View, unchanged};
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap, mmap_anonymous, munmap};
use vm_memory::{GuestAddress, GuestMemoryMmap, GuestRegionMmap, MmapRegion};

use super::layout::{HOLE_END, HOLE_START};
use crate::error::{Context, Result};
use crate::working_set::Pages;

const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);
const PRIVATE: MapFlags = MapFlags::PRIVATE.union(MapFlags::NORESERVE);

/// It must outlive every thread that runs the guest or uses a clone of [`Ram::guest`].
pub struct Ram {
    base: *mut c_void,
    len: u64,
    guest: GuestMemoryMmap,
    /// What it started as.
    view: View,
}

impl Ram {
    pub fn map(view: View) -> Result<Self> {
        let len = view.map.pages() * PAGE;
        // SAFETY: a new mapping, at an address of the kernel's choice.
        let base =
            unsafe { mmap_anonymous(std::ptr::null_mut(), len as usize, READ_WRITE, PRIVATE) }
                .doing("reserve the guest's RAM")?;
        let mut ram = Self { base, len, guest: GuestMemoryMmap::new(), view };
        let view = &ram.view;
        // Huge pages speed a boot up. In a child, one would turn a written byte into 2 MiB of its
        // own. The call fails only on a kernel that has none.
        let advice =
            if view.files.is_empty() { Advice::LinuxHugepage } else { Advice::LinuxNoHugepage };
        // SAFETY: the advice changes no contents.
        let _ = unsafe { madvise(base, len as usize, advice) };

        for run in view.map.runs() {
            let Some(Place { file, at }) = run.place else { continue };
            let (len, flags) = ((run.count * PAGE) as usize, PRIVATE | MapFlags::FIXED);
            let address = ram.at(run.first * PAGE).cast();
            // SAFETY: the run lies inside the mapping above, to which nothing refers yet.
            unsafe { mmap(address, len, READ_WRITE, flags, &view.files[file], at * PAGE) }
                .doing("map a layer")?;
        }

        let regions = ram.regions().map(|(address, offset, len)| {
            let (prot, flags) = (READ_WRITE.bits() as i32, PRIVATE.bits() as i32);
            // SAFETY: the range is mapped for as long as `ram` lives.
            let region =
                unsafe { MmapRegion::build_raw(ram.at(offset), len as usize, prot, flags) };
            let region = GuestRegionMmap::new(region.doing("describe RAM")?, GuestAddress(address));
            region.ok_or("it is too large").doing("describe RAM")
        });
        let regions = regions.collect::<Result<_>>()?;
        ram.guest = GuestMemoryMmap::from_regions(regions).doing("describe RAM")?;
        Ok(ram)
    }

    pub fn pages(&self) -> u64 {
        self.len / PAGE
    }

    pub fn address(&self) -> u64 {
        self.base as u64
    }

    /// Only for advice that changes no contents.
    pub(super) fn advise(&self, pages: &Range<u64>, advice: Advice) -> rustix::io::Result<()> {
        if pages.start > pages.end || pages.end > self.pages() {
            return Err(rustix::io::Errno::RANGE);
        }
        let len = ((pages.end - pages.start) * PAGE) as usize;
        // SAFETY: the range lies inside the mapping, and keeps its contents.
        unsafe { madvise(self.at(pages.start * PAGE).cast(), len, advice) }
    }

    fn at(&self, offset: u64) -> *mut u8 {
        self.base.cast::<u8>().wrapping_add(offset as usize)
    }

    /// The guest address, offset in the mapping and length of the RAM on each side of the hole.
    pub fn regions(&self) -> impl Iterator<Item = (u64, u64, u64)> + use<> {
        let low = self.len.min(HOLE_START);
        [(0, 0, low), (HOLE_END, low, self.len - low)].into_iter().filter(|(_, _, len)| *len > 0)
    }

    pub fn register(&self, vm: &VmFd) -> Result<()> {
        for (slot, (guest_phys_addr, offset, memory_size)) in (0..).zip(self.regions()) {
            let userspace_addr = self.at(offset) as u64;
            let region = kvm_userspace_memory_region {
                slot,
                flags: 0,
                guest_phys_addr,
                memory_size,
                userspace_addr,
            };
            // SAFETY: the range is mapped for as long as the guest runs, and slots do not overlap.
            unsafe { vm.set_user_memory_region(region) }.doing("give the guest its RAM")?;
        }
        Ok(())
    }

    pub fn guest(&self) -> &GuestMemoryMmap {
        &self.guest
    }

    /// Frees the private copies among `pages` that are the same as the view's pages.
    ///
    /// # Safety
    ///
    /// Nothing may write to the RAM during the call.
    pub unsafe fn share_unchanged(&self, pages: &Pages) -> io::Result<()> {
        // SAFETY: the caller keeps it still.
        let same = unchanged(unsafe { self.as_bytes() }, pages, &self.view)?;
        // These pages are read from the view from now on, which changes no contents.
        Ok(same.iter().try_for_each(|pages| self.advise(pages, Advice::LinuxDontNeed))?)
    }

    /// # Safety
    ///
    /// Nothing may write to the RAM while the slice lives.
    pub unsafe fn as_bytes(&self) -> &[u8] {
        // SAFETY: the range is mapped, and the caller keeps it still.
        unsafe { std::slice::from_raw_parts(self.base.cast(), self.len as usize) }
    }
}

impl Drop for Ram {
    fn drop(&mut self) {
        // SAFETY: this value owns the mapping, and outlives its users.
        let _ = unsafe { munmap(self.base, self.len as usize) };
    }
}
