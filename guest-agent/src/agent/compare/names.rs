//! From inodes to their paths.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::PathBuf;

use offshoot_agent::protocol::compare::Bytes;

use super::{to_bytes, to_path};

/// `descriptors` is `/proc/self/fd`.
pub fn find(inodes: &[u32], searches: bool, descriptors: &File) -> io::Result<Vec<(u32, Bytes)>> {
    if searches {
        return search(&inodes.iter().copied().collect());
    }
    let root = File::open("/")?;
    let named = |inode: &u32| Some((*inode, only_path(*inode, &root, descriptors)?));
    Ok(inodes.iter().filter_map(named).collect())
}

/// The kernel can always tell where a folder is. It remembers where a file is that was used lately.
fn only_path(inode: u32, root: &File, descriptors: &File) -> Option<Bytes> {
    const FILEID_INO32_GEN: u32 = 1;
    // A `struct file_handle`, in which the generation 0 stands for any.
    let handle = [8, FILEID_INO32_GEN, inode, 0];
    let flags = libc::O_PATH | libc::O_CLOEXEC;
    // SAFETY: the call reads the handle, which outlives it, and the new descriptor has no other owner.
    let file = unsafe {
        let fd = libc::syscall(libc::SYS_open_by_handle_at, root.as_raw_fd(), &handle, flags);
        (fd >= 0).then(|| File::from_raw_fd(fd as _))?
    };
    let path = rustix::fs::readlinkat(descriptors, file.as_raw_fd().to_string(), []).ok()?;
    let found = fs::symlink_metadata(to_path(path.as_bytes())).ok()?;
    let is_its_only = found.ino() == u64::from(inode) && (found.is_dir() || found.nlink() == 1);
    is_its_only.then(|| path.into_bytes().into())
}

/// Reads every folder, and no file's inode.
fn search(inodes: &HashSet<u32>) -> io::Result<Vec<(u32, Bytes)>> {
    let (mut found, mut folders) = (Vec::new(), vec![PathBuf::from("/")]);
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            if inodes.contains(&(entry.ino() as u32)) {
                found.push((entry.ino() as u32, to_bytes(entry.path())));
            }
            if entry.file_type()?.is_dir() {
                folders.push(entry.path());
            }
        }
    }
    Ok(found)
}
