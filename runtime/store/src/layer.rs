//! A layer: writing it, verifying it, and making it durable.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};

use crate::envelope::Format;
use crate::files::{Files, Folder};
use crate::{Extent, LayerId, PAGE, PartialChecksum, StoreError, writers};

const INDEX: Format = Format { kind: "layer", version: 1 };
const LABEL: Format = Format { kind: "label", version: 1 };

/// A layer that is still being written, perhaps by another process.
#[derive(Debug)]
pub struct Draft(pub(crate) Files);

impl Draft {
    pub(crate) fn create(folder: &Arc<Folder>) -> Result<(Self, File), StoreError> {
        let id = LayerId::random().map_err(StoreError::io("name a layer in", &folder.path))?;
        let files = Files::new(folder, id);
        let file =
            File::create_new(&files.pages).map_err(StoreError::io("create", &files.pages))?;
        Ok((Self(files), file))
    }

    /// The name by which the next process can reclaim it. Its layer has the same one.
    pub fn id(&self) -> &LayerId {
        &self.0.id
    }

    pub fn path(&self) -> &Path {
        &self.0.pages
    }

    /// Ends the writing. The extents are checked when the layer is first read.
    pub fn finish(self, extents: Vec<Extent>) -> Arc<Layer> {
        Layer::new(self.0, Remembered::Unindexed { extents: extents.into(), sound: true })
    }
}

/// An immutable set of pages. It lives while a stack or a published snapshot refers to it.
#[derive(Debug)]
pub struct Layer {
    pub(crate) files: Files,
    state: Mutex<State>,
    /// Held during a sync. The kernel reports a failed write only once, and may forget the pages.
    syncing: Mutex<Option<Box<PartialChecksum>>>,
    /// Held while it is read against its checksum, which nothing but another reader should wait for.
    verifying: Mutex<()>,
    unsound: AtomicBool,
    /// `None` until it has been read.
    label: Mutex<Option<Vec<u8>>>,
}

/// What must be known of a layer, beside its name, to open it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Remembered {
    /// With the checksum of its index.
    Indexed(u64),
    Unindexed {
        extents: Arc<[Extent]>,
        sound: bool,
    },
}

#[derive(Debug, Clone)]
struct State {
    /// Known from the start for a layer that this process made, and else once it is verified.
    extents: Option<Arc<[Extent]>>,
    file: Option<Arc<File>>,
    /// Set once the layer is durable.
    index_checksum: Option<u64>,
    /// Set when it is closed, since its pages need not be read against their checksum again.
    was_verified: bool,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub(crate) struct Index {
    pub extents: Arc<[Extent]>,
    pages_checksum: u64,
}

impl Index {
    pub fn of(file: &File, extents: Arc<[Extent]>) -> io::Result<Self> {
        Self::continued(PartialChecksum::default(), file, extents)
    }

    fn continued(begun: PartialChecksum, file: &File, extents: Arc<[Extent]>) -> io::Result<Self> {
        Ok(Self { pages_checksum: begun.finish(file, &extents)?, extents })
    }

    pub fn read(path: &Path, expected: Option<u64>) -> Result<Self, StoreError> {
        postcard::from_bytes(&INDEX.read(path, expected)?)
            .map_err(|error| StoreError::damaged(path, error))
    }

    /// Gives the checksum of the index.
    pub fn write(&self, path: &Path) -> Result<u64, StoreError> {
        INDEX.write(path, &postcard::to_stdvec(self).expect("an index has only numbers"))
    }
}

impl Layer {
    pub(crate) fn new(files: Files, remembered: Remembered) -> Arc<Self> {
        let (extents, index_checksum, sound) = match remembered {
            Remembered::Indexed(checksum) => (None, Some(checksum), true),
            Remembered::Unindexed { extents, sound } => (Some(extents), None, sound),
        };
        let state = Mutex::new(State { extents, file: None, index_checksum, was_verified: false });
        let (syncing, verifying, label) = Default::default();
        Arc::new(Self { files, state, syncing, verifying, unsound: AtomicBool::new(!sound), label })
    }

    pub(crate) fn remember(&self) -> Remembered {
        let state = self.state.lock().unwrap();
        let extents = state.extents.clone().unwrap_or_default();
        let unindexed = Remembered::Unindexed { extents, sound: self.is_sound() };
        state.index_checksum.map_or(unindexed, Remembered::Indexed)
    }

    /// `None` until the layer is durable.
    pub(crate) fn index_checksum(&self) -> Option<u64> {
        self.state.lock().unwrap().index_checksum
    }

    /// Whether the disk has taken its pages. Until then, a failed write can lose them.
    pub fn is_synced(&self) -> bool {
        self.index_checksum().is_some()
    }

    /// False once a sync of it has failed.
    pub(crate) fn is_sound(&self) -> bool {
        !self.unsound.load(Ordering::SeqCst)
    }

    pub fn id(&self) -> &LayerId {
        &self.files.id
    }

    /// What [`Layer::set_label`] was last given. It is empty if that was lost.
    pub fn label(&self) -> Vec<u8> {
        let read = || {
            let body = LABEL.read(&self.files.label(), None).ok()?;
            Some(body.strip_prefix(format!("{}\n", self.id()).as_bytes())?.to_vec())
        };
        self.label.lock().unwrap().get_or_insert_with(|| read().unwrap_or_default()).clone()
    }

