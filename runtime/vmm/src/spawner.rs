//! The process that VMMs are forked from.
//!
//! It is small, so a fork is quick. It has already asked KVM all that does not depend on the guest,
//! and entered the jail, whose filter takes longer to compile than a VM to make. Its stdin is a socket:
//! each message there is a control socket that wants a VMM.

use std::io;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{self, Resource, Rlimit, Signal};

use crate::error::{Context, Result};
use crate::host::Host;
use crate::jail::{Domain, namespaces};
use crate::protocol::Hello;
use crate::wire::{self, Attached, Slot};
use crate::{jail, monitor, vcpu};

/// With this argument, VMMs are left running at the end.
pub const LASTING: &str = "--lasting";
/// With this one, no VMM starts without namespaces and Landlock.
pub const STRICT: &str = "--strict";
/// The start of the argument that bounds the threads and processes of all its VMMs.
pub const MAX_TASKS: &str = "--max-tasks=";
/// When the host runs out of memory, Linux should end a VMM, and not the daemon.
const OOM_SCORE: &str = "500";

/// Serves until the other end of stdin closes. Unless it is [`LASTING`], it then ends all that it started.
pub fn run() -> Result<()> {
    // The embedding program's descriptors must not reach the jail.
    // SAFETY: nothing in this process owns one yet.
    unsafe { libc::syscall(libc::SYS_close_range, libc::STDERR_FILENO + 1, u32::MAX, 0) };
    let requests = io::stdin().as_fd().try_clone_to_owned().doing("take the spawner's socket")?;
    let requests = UnixStream::from(requests);
    // This waits for a child, which is possible only before `prepare`.
    let has_namespaces = namespaces::can_enter();
    prepare().doing("set the spawner up")?;
    // Stdout is /dev/null. A VMM must not write to the log.
    rustix::stdio::dup2_stdin(io::stdout())
        .and(rustix::stdio::dup2_stderr(io::stdout()))
        .doing("let go of the log")?;

    // Without KVM or a jail the spawner still serves, so that each caller is told why. KVM may come
    // later, but the jail cannot be entered twice.
    let open = || Host::open().map(|host| Jailed::enter(host, has_namespaces, &requests));
    let mut opened = open();
    while let Ok((slot, mut fds)) = wire::receive::<Slot>(&requests) {
        let Ok(control) = fds.take::<UnixStream>(slot) else { continue };
        opened = opened.or_else(|_| open());
        let hello: Hello = match &mut opened {
            // SAFETY: the only other thread sleeps in `poll`, and holds no lock.
            Ok(Ok(jailed)) => match unsafe { libc::fork() } {
                0 => jailed.become_vmm(&requests, control),
                -1 => Err(format!("cannot start a VMM: {}", io::Error::last_os_error())),
                pid => Ok(pid as u32),
            },
            Ok(Err(error)) | Err(error) => Err(error.to_string()),
        };
        let _ = wire::send(&control, &hello, &Attached::default());
    }
    if let Ok(Ok(Jailed { ender: Some((thread, _)), .. })) = opened {
        let _ = thread.join();
    }
    Ok(())
}

/// A spawner that is in the jail.
struct Jailed {
    /// It lives as long as any process.
    host: &'static Host,
    /// Each VMM takes its own copy of this.
    domain: Option<Domain>,
    is_strict: bool,
    ender: Option<(JoinHandle<()>, RawFd)>,
}

impl Jailed {
    fn enter(host: Host, has_namespaces: bool, requests: &UnixStream) -> Result<Self> {
        let has = |flag| std::env::args().any(|arg| arg == flag);
        // They can have run out since they were tried. Seccomp alone is still a whole jail.
        let in_namespaces = has_namespaces && namespaces::enter().is_ok();
        let max_tasks = std::env::args().find_map(|arg| arg.strip_prefix(MAX_TASKS)?.parse().ok());
        if let Some(most) = max_tasks.filter(|_| in_namespaces) {
            namespaces::limit_tasks(most).doing("bound the VMMs' forks")?;
        }
        let (domain, is_strict) = (Domain::new().ok(), has(STRICT));
        if is_strict && !(in_namespaces && domain.is_some()) {
            return Err("the host now refuses namespaces or Landlock").doing("raise all walls");
        }
        let ender = (!has(LASTING)).then(|| end_all_with(requests)).transpose();
        let ender = ender.doing("watch the owner")?;
        jail::enter()?;
        Ok(Self { host: Box::leak(Box::new(host)), domain, is_strict, ender })
    }

    fn become_vmm(&mut self, requests: &UnixStream, control: UnixStream) -> ! {
        for fd in self.ender.iter().map(|(_, fd)| *fd).chain([requests.as_raw_fd()]) {
            // SAFETY: the VMM never returns to the values that own these.
            unsafe { libc::close(fd) };
        }
        // As with namespaces, a host that refuses this still has seccomp. `doctor` shows it.
        let entered = self.domain.take().map(Domain::enter);
        if self.is_strict && !matches!(entered, Some(Ok(_))) {
            // SAFETY: ends the process, whose owner then says so.
            unsafe { libc::_exit(1) }
        }
        let _ = rustix::thread::set_name(c"offshoot-vmm");
        monitor::run(self.host, control)
    }
}

/// Starts a thread, which stays outside the jail, to end all VMMs when the socket closes.
fn end_all_with(socket: &UnixStream) -> io::Result<(JoinHandle<()>, RawFd)> {
    let (socket, (started, running)) = (socket.try_clone()?, mpsc::channel::<()>());
    let fd = socket.as_raw_fd();
    let thread = thread::Builder::new().spawn(move || {
        drop(started);
        let _ =
            rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&socket, PollFlags::RDHUP)], None));
        let _ = process::kill_current_process_group(Signal::KILL);
    })?;
    let _ = running.recv();
    Ok((thread, fd))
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
    // An arena for each thread would cost a VMM 64 MiB of addresses, and their page tables.
    // SAFETY: this only sets a number of the allocator's.
    unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
    // This fails if the score is higher already.
    let _ = std::fs::write("/proc/self/oom_score_adj", OOM_SCORE);
    vcpu::install_kick_handler()
}
