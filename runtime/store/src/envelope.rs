//! The wrapping of every small file in the store: a line with its kind, version and checksum.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use xxhash_rust::xxh64::xxh64;

use crate::StoreError;

/// A kind of file, and the version of it that this release writes.
pub struct Format {
    pub kind: &'static str,
    pub version: u32,
}

impl Format {
    /// Writes and syncs a file. Gives the checksum of `body`.
    pub fn write(&self, path: &Path, body: &[u8]) -> Result<u64, StoreError> {
        let checksum = xxh64(body, 0);
        let header = format!("offshoot-{} {} {checksum:016x}\n", self.kind, self.version);
        File::create(path)
            .and_then(|mut file| {
                file.write_all(&[header.as_bytes(), body].concat())?;
                file.sync_all()
            })
            .map_err(StoreError::io("write", path))?;
        Ok(checksum)
    }

    /// Gives a file's body. `expected` is the checksum that the file which refers to it recorded.
    pub fn read(&self, path: &Path, expected: Option<u64>) -> Result<Vec<u8>, StoreError> {
        let mut bytes = fs::read(path).map_err(StoreError::io("read", path))?;
        let body_at = bytes.iter().position(|&byte| byte == b'\n').map_or(0, |end| end + 1);
        let body = bytes.split_off(body_at);
        let Some((found, recorded)) = self.parse_header(&bytes) else {
            return Err(StoreError::damaged(path, format!("it has no {} header", self.kind)));
        };
        if found > self.version {
            return Err(StoreError::TooNew { path: path.into(), found, known: self.version });
        }
        let checksum = xxh64(&body, 0);
        if recorded != format!("{checksum:016x}") || expected.is_some_and(|sum| sum != checksum) {
            return Err(StoreError::damaged(path, "its checksum does not match"));
        }
        Ok(body)
    }

    fn parse_header<'a>(&self, line: &'a [u8]) -> Option<(u32, &'a str)> {
        let line = str::from_utf8(line).ok()?.strip_suffix('\n')?;
        let fields = line.strip_prefix("offshoot-")?.strip_prefix(self.kind)?.strip_prefix(' ')?;
        let (version, checksum) = fields.split_once(' ')?;
        Some((version.parse().ok().filter(|&version| version > 0)?, checksum))
    }
}

/// Makes the names in a folder durable.
pub fn sync_dir(dir: &Path) -> Result<(), StoreError> {
    File::open(dir).and_then(|dir| dir.sync_all()).map_err(StoreError::io("sync", dir))
}