    /// Keeps a few bytes with the layer, such as a digest of its contents. They must be facts that
    /// can be found again, since a crash or a full disk may lose them.
    pub fn set_label(&self, label: Vec<u8>) {
        let mut known = self.label.lock().unwrap();
        let body = [format!("{}\n", self.id()).as_bytes(), &label].concat();
        let _ = LABEL.write(&self.files.label(), &body);
        *known = Some(label);
    }

    /// The file, read-only, and its extents, for a stack of `pages`. A layer that was found on disk
    /// is read in full against its checksum the first time.
    pub fn open(&self, pages: u64) -> Result<(Arc<File>, Arc<[Extent]>), StoreError> {
        let (file, extents) = self.verified()?;
        if extents.last().is_some_and(|last| last.pages().end > pages) {
            return Err(StoreError::damaged(&self.files.pages, "it is larger than its stack"));
        }
        Ok((file, extents))
    }

    /// Gives back the descriptor and the memory of a durable layer, until it is next opened.
    pub(crate) fn close(&self) {
        let mut state = self.state.lock().unwrap();
        if state.index_checksum.is_some() && state.file.take().is_some() {
            state.extents = None;
            state.was_verified = true;
        }
    }

    fn verified(&self) -> Result<(Arc<File>, Arc<[Extent]>), StoreError> {
        let path = &self.files.pages;
        let _alone = self.verifying.lock().unwrap();
        let state = self.state.lock().unwrap().clone();
        if let Some(opened) = state.file.clone().zip(state.extents.clone()) {
            return Ok(opened);
        }
        let (extents, expected) = match state.extents.clone() {
            Some(extents) => (extents, None),
            None => {
                let index = Index::read(&self.files.index(), state.index_checksum)?;
                (index.extents, Some(index.pages_checksum).filter(|_| !state.was_verified))
            }
        };
        let file = File::open(path).map_err(StoreError::io("open", path))?;
        let len = file.metadata().map_err(StoreError::io("read", path))?.len();
        if Extent::check(&extents, len / PAGE).is_none() {
            return Err(StoreError::damaged(path, "it does not hold the pages that it should"));
        }
        let checksum = || PartialChecksum::default().finish(&file, &extents);
        if let Some(expected) = expected
            && expected != checksum().map_err(StoreError::io("read", path))?
        {
            return Err(StoreError::damaged(path, "its checksum does not match"));
        }
        let mut state = self.state.lock().unwrap();
        Ok((state.file.insert(Arc::new(file)).clone(), state.extents.insert(extents).clone()))
    }

    /// Spares its sync from reading the pages that this sum has.
    pub fn set_partial_checksum(&self, begun: PartialChecksum) {
        *self.syncing.lock().unwrap() = Some(begun.into());
    }

    /// Makes the layer durable, but for its folder. Gives the checksum of its index.
    pub(crate) fn persist(&self, pages: u64) -> Result<u64, StoreError> {
        // This lock is not the state's, so children can start from the layer meanwhile.
        let mut alone = self.syncing.lock().unwrap();
        let ((file, extents), path) = (self.open(pages)?, &self.files.pages);
        if let Some(checksum) = self.state.lock().unwrap().index_checksum {
            return Ok(checksum);
        }
        if !self.is_sound() {
            return Err(StoreError::damaged(path, "the disk failed to take some of its pages"));
        }
        let begun = *alone.take().unwrap_or_default();
        let (synced, index) = std::thread::scope(|scope| {
            // The pages are read for their checksum while the disk takes them.
            let read = || Index::continued(begun.clone(), &file, Arc::clone(&extents));
            let reader = std::thread::Builder::new().spawn_scoped(scope, read);
            let synced = file.sync_all();
            (
                synced,
                reader.map_or_else(|_| read(), |reader| reader.join().expect("it does not panic")),
            )
        });
        let synced = synced.inspect_err(|_| self.unsound.store(true, Ordering::SeqCst));
        synced.map_err(StoreError::io("sync", path))?;

        // This comes last, by when a sound VMM has let go of the file.
        let index = match writers::has_writer(path) {
            Ok(true) => self.move_to_copy(&file, extents)?,
            _ => index.map_err(StoreError::io("read", path))?,
        };
        let checksum = index.write(&self.files.index())?;
        Ok(*self.state.lock().unwrap().index_checksum.insert(checksum))
    }

    /// Puts a synced copy in the place of a file that someone can still write to.
    fn move_to_copy(&self, file: &File, extents: Arc<[Extent]>) -> Result<Index, StoreError> {
        let (draft, copy) = Draft::create(&self.files.folder)?;
        let fill = || -> io::Result<Index> {
            writers::copy(file, &extents, &copy)?;
            copy.sync_all()?;
            let reopened = File::open(draft.path())?;
            let index = Index::of(&reopened, extents)?;
            fs::rename(draft.path(), &self.files.pages)?;
            self.state.lock().unwrap().file = Some(Arc::new(reopened));
            Ok(index)
        };
        fill().map_err(StoreError::io("copy a layer to", draft.path()))
    }

    pub(crate) fn is_verified(&self) -> bool {
        let state = self.state.lock().unwrap();
        state.was_verified || state.file.is_some()
    }

    /// Spares the next opening from reading pages that have just been checked.
    pub(crate) fn mark_verified(&self) {
        self.state.lock().unwrap().was_verified = true;
    }
}
