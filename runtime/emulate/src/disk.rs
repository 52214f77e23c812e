//! The emulated host's disks: sparse files that take only the space in use.

use std::fs::{self, File};
use std::path::Path;

use offshoot_image::{Cache, Progress, make_ext4};

use crate::error::{Context, EmulateError};

const SCRATCH_MIB: u64 = 64 << 10;
const KEPT_MIB: u64 = 256 << 10;

pub struct Disk {
    pub file: File,
    /// Whether a flush inside has to reach this machine's disk.
    pub durable: bool,
}

/// The root. It has no name, so it goes with the emulated host however that ends.
pub fn scratch(cache: &Cache, progress: Progress) -> Result<Disk, EmulateError> {
    let file = tempfile::NamedTempFile::new_in(cache.dir()).doing("create a scratch disk")?;
    make_ext4(cache, file.path(), SCRATCH_MIB, None, progress)?;
    Ok(Disk { file: file.into_file(), durable: false })
}

/// The daemon's home inside. The caller holds the lock on the home outside.
pub fn kept(home: &Path, cache: &Cache, progress: Progress) -> Result<Disk, EmulateError> {
    let path = home.join("emulated.ext4");
    if !path.exists() {
        let partial = path.with_extension("partial");
        make_ext4(cache, &partial, KEPT_MIB, None, progress)?;
        fs::rename(partial, &path)
            .and_then(|()| File::open(home)?.sync_all())
            .doing("create the emulated host's disk")?;
    }
    let file =
        File::options().read(true).write(true).open(path).doing("open the emulated host's disk")?;
    // QEMU shares this lock, so one that is still dying keeps the next away from the disk.
    file.lock().doing("lock the emulated host's disk")?;
    Ok(Disk { file, durable: true })
}
