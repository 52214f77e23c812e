//! A guest's RAM: one private, copy-on-write mapping of a view.

use std::ffi::c_void;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use kvm_bindings::{KVM_MEM_LOG_DIRTY_PAGES, kvm_userspace_memory_region};
use kvm_ioctls::VmFd;
use offshoot_store::{Extent, PAGE, Place, View, unchanged};
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap, mmap_anonymous, munmap};
use vm_memory::bitmap::AtomicBitmap;
use vm_memory::{
    GuestAddress, GuestMemoryBackend, GuestMemoryMmap, GuestRegionMmap, MmapRegion, VolatileSlice,
};

use super::layout::{HOLE_END, HOLE_START};
use crate::error::{Context, Result};
use crate::pages::{Pages, count, push_bits, union};

const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);
const PRIVATE: MapFlags = MapFlags::PRIVATE.union(MapFlags::NORESERVE);
const FIXED: MapFlags = PRIVATE.union(MapFlags::FIXED);
const HUGE_PAGE: usize = 2 << 20;
/// A guest that has freed so many pages gets huge pages for all its new memory.
const FREED_FOR_HUGE_PAGES: u64 = (16 << 20) / PAGE;
/// Each costs up to two mappings.
const MOST_RENEWED_RANGES: usize = 2048;

/// The RAM as devices see it. It notes the pages that they write, which KVM cannot see.
pub type GuestRam = GuestMemoryMmap<AtomicBitmap>;

/// It must outlive every thread that runs the guest or uses a clone of [`Ram::guest`].
pub struct Ram {
    /// One huge page longer than the RAM, which starts at a multiple of that size.
    reserved: *mut c_void,
    len: u64,
    guest: GuestRam,
    /// What a page reads as while it has no private copy.
    view: View,
    /// What has been freed, and then mapped anew for huge pages.
    renewed: Pages,
}

impl Ram {
    /// Returns a RAM of zeros.
    pub fn new(pages: u64) -> Result<Self> {
        let len = pages * PAGE;
        // SAFETY: a new mapping, at an address of the kernel's choice.
        let reserved = unsafe {
            mmap_anonymous(std::ptr::null_mut(), len as usize + HUGE_PAGE, READ_WRITE, PRIVATE)
        };
        let reserved = reserved.doing("reserve the guest's RAM")?;
        let view = View::zeros(pages);
        let mut ram = Self { reserved, len, guest: GuestRam::new(), view, renewed: Pages::new() };
        // In a child, a huge page would turn a written byte into 2 MiB of its own.
        let _ = ram.advise(&(0..pages), Advice::LinuxNoHugepage);

        let regions = ram.regions().map(|(address, offset, len)| {
            let (prot, flags) = (READ_WRITE.bits() as i32, PRIVATE.bits() as i32);
            // SAFETY: the range is mapped for as long as `ram` lives.
            let region =
                unsafe { MmapRegion::build_raw(ram.at(offset), len as usize, prot, flags) };
            let region = GuestRegionMmap::new(region.doing("describe RAM")?, GuestAddress(address));
            region.ok_or("it is too large").doing("describe RAM")
        });
        let regions = regions.collect::<Result<_>>()?;
        ram.guest = GuestRam::from_regions(regions).doing("describe RAM")?;
        Ok(ram)
    }

    /// Gives a new RAM its contents.
    pub fn load(&mut self, view: View) -> Result<()> {
        if view.map.pages() != self.pages() {
            return Err("it has another size than the RAM").doing("map a layer");
        }
        for run in view.map.fewest_mappings() {
            let source = run.place.map(|Place { file, at }| (&view.files[file], at));
            // SAFETY: nothing uses the RAM yet.
            unsafe { self.map(&(run.first..run.end()), source) }.doing("map a layer")?;
        }
        self.view = view;
        Ok(())
    }

    /// Asks for huge pages wherever no layer is mapped. This fails only on a kernel that has none.
    pub fn use_huge_pages(&self) {
        let zeros = self.view.map.runs().iter().filter(|run| run.place.is_none());
        for run in zeros.filter(|run| run.count * PAGE >= HUGE_PAGE as u64) {
            let _ = self.advise(&(run.first..run.end()), Advice::LinuxHugepage);
        }
    }

    pub fn pages(&self) -> u64 {
        self.len / PAGE
    }

    pub fn address(&self) -> u64 {
        self.at(0) as u64
    }

    pub fn view(&self) -> &View {
        &self.view
    }

    fn span(&self, pages: &Range<u64>) -> rustix::io::Result<(*mut c_void, usize)> {
        if pages.start > pages.end || pages.end > self.pages() {
            return Err(rustix::io::Errno::RANGE);
        }
        Ok((self.at(pages.start * PAGE).cast(), ((pages.end - pages.start) * PAGE) as usize))
    }

    /// Only for advice that changes no contents.
    pub(super) fn advise(&self, pages: &Range<u64>, advice: Advice) -> rustix::io::Result<()> {
        let (address, len) = self.span(pages)?;
        // SAFETY: the range lies inside the mapping, and keeps its contents.
        unsafe { madvise(address, len, advice) }
    }

