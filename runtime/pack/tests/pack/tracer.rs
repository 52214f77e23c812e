//! Running a program that meets a fault at one of its system calls.

use std::collections::HashMap;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{io, mem, ptr};

use libc::*;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fault {
    Kill,
    /// One call finds the disk full.
    FullOnce,
    /// And so does each later one that needs room.
    FullForGood,
}

/// Whether a call changes files, and if so, whether it can find the disk full.
fn needs_room(call: &user_regs_struct) -> Option<bool> {
    let creates = |flags: u64| (flags & O_CREAT as u64 != 0).then_some(true);
    #[allow(non_upper_case_globals)]
    match call.orig_rax as c_long {
        SYS_open => creates(call.rsi),
        SYS_openat => creates(call.rdx),
        SYS_write | SYS_writev | SYS_pwrite64 => (call.rdi > 2).then_some(true),
        SYS_mkdir | SYS_mkdirat | SYS_ftruncate | SYS_fallocate => Some(true),
        SYS_rename | SYS_renameat | SYS_renameat2 | SYS_fsync | SYS_fdatasync => Some(true),
        SYS_unlink | SYS_unlinkat | SYS_rmdir => Some(false),
        _ => None,
    }
}

fn request(what: c_uint, pid: pid_t, data: *mut c_void) -> io::Result<()> {
    // SAFETY: `data` is a number, or points to registers, as each caller's request needs.
    let result = unsafe { ptrace(what, pid, ptr::null_mut::<c_void>(), data) };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// The next thread of the process group to stop or end, and its status.
fn wait(group: pid_t) -> (pid_t, c_int) {
    let mut status = 0;
    // SAFETY: `status` outlives the call.
    let thread = unsafe { waitpid(-group, &mut status, __WALL) };
    assert!(thread > 0, "{}", io::Error::last_os_error());
    (thread, status)
}

/// Strikes at the program's file-changing call number `at`. Gives whether there was such a call, and
/// the exit code, which a killed program lacks.
pub fn run(mut command: Command, fault: Fault, at: usize) -> (bool, Option<i32>) {
    // SAFETY: one system call, which is safe between `fork` and `exec`.
    unsafe { command.pre_exec(|| request(PTRACE_TRACEME, 0, ptr::null_mut())) };
    #[expect(clippy::zombie_processes, reason = "`wait` reaps it")]
    let mut child = command.process_group(0).spawn().unwrap();
    let pid = child.id() as pid_t;
    assert!(WIFSTOPPED(wait(pid).1));
    let options = PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACECLONE | PTRACE_O_EXITKILL;
    request(PTRACE_SETOPTIONS, pid, options as _).unwrap();
    request(PTRACE_SYSCALL, pid, ptr::null_mut()).unwrap();

    // For each thread that is inside a call, whether that call is to fail.
    let (mut calls, mut inside) = (0, HashMap::new());
    loop {
        let (thread, status) = wait(pid);
        if !WIFSTOPPED(status) && thread == pid {
            return (calls > at, WIFEXITED(status).then(|| WEXITSTATUS(status)));
        } else if !WIFSTOPPED(status) {
            continue;
        }
        // SAFETY: registers are plain numbers.
        let mut call: user_regs_struct = unsafe { mem::zeroed() };
        // A thread may end at any time with its process, and then these requests fail.
        if WSTOPSIG(status) != SIGTRAP | 0x80 {
            assert!([SIGTRAP, SIGSTOP].contains(&WSTOPSIG(status)), "the program got a signal");
        } else if request(PTRACE_GETREGS, thread, (&raw mut call).cast()).is_err() {
            continue;
        } else if let Some(failing) = inside.remove(&thread) {
            if failing {
                call.rax = -ENOSPC as u64;
                request(PTRACE_SETREGS, thread, (&raw mut call).cast()).unwrap();
            }
        } else {
            let counts = needs_room(&call).is_some_and(|room| room || fault == Fault::Kill);
            let failing = counts && (calls == at || (calls > at && fault == Fault::FullForGood));
            calls += usize::from(counts);
            inside.insert(thread, failing);
            if failing {
                // No call has this number, so the kernel skips it.
                call.orig_rax = u64::MAX;
                request(PTRACE_SETREGS, thread, (&raw mut call).cast()).unwrap();
            }
            if failing && fault == Fault::Kill {
                child.kill().unwrap();
            }
        }
        let _ = request(PTRACE_SYSCALL, thread, ptr::null_mut());
    }
}
