//! The owner's end: starting VMM processes, and talking to them from tokio.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::process::Stdio;
use std::sync::Arc;

use offshoot_store::View;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Signal, pidfd_send_signal};
use serde::{Serialize, de::DeserializeOwned};
use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::process::{Child, Command};
use tokio::sync::{Mutex, mpsc};

use crate::console;
use crate::error::{Context, Result, VmmError};
use crate::protocol::{self, Event, Hello, Request, Start, Started, Written};
use crate::wire::{self, Attached, HEADER_LEN, Received};

const ENDED: &str = "the VMM process ended unexpectedly";

/// How a guest starts.
pub enum Origin<'a> {
    Boot { kernel: File, initramfs: File, cmdline: String, vcpus: u8 },
    Restore(&'a [u8]),
}

/// What a guest starts with.
pub struct Launch<'a> {
    pub origin: Origin<'a>,
    pub memory: &'a View,
    pub disk: &'a View,
    /// An empty file.
    pub private_disk: File,
}

/// The process that VMMs are forked from. It starts at first use, and again if it has died.
/// Dropping this ends it, and its VMMs.
pub struct Spawner {
    program: &'static [u8],
    running: Mutex<Option<(OwnedWriteHalf, Child)>>,
}

impl Spawner {
    /// `program` is the `offshoot-spawner` executable.
    pub fn new(program: &'static [u8]) -> Self {
        Self { program, running: Mutex::new(None) }
    }

    /// Starts a VMM, and returns when its guest runs.
    pub async fn launch(self: &Arc<Self>, launch: Launch<'_>) -> Result<(Vmm, Events, Started)> {
        let (control, theirs) = pair().doing("create a control socket")?;
        let console = Arc::new(memory_file("offshoot-console", &[]).doing("create a console")?);
        // In a task, so that a caller who gives up cannot leave half a message on the socket.
        let spawner = Arc::clone(self);
        let forked = tokio::spawn(async move { spawner.fork(theirs).await }).await;
        forked.doing("reach the spawner")?.doing("reach the spawner")?;

        let mut fds = Attached::default();
        let origin = match launch.origin {
            Origin::Restore(saved) => protocol::Origin::Restore(saved.to_vec()),
            Origin::Boot { kernel, initramfs, cmdline, vcpus } => {
                let (kernel, initramfs) = (fds.add(kernel), fds.add(initramfs));
                protocol::Origin::Boot { kernel, initramfs, cmdline, vcpus }
            }
        };
        let start = Start {
            origin,
            memory: fds.view(launch.memory),
            disk: fds.view(launch.disk),
            private_disk: fds.add(launch.private_disk),
            console: fds.share(Arc::clone(&console)),
        };
        let (mut reader, mut writer) = control.into_split();
        // A VMM that cannot start may hang up before it has read this. Its answer says why.
        let sent = send(&mut writer, &start, fds).await;
        if sent.as_ref().is_err_and(|error| error.kind() != io::ErrorKind::BrokenPipe) {
            sent.doing("send the guest's files")?;
        }

        let ended = |_| VmmError::Stopped(ENDED.into());
        let (hello, mut fds) = receive::<Hello>(&mut reader).await.map_err(ended)?;
        let pidfd: OwnedFd = fds.take(hello.pidfd).doing("watch the VMM")?;
        // SAFETY: an `OwnedFd` keeps its one descriptor open until it is dropped.
        let pidfd = unsafe { AsyncFd::register(pidfd) }.doing("watch the VMM")?;
        let (requests, queued) = mpsc::unbounded_channel();
        let vmm = Vmm { pid: hello.pid, pidfd, requests, console: Console(console) };
        tokio::spawn(forward(queued, writer));
        let (started, _): (std::result::Result<_, String>, _) =
            receive(&mut reader).await.map_err(ended)?;
        Ok((vmm, Events(reader), started.map_err(VmmError::Stopped)?))
    }

    async fn fork(&self, control: OwnedFd) -> io::Result<()> {
        let mut running = self.running.lock().await;
        running.take_if(|(_, child)| !matches!(child.try_wait(), Ok(None)));
        let (socket, _) = match &mut *running {
            Some(running) => running,
            None => running.insert(self.start()?),
        };
        let mut fds = Attached::default();
        send(socket, &fds.add(control), fds).await
    }

    fn start(&self) -> io::Result<(OwnedWriteHalf, Child)> {
        let program = memory_file("offshoot-vmm", self.program)?;
        let (socket, theirs) = pair()?;
        let mut command = Command::new(format!("/proc/self/fd/{}", program.as_raw_fd()));
        command
            .arg0("offshoot-vmm")
            .env_clear()
            .current_dir("/")
            .stdin(theirs)
            .stdout(Stdio::null());
        Ok((socket.into_split().1, command.spawn()?))
    }

    /// Ends the spawner and all that it started, and waits for it.
    pub async fn stop(&self) {
        if let Some((socket, mut child)) = self.running.lock().await.take() {
            drop(socket);
            let _ = child.wait().await;
        }
    }
}

/// A VMM process. Dropping this kills it.
pub struct Vmm {
    pid: u32,
    pidfd: AsyncFd<OwnedFd>,
    requests: mpsc::UnboundedSender<(Request, Attached)>,
    console: Console,
}

impl Vmm {
    pub fn pid(&self) -> u32 {
        self.pid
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
    pub fn capture(&self, parent: &View, layer: File, next_disk: File) -> io::Result<Twin> {
        let (ours, theirs) = pair()?;
        self.request(|fds| Request::Capture {
            parent: fds.view(parent),
            layer: fds.add(layer),
            report: fds.add(theirs),
            next_disk: fds.add(next_disk),
        });
        Ok(Twin(ours))
    }

    /// Swaps the frozen part of the disk for a view that has the same bytes.
    pub fn rebase(&self, disk: &View) {
        self.request(|fds| Request::Rebase(fds.view(disk)));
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
        let _ = pidfd_send_signal(self.pidfd.get_ref(), Signal::KILL);
        let _ = self.pidfd.readable().await;
    }
}

impl Drop for Vmm {
    fn drop(&mut self) {
        let _ = pidfd_send_signal(self.pidfd.get_ref(), Signal::KILL);
    }
}

/// What a VMM reports.
pub struct Events(OwnedReadHalf);

impl Events {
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

/// The process that writes a captured guest's RAM. It does not need the guest to live on.
pub struct Twin(UnixStream);

impl Twin {
    pub async fn written(self) -> Result<Written> {
        let report = receive(&mut self.0.into_split().0).await;
        let ended = || Err("its process ended unexpectedly".to_owned());
        report.map_or_else(|_| ended(), |(report, _)| report).doing("write the changed RAM")
    }
}

/// An executable file in memory.
pub fn memory_file(name: &str, contents: &[u8]) -> io::Result<File> {
    // Kernels before 6.3 do not know the flag, and need none.
    let fd = memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::EXEC)
        .or_else(|_| memfd_create(name, MemfdFlags::CLOEXEC))?;
    let mut file = File::from(fd);
    file.write_all(contents)?;
    Ok(file)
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
