//! Taking a working set's page faults in bulk, before the guest runs.
//!
//! A kernel that lacks one of these calls leaves the faults to the guest.

use std::ops::Range;

use kvm_bindings::{KVMIO, kvm_pre_fault_memory};
use kvm_ioctls::VcpuFd;
use offshoot_store::PAGE;
use rustix::mm::Advice;
use vmm_sys_util::ioctl::ioctl_with_mut_ref;
use vmm_sys_util::ioctl_iowr_nr;

use super::Ram;
use crate::pages::{Pages, push};
use crate::working_set::MOST_TOUCHED;

/// So many pages are mapped in less time than it takes to pass over them.
const CHEAPER_THAN_A_CALL: u64 = 2;

// kvm-ioctls has no wrapper. Linux has it since 6.11.
ioctl_iowr_nr!(KVM_PRE_FAULT_MEMORY, KVMIO, 0xD5, kvm_pre_fault_memory);

/// Makes private copies of these pages.
pub fn copy(ram: &Ram, pages: &Pages) {
    let _ = pages.iter().try_for_each(|pages| ram.advise(pages, Advice::LinuxPopulateWrite));
}

/// Enters these pages in the guest's second-level tables. Those that are private become writable.
pub fn map(ram: &Ram, vcpu: &VcpuFd, pages: &Pages) {
    let joined = join(pages);
    for (address, offset, len) in ram.regions() {
        for Range { start, end } in &joined {
            let (start, end) = ((start * PAGE).max(offset), (end * PAGE).min(offset + len));
            let mut range = kvm_pre_fault_memory {
                gpa: address + start - offset,
                size: end.saturating_sub(start),
                ..Default::default()
            };
            if range.size == 0 {
                continue;
            }
            // SAFETY: the kernel reads and writes this one value.
            if unsafe { ioctl_with_mut_ref(vcpu, KVM_PRE_FAULT_MEMORY(), &mut range) } < 0 {
                return;
            }
        }
    }
}

/// Enters these pages in the VMM's own tables, for a kernel that cannot [`map`] them. Each still costs
/// the guest an exit, but KVM then finds the page at once.
pub fn read(ram: &Ram, pages: &Pages) {
    let _ = join(pages).iter().try_for_each(|pages| ram.advise(pages, Advice::LinuxPopulateRead));
}

fn join(pages: &Pages) -> Pages {
    let mut joined = Pages::new();
    pages.iter().for_each(|pages| push(&mut joined, pages.clone(), CHEAPER_THAN_A_CALL));
    joined
}

/// Makes each of these pages a mapping of its own, so that the page tables show which the guest touches.
/// Otherwise Linux maps the neighbours of a page with it.
pub fn isolate(ram: &Ram, pages: &Pages) {
    let every_other = pages.iter().cloned().flatten().filter(|page| page % 2 == 0);
    for page in every_other.take(MOST_TOUCHED as usize / 2) {
        let _ = ram.advise(&(page..page + 1), Advice::LinuxDontDump);
    }
}
