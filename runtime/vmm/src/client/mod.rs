//! The owner's end: starting VMM processes, and talking to them from tokio.

mod executable;
mod launch;
mod pagemap;
mod process;
mod spawner;
mod twin;

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use offshoot_store::View;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use serde::{Serialize, de::DeserializeOwned};
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::mpsc;

pub use self::launch::{Built, Forked, Launch, Loaded, Origin};
use self::process::Process;
pub use self::spawner::{Spawner, SpawnerOptions};
pub use self::twin::Twin;
use crate::console;
use crate::error::{Context, Result, VmmError};
use crate::protocol::{
    Capture, Event, Freeze, Greeting, HOLDS_SINCE, LOGS_SINCE, Request, Started, TRIMS_SINCE,
    VERSION,
};
use crate::wire::{self, Attached, HEADER_LEN, Received};
use crate::working_set::WorkingSet;

const GREETING_LIMIT: Duration = Duration::from_secs(30);
const ENDED: &str = "the VMM process ended unexpectedly";

/// A VMM process. Dropping this kills it, unless [`Vmm::set_kill_on_drop`] says otherwise.
pub struct Vmm {
    process: Process,
    requests: mpsc::UnboundedSender<(Request, Attached)>,
    console: Console,
    /// One that was adopted may be older, and would take a newer request for its owner's end.
    version: u32,
}

impl Vmm {
    fn new(process: Process, control: OwnedWriteHalf, console: Arc<File>, version: u32) -> Self {
        let (requests, queued) = mpsc::unbounded_channel();
        tokio::spawn(forward(queued, control));
        Self { process, requests, console: Console(console), version }
    }

    /// Takes over an earlier owner's VMM, which for now is not killed on drop. After [`VmmError::Stopped`] it is
    /// gone, and after any other error it runs on.
    pub async fn adopt(
        pid: u32,
        connect: impl Future<Output = io::Result<UnixStream>>,
    ) -> Result<(Self, Events, Option<Freeze>)> {
        let ended = || VmmError::Stopped("the VMM process ended while no daemon ran".into());
        let failed = |error: io::Error| match error.raw_os_error() {
            // `pidfd_open` gives `EINVAL` if the number now belongs to a thread.
            Some(libc::ESRCH | libc::EINVAL | libc::ENOENT | libc::ECONNREFUSED) => ended(),
            _ => VmmError::Failed { action: "adopt a VMM", cause: error.to_string() },
        };
        let pidfd = pidfd_open(Pid::from_raw(pid as i32).ok_or_else(ended)?, PidfdFlags::empty());
        let pidfd = pidfd.map_err(|error| failed(error.into()))?;
        // That its socket still listens shows that the pid was still its own.
        let (mut reader, writer) = connect.await.map_err(failed)?.into_split();
        let greeting = tokio::time::timeout(GREETING_LIMIT, receive::<Greeting>(&mut reader)).await;
        let Ok(Ok((Greeting { version, console, last_freeze }, mut fds))) = greeting else {
            let _ = pidfd_send_signal(&pidfd, Signal::KILL);
            return Err(VmmError::Stopped("the VMM process did not answer the new daemon".into()));
        };
        if version > VERSION {
            return Err(VmmError::Incompatible(
                "this home has sandboxes of a newer release; end them with its `offshoot stop`"
                    .into(),
            ));
        }
        let console: File = fds.take(console).doing("take a VMM's console")?;
        let vmm = Self::new(Process::new(pid, pidfd, false)?, writer, console.into(), version);
        Ok((vmm, Events(reader), last_freeze))
    }

    /// Ends the VMM that has taken this connection.
    pub async fn dismiss(control: UnixStream) {
        let _ = send(&mut control.into_split().1, &Request::Quit, Attached::default()).await;
    }

    pub fn set_kill_on_drop(&mut self, kill: bool) {
        self.process.kill_on_drop = kill;
    }

    pub fn pid(&self) -> u32 {
        self.process.pid
    }

