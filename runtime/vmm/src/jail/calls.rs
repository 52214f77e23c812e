//! The system calls that the jail allows. Any other fails with `ENOSYS`, on which the C library
//! falls back to an older call.

use std::collections::BTreeMap;

use libc::*;
use seccompiler::SeccompCmpOp::{Eq, MaskedEq};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, TargetArch,
};

/// On its own memory, and on descriptors that it holds.
const COMMON: &[c_long] = &[
    SYS_read,
    SYS_write,
    SYS_pread64,
    SYS_pwrite64,
    SYS_lseek,
    SYS_ftruncate,
    SYS_close,
    SYS_close_range,
    SYS_recvmsg,
    SYS_sendmsg,
    SYS_recvfrom,
    SYS_sendto,
    SYS_brk,
    SYS_munmap,
    SYS_mremap,
    SYS_madvise,
    SYS_futex,
    SYS_clock_gettime,
    SYS_rt_sigreturn,
    SYS_restart_syscall,
    SYS_exit,
    SYS_exit_group,
];
const DEVICES: &[c_long] = &[
    SYS_readv,
    SYS_writev,
    SYS_preadv,
    SYS_pwritev,
    SYS_fallocate,
    SYS_fstat,
    SYS_shutdown,
    SYS_accept4,
    SYS_epoll_create1,
    SYS_epoll_ctl,
    SYS_epoll_wait,
    SYS_epoll_pwait,
    SYS_eventfd2,
    SYS_timerfd_create,
    SYS_timerfd_settime,
    SYS_getrandom,
];
const THREADS: &[c_long] = &[
    SYS_getpid,
    SYS_gettid,
    SYS_rseq,
    SYS_set_robust_list,
    SYS_sigaltstack,
    SYS_rt_sigaction,
    SYS_rt_sigprocmask,
    SYS_sched_yield,
    SYS_clock_nanosleep,
    SYS_timer_settime,
    SYS_landlock_restrict_self,
];

/// The flags of `pthread_create` and of `fork`.
const CLONE: c_int = CLONE_VM
    | CLONE_FS
    | CLONE_FILES
    | CLONE_SIGHAND
    | CLONE_THREAD
    | CLONE_SYSVSEM
    | CLONE_SETTLS
    | CLONE_PARENT_SETTID
    | CLONE_CHILD_SETTID
    | CLONE_CHILD_CLEARTID
    | SIGCHLD;

type Rules = BTreeMap<i64, Vec<SeccompRule>>;

/// Holds if each of these arguments compares so with its value.
fn when(tests: &[(u8, SeccompCmpOp, u32)]) -> SeccompRule {
    let condition = |(index, compare, value): &(u8, SeccompCmpOp, u32)| {
        SeccompCondition::new(*index, SeccompCmpArgLen::Dword, compare.clone(), (*value).into())
            .expect("a call has this argument")
    };
    SeccompRule::new(tests.iter().map(condition).collect()).expect("there is a condition")
}

fn first_is(values: &[c_int]) -> Vec<SeccompRule> {
    values.iter().map(|value| when(&[(0, Eq, *value as u32)])).collect()
}

fn compile(free: &[&[c_long]], mut rules: Rules) -> BpfProgram {
    rules.extend(free.concat().into_iter().map(|call| (call, Vec::new())));
    let no_new_code = || vec![when(&[(2, MaskedEq(PROT_EXEC as u64), 0)])];
    rules.extend([(SYS_mmap, no_new_code()), (SYS_mprotect, no_new_code())]);
    let refusal = SeccompAction::Errno(ENOSYS as u32);
    SeccompFilter::new(rules, refusal, SeccompAction::Allow, TargetArch::x86_64)
        .and_then(TryInto::try_into)
        .expect("the rules make a filter")
}

pub fn of_vmm() -> BpfProgram {
    let kvm = super::ioctls::KVM.iter().map(|ioctl| when(&[(1, Eq, *ioctl)]));
    // Not `F_SETOWN`, by which a descriptor could signal another process.
    let commands = [F_GETFD, F_SETFD, F_GETFL, F_SETFL, F_DUPFD_CLOEXEC];
    let rules = [
        (SYS_ioctl, kvm.chain([when(&[(1, Eq, FIONBIO as u32)])]).collect()),
        (SYS_fcntl, commands.map(|command| when(&[(1, Eq, command as u32)])).into()),
        (SYS_clone, vec![when(&[(0, MaskedEq(u64::from(!CLONE as u32)), 0)])]),
        // Not the CPU clock of another process.
        (SYS_timer_create, first_is(&[CLOCK_MONOTONIC, crate::cpu_timer::OWN_CPU_CLOCK])),
        (SYS_prctl, first_is(&[PR_SET_NAME, PR_SET_NO_NEW_PRIVS])),
        (SYS_seccomp, vec![when(&[(0, Eq, SECCOMP_SET_MODE_FILTER), (1, Eq, 0)])]),
    ];
    compile(&[COMMON, DEVICES, THREADS], rules.into())
}

pub fn of_twin() -> BpfProgram {
    compile(&[COMMON], Rules::new())
}
