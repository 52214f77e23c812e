//! Another store's snapshot, as hard links in this one. It takes no space, and outlives the other's tag.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Weak};

use crate::files::Files;
use crate::layer::Remembered;
use crate::{Layer, LayerId, Published, Record, Stack, Store, StoreError};

impl Store {
    /// The snapshot with this record, and with no tag here. Its machine is still read from the other store.
    pub fn link(&self, other: &Published, record: Record) -> Result<Published, StoreError> {
        let link = |stack: &Stack| {
            let layers = stack.layers.iter().map(|layer| self.link_layer(layer));
            Ok::<_, StoreError>(Stack { layers: layers.collect::<Result<_, _>>()?, ..*stack })
        };
        Ok(Published {
            record,
            memory: link(&other.memory)?,
            disk: link(&other.disk)?,
            machine_file: other.machine_file.clone(),
            machine_checksum: other.machine_checksum,
            fingerprint: other.fingerprint.clone(),
        })
    }

    fn link_layer(&self, other: &Layer) -> Result<Arc<Layer>, StoreError> {
        let (from, checksum) = (&other.files, other.index_checksum());
        let checksum =
            checksum.ok_or_else(|| StoreError::damaged(&from.pages, "it has no index"))?;
        let inode = |layer: &Layer| layer.files.pages.metadata().map(|file| file.ino()).ok();
        let mut imported = self.imported.lock().unwrap();
        imported.retain(|layer| layer.strong_count() > 0);
        let mut held = imported.iter().filter_map(Weak::upgrade).chain(self.layers());
        let is_same = |own: &Arc<Layer>| {
            own.index_checksum() == Some(checksum)
                && inode(own).is_some()
                && inode(own) == inode(other)
        };
        if let Some(own) = held.find(is_same) {
            return Ok(own);
        }
        let id = LayerId::random().map_err(StoreError::io("name a layer in", &self.layers.path))?;
        let files = Files::new(&self.layers, id);
        for (from, to) in [(&from.pages, &files.pages), (&from.index(), &files.index())] {
            fs::hard_link(from, to).map_err(StoreError::io("link", from))?;
        }
        let layer = Layer::new(files, Remembered::Indexed(checksum));
        if other.is_verified() {
            layer.mark_verified();
        }
        imported.push(Arc::downgrade(&layer));
        Ok(layer)
    }
}

impl Layer {
    /// The space that its pages take, which is none if another store or the cache has the same file.
    pub fn unshared_bytes(&self) -> u64 {
        let file = self.files.pages.metadata().ok().filter(|file| file.nlink() == 1);
        file.map_or(0, |file| file.blocks() * 512)
    }
}
