//! An event that comes each time that this process has used so much CPU time, and so never while it is idle.
//!
//! A timerfd cannot count CPU time. So a timer sends a signal, whose handler writes to an eventfd.

use std::ffi::{c_int, c_void};
use std::io;
use std::sync::OnceLock;
use std::time::Duration;

use vmm_sys_util::eventfd::{EFD_NONBLOCK, EventFd};
use vmm_sys_util::signal::{SIGRTMIN, register_signal_handler};

use crate::timer::SignalTimer;

/// What the kernel calls the CPU clock of the calling process.
pub const OWN_CPU_CLOCK: libc::clockid_t = !0 << 3 | 2;

static EVENT: OnceLock<EventFd> = OnceLock::new();

/// A process can have one. It interrupts the calling thread.
pub fn start(period: Duration) -> io::Result<&'static EventFd> {
    extern "C" fn ring(_: c_int, _: *mut libc::siginfo_t, _: *mut c_void) {
        // This cannot fail, and so leaves `errno` alone.
        let _ = EVENT.get().map(|event| event.write(1));
    }
    let event = EventFd::new(EFD_NONBLOCK)?;
    let (event, signal) = (EVENT.get_or_init(|| event), SIGRTMIN() + 1);
    register_signal_handler(signal, ring)?;
    let thread = rustix::thread::gettid().as_raw_pid();
    SignalTimer::new(OWN_CPU_CLOCK, signal, thread)?.set(period, period)?;
    Ok(event)
}
