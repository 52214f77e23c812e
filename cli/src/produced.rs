//! A writer on a thread, as a reader.

use std::io::{self, Read};
use std::thread::JoinHandle;

/// What a thread writes. If that fails, so does the read at the end.
pub struct Produced {
    pipe: io::PipeReader,
    writer: Option<JoinHandle<io::Result<()>>>,
    failure: Option<io::Error>,
}

impl Produced {
    pub fn by(
        write: impl FnOnce(io::PipeWriter) -> io::Result<()> + Send + 'static,
    ) -> io::Result<Self> {
        let (pipe, input) = io::pipe()?;
        Ok(Self { pipe, writer: Some(std::thread::spawn(|| write(input))), failure: None })
    }

    /// The writer's own error, if a read has met it.
    pub fn check(self) -> io::Result<()> {
        self.failure.map_or(Ok(()), Err)
    }
}

impl Read for Produced {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.pipe.read(buffer)?;
        if let Some(writer) = self.writer.take_if(|_| len == 0) {
            self.failure =
                writer.join().unwrap_or_else(|_| Err(io::Error::other("its writer crashed"))).err();
        }
        self.failure.as_ref().map_or(Ok(len), |error| Err(io::Error::other(error.to_string())))
    }
}
