//! Reading a pack's blobs, each against its size and its digest.

use std::io::{self, BufReader, Read, Write};

use offshoot_registry::Hasher;

use crate::PackError;
use crate::head::{Entry, Head};

pub const BUFFER: usize = 128 << 10;

/// One blob. Its last bytes are given only if the whole was right, so whoever is sent a bad blob
/// never has all of it.
pub struct Blob<R> {
    input: R,
    entry: Entry,
    hasher: Hasher,
    left: u64,
}

impl<R: Read> Blob<R> {
    pub fn new(input: R, entry: &Entry) -> Self {
        Self { input, entry: entry.clone(), hasher: Hasher::default(), left: entry.size }
    }

    fn next(&mut self, buffer: &mut [u8]) -> Result<usize, PackError> {
        let most = self.left.min(buffer.len() as u64) as usize;
        if most == 0 {
            return Ok(0);
        }
        let len = loop {
            match self.input.read(&mut buffer[..most]) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Ok(0) => return Err(PackError::damaged("it ends too soon")),
                read => break read.map_err(PackError::reading)?,
            }
        };
        self.hasher.update(&buffer[..len]);
        if self.left == len as u64 && self.hasher.digest() != self.entry.digest {
            let digest = &self.entry.digest;
            return Err(PackError::damaged(format!("layer {digest} does not match its digest")));
        }
        self.left -= len as u64;
        Ok(len)
    }
}

impl<R: Read> Read for Blob<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        Ok(self.next(buffer)?)
    }
}

/// All that follows a head. Its last bytes too are given only if nothing comes after them.
pub struct Blobs<R> {
    current: Option<Blob<R>>,
    later: std::vec::IntoIter<Entry>,
}

impl<R: Read> Blobs<R> {
    pub fn new(mut input: R, head: &Head) -> Result<Self, PackError> {
        let mut later = head.table.included().cloned().collect::<Vec<_>>().into_iter();
        let Some(first) = later.next() else {
            return expect_end(&mut input).map(|()| Self { current: None, later });
        };
        Ok(Self { current: Some(Blob::new(input, &first)), later })
    }
}

impl<R: Read> Read for Blobs<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(blob) = &mut self.current else { return Ok(0) };
        let len = blob.read(buffer)?;
        if let Some(Blob { mut input, .. }) = self.current.take_if(|blob| blob.left == 0) {
            match self.later.next() {
                Some(entry) => self.current = Some(Blob::new(input, &entry)),
                None => expect_end(&mut input)?,
            }
        }
        Ok(len)
    }
}

pub fn expect_end(input: &mut impl Read) -> Result<(), PackError> {
    match input.take(1).read_to_end(&mut Vec::new()).map_err(PackError::reading)? {
        0 => Ok(()),
        _ => Err(PackError::damaged("there is more after its end")),
    }
}

/// Copies from a reader whose errors are ours already, so that any other is the writer's.
pub fn copy(from: impl Read, to: &mut (impl Write + ?Sized)) -> Result<(), PackError> {
    io::copy(&mut BufReader::with_capacity(BUFFER, from), to).map(drop).map_err(PackError::writing)
}
