//! A daemon in the emulated host has no network, and steps would crawl there. So it passes each build
//! to the `offshoot serve` outside, and then finds the image in the cache that the two share.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::os::unix::net::UnixStream;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{mem, thread};

use offshoot_agent::frame;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::{Deserialize, Serialize};

use super::{Prepared, Source, invalid};
use crate::{Cache, ImageError, Observer, Overrides, Recipe};

/// In the emulated host, the variable with the loopback address at which [`answer`] is reached.
pub const BUILDER: &str = "OFFSHOOT_EMULATED_BUILDER";
const PIECE: usize = 256 << 10;
/// How often a build that says nothing is checked for having been given up.
const LOOK: Timespec = Timespec { tv_sec: 0, tv_nsec: 500_000_000 };

/// A tar follows it in pieces, each after its length, and ends with an empty one. The connection
/// then stays open for as long as the image is wanted.
#[derive(Serialize, Deserialize)]
struct Order {
    /// The text of a recipe that has no folder. The tar is then empty.
    recipe: Option<String>,
    dockerfile: Option<String>,
    overrides: Overrides,
    scope: String,
}

#[derive(Serialize, Deserialize)]
enum Report {
    Step(String),
    Output(Vec<u8>),
    Done { recipe: String, image: String },
    Failed { is_bad_input: bool, message: String },
}

pub fn address() -> Option<SocketAddr> {
    std::env::var(BUILDER).ok()?.parse().ok()
}

pub fn ask(
    address: SocketAddr,
    source: Source<'_>,
    overrides: &Overrides,
    cache: &Cache,
    observer: &dyn Observer,
) -> Result<Prepared, ImageError> {
    let broken = |error: io::Error| ImageError::Sent {
        is_bad_input: false,
        message: format!("cannot pass the build out of the emulated host: {error}"),
    };
    let outside = TcpStream::connect(address).map_err(broken)?;
    send(&outside, source, overrides.clone(), cache.scope.clone()).map_err(broken)?;
    loop {
        if observer.is_cancelled() {
            return Err(ImageError::Cancelled);
        }
        let waited = poll(&mut [PollFd::new(&outside, PollFlags::IN)], Some(&LOOK));
        if matches!(waited, Ok(0) | Err(rustix::io::Errno::INTR)) {
            continue;
        }
        match frame::read(&outside).map_err(io::Error::other).map_err(broken)? {
            Report::Step(line) => observer.step(&line),
            Report::Output(bytes) => observer.output(&bytes),
            Report::Failed { is_bad_input, message } => {
                return Err(ImageError::Sent { is_bad_input, message });
            }
            Report::Done { recipe, image } => {
                let recipe = Recipe::parse("recipe.toml", &recipe).map_err(invalid)?;
                let prepared = Prepared::find(recipe, cache, &image)?;
                return Ok(Prepared { _outside: Some(outside), ..prepared });
            }
        }
    }
}

fn send(
    mut outside: &TcpStream,
    source: Source<'_>,
    overrides: Overrides,
    scope: String,
) -> io::Result<()> {
    let (recipe, dockerfile, mut tar): (_, _, Box<dyn Read>) = match source {
        Source::Recipe(recipe) => (Some(recipe.text().into()), None, Box::new(io::empty())),
        Source::Context { tar, dockerfile } => (None, dockerfile, tar),
    };
    frame::write(outside, &Order { recipe, dockerfile, overrides, scope })
        .map_err(io::Error::other)?;
    let mut piece = Vec::with_capacity(PIECE);
    loop {
        piece.clear();
        let len = tar.by_ref().take(PIECE as u64).read_to_end(&mut piece)?;
        outside.write_all(&(len as u32).to_le_bytes())?;
        if len == 0 {
            return Ok(());
        }
        outside.write_all(&piece)?;
    }
}

/// Serves one build of the daemon in an emulated host. It ends when that daemon hangs up.
pub fn answer(inner: &UnixStream, cache: &Cache) -> io::Result<()> {
    let Order { recipe, dockerfile, overrides, scope } =
        frame::read(inner).map_err(io::Error::other)?;
    let cache = &cache.clone().with_scope(scope);
    let reporter = Reporter { inner: Mutex::new(inner), has_hung_up: AtomicBool::new(false) };
    thread::scope(|scope| {
        let watch = scope.spawn(|| {
            let mut waited = [PollFd::new(inner, PollFlags::RDHUP)];
            let _ = rustix::io::retry_on_intr(|| poll(&mut waited, None));
            reporter.has_hung_up.store(true, Ordering::Relaxed);
        });
        let mut tar = Pieces { inner, left: 0, has_ended: false };
        let source = match recipe {
            Some(text) => Recipe::parse("recipe.toml", &text).map(|it| Source::Recipe(it.into())),
            None => Ok(Source::Context { tar: Box::new(&mut tar), dockerfile }),
        };
        let prepared =
            source.map_err(invalid).and_then(|it| it.prepare_here(&overrides, cache, &reporter));
        reporter.send(&match &prepared {
            Ok(Prepared { recipe, image, .. }) => {
                Report::Done { recipe: recipe.text().into(), image: image.id.clone() }
            }
            Err(error) => {
                Report::Failed { is_bad_input: error.is_bad_input(), message: error.to_string() }
            }
        });
        // The daemon reads nothing before it has sent all.
        let _ = io::copy(&mut tar, &mut io::sink());
        let _ = watch.join();
    });
    inner.shutdown(Shutdown::Both)
}

struct Reporter<'a> {
    inner: Mutex<&'a UnixStream>,
    has_hung_up: AtomicBool,
}

impl Reporter<'_> {
    fn send(&self, report: &Report) {
        let inner = self.inner.lock().unwrap();
        let _ = frame::write(*inner, report);
    }
}

impl Observer for Reporter<'_> {
    fn step(&self, line: &str) {
        self.send(&Report::Step(line.into()));
    }

    fn output(&self, bytes: &[u8]) {
        self.send(&Report::Output(bytes.into()));
    }

    fn is_cancelled(&self) -> bool {
        self.has_hung_up.load(Ordering::Relaxed)
    }
}

/// The tar that follows an order. If the connection ends first, that is an error.
struct Pieces<'a> {
    inner: &'a UnixStream,
    left: usize,
    has_ended: bool,
}

impl Read for Pieces<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.left == 0 && !self.has_ended {
            let mut len = [0; mem::size_of::<u32>()];
            self.inner.read_exact(&mut len)?;
            self.left = u32::from_le_bytes(len) as usize;
            self.has_ended = self.left == 0;
        }
        let len = buffer.len().min(self.left);
        self.inner.read_exact(&mut buffer[..len])?;
        self.left -= len;
        Ok(len)
    }
}
