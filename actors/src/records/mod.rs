//! The one record of each sandbox, and the files by which a later runtime finds it.
//!
//! A record has one format and two places. What must outlast the host, such as a suspend, is synced
//! into `sandboxes/`. Every other write goes unsynced into `running/`, so that a spawn or a wake never
//! waits for the disk, and so that a crash can tear only a file that no saved state depends on. Of a
//! sandbox's two files, the one with the higher revision counts.

mod ancestors;
mod import;
mod record;
mod sockets;
mod tenant;

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use self::ancestors::AncestorRecord;
pub use self::import::import;
pub use self::record::{
    GuestRecord, Profile, RecordedState, RestartPointRecord, SandboxRecord, VERSION,
};
pub use self::sockets::{SocketFile, Sockets};
pub use self::tenant::{KeyRecord, TenantFolder, TenantRecord};
use crate::model::{Error, Result, SandboxId};

const EXTENSION: &str = "json";
const PARTIAL: &str = "partial";
const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

pub struct Records {
    synced: PathBuf,
    unsynced: PathBuf,
    ancestors: PathBuf,
    /// Tells this boot of the host from others.
    pub boot_id: String,
    pub sockets: Arc<Sockets>,
}

/// How well a record that has been written will last.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Durability {
    /// It outlasts the process, and perhaps not the host.
    Unsynced,
    Synced,
}

/// What the records of a home say.
#[derive(Default)]
pub struct Found {
    pub records: BTreeMap<SandboxId, SandboxRecord>,
    /// Whether a synced record is damaged. It may name any layer.
    pub has_damage: bool,
}

impl Records {
    pub fn open(home: &Path) -> Result<Self> {
        let (synced, unsynced) = (home.join("sandboxes"), home.join("running"));
        let ancestors = home.join("ancestors");
        for dir in [&synced, &unsynced, &ancestors] {
            let made = DirBuilder::new().recursive(true).mode(0o700).create(dir);
            made.map_err(failed("create", dir))?;
        }
        let boot_id = fs::read_to_string(BOOT_ID).map_err(failed("read", BOOT_ID.as_ref()))?;
        Ok(Self { sockets: Sockets::open(unsynced.clone())?, synced, unsynced, ancestors, boot_id })
    }

    /// A file that cannot be read is an error, since its sandbox may be alive.
    pub fn load(&self) -> Result<Found> {
        let mut found = Found::default();
        for (id, path) in list(&self.synced)? {
            let record = SandboxRecord::parse(&read(&path)?)?.unwrap_or_else(|why| {
                found.has_damage = true;
                SandboxRecord::damaged(id.clone(), format!("{} is damaged: {why}", path.display()))
            });
            found.records.insert(id, record);
        }
        for (id, path) in list(&self.unsynced)? {
            match (SandboxRecord::parse(&read(&path)?)?, found.records.get_mut(&id)) {
                (Ok(record), Some(synced)) if synced.revision > record.revision => {
                    remove(&path)?;
                }
                (Ok(record), _) => drop(found.records.insert(id, record)),
                // The host went down before the file was whole, or `note_stopped` has emptied it.
                // Either way a guest has run since the synced record, and has gone.
                (Err(_), Some(synced)) => {
                    synced.state = RecordedState::Running;
                    if synced.profile.workspace.is_some() {
                        synced.guest = None;
                        synced.error = None;
                    }
                }
                (Err(why), None) => {
                    tracing::warn!("cannot adopt {}: {why}", path.display());
                    remove(&path)?;
                }
            }
        }
        Ok(found)
    }

    /// After an error, the old record stands. The result says how well the new one will last, which
    /// is less than was asked for if the disk fails at the very end.
    pub fn write(&self, record: &SandboxRecord, wanted: Durability) -> Result<Durability> {
        let bytes =
            serde_json::to_vec(record).map_err(|error| Error::Storage(error.to_string()))?;
        let unsynced = path_of(&self.unsynced, &record.profile.id);
        if wanted == Durability::Unsynced {
            return replace(&unsynced, &bytes, wanted).map(|()| wanted);
        }
        replace(&path_of(&self.synced, &record.profile.id), &bytes, wanted)?;
        if let Err(error) = sync_dir(&self.synced).and_then(|()| remove_for_good(&unsynced)) {
            tracing::warn!("{error}");
            return Ok(Durability::Unsynced);
        }
        Ok(wanted)
    }

    /// Records that a workspace's guest has been killed, in a way that needs no room on the disk.
    pub fn note_stopped(&self, id: &SandboxId) -> Result<()> {
        let path = path_of(&self.unsynced, id);
        File::create(&path).map(drop).map_err(failed("empty", &path))
    }

    /// The synced file goes first. Alone, it would bring an older state back after a crash.
    pub fn remove(&self, id: &SandboxId, durability: Durability) -> Result<()> {
        if durability == Durability::Unsynced {
            return remove(&path_of(&self.unsynced, id)).map(drop);
        }
        remove_for_good(&path_of(&self.synced, id))?;
        remove_for_good(&path_of(&self.unsynced, id))
    }
}

fn path_of(dir: &Path, id: &SandboxId) -> PathBuf {
    dir.join(format!("{id}.{EXTENSION}"))
}

/// Lists the records in a folder, and deletes the files of writes that were cut off.
fn list(dir: &Path) -> Result<Vec<(SandboxId, PathBuf)>> {
    let mut records = Vec::new();
    for entry in fs::read_dir(dir).map_err(failed("list", dir))? {
        let path = entry.map_err(failed("list", dir))?.path();
        match path.file_name().and_then(|name| name.to_str()?.rsplit_once('.')) {
            Some((id, EXTENSION)) => records.push((id.into(), path)),
            Some((_, PARTIAL)) => drop(remove(&path)?),
            _ => {}
        }
    }
    Ok(records)
}

fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).map_err(failed("read", path))
}

fn replace(path: &Path, bytes: &[u8], durability: Durability) -> Result<()> {
    let partial = path.with_added_extension(PARTIAL);
    let write = || {
        let mut file = File::create(&partial)?;
        file.write_all(bytes)?;
        if durability == Durability::Synced {
            file.sync_all()?;
        }
        fs::rename(&partial, path)
    };
    write().inspect_err(|_| drop(fs::remove_file(&partial))).map_err(failed("write", path))
}

/// Returns whether there was such a file.
fn remove(path: &Path) -> Result<bool> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        removed => removed.map(|()| true).map_err(failed("remove", path)),
    }
}

fn remove_for_good(path: &Path) -> Result<()> {
    match (remove(path)?, path.parent()) {
        (true, Some(dir)) => sync_dir(dir),
        _ => Ok(()),
    }
}

fn sync_dir(dir: &Path) -> Result<()> {
    File::open(dir).and_then(|dir| dir.sync_all()).map_err(failed("sync", dir))
}

fn failed(action: &str, path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| Error::Storage(format!("cannot {action} {}: {error}", path.display()))
}

#[cfg(test)]
mod tests;
