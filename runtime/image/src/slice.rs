//! A part of a file, as a reader with a position of its own.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

pub struct Slice<'a> {
    pub file: &'a File,
    pub offset: u64,
    pub len: u64,
}

impl Read for Slice<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = self.len.min(buffer.len() as u64) as usize;
        if wanted == 0 {
            return Ok(0);
        }
        let len = self.file.read_at(&mut buffer[..wanted], self.offset)?;
        self.offset += len as u64;
        self.len -= len as u64;
        Ok(len)
    }
}
