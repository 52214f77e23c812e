//! A timer that signals one thread of this process. It lasts as long as the process.

use std::ffi::c_int;
use std::io;
use std::time::Duration;

#[derive(Clone, Copy)]
pub struct SignalTimer(libc::timer_t);

impl SignalTimer {
    pub fn new(clock: libc::clockid_t, signal: c_int, thread: i32) -> io::Result<Self> {
        // SAFETY: all zeros make a valid `sigevent`.
        let mut event: libc::sigevent = unsafe { std::mem::zeroed() };
        (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_THREAD_ID, signal);
        event.sigev_notify_thread_id = thread;
        let mut timer = std::ptr::null_mut();
        // SAFETY: both values outlive the call.
        check(unsafe { libc::timer_create(clock, &mut event, &mut timer) })?;
        Ok(Self(timer))
    }

    /// With a period of zero, it signals once.
    pub fn set(self, wait: Duration, period: Duration) -> io::Result<()> {
        let spec = |time: Duration| libc::timespec {
            tv_sec: time.as_secs() as _,
            tv_nsec: time.subsec_nanos().into(),
        };
        let setting = libc::itimerspec { it_interval: spec(period), it_value: spec(wait) };
        // SAFETY: the timer is never deleted, and the old setting is not asked for.
        check(unsafe { libc::timer_settime(self.0, 0, &setting, std::ptr::null_mut()) })
    }
}

fn check(result: c_int) -> io::Result<()> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
