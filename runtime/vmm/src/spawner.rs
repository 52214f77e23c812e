//! The process that VMMs are forked from.
//!
//! It is small and has one thread, so a fork is quick and safe, and it has already asked KVM all
//! that does not depend on the guest. Its stdin is a socket: each message there is a control socket
//! that wants a VMM.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use rustix::process::{self, Resource, Rlimit, Signal};

use crate::error::{Context, Result};
use crate::host::Host;
use crate::wire::{self, Slot};
use crate::{jail, monitor, vcpu};

/// With this argument, VMMs are left running at the end.
pub const LASTING: &str = "--lasting";
/// When the host runs out of memory, Linux should end a VMM, and not the daemon.
const OOM_SCORE: &str = "500";

/// Serves until the other end of stdin closes. Unless it is [`LASTING`], it then ends all that it started.
pub fn run() -> Result<()> {
    // The embedding program's descriptors must not reach the jail.
    // SAFETY: nothing in this process owns one yet.
    unsafe { libc::syscall(libc::SYS_close_range, libc::STDERR_FILENO + 1, u32::MAX, 0) };
    let requests = io::stdin().as_fd().try_clone_to_owned().doing("take the spawner's socket")?;
    let requests = UnixStream::from(requests);
    prepare().doing("set the spawner up")?;
    // Without KVM the spawner still serves, so that each caller is told why.
    let mut host = Host::open();
    jail::prepare().doing("drop capabilities")?;

    while let Ok((slot, mut fds)) = wire::receive::<Slot>(&requests) {
        let Ok(control) = fds.take::<UnixStream>(slot) else { continue };
        if host.is_err() {
            host = Host::open();
        }
        // SAFETY: this process has one thread. If the call fails, the caller sees its socket close.
        if unsafe { libc::fork() } == 0 {
            drop(requests);
            // Stdout is /dev/null. A VMM must not write to the log.
            if rustix::stdio::dup2_stdin(io::stdout())
                .and(rustix::stdio::dup2_stderr(io::stdout()))
                .is_err()
            {
                std::process::exit(1);
            }
            let _ = rustix::thread::set_name(c"offshoot-vmm");
            monitor::run(host, control);
        }
    }
    if std::env::args().any(|arg| arg == LASTING) {
        return Ok(());
    }
    process::kill_current_process_group(Signal::KILL).doing("end the VMMs")
}

fn prepare() -> io::Result<()> {
    // Ctrl-C at a terminal is for the program that embeds this, which then stops guests in order.
    process::setsid()?;
    rustix::thread::set_name(c"offshoot-spawn")?;
    // The kernel reaps VMMs, their twins, and the twins that outlive a VMM.
    process::set_child_subreaper(Some(process::getpid()))?;
    // SAFETY: ignoring a signal runs no code of ours.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_IGN) };
    // A file size limit must fail the write, like a full disk, and not kill the process.
    // SAFETY: as above.
    unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
    // SAFETY: these calls run no code of ours, and the set is initialised before it is read.
    unsafe {
        // Rust's handler makes a call that a twin may not, and would then fault for ever.
        libc::signal(libc::SIGSEGV, libc::SIG_DFL);
        libc::signal(libc::SIGBUS, libc::SIG_DFL);
        // The embedding program may have blocked the signal that kicks a vCPU.
        let mut none = std::mem::MaybeUninit::uninit();
        libc::sigemptyset(none.as_mut_ptr());
        libc::sigprocmask(libc::SIG_SETMASK, none.as_ptr(), std::ptr::null_mut());
    }
    let most = process::getrlimit(Resource::Nofile).maximum;
    process::setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?;
    // A core dump would be a copy of a guest's secrets.
    process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
    // This fails if the score is higher already.
    let _ = std::fs::write("/proc/self/oom_score_adj", OOM_SCORE);
    vcpu::install_kick_handler()
}
