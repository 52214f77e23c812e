//! A pack in a file.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::fd::AsRawFd;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, Mode, OFlags, linkat};

use crate::PackError;
use crate::stream::BUFFER;

pub fn open(path: &Path) -> Result<File, PackError> {
    let not_folder = |file: File| match file.metadata()?.is_dir() {
        true => Err(io::ErrorKind::IsADirectory.into()),
        false => Ok(file),
    };
    File::open(path).and_then(not_folder).map_err(PackError::io(format!("open {}", path.display())))
}

/// The file appears whole or not at all. Only its owner may read it, since RAM holds secrets.
pub fn write(path: &Path, pack: impl Read) -> Result<(), PackError> {
    let mut pack = BufReader::with_capacity(BUFFER, pack);
    let mut write = || -> io::Result<()> {
        // A pipe or a device is written to, and a link is followed. None of them is replaced.
        if path.metadata().is_ok_and(|file| !file.is_file()) {
            return io::copy(&mut pack, &mut File::options().write(true).open(path)?).map(drop);
        }
        let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let dir = path.parent().ok_or(io::ErrorKind::IsADirectory)?;
        let mut partial = tempfile::Builder::new();
        partial.prefix(".offshoot-pack-");
        // Without a name until it is whole, it leaves nothing if this process is killed.
        let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        let mut fill = |file: &mut File| io::copy(&mut pack, file).and_then(|_| file.sync_all());
        if let Ok(mut file) = rustix::fs::open(dir, flags, Mode::RUSR | Mode::WUSR).map(File::from)
        {
            fill(&mut file)?;
            let own = format!("/proc/self/fd/{}", file.as_raw_fd());
            let link = |name: &Path| Ok(linkat(CWD, &own, CWD, name, AtFlags::SYMLINK_FOLLOW)?);
            partial.make_in(dir, link)?.persist(&path)?;
        } else {
            let mut named = partial.tempfile_in(dir)?;
            fill(named.as_file_mut())?;
            named.persist(&path)?;
        }
        File::open(dir)?.sync_all()
    };
    write().map_err(PackError::io(format!("write {}", path.display())))
}
