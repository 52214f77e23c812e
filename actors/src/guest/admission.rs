//! Whether the host has room for more guests.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use offshoot_vmm::memory::Memory;
use rustix::process::{Resource, getrlimit};

use super::Share;
use crate::model::node::Load;
use crate::model::{Error, Result};

/// A sandbox's own, its link's and a call's. Relayed connections get as many again.
const DESCRIPTORS_EACH: u64 = 8;
/// What a new child takes before it has done any work, with the kernel's share.
const MEMORY_MIB_EACH: u64 = 6;
const SPARE_MEMORY_MIB: u64 = 128;

/// Counts the sandboxes that have a guest, or are about to get one.
pub struct Admission {
    running: AtomicUsize,
    most: usize,
}

/// One sandbox's place in that count, and in its tenant's.
pub struct Permit(Arc<Admission>, Option<Share>);

impl Permit {
    pub fn with(mut self, share: Option<Share>) -> Self {
        self.1 = share;
        self
    }
}

impl Admission {
    pub fn new(most: usize) -> Arc<Self> {
        Arc::new(Self { running: 0.into(), most })
    }

    /// Admits all or none. `spare` VMMs are there already, and so have their memory.
    pub fn admit(self: &Arc<Self>, count: usize, spare: usize) -> Result<Vec<Permit>> {
        let running = self.running.fetch_add(count, Ordering::SeqCst);
        let permits = (0..count).map(|_| Permit(Arc::clone(self), None)).collect();
        check_room(count, spare, running, self.most).map(|()| permits)
    }

    pub fn load(&self) -> Load {
        let memory = Memory::read();
        Load {
            memory_mib: memory.as_ref().map_or(0, |memory| memory.total_mib),
            available_mib: memory.map_or(0, |memory| memory.available_mib),
            sandboxes: self.running.load(Ordering::SeqCst) as u64,
            max_sandboxes: self.most as u64,
        }
    }

    /// Counts a guest that runs already.
    pub fn admit_adopted(self: &Arc<Self>) -> Permit {
        self.running.fetch_add(1, Ordering::SeqCst);
        Permit(Arc::clone(self), None)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.running.fetch_sub(1, Ordering::SeqCst);
    }
}

fn needed_mib(count: usize) -> u64 {
    count as u64 * MEMORY_MIB_EACH + SPARE_MEMORY_MIB
}

/// Whether the host has the memory for so many new VMMs.
pub fn has_memory_for(count: usize) -> bool {
    Memory::read().is_none_or(|memory| memory.available_mib >= needed_mib(count))
}

fn check_room(count: usize, spare: usize, running: usize, most: usize) -> Result<()> {
    let by_descriptors = getrlimit(Resource::Nofile)
        .current
        .map_or(usize::MAX, |limit| (limit / DESCRIPTORS_EACH) as usize);
    let needed = needed_mib(count);
    let available = (count > spare).then(Memory::read).flatten().map(|memory| memory.available_mib);
    let why = if running + count > most {
        format!("{running} are there, and the most is {most}")
    } else if running + count > by_descriptors {
        format!("{running} are there, and the limit on open files allows {by_descriptors}")
    } else if let Some(available) = available.filter(|available| *available < needed) {
        format!("they need {needed} MiB of memory, and {available} MiB is available")
    } else {
        return Ok(());
    };
    Err(Error::Busy(format!("there is no room for {count} more sandboxes: {why}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_that_does_not_fit_is_refused_with_the_reason() {
        let admission = Admission::new(3);
        let first = admission.admit(1, 0).unwrap();
        assert!(admission.admit(3, 8).err().unwrap().to_string().contains("the most is 3"));
        drop(first);
        assert!(admission.admit(3, 0).is_ok());
        assert!(matches!(check_room(1 << 40, 0, 0, usize::MAX), Err(Error::Busy(_))));
    }
}
