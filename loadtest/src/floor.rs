//! The floor: what the kernel takes for the same work, with nothing around it.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Subcommand;
use kvm_bindings::{
    CpuId, KVM_MAX_CPUID_ENTRIES, kvm_regs, kvm_segment, kvm_userspace_memory_region,
};
use kvm_ioctls::{Kvm, VcpuExit};
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap, mmap_anonymous};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use crate::daemon::MEMORY_MIB;

pub const FLOOR: &str = "Floor";

const PAGE: u64 = 4096;
const RAM_LEN: usize = (MEMORY_MIB as usize) << 20;
const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);
/// `out %al, $0x80`, at address 0. Three page tables follow it.
const CODE: [u8; 2] = [0xE6, 0x80];
/// Present, writable, for ring 3 and accessed; and for a page, dirty and of 2 MiB.
const TABLE: u64 = 0x27;
const LARGE_PAGE: u64 = 0xE7;
const MAY_USE_PORTS: u64 = 0x3002;

#[derive(Subcommand, Clone, Copy)]
pub enum Job {
    /// A process for each VM. One alone is timed from inside its process
    Vms { count: usize },
    /// `fork()` with this much written
    Fork { mib: usize },
}

impl Job {
    /// Has a new process take the figure.
    pub fn take(self) -> Result<Duration> {
        let (name, number) = match self {
            Self::Vms { count } => ("vms", count),
            Self::Fork { mib } => ("fork", mib),
        };
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["floor", name, &number.to_string()]).stderr(Stdio::inherit());
        let output = command.output()?;
        ensure!(output.status.success(), "the floor could not be measured");
        Ok(Duration::from_nanos(String::from_utf8(output.stdout)?.trim().parse()?))
    }

    pub fn run(self) -> Result<()> {
        let took = match self {
            Self::Vms { count } => vms(count),
            Self::Fork { mib } => fork(mib),
        };
        println!("{}", took?.as_nanos());
        Ok(())
    }
}

/// A child process, which sleeps after its work until this is dropped.
struct Forked(Pid);

impl Forked {
    fn start(work: impl FnOnce()) -> io::Result<Self> {
        // SAFETY: this process has one thread.
        match unsafe { libc::fork() } {
            0 => {
                work();
                loop {
                    std::thread::park();
                }
            }
            pid => Pid::from_raw(pid.max(0)).map(Self).ok_or_else(io::Error::last_os_error),
        }
    }
}

impl Drop for Forked {
    fn drop(&mut self) {
        let _ = kill_process(self.0, Signal::KILL);
        let _ = waitpid(Some(self.0), WaitOptions::empty());
    }
}

fn vms(count: usize) -> Result<Duration> {
    let (kvm, ram) = (Kvm::new()?, tempfile::tempfile()?);
    let cpuid = kvm.get_supported_cpuid(KVM_MAX_CPUID_ENTRIES)?;
    ram.set_len(RAM_LEN as u64)?;
    ram.write_all_at(&CODE, 0)?;
    for (page, entry) in (1..).zip([(2 * PAGE) | TABLE, (3 * PAGE) | TABLE, LARGE_PAGE]) {
        ram.write_all_at(&entry.to_le_bytes(), page * PAGE)?;
    }
    let (mut times, report) = io::pipe()?;
    let child = || {
        let took = run_vm(&kvm, &cpuid, &ram).inspect_err(|error| eprintln!("{error}"));
        let _ = (&report).write_all(&(took.unwrap_or_default().as_nanos() as u64).to_le_bytes());
    };
    let started = Instant::now();
    let children = (0..count).map(|_| Forked::start(child)).collect::<io::Result<Vec<_>>>()?;
    let mut nanos = vec![[0; 8]; count];
    times.read_exact(nanos.as_flattened_mut())?;
    let all = started.elapsed();
    // Ending a VM is mostly waiting, so they all end at once.
    children.iter().try_for_each(|child| kill_process(child.0, Signal::KILL))?;
    ensure!(!nanos.contains(&[0; 8]), "a VM did not run");
    Ok(if count == 1 { Duration::from_nanos(u64::from_le_bytes(nanos[0])) } else { all })
}

/// In the order in which no call waits. The VM stays until the process ends.
fn run_vm(kvm: &Kvm, cpuid: &CpuId, ram: &File) -> Result<Duration> {
    let started = Instant::now();
    // SAFETY: a new mapping, at an address of the kernel's choice.
    let address =
        unsafe { mmap(std::ptr::null_mut(), RAM_LEN, READ_WRITE, MapFlags::PRIVATE, ram, 0) }?;
    let vm = kvm.create_vm()?;
    let (userspace_addr, memory_size) = (address as u64, RAM_LEN as u64);
    let slot = kvm_userspace_memory_region { userspace_addr, memory_size, ..Default::default() };
    // SAFETY: the mapping is never taken away.
    unsafe { vm.set_user_memory_region(slot) }?;
    vm.create_irq_chip()?;
    let mut vcpu = vm.create_vcpu(0)?;
    vcpu.set_cpuid2(cpuid)?;

    let flat =
        kvm_segment { limit: u32::MAX, present: 1, s: 1, g: 1, dpl: 3, ..Default::default() };
    let mut sregs = vcpu.get_sregs()?;
    sregs.cs = kvm_segment { selector: 0x33, type_: 0xB, l: 1, ..flat };
    sregs.ss = kvm_segment { selector: 0x2B, type_: 0x3, db: 1, ..flat };
    // Long mode.
    (sregs.cr0, sregs.cr3, sregs.cr4, sregs.efer) = (0x8000_0011, PAGE, 0x20, 0x500);
    vcpu.set_sregs(&sregs)?;
    vcpu.set_regs(&kvm_regs { rax: 7, rflags: MAY_USE_PORTS, ..Default::default() })?;
    let exit = vcpu.run()?;
    let took = started.elapsed();
    ensure!(matches!(exit, VcpuExit::IoOut(0x80, [7])), "the guest stopped with {exit:?}");
    std::mem::forget((vm, vcpu));
    Ok(took)
}

fn fork(mib: usize) -> Result<Duration> {
    let len = mib << 20;
    // SAFETY: a new mapping, which nothing else refers to.
    unsafe {
        let memory = mmap_anonymous(std::ptr::null_mut(), len, READ_WRITE, MapFlags::PRIVATE)?;
        // As in a child, whose copy-on-write pages are small.
        let _ = madvise(memory, len, Advice::LinuxNoHugepage);
        memory.write_bytes(1, len);
    }
    let started = Instant::now();
    let _child = Forked::start(|| ())?;
    Ok(started.elapsed())
}
