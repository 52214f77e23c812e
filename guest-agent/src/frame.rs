//! Framing: a version (`u16`), a length (`u32`), both little-endian, then a postcard body.
//!
//! The header never changes. Snapshots hold the agent that they were built with, so each side must
//! be able to name a version that it does not speak.

use std::io::{self, Read, Write};

use serde::{Serialize, de::DeserializeOwned};

/// The version of [`crate::protocol`] that this build writes.
pub const VERSION: u16 = 1;
/// The size of a frame's header.
pub const HEADER_LEN: usize = 6;
/// The largest body that either side accepts.
pub const MAX_BODY_LEN: usize = 40 << 20;

/// Why a frame could not be written or read.
#[derive(Debug, thiserror::Error)]
pub enum FrameError {
    #[error("the frame has protocol version {0}, and this side speaks version {VERSION}")]
    Version(u16),
    #[error("the frame has {0} bytes, and the limit is {MAX_BODY_LEN}")]
    TooLong(usize),
    #[error("the frame is malformed: {0}")]
    Malformed(#[from] postcard::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// A message with its header.
pub fn encode(message: &impl Serialize) -> Result<Vec<u8>, FrameError> {
    let mut frame = postcard::to_extend(message, vec![0; HEADER_LEN])?;
    let len = frame.len() - HEADER_LEN;
    if len > MAX_BODY_LEN {
        return Err(FrameError::TooLong(len));
    }
    frame[..2].copy_from_slice(&VERSION.to_le_bytes());
    frame[2..HEADER_LEN].copy_from_slice(&(len as u32).to_le_bytes());
    Ok(frame)
}

/// Checks a header, and gives the length of the body that follows it.
pub fn body_len(header: [u8; HEADER_LEN]) -> Result<usize, FrameError> {
    let [v0, v1, len @ ..] = header;
    match (u16::from_le_bytes([v0, v1]), u32::from_le_bytes(len) as usize) {
        (VERSION, len) if len <= MAX_BODY_LEN => Ok(len),
        (VERSION, len) => Err(FrameError::TooLong(len)),
        (version, _) => Err(FrameError::Version(version)),
    }
}

/// The message in a body.
pub fn decode<T: DeserializeOwned>(body: &[u8]) -> Result<T, FrameError> {
    Ok(postcard::from_bytes(body)?)
}

/// Writes one frame to a blocking stream.
pub fn write(mut stream: impl Write, message: &impl Serialize) -> Result<(), FrameError> {
    Ok(stream.write_all(&encode(message)?)?)
}

/// Reads one frame from a blocking stream.
pub fn read<T: DeserializeOwned>(mut stream: impl Read) -> Result<T, FrameError> {
    let mut header = [0; HEADER_LEN];
    stream.read_exact(&mut header)?;
    let mut body = vec![0; body_len(header)?];
    stream.read_exact(&mut body)?;
    decode(&body)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::protocol::{Eval, Exit, Reply, Request};

    #[test]
    fn version_1_frames_keep_their_bytes() {
        let eval = Eval { code: "1".into(), timeout: Duration::from_secs(2), output_limit: 3 };
        let exited = Reply::Exited(Exit { code: -9, timed_out: true, truncated: false });

        assert_eq!(encode(&Request::Ping).unwrap(), [1, 0, 1, 0, 0, 0, 0]);
        assert_eq!(encode(&Request::Eval(eval)).unwrap(), [1, 0, 6, 0, 0, 0, 4, 1, b'1', 2, 0, 3]);
        assert_eq!(encode(&exited).unwrap(), [1, 0, 4, 0, 0, 0, 5, 17, 1, 0]);
    }

    #[test]
    fn another_version_is_named() {
        let read = read::<Request>(&[7, 0, 1, 0, 0, 0, 0][..]);
        assert!(matches!(read, Err(FrameError::Version(7))));
    }

    #[test]
    fn a_huge_length_is_refused_before_it_is_allocated() {
        let read = read::<Reply>(&[1, 0, 255, 255, 255, 255][..]);
        assert!(matches!(read, Err(FrameError::TooLong(_))));
    }
}
