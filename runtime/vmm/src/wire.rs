//! Messages with descriptors, over a Unix stream: a `u32` length, then a postcard body.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use offshoot_store::{PageMap, View};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use rustix::process::Pid;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

/// The kernel's `SCM_MAX_FD`.
const MAX_FDS: usize = 253;
const MAX_BODY_LEN: usize = 1 << 30;
pub(crate) const HEADER_LEN: usize = 4;

/// The position of a descriptor among those that come with a message.
#[derive(Serialize, Deserialize)]
pub(crate) struct Slot(usize);

#[derive(Serialize, Deserialize)]
pub(crate) struct SentView {
    map: PageMap,
    files: Vec<Slot>,
}

/// The descriptors to send with a message.
#[derive(Default)]
pub(crate) struct Attached(Vec<Arc<File>>);

impl Attached {
    pub fn add(&mut self, fd: impl Into<OwnedFd>) -> Slot {
        self.share(Arc::new(fd.into().into()))
    }

    pub fn share(&mut self, file: Arc<File>) -> Slot {
        self.0.push(file);
        Slot(self.0.len() - 1)
    }

    #[cfg(feature = "client")]
    pub fn view(&mut self, view: &View) -> SentView {
        let files = view.files.iter().map(|file| self.share(Arc::clone(file))).collect();
        SentView { map: view.map.clone(), files }
    }

    /// Sends the descriptors with the start of `frame`. Gives how many bytes went.
    pub fn send_head(&self, socket: BorrowedFd<'_>, frame: &[u8]) -> io::Result<usize> {
        let fds: Vec<_> = self.0.iter().map(|file| file.as_fd()).collect();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FDS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !fds.is_empty() && !control.push(SendAncillaryMessage::ScmRights(&fds)) {
            return Err(io::Error::other("a message has too many descriptors"));
        }
        let send = || sendmsg(socket, &[IoSlice::new(frame)], &mut control, SendFlags::NOSIGNAL);
        Ok(rustix::io::retry_on_intr(send)?)
    }
}

/// The descriptors that came with a message.
#[derive(Default)]
pub(crate) struct Received {
    fds: Vec<Option<OwnedFd>>,
    /// By the kernel's word, if the socket has `SO_PASSCRED`.
    pub sender: Option<Pid>,
}

impl Received {
    /// Reads the start of a header, and the descriptors. Gives how many bytes came.
    pub fn receive_head(&mut self, socket: BorrowedFd<'_>, header: &mut [u8]) -> io::Result<usize> {
        let mut space =
            [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FDS), ScmCredentials(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let flags = RecvFlags::CMSG_CLOEXEC;
        let receive = || recvmsg(socket, &mut [IoSliceMut::new(header)], &mut control, flags);
        let len = rustix::io::retry_on_intr(receive)?.bytes;
        for message in control.drain() {
            match message {
                RecvAncillaryMessage::ScmRights(fds) => self.fds.extend(fds.map(Some)),
                RecvAncillaryMessage::ScmCredentials(sender) => self.sender = Some(sender.pid),
                _ => {}
            }
        }
        Ok(len)
    }

    pub fn take<T: From<OwnedFd>>(&mut self, slot: Slot) -> io::Result<T> {
        let fd = self.fds.get_mut(slot.0).and_then(Option::take);
        // The kernel drops the descriptors for which the receiver has no room.
        fd.map(T::from).ok_or_else(|| rustix::io::Errno::MFILE.into())
    }

    pub fn view(&mut self, sent: SentView) -> io::Result<View> {
        let files = sent.files.into_iter().map(|slot| self.take::<File>(slot).map(Arc::new));
        Ok(View { files: files.collect::<io::Result<_>>()?, map: sent.map })
    }
}

pub(crate) fn encode(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut frame = postcard::to_extend(message, vec![0; HEADER_LEN]).map_err(io::Error::other)?;
    let len = (frame.len() - HEADER_LEN) as u32;
    frame[..HEADER_LEN].copy_from_slice(&len.to_le_bytes());
    Ok(frame)
}

/// A buffer for the body that follows `header`.
pub(crate) fn body_for(header: [u8; HEADER_LEN]) -> io::Result<Vec<u8>> {
    match u32::from_le_bytes(header) as usize {
        len @ ..=MAX_BODY_LEN => Ok(vec![0; len]),
        _ => Err(io::Error::other("a message is too long")),
    }
}

pub(crate) fn decode<T: DeserializeOwned>(body: &[u8]) -> io::Result<T> {
    postcard::from_bytes(body).map_err(io::Error::other)
}

pub(crate) fn send(
    mut socket: &UnixStream,
    message: &impl Serialize,
    fds: &Attached,
) -> io::Result<()> {
    let frame = encode(message)?;
    let sent = fds.send_head(socket.as_fd(), &frame)?;
    socket.write_all(&frame[sent..])
}

pub(crate) fn receive<T: DeserializeOwned>(mut socket: &UnixStream) -> io::Result<(T, Received)> {
    let (mut header, mut fds) = ([0; HEADER_LEN], Received::default());
    let got = fds.receive_head(socket.as_fd(), &mut header)?;
    socket.read_exact(&mut header[got..])?;
    let mut body = body_for(header)?;
    socket.read_exact(&mut body)?;
    Ok((decode(&body)?, fds))
}
