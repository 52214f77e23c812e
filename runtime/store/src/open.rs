//! Opening a store: loading its tags, taking back what an earlier process left in use, and sweeping.

use std::collections::{HashMap, HashSet};
use std::fs::{DirBuilder, File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::files::{Files, Folder, names};
use crate::layer::Remembered;
use crate::manifest::{Manifest, StackEntry};
use crate::store::Staged;
use crate::{Draft, Extent, Layer, LayerId, Published, Stack, Store, StoreError, Tag};

/// How long a lock may outlast the process that took it.
const LOCK_GRACE: Duration = Duration::from_secs(1);

/// A tag that was found when the store was opened.
pub type Listed = (Tag, Result<Published, StoreError>);

/// What the next process needs to take a stack back. It is good until the host goes down, since a
/// layer that no tag names may not be synced.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StackDescription {
    pages: u64,
    layers: Vec<(LayerId, Remembered)>,
    #[serde(default)]
    image_layers: usize,
}

impl StackDescription {
    /// Whether it is good after the host has gone down too.
    pub fn is_synced(&self) -> bool {
        self.layers.iter().all(|(_, remembered)| matches!(remembered, Remembered::Indexed(_)))
    }
}

impl Stack {
    /// See [`Unswept::reclaim_stack`].
    pub fn describe(&self) -> StackDescription {
        let layers = self.layers.iter().map(|layer| (layer.id().clone(), layer.remember()));
        StackDescription {
            pages: self.pages,
            layers: layers.collect(),
            image_layers: self.image_layers,
        }
    }
}

/// A store that is locked, and still has the layers that no tag names.
#[derive(Debug)]
pub struct Unswept {
    store: Store,
    layers: HashMap<LayerId, Arc<Layer>>,
    drafts: HashSet<LayerId>,
    unreadable: Vec<Tag>,
    keeps_found: bool,
}

impl Store {
    /// Opens or creates a store, sweeps what a crash left, and lists the tags in order.
    pub fn open(dir: &Path) -> Result<(Self, Vec<Listed>), StoreError> {
        let (unswept, listed) = Self::open_unswept(dir)?;
        Ok((unswept.sweep()?, listed))
    }

    /// Like [`Store::open`], but deletes nothing yet.
    pub fn open_unswept(dir: &Path) -> Result<(Unswept, Vec<Listed>), StoreError> {
        let private = |dir: PathBuf| {
            let made = DirBuilder::new().recursive(true).mode(0o700).create(&dir);
            made.map_err(StoreError::io("create", &dir))?;
            Ok::<_, StoreError>(dir)
        };
        let lock = private(dir.into())?.join("lock");
        let store = Self {
            lock: File::create(&lock).map_err(StoreError::io("create", &lock))?,
            layers: Arc::new(Folder { path: private(dir.join("layers"))?, keep_all: true.into() }),
            snapshots: private(dir.join("snapshots"))?,
            workspaces: dir.join("workspaces"),
            staging: private(dir.join("staging"))?,
            pins: Default::default(),
            imported: Default::default(),
        };
        take_lock(&store.lock).map_err(|error| match error {
            TryLockError::WouldBlock => StoreError::Locked(dir.into()),
            TryLockError::Error(error) => StoreError::io("lock", &lock)(error),
        })?;

        let mut names = names(&store.snapshots)?;
        names.sort();
        let (layers, drafts, unreadable) = Default::default();
        let mut unswept = Unswept { store, layers, drafts, unreadable, keeps_found: false };
        let tags = names.into_iter().filter_map(|name| Tag::try_from(name).ok());
        let listed = tags.map(|tag| (tag.clone(), unswept.load(&tag))).collect();
        Ok((unswept, listed))
    }
}

/// A process that is killed just after a `fork()` leaves its lock with that child, until the child runs its
/// program or ends. Nothing tells of that moment, so a lock that is held is tried again for a short while.
fn take_lock(file: &File) -> Result<(), TryLockError> {
    let began = Instant::now();
    loop {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) if began.elapsed() < LOCK_GRACE => {
                std::thread::sleep(LOCK_GRACE / 100)
            }
            result => return result,
        }
    }
}

