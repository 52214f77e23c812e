//! One run of the interpreter process, and the wire to its driver.
//!
//! A message is a `u32` length, then fields that are each a `u32` length and bytes. The first field
//! is the id of the request. Each [`Driver`] has the other end.

use std::fmt;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use offshoot_agent::early::doing;
use offshoot_agent::frame::MAX_BODY_LEN;
use offshoot_agent::protocol::Evaluation;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::time::{ClockId, clock_gettime};

use super::driver::Driver;
use crate::caller::Caller;
use crate::environment;
use crate::output::{Allowance, Pipes, poll_until};
use crate::reaper::Process;
use crate::sys::ChildSetup;

/// Real-time signals, which user code is unlikely to claim. The driver is told their numbers.
const INTERRUPT: libc::c_int = 62;
const LOOK_FOR_REFRESH: libc::c_int = 63;
/// The limits on the agent's own evals, such as the warm-up.
const OWN_LIMIT: u64 = 64 << 10;
const OWN_TIME: Duration = Duration::from_secs(600);

pub struct Session {
    driver: &'static Driver,
    process: Process,
    channel: UnixStream,
    /// Bytes for the driver that its socket has not taken yet, and bytes from it not yet parsed.
    unsent: Mutex<Vec<u8>>,
    unparsed: Mutex<Vec<u8>>,
    next_id: AtomicU64,
    /// Held by a [`Capture`] during an eval, and otherwise drained to the console.
    pipes: Mutex<Pipes>,
}

/// Why no reply came.
pub enum Ending {
    Deadline,
    Exited(i32),
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Deadline => write!(f, "the interpreter did not answer"),
            Self::Exited(code @ 0..) => write!(f, "the interpreter exited with status {code}"),
            Self::Exited(signal) => write!(f, "the interpreter was killed by signal {}", -signal),
        }
    }
}

impl Session {
    pub fn start(driver: &'static Driver) -> io::Result<Arc<Self>> {
        let (channel, theirs) = UnixStream::pair()?;
        channel.set_nonblocking(true)?;
        let user = environment::user(None)?;
        let mut command = environment::command(driver.program, user.as_ref());
        command.args(driver.install()?);
        command.args([theirs.as_raw_fd(), INTERRUPT, LOOK_FOR_REFRESH].map(|n| n.to_string()));
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let (inherit, blocked) = (Some(theirs.as_raw_fd()), &[INTERRUPT, LOOK_FOR_REFRESH]);
        ChildSetup { user, inherit, blocked, ..Default::default() }.apply_to(&mut command);
        let (process, child) = Process::spawn(&mut command)
            .map_err(doing(format_args!("start {}", driver.program)))?;

        let pipes = Pipes::new(child.stdout.map(Into::into), child.stderr.map(Into::into))?;
        let session = Arc::new(Self {
            driver,
            process,
            channel,
            unsent: Mutex::default(),
            unparsed: Mutex::default(),
            next_id: AtomicU64::new(0),
            pipes: Mutex::new(pipes),
        });
        let logged = Arc::clone(&session);
        std::thread::Builder::new().spawn(move || logged.log_stray_output())?;
        Ok(session)
    }

    /// Copies what is printed outside an eval, by threads and subprocesses, to the console.
    fn log_stray_output(&self) {
        loop {
            let open =
                self.pipes.lock().unwrap().open().map(|fd| fd.try_clone_to_owned()).collect();
            let open: Vec<OwnedFd> = io::Result::unwrap_or_default(open);
            if open.is_empty() {
                return;
            }
            let mut fds: Vec<_> = open.iter().map(|fd| PollFd::new(fd, PollFlags::IN)).collect();
            poll_until(&mut fds, None);
            let mut stray = Vec::new();
            self.pipes.lock().unwrap().drain(|_, bytes| stray.extend(bytes));
            let _ = io::stderr().write_all(&stray);
        }
    }

    pub fn is_running(&self) -> bool {
        poll(&mut [PollFd::new(&self.process, PollFlags::IN)], Some(&Timespec::default())) == Ok(0)
    }

    pub fn interrupt(&self) {
        if self.driver.takes_signals {
            self.process.signal(INTERRUPT);
        }
    }

    /// Leaves the exit status to the eval that is waiting.
    pub fn end(&self) {
        self.process.signal(libc::SIGKILL);
    }

    pub fn kill(&self) -> i32 {
        self.process.signal(libc::SIGKILL);
        self.process.wait()
    }

    /// Sends the output from now on to `caller`.
    pub fn capture<'a>(&'a self, caller: &'a mut Caller, limit: u64) -> Capture<'a> {
        Capture { pipes: self.pipes.lock().unwrap(), caller, allowance: Allowance::new(limit) }
    }

    /// An eval of the agent's own. It prints to the console.
    pub fn evaluate(&self, code: &str) -> Result<Evaluation, Ending> {
        self.wait(
            self.send_eval(code, OWN_LIMIT, Duration::MAX),
            Instant::now().checked_add(OWN_TIME),
            None,
        )
    }

