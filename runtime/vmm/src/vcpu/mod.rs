//! The threads that run vCPUs, and pausing them.

pub mod clock;
mod kick;
pub mod msr;
mod state;

use std::cell::Cell;
use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock};
use std::thread;
use std::time::Instant;

use kvm_ioctls::{VcpuExit, VcpuFd};
use vmm_sys_util::eventfd::{EFD_NONBLOCK, EventFd};

use self::kick::Kicker;
pub use self::kick::install_kick_handler;
pub use self::state::CpusState;
use crate::devices::{Devices, PortEffect};
use crate::error::{Context, Result, VmmError};

const STACK_SIZE: usize = 256 << 10;
/// A secondary vCPU is told to try again once for each of its few start-up signals. Any vCPU is told
/// so without end if KVM cannot start the thread that it keeps for each VM.
const MOST_TRIES_IN_A_ROW: u32 = 100;

struct Shared {
    /// A vCPU's thread holds its lock while it runs, and lets go only with no I/O exit pending.
    vcpus: Vec<Mutex<VcpuFd>>,
    /// Set before any vCPU first enters the guest.
    devices: OnceLock<Arc<Devices>>,
    paused: Mutex<bool>,
    resumed: Condvar,
    rest_until: Mutex<Instant>,
    stop_reason: OnceLock<String>,
    stop_event: EventFd,
}

struct Thread {
    kicker: Kicker,
    /// The field of the vCPU's `kvm_run` page that keeps `KVM_RUN` from entering the guest.
    immediate_exit: *mut u8,
}

impl Thread {
    fn keep_out(&self, out: bool) {
        // SAFETY: the page is mapped while `Vcpus::shared` lives. Only the kernel reads this byte.
        unsafe { AtomicU8::from_ptr(self.immediate_exit) }.store(out.into(), Ordering::SeqCst);
    }
}

pub struct Vcpus {
    shared: Arc<Shared>,
    threads: Vec<Thread>,
    /// Whether the vCPUs stay out of the guest when a pause ends.
    held: Cell<bool>,
}

impl Vcpus {
    /// Starts the threads. Each calls `KVM_RUN` without entering the guest, which has KVM do its work
    /// for a first run, and then waits for [`Self::first_run`].
    pub fn start_held(mut vcpus: Vec<VcpuFd>) -> Result<Self> {
        vcpus.iter_mut().for_each(|vcpu| vcpu.set_kvm_immediate_exit(1));
        let flags: Vec<_> =
            vcpus.iter_mut().map(|v| &raw mut v.get_kvm_run().immediate_exit).collect();
        let shared = Arc::new(Shared {
            vcpus: vcpus.into_iter().map(Mutex::new).collect(),
            devices: OnceLock::new(),
            paused: Mutex::new(true),
            resumed: Condvar::new(),
            rest_until: Mutex::new(Instant::now()),
            stop_reason: OnceLock::new(),
            stop_event: EventFd::new(EFD_NONBLOCK).doing("create an eventfd")?,
        });
        let start = |(index, immediate_exit)| {
            let shared = Arc::clone(&shared);
            let thread = thread::Builder::new().name(format!("vcpu{index}")).stack_size(STACK_SIZE);
            let kicker = Kicker::default();
            let introduce = kicker.introduction();
            let run = move || {
                introduce();
                shared.run(index)
            };
            thread.spawn(run).doing("start a vCPU's thread")?;
            Ok(Thread { kicker, immediate_exit })
        };
        let threads = flags.into_iter().enumerate().map(start).collect::<Result<_>>()?;
        Ok(Self { shared, threads, held: Cell::new(true) })
    }

    /// Lets the vCPUs into the guest, unless `prepare` fails.
    pub fn first_run<T>(
        &self,
        devices: Arc<Devices>,
        prepare: impl FnOnce(&[&VcpuFd]) -> Result<T>,
    ) -> Result<T> {
        self.shared.devices.get_or_init(|| devices);
        let locks = self.shared.vcpus.iter().map(|vcpu| vcpu.lock().unwrap()).collect();
        let paused = Paused { owner: self, locks };
        let prepared = prepare(&paused.vcpus())?;
        self.held.set(false);
        Ok(prepared)
    }

    pub fn is_held(&self) -> bool {
        self.held.get()
    }

