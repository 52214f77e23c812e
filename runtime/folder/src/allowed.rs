//! Which paths of the host a request may name.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};

use crate::beneath::reopen_file;

/// Why a path of the host cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("the host path {} {reason}", path.display())]
pub struct PathError {
    path: PathBuf,
    reason: String,
}

#[derive(Debug, Clone)]
pub struct Allowed {
    dirs: Vec<PathBuf>,
    /// Offshoot's own folders. Whoever can write there has every snapshot, and the token.
    own: Vec<PathBuf>,
    /// What is said of a path outside.
    outside: &'static str,
}

impl Allowed {
    pub fn new(dirs: &[PathBuf], own: &[&Path]) -> Result<Self, PathError> {
        let real = |dir: &PathBuf| dir.canonicalize().map_err(unusable(dir));
        let own = own.iter().map(|dir| dir.canonicalize().unwrap_or_else(|_| dir.into())).collect();
        let outside = "is not under a folder that the daemon was given with --allow-path";
        Ok(Self { dirs: dirs.iter().map(real).collect::<Result<_, _>>()?, own, outside })
    }

    /// Allows only those of these [real folders](Self::real_folder) that this allows.
    pub fn narrowed_to(&self, dirs: &[PathBuf]) -> Self {
        let dirs = dirs.iter().filter(|dir| self.contains(dir)).cloned().collect();
        let outside = "is not under a folder that the administrator has given this tenant";
        Self { dirs, own: self.own.clone(), outside }
    }

    fn contains(&self, real: &Path) -> bool {
        self.dirs.iter().any(|dir| real.starts_with(dir))
    }

    /// The path of an allowed folder, with no link in it.
    pub fn real_folder(&self, path: &Path) -> Result<PathBuf, PathError> {
        self.folder(path).and_then(|_| path.canonicalize().map_err(unusable(path)))
    }

    pub fn folder(&self, path: &Path) -> Result<OwnedFd, PathError> {
        self.open(path, OFlags::DIRECTORY)
    }

    /// A regular file, for reading.
    pub fn file(&self, path: &Path) -> Result<File, PathError> {
        reopen_file(&self.open(path, OFlags::empty())?, OFlags::RDONLY).map_err(unusable(path))
    }

    fn open(&self, path: &Path, flags: OFlags) -> Result<OwnedFd, PathError> {
        let refuse = |reason: &str| Err(PathError { path: path.into(), reason: reason.into() });
        if !path.is_absolute() {
            return refuse("is not absolute");
        }
        // What lies outside gets one answer, whether it exists or not.
        let existing = path.ancestors().find_map(|part| part.canonicalize().ok());
        if !existing.is_some_and(|real| self.contains(&real)) {
            return refuse(self.outside);
        }
        let real = path.canonicalize().map_err(unusable(path))?;
        if !self.contains(&real) {
            return refuse(self.outside);
        }
        if let Some(own) =
            self.own.iter().find(|own| own.starts_with(&real) || real.starts_with(own))
        {
            return refuse(&format!("overlaps Offshoot's own folder {}", own.display()));
        }
        // A guest may have swapped a part of it for a link since it was checked.
        let flags = flags | OFlags::PATH | OFlags::CLOEXEC;
        openat2(CWD, &real, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS).map_err(unusable(path))
    }
}

fn unusable<E: Into<io::Error>>(path: &Path) -> impl Fn(E) -> PathError {
    move |error| PathError {
        path: path.into(),
        reason: format!("cannot be opened: {}", error.into()),
    }
}
