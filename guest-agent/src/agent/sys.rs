//! The agent's unsafe calls, behind safe functions.

use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::net::{AddressFamily, SocketFlags, SocketType};

use crate::user::User;

/// From `linux/random.h`.
const RNDADDENTROPY: libc::Ioctl = 0x4008_5203;
const RNDRESEEDCRNG: libc::Ioctl = 0x5207;

pub fn check(result: libc::c_int) -> io::Result<()> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

fn signal_set(signals: &[libc::c_int]) -> libc::sigset_t {
    let mut set = MaybeUninit::uninit();
    // SAFETY: `sigemptyset` initialises the set before anything reads it.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        for &signal in signals {
            libc::sigaddset(set.as_mut_ptr(), signal);
        }
        set.assume_init()
    }
}

/// SIGCHLD, blocked so that it can be waited for.
pub struct ChildSignals(libc::sigset_t);

impl ChildSignals {
    pub fn block() -> Self {
        let set = signal_set(&[libc::SIGCHLD]);
        // SAFETY: the set is initialised, and the old mask is not asked for.
        unsafe { libc::pthread_sigmask(libc::SIG_BLOCK, &set, std::ptr::null_mut()) };
        Self(set)
    }

    pub fn wait(&self) {
        // SAFETY: the set is initialised, and the signal's details are not asked for.
        unsafe { libc::sigwaitinfo(&self.0, std::ptr::null_mut()) };
    }
}

/// What a new process does between `fork` and `exec`.
#[derive(Default)]
pub struct ChildSetup {
    /// The `cgroup.procs` file to join.
    pub cgroup: Option<File>,
    pub user: Option<User>,
    /// Whether its stdin is to be its controlling terminal.
    pub terminal: bool,
    /// A descriptor that the program inherits.
    pub inherit: Option<RawFd>,
    /// Signals that stay blocked until the program is ready for them.
    pub blocked: &'static [libc::c_int],
}

impl ChildSetup {
    pub fn apply_to(self, command: &mut Command) {
        let blocked = signal_set(self.blocked);
        let set_up = move || {
            rustix::process::setsid()?;
            if let Some(procs) = &self.cgroup {
                rustix::io::write(procs, b"0")?;
            }
            // SAFETY: plain system calls, on values that the closure owns.
            unsafe {
                check(libc::sigprocmask(libc::SIG_SETMASK, &blocked, std::ptr::null_mut()))?;
                if self.terminal {
                    check(libc::ioctl(0, libc::TIOCSCTTY, 0))?;
                }
                if let Some(fd) = self.inherit {
                    check(libc::fcntl(fd, libc::F_SETFD, 0))?;
                }
                if let Some(user) = &self.user {
                    // Otherwise the user could not open /dev/stdout and the like, which are these.
                    let is_own =
                        |&fd: &RawFd| self.terminal || libc::fcntl(fd, libc::F_GETPIPE_SZ) > 0;
                    for fd in (0..3).filter(is_own) {
                        check(libc::fchown(fd, user.uid, user.gid))?;
                    }
                    check(libc::setgroups(user.groups.len(), user.groups.as_ptr()))?;
                    check(libc::setgid(user.gid))?;
                    check(libc::setuid(user.uid))?;
                }
            }
            Ok(())
        };
        // SAFETY: the closure neither allocates nor takes a lock.
        unsafe { command.pre_exec(set_up) };
    }
}

/// Sends any signal, real-time ones too.
pub fn signal(process: BorrowedFd<'_>, signal: libc::c_int) {
    // SAFETY: the call takes no pointer but a null one. If the process is gone, it does nothing.
    unsafe { libc::syscall(libc::SYS_pidfd_send_signal, process.as_raw_fd(), signal, 0usize, 0) };
}

pub fn signal_group(leader: u32, signal: libc::c_int) {
    // SAFETY: the call takes no pointer.
    unsafe { libc::killpg(leader as libc::pid_t, signal) };
}

type AddressCall = unsafe extern "C" fn(RawFd, *const libc::sockaddr, libc::socklen_t) -> i32;

fn vsock(call: AddressCall, cid: u32, port: u32) -> io::Result<OwnedFd> {
    let (family, flags) = (AddressFamily::VSOCK, SocketFlags::CLOEXEC);
    let socket = rustix::net::socket_with(family, SocketType::STREAM, flags, None)?;
    let address = libc::sockaddr_vm {
        svm_family: libc::AF_VSOCK as _,
        svm_reserved1: 0,
        svm_port: port,
        svm_cid: cid,
        svm_zero: [0; 4],
    };
    let len = size_of_val(&address) as libc::socklen_t;
    // SAFETY: `call` is `bind` or `connect`, and the address has the length that is given.
    check(unsafe { call(socket.as_raw_fd(), (&raw const address).cast(), len) })?;
    Ok(socket)
}

pub fn vsock_listen(port: u32) -> io::Result<OwnedFd> {
    let socket = vsock(libc::bind, libc::VMADDR_CID_ANY, port)?;
    rustix::net::listen(&socket, 1024)?;
    Ok(socket)
}

/// Lets the host send a MiB ahead on this connection. With the default, a transfer often waits for credit.
pub fn widen_window(connection: &File) {
    const BUFFER_SIZE: libc::c_int = 0;
    const BUFFER_MAX_SIZE: libc::c_int = 2;
    let window: u64 = 1 << 20;
    for option in [BUFFER_MAX_SIZE, BUFFER_SIZE] {
        let (fd, value) = (connection.as_raw_fd(), (&raw const window).cast());
        // SAFETY: the option's value is one `u64`, which outlives the call.
        unsafe { libc::setsockopt(fd, libc::AF_VSOCK, option, value, 8) };
    }
}

pub fn vsock_dial_host(port: u32) -> io::Result<OwnedFd> {
    vsock(libc::connect, libc::VMADDR_CID_HOST, port)
}

/// Whether a vsock connection comes from the host, not from a process of this guest.
pub fn is_from_host(connection: &File) -> bool {
    let mut address = MaybeUninit::<libc::sockaddr_vm>::zeroed();
    let mut len = size_of_val(&address) as libc::socklen_t;
    // SAFETY: the kernel writes at most `len` bytes, and any bytes make a valid `sockaddr_vm`.
    unsafe {
        libc::getpeername(connection.as_raw_fd(), address.as_mut_ptr().cast(), &mut len) == 0
            && address.assume_init().svm_cid == libc::VMADDR_CID_HOST
    }
}

/// Mixes bytes into the kernel's pool, and rekeys its generator from the pool at once.
pub fn reseed_kernel(random: &File, entropy: [u8; 32]) -> io::Result<()> {
    #[repr(C)]
    struct PoolInfo {
        bits: libc::c_int,
        len: libc::c_int,
        bytes: [u8; 32],
    }
    let info = PoolInfo { bits: 256, len: 32, bytes: entropy };
    // SAFETY: `PoolInfo` is a `rand_pool_info` with `len` bytes. The second call takes nothing.
    unsafe {
        check(libc::ioctl(random.as_raw_fd(), RNDADDENTROPY, &info))?;
        check(libc::ioctl(random.as_raw_fd(), RNDRESEEDCRNG))
    }
}

pub fn tsc() -> u64 {
    // SAFETY: every x86-64 CPU has the instruction.
    unsafe { std::arch::x86_64::_rdtsc() }
}
