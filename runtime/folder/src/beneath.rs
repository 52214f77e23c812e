//! Finding a guest's path inside a folder. Every lookup starts anew at the top, so a folder that is
//! renamed away is out of reach from then on.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::Arc;

use rustix::fs::{FileType, Mode, OFlags, ResolveFlags, fstat, open, openat2};
use rustix::io::{Errno, Result};

pub struct Top(pub Arc<OwnedFd>);

impl Top {
    /// A reference to whatever is at `path`, which may be a link. It cannot be read or written.
    pub fn find(&self, path: &[u8]) -> Result<OwnedFd> {
        let is_plain = |name: &[u8]| !matches!(name, b"" | b"." | b"..");
        if !path.is_empty() && !path.split(|&byte| byte == b'/').all(is_plain) {
            return Err(Errno::INVAL);
        }
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
        openat2(&self.0, if path.is_empty() { b"." } else { path }, flags, Mode::empty(), resolve)
    }

    /// The folder that holds `path`, and its name there. If that folder is a link, using it fails.
    pub fn parent_of<'a>(&self, path: &'a [u8]) -> Result<(OwnedFd, &'a [u8])> {
        let (parent, name) = match path.iter().rposition(|&byte| byte == b'/') {
            Some(0) => return Err(Errno::INVAL),
            Some(slash) => (&path[..slash], &path[slash + 1..]),
            None => (&path[..0], path),
        };
        if matches!(name, b"" | b"." | b"..") {
            return Err(Errno::INVAL);
        }
        Ok((self.find(parent)?, name))
    }
}

/// A name for the very file that `fd` refers to, for the calls that take no such reference.
pub fn own_name(fd: impl AsFd) -> String {
    format!("/proc/self/fd/{}", fd.as_fd().as_raw_fd())
}

pub fn kind_of(fd: impl AsFd) -> Result<FileType> {
    Ok(FileType::from_raw_mode(fstat(fd)?.st_mode))
}

/// Opens a regular file. A device would be the host's, and a pipe would block.
pub fn reopen_file(reference: &OwnedFd, flags: OFlags) -> Result<File> {
    match kind_of(reference)? {
        FileType::RegularFile => {
            Ok(open(own_name(reference), flags | OFlags::CLOEXEC, Mode::empty())?.into())
        }
        FileType::Directory => Err(Errno::ISDIR),
        FileType::Symlink => Err(Errno::LOOP),
        _ => Err(Errno::ACCESS),
    }
}
