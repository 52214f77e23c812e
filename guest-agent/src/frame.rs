//! Framing: a version (`u16`), a length (`u32`), both little-endian, then a postcard body.
//!
//! The header never changes. Snapshots hold the agent that they were built with, so each side must
//! be able to name a version that it does not speak.

use std::io::{self, IoSlice, Read, Write};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

/// The newest version of [`crate::protocol`]. This build's agent stamps it on all that it sends.
pub const VERSION: u16 = 4;
/// The oldest version, which every agent reads.
pub const FIRST_VERSION: u16 = 1;
/// The size of a frame's header.
pub const HEADER_LEN: usize = 6;
/// The largest body that either side accepts.
pub const MAX_BODY_LEN: usize = 40 << 20;

/// Why a frame could not be written or read.
#[derive(Debug, thiserror::Error)]
pub enum FrameError {
    #[error(
        "the frame has protocol version {0}, and this side speaks {FIRST_VERSION} to {VERSION}"
    )]
    Version(u16),
    #[error("the frame has {0} bytes, and the limit is {MAX_BODY_LEN}")]
    TooLong(usize),
    #[error("the frame is malformed: {0}")]
    Malformed(#[from] postcard::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Returns a message with its header, stamped with [`VERSION`].
pub fn encode(message: &impl Serialize) -> Result<Vec<u8>, FrameError> {
    encode_as(VERSION, message)
}

/// Returns a message with its header, for a reader that speaks no more than `version`.
pub fn encode_as(version: u16, message: &impl Serialize) -> Result<Vec<u8>, FrameError> {
    finish(version, postcard::to_extend(message, vec![0; HEADER_LEN])?, 0)
}

/// Returns the start of a frame that ends in `len` bytes of data, which can then be sent without a
/// copy. `empty` is its message without any data.
pub fn encode_head(
    version: u16,
    empty: &impl Serialize,
    len: usize,
) -> Result<Vec<u8>, FrameError> {
    let mut head = postcard::to_extend(empty, vec![0; HEADER_LEN])?;
    head.pop();
    finish(version, postcard::to_extend(&len, head)?, len)
}

/// Fills in the header of a frame of which `more` bytes are still to come.
fn finish(version: u16, mut frame: Vec<u8>, more: usize) -> Result<Vec<u8>, FrameError> {
    let len = frame.len() - HEADER_LEN + more;
    if len > MAX_BODY_LEN {
        return Err(FrameError::TooLong(len));
    }
    frame[..2].copy_from_slice(&version.to_le_bytes());
    frame[2..HEADER_LEN].copy_from_slice(&(len as u32).to_le_bytes());
    Ok(frame)
}

/// Checks a header, and returns the sender's version and the length of the body that follows.
pub fn parse_header(header: [u8; HEADER_LEN]) -> Result<(u16, usize), FrameError> {
    let [v0, v1, len @ ..] = header;
    match (u16::from_le_bytes([v0, v1]), u32::from_le_bytes(len) as usize) {
        (version @ FIRST_VERSION..=VERSION, len @ ..=MAX_BODY_LEN) => Ok((version, len)),
        (FIRST_VERSION..=VERSION, len) => Err(FrameError::TooLong(len)),
        (version, _) => Err(FrameError::Version(version)),
    }
}

/// Checks a header, and returns the length of the body that follows.
pub fn body_len(header: [u8; HEADER_LEN]) -> Result<usize, FrameError> {
    parse_header(header).map(|(_, len)| len)
}

/// The message in a body.
pub fn decode<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T, FrameError> {
    Ok(postcard::from_bytes(body)?)
}

/// Writes one frame to a blocking stream.
pub fn write(mut stream: impl Write, message: &impl Serialize) -> Result<(), FrameError> {
    Ok(stream.write_all(&encode(message)?)?)
}

/// Writes one frame that ends in `data`. `empty` is its message without any.
pub fn write_data(
    mut stream: impl Write,
    empty: &impl Serialize,
    data: &[u8],
) -> Result<(), FrameError> {
    let head = encode_head(VERSION, empty, data.len())?;
    let sent = stream.write_vectored(&[IoSlice::new(&head), IoSlice::new(data)]);
    let sent =
        sent.or_else(
            |error| if error.kind() == io::ErrorKind::Interrupted { Ok(0) } else { Err(error) },
        )?;
    stream.write_all(&head[sent.min(head.len())..])?;
    Ok(stream.write_all(&data[sent.saturating_sub(head.len())..])?)
}

/// Reads one frame from a blocking stream.
pub fn read<T: DeserializeOwned>(stream: impl Read) -> Result<T, FrameError> {
    decode(read_body(stream, &mut Vec::new())?)
}

/// Reads one frame, and returns its body. That is the start of `buffer`, which only grows.
pub fn read_body(mut stream: impl Read, buffer: &mut Vec<u8>) -> Result<&[u8], FrameError> {
    let mut header = [0; HEADER_LEN];
    stream.read_exact(&mut header)?;
    let len = body_len(header)?;
    if buffer.len() < len {
        *buffer = vec![0; len];
    }
    stream.read_exact(&mut buffer[..len])?;
    Ok(&buffer[..len])
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::protocol::{BorrowedInput, Eval, Exit, Input, Reply, Request, compare, files, jobs};

    #[test]
    fn data_that_is_sent_and_read_without_a_copy_has_the_same_frame() {
        for len in [0, 1, 127, 128, 70_000] {
            let (data, mut sent) = (vec![7; len], Vec::new());

            write_data(&mut sent, &Input::Data(Vec::new()), &data).unwrap();

            assert!(sent == encode(&Input::Data(data.clone())).unwrap());
            assert!(
                matches!(decode(&sent[HEADER_LEN..]), Ok(BorrowedInput::Data(read)) if read == data)
            );
        }
        assert!(matches!(
            decode(&encode(&Input::End).unwrap()[HEADER_LEN..]),
            Ok(BorrowedInput::End)
        ));
    }

    #[test]
    fn version_1_frames_keep_their_bytes() {
        let eval = Eval { code: "1".into(), timeout: Duration::from_secs(2), output_limit: 3 };
        let exited = Reply::Exited(Exit { code: -9, timed_out: true, truncated: false });

        assert_eq!(encode_as(1, &Request::Ping).unwrap(), [1, 0, 1, 0, 0, 0, 0]);
        assert_eq!(
            encode_as(1, &Request::Eval(eval)).unwrap(),
            [1, 0, 6, 0, 0, 0, 4, 1, b'1', 2, 0, 3]
        );
        assert_eq!(encode_as(1, &exited).unwrap(), [1, 0, 4, 0, 0, 0, 5, 17, 1, 0]);
        // The last variant of each enum moves if anything is put before it.
        let interrupt = Request::Interrupt { force: true };
        assert_eq!(encode_as(1, &interrupt).unwrap(), [1, 0, 2, 0, 0, 0, 12, 1]);
        assert_eq!(encode_as(1, &Reply::Changes(Vec::new())).unwrap(), [1, 0, 2, 0, 0, 0, 11, 0]);
        assert_eq!(interrupt.needs(), None);
    }

    #[test]
    fn version_2_frames_keep_their_bytes() {
        let stat = files::Request { path: "/".into(), user: None, action: files::Action::Stat };
        let request = Request::FilesAs("u".into(), stat);
        let denied = Reply::Denied("x".into());

        assert_eq!(encode_as(2, &request).unwrap(), [2, 0, 7, 0, 0, 0, 13, 1, b'u', 1, b'/', 0, 0]);
        assert_eq!(encode_as(2, &denied).unwrap(), [2, 0, 3, 0, 0, 0, 12, 1, b'x']);
        assert_eq!(request.needs().unwrap().since, 2);
    }

    #[test]
    fn version_3_frames_for_commands_keep_their_bytes() {
        let read = jobs::Read { id: 1, offset: 2, most: 3, wait: Duration::from_secs(4) };
        let read = Request::Jobs(jobs::Request::Read(read));
        let status = jobs::Status {
            id: 1,
            pid: 2,
            title: "t".into(),
            started: Duration::from_secs(3),
            kept: 4..5,
            exit: None,
        };

        assert_eq!(encode_as(3, &Request::Cancel).unwrap(), [3, 0, 1, 0, 0, 0, 14]);
        assert_eq!(encode_as(3, &read).unwrap(), [3, 0, 7, 0, 0, 0, 10, 8, 1, 2, 3, 4, 0]);
        assert_eq!(
            encode_as(3, &Reply::Job(status)).unwrap(),
            [3, 0, 10, 0, 0, 0, 13, 1, 2, 1, b't', 3, 0, 4, 5, 0]
        );
        assert_eq!(read.needs().unwrap().since, 3);
        assert_eq!(Request::Jobs(jobs::Request::List).needs(), None);
    }

    #[test]
    fn version_4_frames_keep_their_bytes() {
        let facts = compare::Facts {
            mode: 1,
            owner: (2, 3),
            size: 4,
            digest: Some(5),
            ..Default::default()
        };
        let edits = vec![compare::Edit { path: b"/".to_vec().into(), old: None, new: Some(facts) }];
        let apply = Request::Compare(compare::Request::Apply { edits, contents: vec![(6, 7)] });
        let stale = Reply::Compared(compare::Reply::Stale(Vec::new()));

        let body = [16, 6, 1, 1, b'/', 0, 1, 1, 2, 3, 4, 0, 1, 5, 1, 6, 7];
        assert_eq!(encode_as(4, &apply).unwrap()[HEADER_LEN..], body);
        assert_eq!(encode_as(4, &stale).unwrap()[HEADER_LEN..], [15, 5, 0]);
        assert_eq!(apply.needs().unwrap().since, 4);
    }

    #[test]
    fn every_version_so_far_is_read_and_its_number_is_reported() {
        for version in FIRST_VERSION..=VERSION {
            let frame = encode_as(version, &Request::Ping).unwrap();

            assert_eq!(parse_header(*frame.first_chunk().unwrap()).unwrap(), (version, 1));
            assert!(matches!(read(&frame[..]), Ok(Request::Ping)));
        }
        assert_eq!(encode(&Reply::Done).unwrap()[..2], VERSION.to_le_bytes());
    }

    #[test]
    fn another_version_is_named() {
        for version in [FIRST_VERSION - 1, VERSION + 1] {
            let read = read::<Request>(&encode_as(version, &Request::Ping).unwrap()[..]);
            assert!(matches!(read, Err(FrameError::Version(named)) if named == version));
        }
    }

    #[test]
    fn a_huge_length_is_refused_before_it_is_allocated() {
        let read = read::<Reply>(&[1, 0, 255, 255, 255, 255][..]);
        assert!(matches!(read, Err(FrameError::TooLong(_))));
    }
}