    /// Says whether a process that is forked from this one gets the RAM. If it does, `fork()` copies
    /// the RAM's page tables, and KVM drops its own.
    pub fn set_inherited(&self, inherited: bool) -> Result<()> {
        let advice = if inherited { Advice::LinuxDoFork } else { Advice::LinuxDontFork };
        self.advise(&(0..self.pages()), advice).doing("prepare the RAM for the twin")
    }

    fn at(&self, offset: u64) -> *mut u8 {
        let base = self.reserved.map_addr(|address| address.next_multiple_of(HUGE_PAGE));
        base.cast::<u8>().wrapping_add(offset as usize)
    }

    /// The guest address, offset in the mapping and length of the RAM on each side of the hole.
    pub fn regions(&self) -> impl Iterator<Item = (u64, u64, u64)> + use<> {
        let low = self.len.min(HOLE_START);
        [(0, 0, low), (HOLE_END, low, self.len - low)].into_iter().filter(|(_, _, len)| *len > 0)
    }

    pub fn register(&self, vm: &VmFd) -> Result<()> {
        self.set_slots(vm, 0).doing("give the guest its RAM")
    }

    /// Has KVM note the pages that the guest writes from now on.
    pub fn log_writes(&self, vm: &VmFd) -> Result<()> {
        self.set_slots(vm, KVM_MEM_LOG_DIRTY_PAGES).doing("log the guest's writes")
    }

    fn set_slots(&self, vm: &VmFd, flags: u32) -> io::Result<()> {
        for (slot, (guest_phys_addr, offset, memory_size)) in (0..).zip(self.regions()) {
            let userspace_addr = self.at(offset) as u64;
            let region = kvm_userspace_memory_region {
                slot,
                flags,
                guest_phys_addr,
                memory_size,
                userspace_addr,
            };
            // SAFETY: the range is mapped for as long as the guest runs, and slots do not overlap.
            unsafe { vm.set_user_memory_region(region) }?;
        }
        Ok(())
    }

    /// Returns the pages that the guest or a device has written since the last call. A write by a vCPU
    /// that is running may show only in the next.
    pub fn take_written(&self, vm: &VmFd) -> Result<Pages> {
        let mut written = Pages::new();
        for ((slot, (_, offset, len)), region) in (0..).zip(self.regions()).zip(self.guest.iter()) {
            let by_guest = vm.get_dirty_log(slot, len as usize).doing("read the log of writes")?;
            let by_devices = MmapRegion::bitmap(region).get_and_reset();
            let words = by_guest.into_iter().zip(by_devices).map(|(one, other)| one | other);
            push_bits(&mut written, offset / PAGE, words);
        }
        Ok(written)
    }

    pub fn guest(&self) -> &GuestRam {
        &self.guest
    }

