//! Downloads and built roots. Any of it may be deleted while nothing uses it.

mod claim;
mod entry;
mod prune;

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use claim::Claim;
pub(crate) use entry::Entry;
pub use prune::{CacheItem, Pruned};
use xxhash_rust::xxh64::xxh64;

use crate::ImageError;
use crate::jail::Jail;

/// The variable that is set inside the emulated host. Nothing can be fetched there.
pub const EMULATED: &str = "OFFSHOOT_EMULATED";
const SCRATCH: &str = "scratch";

/// A folder of entries that are each made once, and appear whole or not at all.
#[derive(Debug, Clone)]
pub struct Cache {
    dir: PathBuf,
    online: bool,
    /// Is part of the key of all that a build makes. It is empty unless the build is a tenant's.
    pub(crate) scope: String,
}

impl Cache {
    pub fn new(dir: PathBuf) -> Self {
        Self { dir, online: std::env::var_os(EMULATED).is_none(), scope: String::new() }
    }

    /// The same folder, in which builds find only the downloads and the work of those with this scope.
    pub fn with_scope(self, scope: String) -> Self {
        Self { scope, ..self }
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Where the CLI leaves a user's kernel and root for the daemon, which may read them there.
    pub fn inbox(&self) -> PathBuf {
        self.dir.join("inbox")
    }

    /// The entry that is made from `inputs`. If it is missing, `make` fills the first folder that it
    /// is given, and may use the second for files that are not kept.
    pub(crate) fn entry(
        &self,
        kind: &str,
        inputs: impl std::fmt::Debug,
        make: impl FnOnce(&Path, &Path) -> Result<(), ImageError>,
    ) -> Result<Entry, ImageError> {
        self.named(kind, &Self::key(inputs), make)
    }

    pub(crate) fn key(inputs: impl std::fmt::Debug) -> String {
        format!("{:016x}", xxh64(format!("{inputs:?}").as_bytes(), 0))
    }

    /// The same cache, which makes nothing.
    pub(crate) fn offline(&self) -> Self {
        Self { online: false, ..self.clone() }
    }

    pub(crate) fn is_online(&self) -> bool {
        self.online
    }

    /// Where an entry is, if it has been made.
    pub(crate) fn path(&self, kind: &str, key: &str) -> PathBuf {
        self.dir.join(format!("{kind}-{key}"))
    }

    /// The entry, if it has been made.
    pub(crate) fn find(&self, kind: &str, key: &str) -> Result<Option<Entry>, ImageError> {
        let path = self.path(kind, key);
        Entry::open(path.clone()).map_err(ImageError::io("open", &path))
    }

    /// As [`Self::entry`], for a key that is a digest already.
    pub(crate) fn named(
        &self,
        kind: &str,
        key: &str,
        make: impl FnOnce(&Path, &Path) -> Result<(), ImageError>,
    ) -> Result<Entry, ImageError> {
        if let Some(found) = self.find(kind, key)? {
            return Ok(found);
        }
        let entry = self.path(kind, key);
        if !self.online {
            return Err(ImageError::Offline(entry));
        }
        let name = format!("{kind}-{key}");
        let _claim = self.claim(&name)?;
        if let Some(found) = self.find(kind, key)? {
            return Ok(found);
        }

        // Under the lock, whatever is here was left by a run that was killed.
        self.clear_partial(&name);
        let partial = self.partial(&name);
        let (made, scratch) = (partial.join("entry"), partial.join(SCRATCH));
        let result = [&made, &scratch]
            .into_iter()
            .try_for_each(|dir| fs::create_dir_all(dir).map_err(ImageError::io("create", dir)))
            .and_then(|()| make(&made, &scratch))
            .and_then(|()| {
                let _ = fs::remove_dir_all(&scratch);
                sync(&made).map_err(ImageError::io("sync", &made))?;
                Entry::publish(&made, entry.clone()).map_err(ImageError::io("create", &entry))
            });
        self.clear_partial(&name);
        result
    }

    /// Where the entry of this name is made.
    fn partial(&self, name: &str) -> PathBuf {
        self.dir.join(format!("{name}.partial"))
    }

    /// The caller holds the claim of that name.
    fn clear_partial(&self, name: &str) {
        let partial = self.partial(name);
        let _ = Jail::clear(&partial.join(SCRATCH));
        let _ = fs::remove_dir_all(partial);
    }

    fn lock_file(&self, name: &str) -> PathBuf {
        self.dir.join(format!("{name}.lock"))
    }

    /// Waits until no other thread or process has the claim of this name.
    fn claim(&self, name: &str) -> Result<Claim, ImageError> {
        fs::create_dir_all(&self.dir).map_err(ImageError::io("create", &self.dir))?;
        let lock = self.lock_file(name);
        Claim::wait(&lock).map_err(ImageError::io("lock", &lock))
    }
}

/// A few files are synced one by one, so as not to wait for all else that the host is writing.
fn sync(dir: &Path) -> io::Result<()> {
    for child in fs::read_dir(dir)? {
        let child = child?;
        if !child.file_type()?.is_file() {
            return Ok(rustix::fs::syncfs(File::open(dir)?)?);
        }
        File::open(child.path())?.sync_all()?;
    }
    File::open(dir)?.sync_all()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_is_made_once_and_a_failure_leaves_none() {
        let dir = tempfile::tempdir().unwrap();
        let cache = Cache::new(dir.path().into());
        let fail = |made: &Path, _: &Path| {
            fs::write(made.join("half"), "").unwrap();
            Err(ImageError::Kernel("broken".into()))
        };

        assert!(cache.entry("root", 1, fail).is_err());
        assert!(matches!(
            Cache { online: false, ..cache.clone() }.entry("root", 1, fail),
            Err(ImageError::Offline(_))
        ));
        let entry = cache.entry("root", 1, |_, _| Ok(())).unwrap();

        assert_eq!(fs::read_dir(&*entry).unwrap().count(), 0);
        assert_eq!(*cache.entry("root", 1, fail).unwrap(), *entry);
    }
}
