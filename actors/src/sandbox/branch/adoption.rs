//! A guest's lineage as its entry has it, and back.

use offshoot_store::{StoreError, Unswept};
use offshoot_vmm::client::Vmm;
use offshoot_vmm::protocol::Freeze;

use super::{Lineage, Step};
use crate::ledger::Filed;
use crate::sandbox::entry::GuestEntry;

impl Lineage {
    /// For a VMM that has been adopted.
    pub fn reclaim(
        store: &mut Unswept,
        entry: GuestEntry,
        freeze: Option<Freeze>,
    ) -> Result<Self, StoreError> {
        let (memory, mut disk) =
            (store.reclaim_stack(&entry.memory)?, store.reclaim_stack(&entry.disk)?);
        let private_disk = match entry.next_disk.zip(freeze) {
            Some((next, freeze)) if freeze.next_disk == next.to_string() => {
                disk.push(store.reclaim_layer(&entry.private_disk, freeze.extents)?);
                next
            }
            _ => entry.private_disk,
        };
        Ok(Self::new(memory, disk, store.reclaim_draft(&private_disk)?, entry.vcpus, entry.parent))
    }

    pub fn describe(&self, vmm: &Vmm, socket: &Filed) -> GuestEntry {
        let next_disk = match &self.step {
            Step::Pausing(pausing) => Some(pausing.next_disk.id().clone()),
            _ => None,
        };
        GuestEntry {
            pid: vmm.pid(),
            socket: socket.name.clone(),
            vcpus: self.vcpus,
            parent: self.parent.clone(),
            memory: self.first_memory.describe(),
            disk: self.disk.describe(),
            private_disk: self.private_disk.id().clone(),
            next_disk,
        }
    }

    /// Verifies an adopted guest's layers ahead of its first BRANCH, whose actor would wait for that.
    pub fn open_layers(&self) {
        let stacks = [self.memory.clone(), self.disk.clone()];
        tokio::task::spawn_blocking(move || {
            stacks.iter().try_for_each(|stack| stack.view().map(drop))
        });
    }
}
