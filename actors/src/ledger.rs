//! The folder by which the next runtime finds the sandboxes that outlast this one.
//!
//! It has an entry for each sandbox, and a socket for each VMM. Nothing here is synced, since no VMM
//! outlasts the host.

use std::fs::{self, DirBuilder, File};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::net::UnixStream;

use crate::Error;
use crate::error::Result;

pub const ENTRY: &str = ".json";
pub const SOCKET: &str = ".sock";

pub struct Ledger {
    dir: PathBuf,
    /// A socket's path must be short, and the home's may not be.
    folder: File,
    keep_all: AtomicBool,
    /// Tells this boot of the host from others.
    pub boot_id: String,
}

/// A file of the ledger, which is deleted when this is dropped.
pub struct Filed {
    ledger: Arc<Ledger>,
    pub name: String,
}

impl Ledger {
    /// Until [`Self::keep_all`] says otherwise, nothing is deleted.
    pub fn open(dir: PathBuf) -> Result<Arc<Self>> {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&dir);
        let folder = made.and_then(|()| File::open(&dir)).map_err(failed("create", &dir))?;
        let boot_id = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        Ok(Arc::new(Self { dir, folder, keep_all: true.into(), boot_id }))
    }

    pub fn keep_all(&self, keep: bool) {
        self.keep_all.store(keep, Ordering::SeqCst);
    }

    pub fn file(self: &Arc<Self>, name: String) -> Filed {
        Filed { ledger: Arc::clone(self), name }
    }

    pub fn files(self: &Arc<Self>) -> Result<Vec<Filed>> {
        let file = |entry: io::Result<fs::DirEntry>| {
            Ok(self.file(entry?.file_name().to_string_lossy().into()))
        };
        fs::read_dir(&self.dir)
            .and_then(|entries| entries.map(file).collect())
            .map_err(failed("list", &self.dir))
    }

    /// A new socket for a VMM.
    pub fn listen(self: &Arc<Self>) -> Result<(Filed, OwnedFd)> {
        let socket = self.file(format!("{:016x}{SOCKET}", RandomState::new().hash_one(())));
        let listener =
            UnixListener::bind(socket.short_path()).map_err(failed("create", &socket.path()))?;
        Ok((socket, listener.into()))
    }
}

impl Filed {
    fn path(&self) -> PathBuf {
        self.ledger.dir.join(&self.name)
    }

    fn short_path(&self) -> String {
        format!("/proc/self/fd/{}/{}", self.ledger.folder.as_raw_fd(), self.name)
    }

    pub async fn connect(&self) -> io::Result<UnixStream> {
        UnixStream::connect(self.short_path()).await
    }

    pub fn read(&self) -> Result<Vec<u8>> {
        fs::read(self.path()).map_err(failed("read", &self.path()))
    }

    /// Even while the ledger keeps all.
    pub fn delete(&self) {
        let _ = fs::remove_file(self.path());
    }

    /// A kill leaves the old bytes or the new.
    pub fn write(&self, bytes: &[u8]) -> Result<()> {
        let partial = self.path().with_added_extension("partial");
        fs::write(&partial, bytes)
            .and_then(|()| fs::rename(&partial, self.path()))
            .inspect_err(|_| drop(fs::remove_file(&partial)))
            .map_err(failed("write", &self.path()))
    }
}

impl Drop for Filed {
    fn drop(&mut self) {
        if !self.ledger.keep_all.load(Ordering::SeqCst) {
            self.delete();
        }
    }
}

fn failed(action: &str, path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| Error::Storage(format!("cannot {action} {}: {error}", path.display()))
}
