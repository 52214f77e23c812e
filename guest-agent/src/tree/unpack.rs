//! From a tar to files, all of them under one folder.

use std::cell::Cell;
use std::ffi::{OsStr, OsString};
use std::fs::{File, Permissions};
use std::io::{self, BufWriter, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{PermissionsExt, fchown};
use std::path::{Component, Path};
use std::time::{Duration, SystemTime};

use rustix::fs::{
    AtFlags, Gid, Mode, OFlags, Uid, chownat, fchmod, linkat, mkdirat, openat, symlinkat,
};
use rustix::io::Errno;
use tar::{Archive, Entry, EntryType};

use super::Replacement;
use crate::early::doing;
use crate::protocol::CHUNK;

/// The most that an entry's headers may take. They are held in memory.
const MAX_HEADERS: u64 = 1 << 20;
/// Setuid, setgid and sticky bits are not copied.
const PERMISSIONS: u32 = 0o777;
const OWNER_ALL: u32 = 0o700;

pub struct Destination<'a> {
    /// A folder that exists.
    pub dir: &'a Path,
    /// The one name that the archive may have at its top, and the name that it gets here.
    pub only: Option<(&'a OsStr, &'a OsStr)>,
    /// The user and the group of what is made.
    pub owner: Option<(u32, u32)>,
    /// A sparse entry is written with zeros for its holes, so a few bytes of it can fill a disk.
    pub takes_sparse_files: bool,
}

impl Destination<'_> {
    pub fn unpack(&self, input: impl Read) -> io::Result<()> {
        let top =
            File::open(self.dir).map_err(doing(format_args!("open {}", self.dir.display())))?;
        let budget = Cell::new(MAX_HEADERS);
        let mut archive = Archive::new(Budgeted { input, budget: &budget });
        // Their modes would keep their own entries out, so they are set last.
        let mut closed_folders = Vec::new();
        for entry in archive.entries()? {
            let mut entry = entry.map_err(doing("read the archive"))?;
            budget.set(u64::MAX);
            let path = entry.path()?.into_owned();
            let placed = self.names(&path).and_then(|names| {
                let mode = entry.header().mode()? & PERMISSIONS;
                self.place(&top, &names, mode, &mut entry)?;
                if entry.header().entry_type().is_dir() && mode & OWNER_ALL != OWNER_ALL {
                    closed_folders.push((names, mode));
                }
                Ok(())
            });
            placed.map_err(doing(format_args!("unpack {path:?}")))?;
            budget.set(MAX_HEADERS);
        }
        for (names, mode) in closed_folders.iter().rev().filter(|(names, _)| !names.is_empty()) {
            fchmod(self.enter(&top, names)?, Mode::from_raw_mode(*mode))?;
        }
        // A stream that is cut between two entries looks like a whole archive, but for this.
        io::copy(&mut archive.into_inner().input, &mut io::sink()).map(drop)
    }

    fn names(&self, path: &Path) -> io::Result<Vec<OsString>> {
        let outside = || io::Error::other("it leads out of the destination");
        let name = |part: Component<'_>| match part {
            Component::Normal(name) => Some(Ok(name.to_owned())),
            Component::CurDir => None,
            _ => Some(Err(outside())),
        };
        let mut names: Vec<_> = path.components().filter_map(name).collect::<io::Result<_>>()?;
        if let Some((expected, renamed)) = self.only {
            *names.first_mut().filter(|first| *first == expected).ok_or_else(outside)? =
                renamed.into();
        }
        Ok(names)
    }

    /// Opens a folder, and makes it and its parents if they are missing.
    fn enter(&self, top: &File, names: &[OsString]) -> io::Result<OwnedFd> {
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        names.iter().try_fold(top.try_clone()?.into(), |dir: OwnedFd, name| {
            let made = mkdirat(&dir, name, Mode::from_raw_mode(0o755));
            let inner = openat(&dir, name, flags, Mode::empty()).map_err(|error| match error {
                Errno::LOOP | Errno::NOTDIR => {
                    io::Error::other(format!("{name:?} is not a folder"))
                }
                Errno::NOENT => made.err().unwrap_or(error).into(),
                _ => error.into(),
            })?;
            self.owner
                .filter(|_| made.is_ok())
                .map_or(Ok(()), |(uid, gid)| fchown(&inner, Some(uid), Some(gid)))?;
            Ok(inner)
        })
    }

    fn place(
        &self,
        top: &File,
        names: &[OsString],
        mode: u32,
        entry: &mut Entry<'_, impl Read>,
    ) -> io::Result<()> {
        let Some((name, parents)) = names.split_last() else { return Ok(()) };
        let dir = self.enter(top, parents)?;
        let target = entry.link_name()?.unwrap_or_default().into_owned();
        let replacement = match entry.header().entry_type() {
            EntryType::Directory => {
                return Ok(fchmod(self.enter(top, names)?, Mode::from_raw_mode(mode | OWNER_ALL))?);
            }
            EntryType::GNUSparse if !self.takes_sparse_files => {
                return Err(io::Error::other("it is a sparse entry, which no agent sends"));
            }
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                let (replacement, file) = Replacement::file(&dir)?;
                self.fill(&file, mode, entry)?;
                replacement
            }
            EntryType::Symlink => {
                let (replacement, ()) = Replacement::of(&dir, |new| {
                    symlinkat(&target, &dir, new)?;
                    let ids = self.owner.map(|(uid, gid)| (Uid::from_raw(uid), Gid::from_raw(gid)));
                    ids.map_or(Ok(()), |(uid, gid)| {
                        chownat(&dir, new, Some(uid), Some(gid), AtFlags::SYMLINK_NOFOLLOW)
                    })
                })?;
                replacement
            }
            EntryType::Link => {
                let names = self.names(&target)?;
                let (existing, parents) = names.split_last().ok_or(Errno::ISDIR)?;
                let from = self.enter(top, parents)?;
                Replacement::of(&dir, |new| linkat(from, existing, &dir, new, AtFlags::empty()))?.0
            }
            _ => return io::copy(entry, &mut io::sink()).map(drop),
        };
        replacement.put_at(name)
    }

    fn fill(&self, file: &File, mode: u32, entry: &mut Entry<'_, impl Read>) -> io::Result<()> {
        let mut output = BufWriter::with_capacity(CHUNK, file);
        if io::copy(entry, &mut output)? != entry.size() {
            return Err(io::Error::other("the archive ends in the middle of it"));
        }
        output.flush()?;
        self.owner.map_or(Ok(()), |(uid, gid)| fchown(file, Some(uid), Some(gid)))?;
        file.set_permissions(Permissions::from_mode(mode))?;
        let modified = entry.header().mtime().ok().map(Duration::from_secs);
        modified
            .and_then(|time| SystemTime::UNIX_EPOCH.checked_add(time))
            .map_or(Ok(()), |time| file.set_modified(time))
    }
}

struct Budgeted<'a, R> {
    input: R,
    budget: &'a Cell<u64>,
}

impl<R: Read> Read for Budgeted<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.input.read(buffer)?;
        let left = self.budget.get().checked_sub(len as u64);
        self.budget.set(left.ok_or_else(|| io::Error::other("an entry's headers are too long"))?);
        Ok(len)
    }
}
