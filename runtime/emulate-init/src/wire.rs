//! Many one-way streams over one channel. Each has its own window, so none can hold up another.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, mpsc};
use std::thread;

use offshoot_agent::frame::{self, FrameError};
use rustix::net::{Shutdown, shutdown, sockopt};
use serde::{Deserialize, Serialize};

use crate::Control;

const CHUNK: usize = 32 << 10;
/// How many chunks of a stream may be on their way. They are acknowledged half a window at a time.
const WINDOW: usize = 16;

#[derive(Serialize, Deserialize)]
enum Message {
    Control(Control),
    /// An empty chunk ends the stream.
    Chunk(u64, #[serde(with = "serde_bytes")] Vec<u8>),
    Taken(u64),
    /// The stream's reader has gone.
    Unwanted(u64),
}

pub struct Wire {
    channel: File,
    writing: Mutex<()>,
    inflows: Mutex<HashMap<u64, mpsc::Sender<Vec<u8>>>>,
    outflows: Mutex<HashMap<u64, mpsc::Sender<()>>>,
}

/// A stream from the other side.
pub struct Inflow {
    wire: Arc<Wire>,
    stream: u64,
    chunks: mpsc::Receiver<Vec<u8>>,
}

impl Wire {
    pub fn new(channel: File) -> Arc<Self> {
        let (writing, inflows, outflows) = Default::default();
        Arc::new(Self { channel, writing, inflows, outflows })
    }

    /// A channel that has broken shows in [`Self::next_control`], so sending reports nothing.
    fn post(&self, message: &Message) {
        let _whole = self.writing.lock().unwrap();
        let _ = frame::write(&self.channel, message);
    }

    pub fn send(&self, control: Control) {
        self.post(&Message::Control(control));
    }

    /// Moves the streams along until a control message comes. One thread must keep calling this.
    pub fn next_control(&self) -> Result<Control, FrameError> {
        loop {
            match frame::read(&self.channel)
                .inspect_err(|_| self.inflows.lock().unwrap().clear())?
            {
                Message::Control(control) => return Ok(control),
                Message::Chunk(stream, chunk) if chunk.is_empty() => {
                    self.inflows.lock().unwrap().remove(&stream);
                }
                Message::Chunk(stream, chunk) => {
                    self.inflows.lock().unwrap().get(&stream).map(|inflow| inflow.send(chunk));
                }
                Message::Taken(stream) => {
                    self.outflows.lock().unwrap().get(&stream).map(|outflow| outflow.send(()));
                }
                Message::Unwanted(stream) => drop(self.outflows.lock().unwrap().remove(&stream)),
            }
        }
    }

    /// Sends `source` to its end, or until the other side wants no more.
    pub fn pour(&self, stream: u64, mut source: impl Read) {
        let (taken, acknowledgements) = mpsc::channel();
        self.outflows.lock().unwrap().insert(stream, taken);
        let mut buffer = vec![0; CHUNK];
        for sent in 0.. {
            if sent >= WINDOW && sent % (WINDOW / 2) == 0 && acknowledgements.recv().is_err() {
                break;
            }
            let len = loop {
                match source.read(&mut buffer) {
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                    read => break read.unwrap_or(0),
                }
            };
            if len == 0 || !self.outflows.lock().unwrap().contains_key(&stream) {
                break;
            }
            self.post(&Message::Chunk(stream, buffer[..len].to_vec()));
        }
        self.outflows.lock().unwrap().remove(&stream);
        self.post(&Message::Chunk(stream, Vec::new()));
    }

    /// Carries each connection of `listener` to the other side, which `announce` tells of it.
    pub fn relay(
        self: &Arc<Self>,
        listener: &TcpListener,
        first: u64,
        announce: fn(u64) -> Control,
    ) {
        crate::raise_descriptor_limit();
        for (stream, connection) in (first..).zip(listener.incoming()) {
            if connection.is_err() {
                // Descriptors have run out. Spinning would not bring them back.
                thread::sleep(std::time::Duration::from_millis(50));
                continue;
            }
            let inflow = self.expect(stream);
            self.send(announce(stream));
            inflow.join(connection);
        }
    }

    /// Call this before the other side can start to pour.
    pub fn expect(self: &Arc<Self>, stream: u64) -> Inflow {
        let (sender, chunks) = mpsc::channel();
        self.inflows.lock().unwrap().insert(stream, sender);
        Inflow { wire: Arc::clone(self), stream, chunks }
    }
}

impl Inflow {
    /// Writes the stream to `sink`, to its end or until `sink` fails.
    pub fn drain_to(self, mut sink: impl Write) {
        for (count, chunk) in (1..).zip(&self.chunks) {
            if sink.write_all(&chunk).and_then(|()| sink.flush()).is_err() {
                return self.wire.post(&Message::Unwanted(self.stream));
            }
            if count % (WINDOW / 2) == 0 {
                self.wire.post(&Message::Taken(self.stream));
            }
        }
    }

    /// Joins this stream, and the one of the same number that goes the other way, to a connection.
    /// Without a connection, both end at once.
    pub fn join(self, connection: io::Result<impl Into<OwnedFd>>) {
        let (wire, stream) = (Arc::clone(&self.wire), self.stream);
        let Ok(connection) = connection.map(|socket| Arc::new(File::from(socket.into()))) else {
            wire.post(&Message::Unwanted(stream));
            return wire.pour(stream, io::empty());
        };
        let _ = sockopt::set_tcp_nodelay(&connection, true);
        let source = Arc::clone(&connection);
        thread::spawn(move || wire.pour(stream, &*source));
        thread::spawn(move || {
            self.drain_to(&*connection);
            let _ = shutdown(&connection, Shutdown::Write);
        });
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixStream;

    use super::*;

    #[test]
    fn a_stream_that_nobody_reads_holds_up_no_other() {
        let [near, far] = <[_; 2]>::from(UnixStream::pair().unwrap()).map(|end| {
            let wire = Wire::new(OwnedFd::from(end).into());
            let reader = Arc::clone(&wire);
            thread::spawn(move || reader.next_control());
            wire
        });
        let (stuck, moving) = (far.expect(1), far.expect(2));
        let bytes: Vec<u8> = (0..5_000_000u32).map(|n| (n % 253) as u8).collect();
        let (endless, sent) = (Arc::clone(&near), bytes.clone());
        thread::spawn(move || endless.pour(1, io::repeat(0)));
        thread::spawn(move || near.pour(2, &sent[..]));

        let mut received = Vec::new();
        moving.drain_to(&mut received);

        assert!(received == bytes);
        assert!(stuck.chunks.try_iter().count() <= WINDOW);
    }
}