impl Unswept {
    fn load(&mut self, tag: &Tag) -> Result<Published, StoreError> {
        let dir = self.store.dir_of(tag);
        let manifest = Manifest::read(&dir).inspect_err(|_| self.unreadable.push(tag.clone()))?;
        let (memory, disk) = (self.stack(&manifest.memory), self.stack(&manifest.disk));
        let published = Published::new(manifest, memory, disk, dir.join("machine"));
        self.store.pins.add(tag, published.layers(), true);
        Ok(published)
    }

    pub(crate) fn stack(&mut self, entry: &StackEntry) -> Stack {
        let layer = |(id, checksum): &_| self.layer(id, &Remembered::Indexed(*checksum));
        let layers = entry.layers.iter().map(layer).collect();
        Stack { pages: entry.pages, layers, image_layers: entry.image_layers }
    }

    /// The store, for work that must be done before the sweep.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Has the sweep leave every layer, because a record that may name any of them is damaged.
    pub fn keep_found_layers(&mut self) {
        self.keeps_found = true;
    }

    fn layer(&mut self, id: &LayerId, remembered: &Remembered) -> Arc<Layer> {
        let new = || Layer::new(Files::new(&self.store.layers, id.clone()), remembered.clone());
        Arc::clone(self.layers.entry(id.clone()).or_insert_with(new))
    }

    /// Takes back a stack of an earlier process. It shares its layers with tags and other stacks.
    pub fn reclaim_stack(&mut self, description: &StackDescription) -> Result<Stack, StoreError> {
        for (id, _) in &description.layers {
            self.check(id, self.drafts.contains(id))?;
        }
        let layers = description.layers.iter().map(|(id, remembered)| self.layer(id, remembered));
        Ok(Stack {
            pages: description.pages,
            layers: layers.collect(),
            image_layers: description.image_layers,
        })
    }

    /// Takes back a draft that an earlier process had finished with these extents. A tag may have it too.
    pub fn reclaim_layer(
        &mut self,
        id: &LayerId,
        extents: Vec<Extent>,
    ) -> Result<Arc<Layer>, StoreError> {
        self.check(id, self.drafts.contains(id))?;
        Ok(self.layer(id, &Remembered::Unindexed { extents: extents.into(), sound: true }))
    }

    /// Takes back a draft of an earlier process, unless it has become a layer of a tag or a stack.
    pub fn reclaim_draft(&mut self, id: &LayerId) -> Result<Draft, StoreError> {
        self.check(id, self.drafts.contains(id) || self.layers.contains_key(id))?;
        self.drafts.insert(id.clone());
        Ok(Draft(Files::new(&self.store.layers, id.clone())))
    }

    fn check(&self, id: &LayerId, taken: bool) -> Result<(), StoreError> {
        let path = self.store.layers.path.join(format!("{id}.pages"));
        if taken {
            return Err(StoreError::Claimed(path));
        }
        path.metadata().map(drop).map_err(StoreError::io("reclaim", &path))
    }

    /// Deletes what no tag names and nothing has reclaimed.
    pub fn sweep(mut self) -> Result<Store, StoreError> {
        for name in names(&self.store.staging)? {
            drop(Staged(self.store.staging.join(name)));
        }
        for name in names(&self.store.layers.path)? {
            let id = name.split('.').next().and_then(|id| id.to_owned().try_into().ok());
            if let Some(id) = id.filter(|id| !self.drafts.contains(id)) {
                // If no one else holds this layer, it goes with the map.
                self.layer(&id, &Remembered::Indexed(0));
            }
        }
        // A manifest that cannot be read may need any layer, so all stay for as long as its tag.
        for tag in &self.unreadable {
            self.store.pins.add(tag, self.layers.values(), false);
        }
        for layer in self.layers.values().filter(|_| self.keeps_found) {
            layer.files.saves.fetch_add(1, Ordering::SeqCst);
        }
        self.store.layers.keep_all.store(false, Ordering::SeqCst);
        Ok(self.store)
    }
}
