//! A layer's two files, and how long they live.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use rustix::rand::{GetRandomFlags, getrandom};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh64::Xxh64;

use crate::envelope::Format;
use crate::view::CHUNK_PAGES;
use crate::{Extent, PAGE, StoreError};

const INDEX: Format = Format { kind: "layer", version: 1 };

/// A random name, so that layers from different stores never clash.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct LayerId(pub String);

impl LayerId {
    pub fn random() -> io::Result<Self> {
        let mut bytes = [0; 16];
        getrandom(&mut bytes, GetRandomFlags::empty())?;
        Ok(Self(format!("{:032x}", u128::from_le_bytes(bytes))))
    }
}

impl TryFrom<String> for LayerId {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let valid = text.len() == 32 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        valid.then_some(Self(text)).ok_or("a layer's name is not 32 hexadecimal digits")
    }
}

/// A layer's paths. The files go when this is dropped, unless a published snapshot pins them.
#[derive(Debug)]
struct Files {
    id: LayerId,
    pages: PathBuf,
    pins: AtomicUsize,
}

impl Files {
    fn new(dir: &Path, id: LayerId) -> Self {
        Self { pages: dir.join(format!("{}.pages", id.0)), id, pins: AtomicUsize::new(0) }
    }

    fn index(&self) -> PathBuf {
        self.pages.with_extension("index")
    }
}

impl Drop for Files {
    fn drop(&mut self) {
        if *self.pins.get_mut() == 0 {
            // What cannot be removed now is swept when the store is next opened.
            let _ = fs::remove_file(self.index());
            let _ = fs::remove_file(&self.pages);
        }
    }
}

/// A layer that is still being written, perhaps by another process.
#[derive(Debug)]
pub struct Draft(Files);

impl Draft {
    pub(crate) fn create(dir: &Path) -> Result<(Self, File), StoreError> {
        let id = LayerId::random().map_err(StoreError::io("name a layer in", dir))?;
        let files = Files::new(dir, id);
        let file =
            File::create_new(&files.pages).map_err(StoreError::io("create", &files.pages))?;
        Ok((Self(files), file))
    }

    pub fn path(&self) -> &Path {
        &self.0.pages
    }

    /// Ends the writing. The extents are checked when the layer is first read.
    pub fn finish(self, extents: Vec<Extent>) -> Arc<Layer> {
        let state = State { extents: Some(extents.into()), file: None, index_checksum: None };
        Layer::new(self.0, state)
    }
}

/// An immutable set of pages. It lives while a stack or a published snapshot refers to it.
#[derive(Debug)]
pub struct Layer {
    files: Files,
    state: Mutex<State>,
    /// Held during a sync. The kernel reports a failed write only once, and may forget the pages.
    syncing: Mutex<()>,
    unsound: AtomicBool,
}

#[derive(Debug)]
struct State {
    /// Known from the start for a layer that this process made, and else once it is verified.
    extents: Option<Arc<[Extent]>>,
    file: Option<Arc<File>>,
    /// Set once the layer is durable.
    index_checksum: Option<u64>,
}

#[derive(Serialize, Deserialize)]
struct Index {
    extents: Arc<[Extent]>,
    pages_checksum: u64,
}

impl Layer {
    fn new(files: Files, state: State) -> Arc<Self> {
        let (syncing, unsound) = Default::default();
        Arc::new(Self { files, state: Mutex::new(state), syncing, unsound })
    }

    /// False once a sync of it has failed.
    pub(crate) fn is_sound(&self) -> bool {
        !self.unsound.load(Ordering::SeqCst)
    }

    pub(crate) fn stored(dir: &Path, id: LayerId, index_checksum: u64) -> Arc<Self> {
        let state = State { extents: None, file: None, index_checksum: Some(index_checksum) };
        Self::new(Files::new(dir, id), state)
    }

    pub(crate) fn id(&self) -> &LayerId {
        &self.files.id
    }

    pub(crate) fn pin(&self) {
        self.files.pins.fetch_add(1, Ordering::SeqCst);
    }

    pub(crate) fn unpin(&self) {
        self.files.pins.fetch_sub(1, Ordering::SeqCst);
    }

    /// The file, read-only, and its extents, for a stack of `pages`. A layer that was found on disk
    /// is read in full against its checksum the first time.
    pub(crate) fn open(&self, pages: u64) -> Result<(Arc<File>, Arc<[Extent]>), StoreError> {
        let path = &self.files.pages;
        let mut state = self.state.lock().unwrap();
        if let Some(opened) = state.file.clone().zip(state.extents.clone()) {
            return Ok(opened);
        }
        let (extents, expected) = match state.extents.clone() {
            Some(extents) => (extents, None),
            None => {
                let path = self.files.index();
                let index: Index = postcard::from_bytes(&INDEX.read(&path, state.index_checksum)?)
                    .map_err(|error| StoreError::damaged(&path, error))?;
                (index.extents, Some(index.pages_checksum))
            }
        };
        let file = File::open(path).map_err(StoreError::io("open", path))?;
        let len = file.metadata().map_err(StoreError::io("read", path))?.len();
        if Extent::check(&extents, len / PAGE).is_none_or(|end| end > pages) {
            return Err(StoreError::damaged(path, "it does not hold the pages that it should"));
        }
        if expected.is_some() && expected != Some(self.checksum(&file, &extents)?) {
            return Err(StoreError::damaged(path, "its checksum does not match"));
        }
        Ok((state.file.insert(Arc::new(file)).clone(), state.extents.insert(extents).clone()))
    }

    /// Makes the layer durable, but for its folder. Gives the checksum of its index.
    pub(crate) fn persist(&self, pages: u64) -> Result<u64, StoreError> {
        // This lock is not the state's, so children can start from the layer meanwhile.
        let _alone = self.syncing.lock().unwrap();
        let ((file, extents), path) = (self.open(pages)?, &self.files.pages);
        if let Some(checksum) = self.state.lock().unwrap().index_checksum {
            return Ok(checksum);
        }
        if !self.is_sound() {
            return Err(StoreError::damaged(path, "the disk failed to take some of its pages"));
        }
        let synced = file.sync_all().inspect_err(|_| self.unsound.store(true, Ordering::SeqCst));
        synced.map_err(StoreError::io("sync", path))?;

        let index = Index { pages_checksum: self.checksum(&file, &extents)?, extents };
        let body = postcard::to_stdvec(&index).expect("an index has only numbers");
        let checksum = INDEX.write(&self.files.index(), &body)?;
        Ok(*self.state.lock().unwrap().index_checksum.insert(checksum))
    }

    fn checksum(&self, file: &File, extents: &[Extent]) -> Result<u64, StoreError> {
        let mut hasher = Xxh64::new(0);
        let mut buffer = vec![0; (CHUNK_PAGES * PAGE) as usize];
        for (start, end) in extents.iter().filter_map(|e| Some((e.at?, e.at? + e.count))) {
            for at in (start..end).step_by(CHUNK_PAGES as usize) {
                let chunk = &mut buffer[..(CHUNK_PAGES.min(end - at) * PAGE) as usize];
                file.read_exact_at(chunk, at * PAGE)
                    .map_err(StoreError::io("read", &self.files.pages))?;
                hasher.update(chunk);
            }
        }
        Ok(hasher.digest())
    }
}
