//! A layer's name and files, and how long they live.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::{fmt, fs, io};

use rustix::rand::{GetRandomFlags, getrandom};
use serde::{Deserialize, Serialize};

/// The name of a layer or a draft. It is random, so that those of different stores never clash.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct LayerId(String);

impl LayerId {
    pub(crate) fn random() -> io::Result<Self> {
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

impl fmt::Display for LayerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// The folder of a store's layers.
#[derive(Debug)]
pub(crate) struct Folder {
    pub path: PathBuf,
    /// Set when the next process is to decide what stays.
    pub keep_all: AtomicBool,
}

/// A layer's paths. The files go when this is dropped, unless a tag or a saved state pins them.
#[derive(Debug)]
pub(crate) struct Files {
    pub id: LayerId,
    pub pages: PathBuf,
    /// How many tags need the layer.
    pub pins: AtomicUsize,
    /// How many saved states do.
    pub saves: AtomicUsize,
    pub folder: Arc<Folder>,
}

impl Files {
    pub fn new(folder: &Arc<Folder>, id: LayerId) -> Self {
        let pages = folder.path.join(format!("{id}.pages"));
        Self { id, pages, pins: 0.into(), saves: 0.into(), folder: Arc::clone(folder) }
    }

    pub fn index(&self) -> PathBuf {
        self.pages.with_extension("index")
    }

    pub fn label(&self) -> PathBuf {
        self.pages.with_extension("label")
    }

    /// The machine of the saved state whose top layer of RAM this is, if there is one.
    pub fn machine(&self) -> PathBuf {
        self.pages.with_extension("machine")
    }

    pub fn all(&self) -> [PathBuf; 4] {
        [self.machine(), self.label(), self.index(), self.pages.clone()]
    }
}

impl Drop for Files {
    fn drop(&mut self) {
        let is_pinned = *self.pins.get_mut() > 0 || *self.saves.get_mut() > 0;
        if !is_pinned && !self.folder.keep_all.load(Ordering::SeqCst) {
            // What cannot be removed now is swept when the store is next opened.
            self.all().iter().for_each(|path| drop(fs::remove_file(path)));
        }
    }
}

/// The names in a folder.
pub(crate) fn names(dir: &Path) -> Result<Vec<String>, crate::StoreError> {
    fs::read_dir(dir)
        .and_then(|entries| {
            entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
        })
        .map_err(crate::StoreError::io("list", dir))
}
