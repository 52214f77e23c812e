//! Finding out whether anyone can still write to a layer.
//!
//! A VMM gets a writable descriptor for each layer that it writes, and one that has been taken over
//! could keep it. It cannot open a file, so a layer that has no writer now will never have one.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::writer::zero_runs;
use crate::{Extent, PAGE, View};

const F_SETSIG: libc::c_int = 10;

/// Linux grants a read lease only on a file that is not open or mapped for writing anywhere.
/// The error is that of a file system that has no leases.
pub(crate) fn has_writer(path: &Path) -> io::Result<bool> {
    let file = File::open(path)?;
    // SAFETY: the calls take only numbers.
    let set =
        |command, value: libc::c_int| unsafe { libc::fcntl(file.as_raw_fd(), command, value) };
    // If the file were opened just then, the usual signal would end this process.
    if set(F_SETSIG, libc::SIGURG) == 0 && set(libc::F_SETLEASE, libc::F_RDLCK) == 0 {
        set(libc::F_SETLEASE, libc::F_UNLCK);
        return Ok(false);
    }
    let error = io::Error::last_os_error();
    if error.kind() == io::ErrorKind::WouldBlock { Ok(true) } else { Err(error) }
}

/// Whether a store in this folder, or in the nearest one above it that exists, can find writers.
pub fn finds_writers(dir: &Path) -> bool {
    let dir = dir.ancestors().find(|dir| dir.exists()).unwrap_or(dir);
    let path = dir.join(format!(".offshoot-lease-{}", std::process::id()));
    let found = File::create(&path).map(drop).and_then(|()| has_writer(&path));
    let _ = fs::remove_file(path);
    found.is_ok()
}

/// Copies a layer's pages to the same places of an empty file.
pub(crate) fn copy(from: &File, extents: &[Extent], to: &File) -> io::Result<()> {
    let stored = extents.iter().filter_map(|extent| Some(extent.at?..extent.at? + extent.count));
    let end = stored.clone().map(|pages| pages.end).max().unwrap_or(0);
    let mut whole = View::zeros(end);
    let all = (end > 0).then_some(Extent { first: 0, count: end, at: Some(0) });
    whole.push(from.try_clone()?.into(), all.as_slice());
    to.set_len(end * PAGE)?;
    whole.for_each_chunk(stored, |first, bytes| {
        let mut data = zero_runs(first, bytes).filter(|(is_zero, ..)| !is_zero);
        data.try_for_each(|(_, pages, bytes)| to.write_all_at(bytes, pages.start * PAGE))
    })
}