    /// What its guest, which has this many pages, has touched so far, and some pages next to those.
    pub async fn touched(&self, started: Started, pages: u64) -> Result<WorkingSet> {
        let pid = self.pid();
        let listed =
            tokio::task::spawn_blocking(move || pagemap::read(pid, started.ram_address, pages));
        listed.await.doing("list a guest's pages")?.doing("list a guest's pages")
    }

    pub fn console(&self) -> Console {
        self.console.clone()
    }

    /// A stream to a vsock port of the guest. It closes if the guest refuses or ends.
    pub fn connect(&self, port: u32) -> io::Result<UnixStream> {
        let (ours, theirs) = pair()?;
        self.request(|fds| Request::Connect { port, stream: fds.add(theirs) });
        Ok(ours)
    }

    /// Asks for the guest to be saved. [`Event::Captured`] tells of the pause, and the twin of the
    /// layer, which holds what differs from `parent`. Both files must be empty.
    ///
    /// The parent is the RAM as of the start or of any capture. It is quicker if `parent_is_last` says
    /// that it is the RAM as of the last capture that was asked for.
    pub fn capture(
        &self,
        parent: &View,
        parent_is_last: bool,
        layer: File,
        next_disk: (String, File),
    ) -> io::Result<Twin> {
        let (twin, theirs) = Twin::expect(parent.map.pages())?;
        let since_last = parent_is_last && self.version >= LOGS_SINCE;
        let request = if since_last { Request::CaptureSinceLast } else { Request::Capture };
        self.request(|fds| {
            request(Capture {
                parent: fds.view(parent),
                layer: fds.add(layer),
                report: fds.add(theirs),
                next_disk: (next_disk.0, fds.add(next_disk.1)),
            })
        });
        Ok(twin)
    }

    /// Has it map `memory` in place of its private copies of the same pages. That must be the RAM as of
    /// the last capture that was asked for. `usable` says for each of its files whether it may be mapped.
    pub fn share(&self, memory: &View, usable: Vec<bool>) {
        if self.version >= LOGS_SINCE {
            self.request(|fds| Request::Share { layers: fds.view(memory), usable });
        }
    }

    /// Swaps the frozen part of the disk for a view that has the same bytes.
    pub fn rebase(&self, disk: &View) {
        self.request(|fds| Request::Rebase(fds.view(disk)));
    }

    /// Asks for [`Event::DiskListed`]. It must not be a VMM that was adopted.
    pub fn list_disk(&self) {
        self.request(|_| Request::ListDisk);
    }

    /// Has it give back memory that its guest has not really changed.
    pub fn trim(&self) {
        if self.version >= TRIMS_SINCE {
            self.request(|_| Request::Trim);
        }
    }

    /// Stops the guest until [`Self::release`]. Returns false if the VMM is too old for that.
    pub fn hold(&self) -> bool {
        if self.version >= HOLDS_SINCE {
            self.request(|_| Request::Hold);
        }
        self.version >= HOLDS_SINCE
    }

    pub fn release(&self) {
        if self.version >= HOLDS_SINCE {
            self.request(|_| Request::Release);
        }
    }

    /// Answers [`Event::WantsTap`], or takes the TAP away.
    pub fn plug(&self, tap: Option<OwnedFd>) {
        self.request(|fds| Request::Plug(tap.map(|tap| fds.add(tap))));
    }

    /// If the VMM has ended, the request's descriptors close, and [`Events`] gives the reason.
    fn request(&self, make: impl FnOnce(&mut Attached) -> Request) {
        let mut fds = Attached::default();
        let _ = self.requests.send((make(&mut fds), fds));
    }

    /// Kills the process, and waits until it has given back all that it held.
    pub async fn kill(&self) {
        self.process.kill().await;
    }
}

/// What a VMM reports.
pub struct Events(OwnedReadHalf);

impl Events {
    /// Why a VMM that has ended stopped, if it said.
    pub async fn last_words(&mut self) -> Option<String> {
        loop {
            if let (Event::Stopped(reason), _) = receive(&mut self.0).await.ok()? {
                return Some(reason);
            }
        }
    }

