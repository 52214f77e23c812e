//! The store's folder: opening it, publishing a tag, and removing one.

use std::collections::HashMap;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::envelope::{Format, sync_dir};
use crate::layer::LayerId;
use crate::manifest::{Manifest, StackEntry};
use crate::{Draft, Layer, Record, Stack, StoreError, Tag};

const MACHINE: Format = Format { kind: "machine", version: 1 };

/// All that a child needs to start.
#[derive(Debug, Clone)]
pub struct Contents {
    pub memory: Stack,
    pub disk: Stack,
    /// The VMM's saved state. The store does not look inside.
    pub machine: Arc<[u8]>,
}

/// A durable snapshot. Dropping this leaves it in the store.
#[derive(Debug)]
pub struct Published {
    pub record: Record,
    pub memory: Stack,
    disk: Stack,
    dir: PathBuf,
    machine_checksum: u64,
}

impl Published {
    pub fn contents(&self) -> Result<Contents, StoreError> {
        let machine = MACHINE.read(&self.dir.join("machine"), Some(self.machine_checksum))?.into();
        Ok(Contents { memory: self.memory.clone(), disk: self.disk.clone(), machine })
    }

    fn layers(&self) -> impl Iterator<Item = &Arc<Layer>> {
        self.memory.layers.iter().chain(&self.disk.layers)
    }
}

/// A tag that was found when the store was opened.
pub type Listed = (Tag, Result<Published, StoreError>);

/// One process's exclusive use of a store's folder.
#[derive(Debug)]
pub struct Store {
    layers: PathBuf,
    snapshots: PathBuf,
    /// Snapshots on their way in or out. Nothing here outlives the process.
    staging: PathBuf,
    lock: File,
}

impl Store {
    /// Opens or creates a store, sweeps what a crash left, and lists the tags in order.
    pub fn open(dir: &Path) -> Result<(Self, Vec<Listed>), StoreError> {
        let private = |dir: PathBuf| {
            let made = DirBuilder::new().recursive(true).mode(0o700).create(&dir);
            made.map_err(StoreError::io("create", &dir))?;
            Ok::<_, StoreError>(dir)
        };
        let lock = private(dir.into())?.join("lock");
        let store = Self {
            lock: File::create(&lock).map_err(StoreError::io("create", &lock))?,
            layers: private(dir.join("layers"))?,
            snapshots: private(dir.join("snapshots"))?,
            staging: private(dir.join("staging"))?,
        };
        store.lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => StoreError::Locked(dir.into()),
            TryLockError::Error(error) => StoreError::io("lock", &lock)(error),
        })?;

        let mut layers = HashMap::new();
        let mut listed: Vec<Listed> = names(&store.snapshots)?
            .into_iter()
            .filter_map(|name| Tag::try_from(name).ok())
            .map(|tag| (tag.clone(), store.load(&tag, &mut layers)))
            .collect();
        listed.sort_by(|a, b| a.0.cmp(&b.0));

        for name in names(&store.staging)? {
            let _ = fs::remove_dir_all(store.staging.join(name));
        }
        if listed.iter().any(|(_, snapshot)| snapshot.is_err()) {
            // A manifest that cannot be read may need any layer, so all that are here must stay.
            layers.values().for_each(|layer| layer.pin());
        } else {
            for name in names(&store.layers)? {
                let id = name.split('.').next().and_then(|id| id.to_owned().try_into().ok());
                if id.is_some_and(|id: LayerId| !layers.contains_key(&id)) {
                    let _ = fs::remove_file(store.layers.join(name));
                }
            }
        }
        Ok((store, listed))
    }

    fn load(
        &self,
        tag: &Tag,
        known: &mut HashMap<LayerId, Arc<Layer>>,
    ) -> Result<Published, StoreError> {
        let dir = self.dir_of(tag);
        let Manifest { record, memory, disk, machine_checksum } = Manifest::read(&dir)?;
        let [memory, disk] = [memory, disk].map(|entry| {
            let layers = entry.layers.into_iter().map(|(id, checksum)| {
                let stored = || Layer::stored(&self.layers, id.clone(), checksum);
                known.entry(id.clone()).or_insert_with(stored).clone()
            });
            Stack { pages: entry.pages, layers: layers.collect() }
        });
        let published = Published { record, memory, disk, dir, machine_checksum };
        published.layers().for_each(|layer| layer.pin());
        Ok(published)
    }

    /// The folder that a tag has, or will have.
    pub fn dir_of(&self, tag: &Tag) -> PathBuf {
        self.snapshots.join(tag.as_str())
    }

    /// An empty file for a new layer.
    pub fn draft(&self) -> Result<(Draft, File), StoreError> {
        Draft::create(&self.layers)
    }

    /// Makes `contents` durable under `tag`. After a failure or a crash there is no such tag.
    pub fn publish(
        &self,
        tag: &Tag,
        record: Record,
        contents: &Contents,
    ) -> Result<Published, StoreError> {
        let persist = |stack: &Stack| -> Result<_, StoreError> {
            let entry = |layer: &Arc<Layer>| Ok((layer.id().clone(), layer.persist(stack.pages)?));
            let layers = stack.layers.iter().map(entry).collect::<Result<_, StoreError>>()?;
            Ok(StackEntry { pages: stack.pages, layers })
        };
        let (memory, disk) = (persist(&contents.memory)?, persist(&contents.disk)?);
        sync_dir(&self.layers)?;

        let staged = self.stage()?;
        fs::create_dir(&staged.0).map_err(StoreError::io("create", &staged.0))?;
        let machine_checksum = MACHINE.write(&staged.0.join("machine"), &contents.machine)?;
        Manifest { record: record.clone(), memory, disk, machine_checksum }.write(&staged.0)?;
        sync_dir(&staged.0)?;

        let dir = self.dir_of(tag);
        fs::rename(&staged.0, &dir).map_err(StoreError::io("publish", &dir))?;
        let (memory, disk) = (contents.memory.clone(), contents.disk.clone());
        let published = Published { record, memory, disk, dir, machine_checksum };
        published.layers().for_each(|layer| layer.pin());
        if let Err(error) = sync_dir(&self.snapshots) {
            let _ = self.remove(tag, Some(&published));
            return Err(error);
        }
        Ok(published)
    }

    /// Removes a tag. Its layers go when nothing else refers to them. `published` is `None` for a
    /// tag whose manifest cannot be read.
    pub fn remove(&self, tag: &Tag, published: Option<&Published>) -> Result<(), StoreError> {
        let (dir, staged) = (self.dir_of(tag), self.stage()?);
        match fs::rename(&dir, &staged.0) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => {}
            moved => moved.map_err(StoreError::io("remove", &dir))?,
        }
        // Until the removal is durable, a crash could bring the tag back to need its layers.
        sync_dir(&self.snapshots)?;
        published.iter().flat_map(|published| published.layers()).for_each(|layer| layer.unpin());
        Ok(())
    }

    /// Lets another user open the store. Nothing may be published or removed after this.
    pub fn release(&self) {
        // Closing is not enough: a process that another thread is starting shares the descriptor.
        let _ = self.lock.unlock();
    }

    fn stage(&self) -> Result<Staged, StoreError> {
        let name = LayerId::random().map_err(StoreError::io("name a folder in", &self.staging))?;
        Ok(Staged(self.staging.join(name.0)))
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.release();
    }
}

struct Staged(PathBuf);

impl Drop for Staged {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

fn names(dir: &Path) -> Result<Vec<String>, StoreError> {
    fs::read_dir(dir)
        .and_then(|entries| {
            entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
        })
        .map_err(StoreError::io("list", dir))
}