    pub fn send_eval(&self, code: &str, limit: u64, time: Duration) -> u64 {
        let now = Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default();
        let deadline = now.saturating_add(time).as_millis();
        self.send(&["eval", code, &limit.to_string(), &deadline.to_string()])
    }

    /// `busy` makes the driver take the message in the middle of the eval that it is running.
    pub fn send_refresh(&self, reseed: bool, env: &[(String, String)], busy: bool) -> u64 {
        let mut fields = vec!["refresh", if reseed { "reseed" } else { "" }];
        fields.extend(env.iter().flat_map(|(name, value)| [name.as_str(), value]));
        let id = self.send(&fields);
        if busy && self.driver.takes_signals {
            self.process.signal(LOOK_FOR_REFRESH);
        }
        id
    }

    fn send(&self, fields: &[&str]) -> u64 {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let mut body = Vec::new();
        for field in [id.to_string().as_str()].iter().chain(fields) {
            put(&mut body, field.as_bytes());
        }
        put(&mut self.unsent.lock().unwrap(), &body);
        self.flush();
        id
    }

    /// Writes what the socket takes. Gives true if more is left.
    fn flush(&self) -> bool {
        let mut unsent = self.unsent.lock().unwrap();
        if !unsent.is_empty() {
            let sent = (&self.channel).write(&unsent).unwrap_or(0);
            unsent.drain(..sent);
        }
        !unsent.is_empty()
    }

    /// Waits for the reply to request `id`, passing over replies that nobody waited for.
    pub fn wait(
        &self,
        id: u64,
        deadline: Option<Instant>,
        mut capture: Option<&mut Capture<'_>>,
    ) -> Result<Evaluation, Ending> {
        let mut unparsed = self.unparsed.lock().unwrap();
        loop {
            let wanted = if self.flush() { PollFlags::IN | PollFlags::OUT } else { PollFlags::IN };
            let mut fds = vec![PollFd::new(&self.channel, wanted)];
            let others = capture.iter().flat_map(|c| c.pipes.open()).chain([self.process.as_fd()]);
            fds.extend(others.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)));
            if !poll_until(&mut fds, deadline) {
                return Err(Ending::Deadline);
            }
            let exited = fds.last().is_some_and(|process| !process.revents().is_empty());
            capture.iter_mut().for_each(|capture| capture.forward());

            // This ends in `WouldBlock` unless the driver has closed its end, or floods it.
            let closed =
                (&self.channel).take(MAX_BODY_LEN as u64).read_to_end(&mut unparsed).is_ok();
            while let Some((body, rest)) = take(&unparsed) {
                let (reply, used) = (parse_reply(body), unparsed.len() - rest.len());
                unparsed.drain(..used);
                if let Some((_, evaluation)) = reply.filter(|(replied, _)| *replied == id) {
                    return Ok(evaluation);
                }
            }
            if exited || closed || unparsed.len() > MAX_BODY_LEN {
                return Err(Ending::Exited(self.kill()));
            }
        }
    }
}

/// The interpreter's output, on its way to the caller of an eval.
pub struct Capture<'a> {
    pipes: MutexGuard<'a, Pipes>,
    caller: &'a mut Caller,
    allowance: Allowance,
}

impl Capture<'_> {
    fn forward(&mut self) {
        self.pipes.drain(|stream, bytes| {
            if let Some(reply) = self.allowance.admit(stream, bytes) {
                self.caller.send(&reply);
            }
        });
    }

    /// Forwards the rest. Gives true if any output was cut.
    pub fn finish(mut self) -> bool {
        self.forward();
        self.allowance.truncated
    }
}

fn put(buffer: &mut Vec<u8>, field: &[u8]) {
    buffer.extend((field.len() as u32).to_le_bytes());
    buffer.extend(field);
}

fn take(buffer: &[u8]) -> Option<(&[u8], &[u8])> {
    let (len, rest) = buffer.split_first_chunk()?;
    rest.split_at_checked(u32::from_le_bytes(*len) as usize)
}

/// After the id come pairs of a name and a text.
fn parse_reply(mut body: &[u8]) -> Option<(u64, Evaluation)> {
    let mut fields = std::iter::from_fn(|| {
        let (field, rest) = take(body)?;
        body = rest;
        Some(String::from_utf8_lossy(field).into_owned())
    });
    let id = fields.next()?.parse().ok()?;
    let mut evaluation = Evaluation::default();
    while let Some((name, text)) = fields.next().zip(fields.next()) {
        match name.as_str() {
            "result" => evaluation.result = Some(text),
            "value" => evaluation.value = Some(text),
            "error" => evaluation.error = Some(text),
            "timed_out" => evaluation.timed_out = true,
            "truncated" => evaluation.truncated = true,
            _ => return None,
        }
    }
    Some((id, evaluation))
}
