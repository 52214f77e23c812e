//! The warm interpreter: one process whose names persist, used by one eval at a time.

mod driver;
mod session;

use std::io;
use std::sync::{Arc, Condvar, Mutex, OnceLock};
use std::time::{Duration, Instant};

use offshoot_agent::protocol::{Eval, Evaluation, Interpreter, Language, Pong};

use self::driver::Driver;
use self::session::{Ending, Session};
use crate::caller::Caller;

/// How long code gets to heed the interrupt at its timeout, before the interpreter is killed.
const INTERRUPT_GRACE: Duration = Duration::from_secs(2);
const INTERRUPTS: u32 = 10;
/// How long a refresh waits for an idle interpreter. A thread that holds its lock can delay it.
const REFRESH_WAIT: Duration = Duration::from_secs(5);
const NAMES_LOST: &str = "its names are lost, and the next eval starts a new one";

static IMAGE: OnceLock<(Interpreter, Pong)> = OnceLock::new();
static SHARED: Mutex<Shared> = Mutex::new(Shared { session: None, taken: false });
static RELEASED: Condvar = Condvar::new();

struct Shared {
    session: Option<Arc<Session>>,
    taken: bool,
}

/// The sole right to read the interpreter's replies.
struct Turn;

impl Turn {
    fn take(wait: Duration) -> Option<Self> {
        let shared = SHARED.lock().unwrap();
        let (mut shared, _) = RELEASED.wait_timeout_while(shared, wait, |s| s.taken).unwrap();
        if std::mem::replace(&mut shared.taken, true) { None } else { Some(Self) }
    }

    /// The running interpreter, or a new one if the last has ended.
    fn session(&self, interpreter: &Interpreter) -> io::Result<Arc<Session>> {
        if let Some(session) = running() {
            return Ok(session);
        }
        let session = Session::start(Driver::of(interpreter.language))?;
        // Published before the warm-up, so that a refresh in the middle of it is not missed.
        SHARED.lock().unwrap().session = Some(Arc::clone(&session));
        let failure = match session.evaluate(&interpreter.warm_up) {
            Ok(Evaluation { error: None, .. }) => return Ok(session),
            Ok(Evaluation { error: Some(error), .. }) => error,
            Err(ending) => ending.to_string(),
        };
        session.kill();
        Err(io::Error::other(format!("the warm-up code failed: {failure}")))
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        SHARED.lock().unwrap().taken = false;
        RELEASED.notify_all();
    }
}

fn running() -> Option<Arc<Session>> {
    SHARED.lock().unwrap().session.clone().filter(|session| session.is_running())
}

/// Starts the image's interpreter for the first time.
pub fn warm(interpreter: Interpreter) -> io::Result<()> {
    let already = || io::Error::other("the guest is already warm");
    let turn = Turn::take(Duration::ZERO).filter(|_| IMAGE.get().is_none()).ok_or_else(already)?;
    let version = "getattr(__import__('sys').modules.get('numpy'), '__version__', '')";
    let session = turn.session(&interpreter)?;
    let is_python = interpreter.language == Language::Python;
    let version = is_python.then(|| session.evaluate(version).ok()?.result).flatten();
    let numpy_version = version.map(|repr| repr.replace('\'', "")).filter(|v| !v.is_empty());
    let pong = Pong { language: Some(interpreter.language), numpy_version };
    IMAGE.set((interpreter, pong)).map_err(|_| already())?;
    drop(turn);
    // Every child does this first, so what it loads should be in the snapshot.
    refresh(true, &[])
}

pub fn describe() -> Pong {
    IMAGE.get().map(|(_, pong)| pong.clone()).unwrap_or_default()
}

/// Renews the interpreter's generators and variables.
///
/// The interpreter takes messages in order and exits if this fails, so no later eval can see the
/// old generators, whether or not the answer is awaited.
pub fn refresh(reseed: bool, env: &[(String, String)]) -> io::Result<()> {
    let Some(session) = running().filter(|_| reseed || !env.is_empty()) else { return Ok(()) };
    let turn = Turn::take(Duration::ZERO);
    let id = session.send_refresh(reseed, env, turn.is_none());
    if turn.is_none() {
        return Ok(());
    }
    match session.wait(id, Instant::now().checked_add(REFRESH_WAIT), None) {
        Ok(_) | Err(Ending::Deadline) => Ok(()),
        Err(ending) => Err(io::Error::other(format!("cannot reseed the interpreter: {ending}"))),
    }
}

pub fn eval(request: &Eval, caller: &mut Caller) -> io::Result<Evaluation> {
    let (interpreter, _) = IMAGE.get().ok_or_else(|| {
        io::Error::other("this image has no warm interpreter; run commands with exec")
    })?;
    let timed_out = |what: &str| Evaluation {
        error: Some(format!("TimeoutError: after {:?}, {what}", request.timeout)),
        timed_out: true,
        ..Evaluation::default()
    };
    let asked = Instant::now();
    let Some(turn) = Turn::take(request.timeout) else {
        return Ok(timed_out("the interpreter was still busy with an earlier eval"));
    };
    let left = request.timeout.saturating_sub(asked.elapsed());
    let session = turn.session(interpreter)?;

    let mut capture = session.capture(caller, request.output_limit);
    let id = session.send_eval(&request.code, request.output_limit, left);
    let mut wait = |time| session.wait(id, Instant::now().checked_add(time), Some(&mut capture));
    let mut evaluation = match wait(left) {
        Ok(Evaluation { timed_out: true, .. }) => timed_out("the code was interrupted"),
        Ok(evaluation) => evaluation,
        Err(Ending::Deadline) => {
            // The driver ignores an interrupt that comes before the code has started.
            let heeded = (0..INTERRUPTS).any(|_| {
                session.interrupt();
                wait(INTERRUPT_GRACE / INTERRUPTS).is_ok()
            });
            if heeded {
                timed_out("the code was interrupted")
            } else {
                session.kill();
                timed_out(&format!("the interpreter had to be killed; {NAMES_LOST}"))
            }
        }
        Err(ending) => Evaluation {
            error: Some(format!("InterpreterExited: {ending}; {NAMES_LOST}")),
            ..Evaluation::default()
        },
    };
    evaluation.truncated |= capture.finish();
    Ok(evaluation)
}

/// The driver ignores an interrupt while no code runs.
pub fn interrupt(force: bool) {
    match running() {
        Some(session) if force => session.end(),
        Some(session) => session.interrupt(),
        None => {}
    }
}
