//! Putting a new file in the place of an old one, in one step.

use std::ffi::OsStr;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use rustix::fs::{AtFlags, Mode, OFlags, openat, renameat, unlinkat};

/// Something new under a temporary name. Dropping this removes it.
pub struct Replacement<'a> {
    dir: BorrowedFd<'a>,
    name: String,
}

impl<'a> Replacement<'a> {
    /// How every temporary name starts.
    pub const PREFIX: &'static str = ".offshoot-";

    /// `make` creates it under the name that it is given.
    pub fn of<T>(
        dir: &'a impl AsFd,
        make: impl FnOnce(&str) -> rustix::io::Result<T>,
    ) -> io::Result<(Self, T)> {
        // Forks that share a folder have the same hash keys, and different clocks.
        let random = RandomState::new().hash_one(std::time::SystemTime::now());
        let name = format!("{}{random:016x}", Self::PREFIX);
        let made = make(&name)?;
        Ok((Self { dir: dir.as_fd(), name }, made))
    }

    /// An empty file that only its owner can read.
    pub fn file(dir: &'a impl AsFd) -> io::Result<(Self, File)> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        Self::of(dir, |name| openat(dir, name, flags, Mode::RUSR | Mode::WUSR).map(File::from))
    }

    pub fn put_at(self, name: &OsStr) -> io::Result<()> {
        Ok(renameat(self.dir, &self.name, self.dir, name)?)
    }
}

impl Drop for Replacement<'_> {
    fn drop(&mut self) {
        let _ = unlinkat(self.dir, &self.name, AtFlags::empty());
    }
}
