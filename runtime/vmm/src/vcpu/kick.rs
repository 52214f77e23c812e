//! Making a vCPU's thread return from `KVM_RUN`.
//!
//! That takes a signal. A timer sends it, since a timer can name no thread of another process, and
//! `tgkill` could be kept from that only by a filter for each VMM.

use std::cell::OnceCell;
use std::ffi::{c_int, c_void};
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::Duration;

use vmm_sys_util::signal::{SIGRTMIN, register_signal_handler};

use crate::timer::SignalTimer;

pub fn install_kick_handler() -> io::Result<()> {
    extern "C" fn ignore(_: c_int, _: *mut libc::siginfo_t, _: *mut c_void) {}
    Ok(register_signal_handler(SIGRTMIN(), ignore)?)
}

#[derive(Default)]
pub struct Kicker {
    /// Zero until the thread has started.
    thread: Arc<AtomicI32>,
    timer: OnceCell<SignalTimer>,
}

impl Kicker {
    /// What the thread must call first.
    pub fn introduction(&self) -> impl FnOnce() + Send + use<> {
        let thread = Arc::clone(&self.thread);
        move || thread.store(rustix::thread::gettid().as_raw_pid(), Ordering::SeqCst)
    }

    pub fn kick(&self) -> io::Result<()> {
        let thread @ 1.. = self.thread.load(Ordering::SeqCst) else { return Ok(()) };
        let timer = match self.timer.get() {
            Some(timer) => *timer,
            None => SignalTimer::new(libc::CLOCK_MONOTONIC, SIGRTMIN(), thread)?,
        };
        self.timer.get_or_init(|| timer).set(Duration::from_nanos(1), Duration::ZERO)
    }
}
