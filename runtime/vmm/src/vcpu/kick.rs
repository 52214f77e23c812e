//! Making a vCPU's thread return from `KVM_RUN`.
//!
//! That takes a signal. A timer sends it, since a timer can name no thread of another process, and
//! `tgkill` could be kept from that only by a filter for each VMM.

use std::cell::OnceCell;
use std::ffi::{c_int, c_void};
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};

use vmm_sys_util::signal::{SIGRTMIN, register_signal_handler};

pub fn install_kick_handler() -> io::Result<()> {
    extern "C" fn ignore(_: c_int, _: *mut libc::siginfo_t, _: *mut c_void) {}
    Ok(register_signal_handler(SIGRTMIN(), ignore)?)
}

#[derive(Default)]
pub struct Kicker {
    /// Zero until the thread has started.
    thread: Arc<AtomicI32>,
    timer: OnceCell<libc::timer_t>,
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
            None => create_timer(thread).map(|timer| *self.timer.get_or_init(|| timer))?,
        };
        let nanos = |tv_nsec| libc::timespec { tv_sec: 0, tv_nsec };
        let at_once = libc::itimerspec { it_interval: nanos(0), it_value: nanos(1) };
        // SAFETY: the timer is never deleted, and the old setting is not asked for.
        check(unsafe { libc::timer_settime(timer, 0, &at_once, std::ptr::null_mut()) })
    }
}

fn create_timer(thread: i32) -> io::Result<libc::timer_t> {
    // SAFETY: all zeros make a valid `sigevent`.
    let mut event: libc::sigevent = unsafe { std::mem::zeroed() };
    (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_THREAD_ID, SIGRTMIN());
    event.sigev_notify_thread_id = thread;
    let mut timer = std::ptr::null_mut();
    // SAFETY: both values outlive the call.
    check(unsafe { libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut timer) })?;
    Ok(timer)
}

fn check(result: c_int) -> io::Result<()> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