    /// The last event is always [`Event::Stopped`]. Giving up on a call loses the stream.
    pub async fn next(&mut self) -> Event {
        receive(&mut self.0).await.map_or_else(|_| Event::Stopped(ENDED.into()), |(event, _)| event)
    }
}

/// A guest's serial output. It outlives the VMM.
#[derive(Clone)]
pub struct Console(Arc<File>);

impl Console {
    pub fn read(&self) -> io::Result<Vec<u8>> {
        console::tail(&self.0, console::CAPACITY)
    }
}

/// Our end, and a blocking end for another process.
fn pair() -> io::Result<(UnixStream, OwnedFd)> {
    let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
    ours.set_nonblocking(true)?;
    Ok((UnixStream::from_std(ours)?, theirs.into()))
}

/// Dropping the writer tells the VMM to end, so a request that cannot be sent is never just lost.
async fn forward(
    mut queued: mpsc::UnboundedReceiver<(Request, Attached)>,
    mut writer: OwnedWriteHalf,
) {
    while let Some((request, fds)) = queued.recv().await {
        if send(&mut writer, &request, fds).await.is_err() {
            return;
        }
    }
}

async fn send(
    writer: &mut OwnedWriteHalf,
    message: &impl Serialize,
    fds: Attached,
) -> io::Result<()> {
    let frame = wire::encode(message)?;
    let socket: &UnixStream = writer.as_ref();
    let sent =
        socket.async_io(Interest::WRITABLE, || fds.send_head(socket.as_fd(), &frame)).await?;
    writer.write_all(&frame[sent..]).await
}

async fn receive<T: DeserializeOwned>(reader: &mut OwnedReadHalf) -> io::Result<(T, Received)> {
    let (mut header, mut fds) = ([0; HEADER_LEN], Received::default());
    let socket: &UnixStream = reader.as_ref();
    let got = socket
        .async_io(Interest::READABLE, || fds.receive_head(socket.as_fd(), &mut header))
        .await?;
    reader.read_exact(&mut header[got..]).await?;
    let mut body = wire::body_for(header)?;
    reader.read_exact(&mut body).await?;
    Ok((wire::decode(&body)?, fds))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_capture_is_asked_for_in_the_bytes_that_every_release_reads() {
        let (mut fds, file) = (Attached::default(), || tempfile::tempfile().unwrap());
        let request = Request::Capture(Capture {
            parent: fds.view(&View::zeros(9)),
            layer: fds.add(file()),
            report: fds.add(file()),
            next_disk: ("d".into(), fds.add(file())),
        });
        let frame = wire::encode(&request).unwrap();
        assert_eq!(frame[HEADER_LEN..], [1, 1, 0, 9, 0, 0, 0, 1, 1, b'd', 2]);
    }

    #[tokio::test]
    async fn an_adopted_vmm_is_asked_only_what_its_version_has() {
        for version in 1..=VERSION {
            let mut process = std::process::Command::new("sleep").arg("600").spawn().unwrap();
            let (ours, theirs) = pair().unwrap();
            let (theirs, mut fds) =
                (std::os::unix::net::UnixStream::from(theirs), Attached::default());
            let console = fds.add(tempfile::tempfile().unwrap());
            wire::send(&theirs, &Greeting { version, console, last_freeze: None }, &fds).unwrap();
            let (vmm, _events, _) = Vmm::adopt(process.id(), async { Ok(ours) }).await.unwrap();

            vmm.trim();
            assert_eq!(vmm.hold(), version >= 3);
            vmm.release();
            vmm.share(&View::zeros(1), Vec::new());
            vmm.plug(None);

            let heard = tokio::task::spawn_blocking(move || {
                let requests = std::iter::repeat_with(|| wire::receive(&theirs).unwrap().0);
                requests.take_while(|request| !matches!(request, Request::Plug(_))).count()
            });
            assert_eq!(heard.await.unwrap(), [0, 1, 3, 4][version as usize - 1]);
            process.kill().unwrap();
            process.wait().unwrap();
        }
    }
}
