//! Hosts that are hardened, loaded or faulty, and guests that are held to a baseline CPU.

use std::fs;
use std::path::Path;

use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, TargetArch,
};
use serde_json::{Value, json};

use crate::faults::*;
use crate::requests::*;
use crate::rig::*;
use crate::support::*;

const KVM_SET_XSAVE: u64 = 0x5000_AEA5;
const KVM_SET_LAPIC: u64 = 0x4400_AE8F;

/// For all that `run` starts, the system call does nothing and gives `errno` if its second argument
/// is `argument`. With 0 it seems to succeed.
fn with_call_skipped<T: Send>(
    call: i64,
    argument: u64,
    errno: i32,
    run: impl FnOnce() -> T + Send,
) -> T {
    let condition = SeccompCondition::new(1, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, argument);
    let rules = [(call, vec![SeccompRule::new(vec![condition.unwrap()]).unwrap()])];
    let skip = SeccompAction::Errno(errno as u32);
    let filter = SeccompFilter::new(rules.into(), SeccompAction::Allow, skip, TargetArch::x86_64);
    let filter = BpfProgram::try_from(filter.unwrap()).unwrap();
    let filtered = || {
        seccompiler::apply_filter(&filter).unwrap();
        run()
    };
    std::thread::scope(|scope| scope.spawn(filtered).join().unwrap())
}

/// The self-test's own lines of the report, each as "name: status", and all of the report.
fn self_test(home: &Path, flags: &[&str]) -> (Vec<String>, String) {
    let mut doctor = in_home(program(), home);
    let (status, report, _) = outcome(doctor.args(["--json", "doctor", "--self-test"]).args(flags));
    let checks = serde_json::from_str::<Value>(&report).unwrap()["checks"].take();
    let checks = checks.as_array().unwrap().iter();
    assert_eq!(status == 1, checks.clone().any(|check| check["status"] == "fail"), "{report}");
    let own = checks.skip_while(|check| check["name"] != "daemon").skip(1);
    (
        own.map(|check| format!("{}: {}", text(&check["name"]), text(&check["status"]))).collect(),
        report,
    )
}

fn passes_the_self_test(flags: &[&str]) {
    let home = scratch();

    let (checks, report) = self_test(&home, flags);

    let names = ["boot", "branch", "restore", "memory", "disk", "timers", "floating point", "link"];
    assert_eq!(checks, names.map(|name| format!("{name}: ok")), "{report}");
    assert_eq!(fs::read_dir(home).unwrap().count(), 0, "it has left something behind");
}

#[test]
fn the_self_test_passes() {
    passes_the_self_test(&[]);
}

#[test]
#[ignore = "long"]
fn the_self_test_passes_without_xsave() {
    passes_the_self_test(&["--cpu", "x86-64-v2"]);
}

#[test]
#[ignore = "long"]
fn the_self_test_fails_if_the_vector_registers_are_not_restored() {
    let home = scratch();
    let (checks, report) =
        with_call_skipped(libc::SYS_ioctl, KVM_SET_XSAVE, 0, || self_test(&home, &[]));
    assert!(checks.contains(&"floating point: fail".into()), "{report}");
}

#[test]
#[ignore = "long"]
fn the_self_test_fails_if_the_interrupt_controller_is_not_restored() {
    let home = scratch();
    let (checks, report) =
        with_call_skipped(libc::SYS_ioctl, KVM_SET_LAPIC, 0, || self_test(&home, &[]));
    assert!(
        checks.contains(&"self-test: fail".into()) && !checks.contains(&"timers: ok".into()),
        "{report}"
    );
}

#[test]
#[ignore = "long"]
fn a_guest_of_a_baseline_sees_that_level_and_moves_by_a_pack() {
    let homes = [scratch(), scratch()];
    let (builder, other) = (Daemon::start(&homes[0]), Daemon::start(&homes[1]));
    let pack = homes[0].join("moved.pack").display().to_string();
    for (cpu, flags) in [("x86-64-v2", "sse4_2"), ("x86-64-v3", "sse4_2 avx2")] {
        builder.ok(&["build", "python-numpy", "--cpu", cpu, "--tag", cpu]);
        builder.ok(&["pack", "--tag", cpu, "--output", &pack]);
        other.ok(&["unpack", &pack]);

        let id = other.spawn_one(cpu);

        let shown = other.sh(&id, "echo $(grep -owE 'sse4_2|avx2|adx|sha_ni' /proc/cpuinfo)");
        assert_eq!(shown, flags);
        assert_eq!(other.py(&id, "int(np.ones((64, 64)).dot(np.ones(64)).sum())"), "4096");
    }
    let unknown = json!({ "tag": "x", "recipe": "[base]\nimage = 'x'", "cpu": "pentium" });
    builder.refuses("POST /v1/builds", &unknown.to_string(), 400, "must be one of host, x86-64-v2");
}

#[test]
fn where_no_program_may_run_from_memory_a_guest_starts_all_the_same() {
    let home = tiny_home();
    let executable = (libc::MFD_CLOEXEC | libc::MFD_EXEC).into();

    with_call_skipped(libc::SYS_memfd_create, executable, libc::EACCES, || {
        let daemon = Daemon::start(home.path());
        let id = daemon.spawn_one("tiny");

        assert_eq!(daemon.run(&id, "echo served"), "served");
        let program = fs::read_link(format!("/proc/{}/exe", daemon.vmm(&id))).unwrap();
        assert!(program.starts_with(home.path()), "{}", program.display());
    });
}

/// With a pool, a spawn would take a VMM that was made before the fault.
const NO_POOL: &str = "--pool-size=0";

/// The pid of a daemon's spawner, which its first spawn starts.
fn spawner(daemon: &Daemon) -> u32 {
    daemon.kill(&daemon.spawn_one("tiny"));
    descendants_called(daemon.process.id(), "offshoot-spawn")[0]
}

#[test]
fn a_spawn_outlasts_an_interrupted_creation_of_its_vm() {
    let home = tiny_home();
    let daemon = Daemon::start_by(home.path(), in_home(program(), home.path()), &[NO_POOL]);
    let trap = Trap::interrupt_first(spawner(&daemon), "ioctl", 4);

    let id = daemon.spawn_one("tiny");

    trap.await_words("KVM_CREATE_VM");
    drop(trap);
    assert_eq!(daemon.run(&id, "echo served"), "served");
}

#[test]
#[ignore = "long"]
fn under_each_limit_on_tasks_a_spawn_succeeds_or_says_what_it_could_not_start() {
    let home = tiny_home();
    let daemon = ordinary_daemon(home.path(), &[NO_POOL]);
    let spawner = Pid::from_raw(spawner(&daemon) as i32);
    let maximum = getrlimit(Resource::Nproc).maximum;

    for tasks in 1.. {
        prlimit(spawner, Resource::Nproc, Rlimit { current: Some(tasks), maximum }).unwrap();
        let (status, reply) = daemon.ask("POST /v1/sandboxes", r#"{"snapshot_tag": "tiny"}"#);
        if status == 201 {
            return assert!(tasks > 1, "the limit has no effect");
        }
        println!("{tasks}: {reply}");
        assert!(
            reply.contains("cannot start a") || reply.contains("cannot create a VM"),
            "{reply}"
        );
    }
}
