//! Finding out whether this host can run Linux guests, by running guest code.
//!
//! That `/dev/kvm` opens proves nothing. Some hosts have a KVM without hardware behind it, which
//! interprets ring 0 at about a million instructions a second. Linux does not boot on those.

use std::time::Duration;

use kvm_bindings::kvm_regs;
use kvm_ioctls::{VcpuExit, VcpuFd};
use rustix::time::{ClockId, clock_gettime};
use vm_memory::{Bytes, GuestAddress};

use crate::error::{Context, Result, VmmError};
use crate::host::Host;
pub use crate::host::is_emulated;
use crate::machine::{MachineState, Ram};

/// `again: dec ecx; jnz again; hlt`, in real mode.
const COUNT_DOWN: [u8; 5] = [0x66, 0x49, 0x75, 0xFC, 0xF4];
const TURNS: u64 = 50_000;
/// 20 million instructions a second. An interpreter is far below that, and any CPU far above.
const LIMIT: Duration = Duration::from_millis(5);
/// The first run pays for page faults.
const RUNS: usize = 3;

/// Succeeds if privileged guest code runs at the speed of a CPU.
pub fn check() -> Result<()> {
    let host = Host::open()?;
    let ram = Ram::new(1)?;
    let vm = host.create_vm()?;
    ram.register(&vm)?;
    ram.guest().write_slice(&COUNT_DOWN, GuestAddress(0)).doing("load the probe")?;
    let mut vcpu = vm.create_vcpu(0).doing("create a vCPU")?;
    let mut sregs = vcpu.get_sregs().doing("read registers")?;
    (sregs.cs.base, sregs.cs.selector) = (0, 0);
    vcpu.set_sregs(&sregs).doing("set registers")?;

    for _ in 0..RUNS {
        // An emulated CPU cannot tell its own time from the time for which its host kept it waiting.
        if count_down(&mut vcpu)? < LIMIT || host.is_emulated {
            return Ok(());
        }
    }
    Err(VmmError::Incompatible(
        "/dev/kvm interprets privileged guest code, so it has no VT-x or AMD-V behind it".into(),
    ))
}

/// Gives the CPU time that the loop took, which other load on the host does not stretch.
fn count_down(vcpu: &mut VcpuFd) -> Result<Duration> {
    let spent = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
    vcpu.set_regs(&kvm_regs { rcx: TURNS, rflags: 2, ..Default::default() })
        .doing("set registers")?;
    let before = spent();
    loop {
        match vcpu.run() {
            Ok(VcpuExit::Hlt) => return Ok(spent() - before),
            Err(error) if error.errno() == libc::EINTR => {}
            Ok(exit) => return Err(format!("{exit:?}")).doing("run guest code"),
            Err(error) => return Err(error).doing("run guest code"),
        }
    }
}

/// Succeeds if this release and this CPU can run a saved machine. Returns the names of the mitigations
/// that its guest counts on, and would lose here.
pub fn check_saved(saved: &[u8]) -> Result<Vec<String>> {
    let (state, host) = (MachineState::decode(saved)?, Host::open()?);
    state.cpus.check(&host, &host.create_vm()?)
}
