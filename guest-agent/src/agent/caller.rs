//! The host's end of a request: replies to it, and streams to and from it.

use std::fs::File;
use std::io::{self, Read, Write};
use std::ops::Range;

use offshoot_agent::frame;
use offshoot_agent::protocol::{self, BorrowedInput, Reply};

/// The connection on which a request came.
pub struct Caller {
    connection: File,
    /// In a child, the calls of its source lose their connections. Their work goes on.
    gone: bool,
}

impl Caller {
    pub fn new(connection: File) -> Self {
        Self { connection, gone: false }
    }

    pub fn connection(&self) -> &File {
        &self.connection
    }

    pub fn into_connection(self) -> File {
        self.connection
    }

    /// Sends the last reply to a request, or why there is none.
    pub fn conclude(&mut self, reply: io::Result<Reply>) {
        self.send(&reply.unwrap_or_else(|error| Reply::Refused(error.to_string())));
    }

    pub fn send(&mut self, reply: &Reply) {
        self.gone = self.gone || frame::write(&self.connection, reply).is_err();
    }
}

/// Bytes for the caller, as its stdout.
impl Write for Caller {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let len = bytes.len().min(protocol::CHUNK);
        let empty = Reply::Stdout(Vec::new());
        self.gone =
            self.gone || frame::write_data(&self.connection, &empty, &bytes[..len]).is_err();
        if self.gone { Err(io::ErrorKind::BrokenPipe.into()) } else { Ok(len) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Bytes from the caller. If they stop before [`Input::End`], that is an error.
pub struct Inflow<'a> {
    /// `None` after the end.
    connection: Option<&'a File>,
    /// Starts with the last frame's body.
    buffer: Vec<u8>,
    unread: Range<usize>,
}

impl<'a> Inflow<'a> {
    pub fn new(connection: &'a File) -> Self {
        Self { connection: Some(connection), buffer: Vec::new(), unread: 0..0 }
    }
}

impl io::BufRead for Inflow<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.unread.is_empty()
            && let Some(connection) = self.connection
        {
            let cut_off = |_| io::Error::other("the transfer was cut off");
            let body = frame::read_body(connection, &mut self.buffer).map_err(cut_off)?;
            match frame::decode(body).map_err(cut_off)? {
                BorrowedInput::Data(bytes) => self.unread = body.len() - bytes.len()..body.len(),
                BorrowedInput::End => self.connection = None,
            }
        }
        Ok(&self.buffer[self.unread.clone()])
    }

    fn consume(&mut self, len: usize) {
        self.unread.start += len;
    }
}

impl Read for Inflow<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = io::BufRead::fill_buf(self)?.read(buffer)?;
        self.unread.start += len;
        Ok(len)
    }
}

impl Inflow<'_> {
    /// Gives `sink` each chunk as it came.
    pub fn pour(&mut self, mut sink: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
        while let chunk @ [_, ..] = io::BufRead::fill_buf(self)? {
            let (len, taken) = (chunk.len(), sink(chunk));
            io::BufRead::consume(self, len);
            taken?;
        }
        Ok(())
    }
}