    /// The guest may write to these pages while they are read.
    pub fn slice(&self, pages: &Range<u64>) -> io::Result<VolatileSlice<'_>> {
        let (address, len) = self.span(pages)?;
        // SAFETY: the range is mapped for as long as `self` lives, and is accessed only as volatile.
        Ok(unsafe { VolatileSlice::new(address.cast(), len) })
    }

    /// Frees the private copies among `pages` that are the same as the view's pages. Returns those pages.
    ///
    /// # Safety
    ///
    /// Nothing may write to the RAM during the call.
    pub unsafe fn share_unchanged(&self, pages: &Pages) -> io::Result<Pages> {
        // SAFETY: the caller keeps it still.
        let same = unchanged(unsafe { self.as_bytes() }, pages, &self.view)?;
        // These pages are read from the view from now on, which changes no contents.
        for pages in &same {
            let _ = self.advise(pages, Advice::LinuxDontNeed);
        }
        Ok(same)
    }

    /// Drops the private copies of pages that the guest has no use for.
    ///
    /// Linux puts the pages that it has reported last in line, so a guest that goes on filling and freeing
    /// memory always faults new pages in. Such a guest gets huge pages, which take one fault each.
    ///
    /// # Safety
    ///
    /// Nothing but the guest may use these pages during the call.
    pub unsafe fn free(&mut self, pages: &Range<u64>) -> io::Result<()> {
        let is_whole = (pages.start | pages.end).is_multiple_of(HUGE_PAGE as u64 / PAGE);
        if !is_whole || self.renewed.len() >= MOST_RENEWED_RANGES {
            return Ok(self.advise(pages, Advice::LinuxDontNeed)?);
        }
        // Only a new mapping also frees the page table, which would be in a huge page's way.
        // SAFETY: KVM follows the change, and the caller keeps all else away.
        unsafe { self.replace(pages, None) }?;
        let _ = self.advise(pages, Advice::LinuxHugepage);
        let before = count(&self.renewed);
        self.renewed = union(&self.renewed, std::slice::from_ref(pages));
        if before < FREED_FOR_HUGE_PAGES && count(&self.renewed) >= FREED_FOR_HUGE_PAGES {
            self.use_huge_pages();
        }
        Ok(())
    }

    /// Drops the private copies of `pages`, and reads them from a file from now on, or else as zeros.
    /// The source is the file, and the page of it at which they start.
    ///
    /// # Safety
    ///
    /// Nothing may use the RAM during the call.
    pub unsafe fn replace(
        &mut self,
        pages: &Range<u64>,
        source: Option<(&Arc<File>, u64)>,
    ) -> io::Result<()> {
        // SAFETY: the caller keeps it still.
        unsafe { self.map(pages, source) }?;
        let at = source.map(|(_, at)| at);
        let extent = Extent { first: pages.start, count: pages.end - pages.start, at };
        let files = &mut self.view.files;
        let file = source.map_or(0, |(file, _)| {
            files.iter().position(|known| Arc::ptr_eq(known, file)).unwrap_or_else(|| {
                files.push(Arc::clone(file));
                files.len() - 1
            })
        });
        self.view.map = self.view.map.overlay(file, &[extent]);
        Ok(())
    }

    /// Lets go of the files that are no longer mapped.
    pub fn close_unused_files(&mut self) {
        self.view = self.view.without_unused_files();
    }

    /// # Safety
    ///
    /// Nothing may use the RAM during the call.
    unsafe fn map(&self, pages: &Range<u64>, source: Option<(&Arc<File>, u64)>) -> io::Result<()> {
        let (address, len) = self.span(pages)?;
        if let Some((file, at)) = source {
            // SAFETY: the range lies inside the mapping, to which nothing refers at the moment.
            unsafe { mmap(address, len, READ_WRITE, FIXED, file, at * PAGE) }?;
        } else {
            // SAFETY: as above.
            unsafe { mmap_anonymous(address, len, READ_WRITE, FIXED) }?;
            let _ = self.advise(pages, Advice::LinuxNoHugepage);
        }
        Ok(())
    }

    /// # Safety
    ///
    /// Nothing may write to the RAM while the slice lives.
    pub unsafe fn as_bytes(&self) -> &[u8] {
        // SAFETY: the range is mapped, and the caller keeps it still.
        unsafe { std::slice::from_raw_parts(self.at(0), self.len as usize) }
    }
}

impl Drop for Ram {
    fn drop(&mut self) {
        // SAFETY: this value owns the mapping, and outlives its users.
        let _ = unsafe { munmap(self.reserved, self.len as usize + HUGE_PAGE) };
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    fn first_bytes(ram: &Ram) -> Vec<u8> {
        // SAFETY: only this thread has the RAM.
        unsafe { ram.as_bytes() }.iter().step_by(PAGE as usize).copied().collect()
    }

    /// A layer in whose file each page starts with its number plus `base`.
    fn push_layer(view: &mut View, base: u8, extents: &[(u64, u64, Option<u64>)]) {
        let file = tempfile::tempfile().unwrap();
        (0..40).for_each(|n| file.write_all_at(&[base + n as u8], n * PAGE).unwrap());
        file.set_len(2048 * PAGE).unwrap();
        let extents = extents.iter().map(|&(first, count, at)| Extent { first, count, at });
        view.push(file.into(), &Vec::from_iter(extents));
    }

    #[test]
    fn a_bottom_layer_that_others_cut_is_mapped_once_and_shows_only_between_them() {
        let mut view = View::zeros(16);
        push_layer(&mut view, 10, &[(1, 10, Some(0)), (12, 3, Some(10))]);
        push_layer(&mut view, 50, &[(0, 2, Some(0)), (4, 1, Some(2)), (6, 2, None), (14, 1, None)]);
        push_layer(&mut view, 90, &[(9, 1, Some(0))]);
        assert_eq!(view.map.fewest_mappings().len(), 6);
        let mut ram = Ram::new(16).unwrap();

        ram.load(view).unwrap();

        assert_eq!(first_bytes(&ram), [50, 51, 11, 12, 52, 14, 0, 0, 17, 90, 19, 0, 20, 21, 0, 0]);
    }

    #[test]
    fn a_freed_page_reads_as_the_view_says_and_its_neighbours_keep_their_writes() {
        let (mut ram, mut view) = (Ram::new(2048).unwrap(), View::zeros(2048));
        push_layer(&mut view, 10, &[(0, 20, Some(0)), (512, 600, Some(20))]);
        ram.load(view).unwrap();
        ram.slice(&(0..2048)).unwrap().copy_from(&vec![7u8; 2048 * PAGE as usize]);

        for pages in [1..2, 512..1024] {
            // SAFETY: only this thread has the RAM.
            unsafe { ram.free(&pages) }.unwrap();
        }

        let mut expected = vec![7; 2048];
        expected[1] = 11;
        expected[512..1024].fill(0);
        assert_eq!(first_bytes(&ram), expected);
        assert!(ram.view().map.within(512..1024).all(|run| run.place.is_none()));
    }
}
