//! A durable state that has no tag, such as that of a suspended sandbox.
//!
//! The store keeps its layers and its machine. Its manifest goes into a record of the caller's, so
//! that one rename of that record replaces both what the caller knows and what was saved.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use serde::{Deserialize, Serialize};

use crate::envelope::sync_dir;
use crate::manifest::{Manifest, StackEntry};
use crate::store::MACHINE;
use crate::{Contents, Published, Record, Stack, Store, StoreError, Unswept};

/// Its files go with its last user, unless it is [pinned](Saved::pin).
#[derive(Debug, Clone)]
pub struct Saved(Arc<Published>);

/// What the caller's record holds of a [`Saved`].
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SavedDescription(Manifest);

impl Saved {
    fn new(manifest: Manifest, memory: Stack, disk: Stack) -> Self {
        let machine_file = memory.layers.last().map(|top| top.files.machine()).unwrap_or_default();
        Self(Arc::new(Published::new(manifest, memory, disk, machine_file)))
    }

    /// The same state, in the form that a tag has.
    pub fn published(&self) -> &Arc<Published> {
        &self.0
    }

    pub fn describe(&self) -> SavedDescription {
        SavedDescription(manifest_of(&self.0))
    }

    /// Keeps its files beyond this process. Call this before a record names it.
    pub fn pin(&self) {
        self.0.memory.pin();
        self.0.disk.pin();
    }

    /// Undoes one [`Saved::pin`]. Call this once no record on the disk names it.
    pub fn unpin(&self) {
        self.0.memory.unpin();
        self.0.disk.unpin();
    }

    pub fn close(&self) {
        self.0.memory.close();
        self.0.disk.close();
    }
}

impl Stack {
    /// Keeps its files beyond this process.
    pub fn pin(&self) {
        for layer in &self.layers {
            layer.files.saves.fetch_add(1, Ordering::SeqCst);
        }
    }

    pub fn unpin(&self) {
        for layer in &self.layers {
            layer.files.saves.fetch_sub(1, Ordering::SeqCst);
        }
    }

    /// Gives back the descriptors and the memory of those of its layers that no tag has.
    pub fn close(&self) {
        let own = self.layers.iter().filter(|layer| layer.files.pins.load(Ordering::SeqCst) == 0);
        own.for_each(|layer| layer.close());
    }
}

impl Store {
    /// Makes `contents` durable. The top layer of their RAM must be that of no other saved state.
    pub fn save(&self, record: Record, contents: &Contents) -> Result<Saved, StoreError> {
        let (memory, disk) = (contents.memory.persist()?, contents.disk.persist()?);
        let machine_checksum = self.write_machine(contents)?;
        let manifest = Manifest { record, memory, disk, machine_checksum };
        Ok(Saved::new(manifest, contents.memory.clone(), contents.disk.clone()))
    }

    /// Saves what a tag has. It reads none of the layers, which are durable already.
    pub fn save_tag(&self, published: &Published) -> Result<Saved, StoreError> {
        let contents = published.contents()?;
        self.write_machine(&contents)?;
        Ok(Saved::new(manifest_of(published), contents.memory, contents.disk))
    }

    fn write_machine(&self, contents: &Contents) -> Result<u64, StoreError> {
        let no_ram = || StoreError::damaged(&self.layers.path, "a saved state has no RAM");
        let top = contents.memory.layers.last().ok_or_else(no_ram)?;
        let checksum = MACHINE.write(&top.files.machine(), &contents.machine)?;
        sync_dir(&self.layers.path)?;
        Ok(checksum)
    }
}

impl Unswept {
    /// Takes back a state of an earlier process, unpinned. Its files are checked when they are opened.
    pub fn reclaim_saved(&mut self, SavedDescription(manifest): SavedDescription) -> Saved {
        let (memory, disk) = (self.stack(&manifest.memory), self.stack(&manifest.disk));
        Saved::new(manifest, memory, disk)
    }
}

fn manifest_of(published: &Published) -> Manifest {
    let entry = |stack: &Stack| {
        let layers = stack.layers.iter().map(|layer| {
            (layer.id().clone(), layer.index_checksum().expect("a published layer is durable"))
        });
        StackEntry {
            pages: stack.pages,
            layers: layers.collect(),
            image_layers: stack.image_layers,
        }
    };
    Manifest {
        record: published.record.clone(),
        memory: entry(&published.memory),
        disk: entry(&published.disk),
        machine_checksum: published.machine_checksum,
    }
}
