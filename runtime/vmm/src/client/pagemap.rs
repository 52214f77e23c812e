//! Which pages of its RAM a VMM or a twin has mapped, and which of them are its own.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use offshoot_store::PAGE;

use crate::pages::push;
use crate::working_set::WorkingSet;

/// Bits of a `/proc/PID/pagemap` entry.
const PRESENT: u64 = 1 << 63;
const SWAPPED: u64 = 1 << 62;
const FILE_PAGE: u64 = 1 << 61;
const ENTRIES_PER_READ: u64 = 8192;

/// From `linux/fs.h`. Linux has it since 6.7.
const PAGEMAP_SCAN: libc::Ioctl = 0xC060_6610;
const IS_FILE: u64 = 1 << 2;
const IS_PRESENT: u64 = 1 << 3;
const IS_SWAPPED: u64 = 1 << 4;
const REGIONS_PER_SCAN: usize = 4096;

/// `pm_scan_arg`.
#[repr(C)]
#[derive(Default)]
struct Scan {
    size: u64,
    flags: u64,
    start: u64,
    end: u64,
    walk_end: u64,
    regions: u64,
    regions_len: u64,
    max_pages: u64,
    category_inverted: u64,
    category_mask: u64,
    category_anyof_mask: u64,
    return_mask: u64,
}

/// For `pages` of RAM at `address`. A page of zeros that was only read counts as written.
pub fn read(pid: u32, address: u64, pages: u64) -> io::Result<WorkingSet> {
    let pagemap = File::open(format!("/proc/{pid}/pagemap"))?;
    scan(&pagemap, address, pages).or_else(|_| read_entries(&pagemap, address, pages))
}

fn note(set: &mut WorkingSet, pages: Range<u64>, of_file: bool) {
    if !of_file {
        push(&mut set.written, pages.clone(), 0);
    }
    push(&mut set.touched, pages, 0);
}

/// This passes over what has no page tables, so a large guest takes no longer than a small one.
fn scan(pagemap: &File, address: u64, pages: u64) -> io::Result<WorkingSet> {
    let (mut set, mut regions) = (WorkingSet::default(), vec![[0u64; 3]; REGIONS_PER_SCAN]);
    let mut scan = Scan {
        size: size_of::<Scan>() as u64,
        start: address,
        end: address.saturating_add(pages * PAGE),
        regions: regions.as_mut_ptr() as u64,
        regions_len: REGIONS_PER_SCAN as u64,
        category_anyof_mask: IS_PRESENT | IS_SWAPPED,
        return_mask: IS_FILE,
        ..Scan::default()
    };
    while scan.start < scan.end {
        // SAFETY: the kernel writes to `scan`, and to at most as many regions as there are.
        let count = unsafe { libc::ioctl(pagemap.as_raw_fd(), PAGEMAP_SCAN, &raw mut scan) };
        let count = usize::try_from(count).map_err(|_| io::Error::last_os_error())?;
        for &[start, end, kind] in &regions[..count] {
            note(&mut set, (start - address) / PAGE..(end - address) / PAGE, kind & IS_FILE != 0);
        }
        // Some kernels leave `walk_end` behind the regions that they gave.
        let next = regions[..count].last().map_or(0, |[_, end, _]| *end).max(scan.walk_end);
        if next <= scan.start {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        scan.start = next;
    }
    Ok(set)
}

fn read_entries(pagemap: &File, address: u64, pages: u64) -> io::Result<WorkingSet> {
    let (mut set, mut buffer) = (WorkingSet::default(), vec![0; ENTRIES_PER_READ as usize * 8]);
    for first in (0..pages).step_by(ENTRIES_PER_READ as usize) {
        let bytes = &mut buffer[..ENTRIES_PER_READ.min(pages - first) as usize * 8];
        pagemap.read_exact_at(bytes, (address / PAGE + first) * 8)?;
        for (page, entry) in (first..).zip(bytes.as_chunks().0) {
            let entry = u64::from_ne_bytes(*entry);
            if entry & (PRESENT | SWAPPED) != 0 {
                note(&mut set, page..page + 1, entry & FILE_PAGE != 0);
            }
        }
    }
    Ok(set)
}

#[cfg(test)]
mod tests {
    use rustix::mm::{MapFlags, ProtFlags, mmap};

    use super::*;

    #[test]
    fn both_ways_find_each_written_page_among_more_than_one_scan_holds() {
        let (file, pages) = (tempfile::tempfile().unwrap(), 6 * REGIONS_PER_SCAN as u64);
        file.set_len(pages * PAGE).unwrap();
        let (len, both) = ((pages * PAGE) as usize, ProtFlags::READ | ProtFlags::WRITE);
        let written: Vec<_> = (0..pages).step_by(3).map(|page| page..page + 1).collect();
        // SAFETY: a new mapping, which is used only inside its length.
        let address = unsafe {
            let ram = mmap(std::ptr::null_mut(), len, both, MapFlags::PRIVATE, &file, 0)
                .unwrap()
                .cast::<u8>();
            for page in &written {
                ram.add((page.end * PAGE) as usize).read_volatile();
                ram.add((page.start * PAGE) as usize).write_volatile(1);
            }
            ram as u64
        };

        let found = read(std::process::id(), address, pages).unwrap();

        assert!(found.written == written);
        assert!(
            found
                == read_entries(&File::open("/proc/self/pagemap").unwrap(), address, pages)
                    .unwrap()
        );
    }
}