    /// Returns when every vCPU is out of the guest. They stay out until the guard is dropped.
    pub fn pause(&self) -> Result<Paused<'_>> {
        *self.shared.paused.lock().unwrap() = true;
        let mut paused = Paused { owner: self, locks: Vec::new() };
        // The flag stops a thread on its way in, and the signal one that is already inside.
        self.threads.iter().for_each(|thread| thread.keep_out(true));
        self.kick()?;
        paused.locks = self.shared.vcpus.iter().map(|vcpu| vcpu.lock().unwrap()).collect();
        self.stop_reason().map_or(Ok(paused), |reason| Err(VmmError::Stopped(reason)))
    }

    /// Keeps the vCPUs out of the guest from now on, or lets them in again.
    pub fn set_held(&self, held: bool) -> Result<()> {
        if self.held.replace(held) == held { Ok(()) } else { self.pause().map(drop) }
    }

    /// A thread that is not in the guest at this moment misses it, and is caught by the next call.
    pub fn rest_until(&self, end: Instant) -> Result<()> {
        *self.shared.rest_until.lock().unwrap() = end;
        self.kick()
    }

    fn kick(&self) -> Result<()> {
        // A thread that has ended cannot be kicked, and need not be.
        let kicked = (self.threads.iter().zip(&self.shared.vcpus))
            // Waking one that rests would only use up the guest's share.
            .filter(|(_, vcpu)| vcpu.try_lock().is_err())
            .map(|(thread, _)| thread.kicker.kick())
            .fold(Ok(()), std::io::Result::and);
        self.stop_reason()
            .map_or(kicked.doing("interrupt a vCPU"), |reason| Err(VmmError::Stopped(reason)))
    }

    pub fn stop_event(&self) -> &EventFd {
        &self.shared.stop_event
    }

    pub fn stop_reason(&self) -> Option<String> {
        self.shared.stop_reason.get().cloned()
    }
}

pub struct Paused<'a> {
    owner: &'a Vcpus,
    locks: Vec<MutexGuard<'a, VcpuFd>>,
}

impl Paused<'_> {
    pub fn vcpus(&self) -> Vec<&VcpuFd> {
        self.locks.iter().map(|lock| &**lock).collect()
    }
}

impl Drop for Paused<'_> {
    fn drop(&mut self) {
        if self.owner.held.get() {
            return;
        }
        self.owner.threads.iter().for_each(|thread| thread.keep_out(false));
        self.locks.clear();
        *self.owner.shared.paused.lock().unwrap() = false;
        self.owner.shared.resumed.notify_all();
    }
}

impl Shared {
    fn run(&self, index: usize) {
        loop {
            let mut vcpu = self.vcpus[index].lock().unwrap();
            if let Err(reason) = run_until_kicked(&mut vcpu, &self.devices) {
                let _ = self.stop_reason.set(reason);
                let _ = self.stop_event.write(1);
                return;
            }
            drop(vcpu);
            let rest = self.rest_until.lock().unwrap().checked_duration_since(Instant::now());
            rest.into_iter().for_each(thread::sleep);
            drop(self.resumed.wait_while(self.paused.lock().unwrap(), |paused| *paused));
        }
    }
}

/// KVM completes the last I/O exit before it reports an interruption, so the state is whole then.
fn run_until_kicked(
    vcpu: &mut VcpuFd,
    devices: &OnceLock<Arc<Devices>>,
) -> std::result::Result<(), String> {
    let mut tries = 0;
    loop {
        let exit = vcpu.run();
        tries = if exit.is_ok() { 0 } else { tries + 1 };
        match exit {
            Ok(VcpuExit::MmioRead(address, data)) => devices.wait().read_mmio(address, data),
            Ok(VcpuExit::MmioWrite(address, data)) => devices.wait().write_mmio(address, data),
            Ok(VcpuExit::IoIn(port, data)) => devices.wait().read_port(port, data),
            Ok(VcpuExit::IoOut(port, data)) => match devices.wait().write_port(port, data) {
                PortEffect::PowerOff => return Err("the guest powered off".into()),
                PortEffect::None => {}
            },
            Ok(VcpuExit::Shutdown) => return Err("the guest crashed or rebooted".into()),
            Ok(exit) => return Err(format!("a vCPU stopped with {exit:?}")),
            Err(error) if error.errno() == libc::EINTR => return Ok(()),
            Err(error) if error.errno() == libc::EAGAIN && tries < MOST_TRIES_IN_A_ROW => {}
            Err(error) if error.errno() == libc::EAGAIN => {
                return Err(
                    "KVM cannot start a thread; raise the limit on tasks, such as pids.max".into(),
                );
            }
            Err(error) => return Err(format!("cannot run a vCPU: {error}")),
        }
    }
}
