//! The last of what a guest wrote to its serial port.
//!
//! It is a ring in a file that the VMM's owner holds too, so it can be read after a crash. The file
//! starts with the count of all bytes ever written.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

const RING_AT: u64 = 8;
pub const CAPACITY: u64 = 256 << 10;

pub struct ConsoleWriter {
    file: File,
    written: u64,
}

impl ConsoleWriter {
    pub fn new(file: File) -> Self {
        Self { file, written: 0 }
    }

    pub fn file(&self) -> &File {
        &self.file
    }
}

impl io::Write for ConsoleWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let at = self.written % CAPACITY;
        let len = self
            .file
            .write_at(&bytes[..bytes.len().min((CAPACITY - at) as usize)], RING_AT + at)?;
        self.written += len as u64;
        self.file.write_all_at(&self.written.to_le_bytes(), 0)?;
        Ok(len)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Up to `limit` of the newest bytes.
pub fn tail(file: &File, limit: u64) -> io::Result<Vec<u8>> {
    let mut count = [0; 8];
    file.read_at(&mut count, 0)?;
    let written = u64::from_le_bytes(count);
    let len = written.min(limit).min(CAPACITY);
    let start = (written - len) % CAPACITY;
    let mut bytes = vec![0; len as usize];
    let (older, newer) = bytes.split_at_mut(len.min(CAPACITY - start) as usize);
    file.read_exact_at(older, RING_AT + start)?;
    file.read_exact_at(newer, RING_AT)?;
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_flood_keeps_only_the_newest_bytes() {
        let mut console = ConsoleWriter::new(tempfile::tempfile().unwrap());
        assert_eq!(tail(console.file(), 10).unwrap(), b"");
        let flood: Vec<u8> = (0..3 * CAPACITY + 77).map(|n| (n % 251) as u8).collect();

        console.write_all(&flood).unwrap();

        assert_eq!(console.file().metadata().unwrap().len(), RING_AT + CAPACITY);
        assert!(
            tail(console.file(), u64::MAX).unwrap() == flood[flood.len() - CAPACITY as usize..]
        );
    }
}
