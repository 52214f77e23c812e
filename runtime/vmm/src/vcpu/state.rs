//! The saved state of the vCPUs. The order of the calls matters, in both directions.

use kvm_bindings::{
    CpuId, KVM_MP_STATE_RUNNABLE, Xsave, kvm_debugregs, kvm_lapic_state, kvm_mp_state, kvm_msi,
    kvm_regs, kvm_sregs, kvm_vcpu_events, kvm_xcrs, kvm_xsave,
};
use kvm_ioctls::{VcpuFd, VmFd};
use serde::{Deserialize, Serialize};
use zerocopy::IntoBytes;

use super::clock::TscState;
use super::msr;
use crate::cpu::{self, Leaves, Msr};
use crate::error::{Context, Result};
use crate::host::Host;

const MSI_ADDRESS: u32 = 0xFEE0_0000;
/// The delivery mode by which KVM itself passes a kick on. It raises no interrupt.
const MSI_KICK: u32 = 3 << 8;

#[derive(Serialize, Deserialize)]
pub struct CpusState {
    vcpus: Vec<VcpuState>,
    tsc: TscState,
}

impl CpusState {
    pub fn count(&self) -> usize {
        self.vcpus.len()
    }

    pub fn cpuids(&self) -> Vec<Leaves> {
        self.vcpus.iter().map(|vcpu| vcpu.cpuid.clone()).collect()
    }

    /// `cpuids` are what the vCPUs were given. What KVM would report has bits of its own added.
    pub fn save(host: &Host, vcpus: Vec<&VcpuFd>, cpuids: &[Leaves]) -> Result<Self> {
        let save = |(vcpu, cpuid): (&&VcpuFd, &Leaves)| VcpuState::save(host, vcpu, cpuid.clone());
        let states = vcpus.iter().zip(cpuids).map(save).collect::<Result<_>>()?;
        Ok(Self { vcpus: states, tsc: TscState::save(vcpus[0])? })
    }

    /// Whether this host can run these vCPUs. The first is tried on `vm`, a new one that needs no RAM.
    /// Returns the mitigations that the guest would lose.
    pub fn check(&self, host: &Host, vm: &VmFd) -> Result<Vec<String>> {
        let first = self.vcpus.first().ok_or("it has no vCPU").doing("use the machine's state")?;
        cpu::check(&first.cpuid, &first.msrs, &host.cpu)?;
        vm.create_irq_chip().doing("create the irqchip")?;
        let vcpu = vm.create_vcpu(0).doing("create a vCPU")?;
        first.restore_registers(host, &vcpu)?;
        vcpu.set_lapic(&first.lapic).doing("restore the LAPIC")?;
        let mut msrs = host.cpu.msrs_to_restore(&first.cpuid, &first.msrs);
        msrs.retain(|(index, _)| !cpu::holds_guest_address(*index));
        msr::write(&vcpu, &msrs)?;
        self.tsc.set_rate(host, &[&vcpu])?;
        Ok(cpu::lost_mitigations(&first.cpuid, &first.msrs, &host.cpu))
    }

    /// Restores all that stays as it is while a vCPU waits. [`Self::restore_time`] does the rest.
    pub fn restore_registers(&self, host: &Host, vcpus: &[VcpuFd]) -> Result<()> {
        for (state, vcpu) in self.vcpus.iter().zip(vcpus) {
            cpu::check(&state.cpuid, &state.msrs, &host.cpu)?;
            state.restore_registers(host, vcpu)?;
        }
        Ok(())
    }

    /// The LAPIC comes first, then the TSC, then the MSRs with the timer's deadline. In any other
    /// order KVM drops the deadline or measures it against the wrong counter.
    pub fn restore_time(&self, host: &Host, vm: &VmFd, vcpus: &[&VcpuFd]) -> Result<()> {
        for (state, vcpu) in self.vcpus.iter().zip(vcpus) {
            vcpu.set_lapic(&state.lapic).doing("restore the LAPIC")?;
        }
        self.tsc.restore(host, vcpus)?;
        for (state, vcpu) in self.vcpus.iter().zip(vcpus) {
            msr::write(vcpu, &host.cpu.msrs_to_restore(&state.cpuid, &state.msrs))?;
            // After the registers, since setting those clears a pending exception.
            vcpu.set_vcpu_events(&state.events).doing("restore pending events")?;
        }
        self.repeat_spinlock_kicks(vm)
    }

    /// A vCPU that waits for a spinlock halts with its interrupts off, until the lock's holder kicks it.
    /// KVM remembers a kick that comes just before the halt, but leaves it out of the saved state, and the
    /// child would wait for ever. So each running vCPU gets one. A needless kick only ends one halt early.
    fn repeat_spinlock_kicks(&self, vm: &VmFd) -> Result<()> {
        if self.vcpus.len() == 1 || !cpu::has_spinlock_kicks(&self.vcpus[0].cpuid) {
            return Ok(());
        }
        let mut running = (0..)
            .zip(&self.vcpus)
            .filter(|(_, state)| state.mp_state.mp_state == KVM_MP_STATE_RUNNABLE);
        running.try_for_each(|(id, _)| kick_from_halt(vm, id))
    }
}

fn kick_from_halt(vm: &VmFd, id: u32) -> Result<()> {
    let kick = kvm_msi { address_lo: MSI_ADDRESS | id << 12, data: MSI_KICK, ..Default::default() };
    vm.signal_msi(kick).map(drop).doing("wake a vCPU")
}

#[derive(Serialize, Deserialize)]
struct VcpuState {
    cpuid: Leaves,
    mp_state: kvm_mp_state,
    regs: kvm_regs,
    sregs: kvm_sregs,
    #[serde(with = "serde_bytes")]
    xsave: Vec<u8>,
    xcrs: kvm_xcrs,
    debug_regs: kvm_debugregs,
    msrs: Vec<Msr>,
    lapic: kvm_lapic_state,
    events: kvm_vcpu_events,
}

impl VcpuState {
    fn save(host: &Host, vcpu: &VcpuFd, cpuid: Leaves) -> Result<Self> {
        Ok(Self {
            // First, since it makes KVM take a pending start-up signal, which changes the rest.
            mp_state: vcpu.get_mp_state().doing("save the run state")?,
            regs: vcpu.get_regs().doing("save registers")?,
            sregs: vcpu.get_sregs().doing("save special registers")?,
            xsave: save_xsave(host, vcpu)?,
            xcrs: vcpu.get_xcrs().doing("save XCRs")?,
            debug_regs: vcpu.get_debug_regs().doing("save debug registers")?,
            // Before the LAPIC: a timer that fires in between is then saved twice, and not lost.
            msrs: msr::read(vcpu, &host.cpu.msrs_to_save(&cpuid))?,
            lapic: vcpu.get_lapic().doing("save the LAPIC")?,
            events: vcpu.get_vcpu_events().doing("save pending events")?,
            cpuid,
        })
    }

    fn restore_registers(&self, host: &Host, vcpu: &VcpuFd) -> Result<()> {
        let cpuid = CpuId::from_entries(&self.cpuid).doing("restore CPUID")?;
        vcpu.set_cpuid2(&cpuid).doing("restore CPUID")?;
        vcpu.set_regs(&self.regs).doing("restore registers")?;
        // These hold the LAPIC's base, which decides how its state is read.
        vcpu.set_sregs(&self.sregs).doing("restore special registers")?;
        // After those, since setting them can mark the first vCPU runnable.
        vcpu.set_mp_state(self.mp_state).doing("restore the run state")?;
        restore_xsave(host, vcpu, &self.xsave)?;
        vcpu.set_xcrs(&self.xcrs).doing("restore XCRs")?;
        vcpu.set_debug_regs(&self.debug_regs).doing("restore debug registers")
    }
}

const FIXED_XSAVE_LEN: usize = size_of::<kvm_xsave>();

fn xsave_buffer(len: usize) -> Result<Xsave> {
    Xsave::new(len.saturating_sub(FIXED_XSAVE_LEN).div_ceil(4)).doing("allocate the XSAVE area")
}

fn save_xsave(host: &Host, vcpu: &VcpuFd) -> Result<Vec<u8>> {
    if host.xsave_size == 0 {
        return Ok(vcpu.get_xsave().doing("save the FPU")?.region.as_bytes().to_vec());
    }
    let mut area = xsave_buffer(host.xsave_size)?;
    // SAFETY: the buffer has the size that KVM asks for, and this process enables no more features.
    unsafe { vcpu.get_xsave2(&mut area) }.doing("save the FPU")?;
    Ok([area.as_fam_struct_ref().xsave.region.as_bytes(), area.as_slice().as_bytes()].concat())
}

fn restore_xsave(host: &Host, vcpu: &VcpuFd, saved: &[u8]) -> Result<()> {
    let parts = saved.split_at_checked(FIXED_XSAVE_LEN);
    let (fixed, extra) = parts.ok_or("its state is too short").doing("restore the FPU")?;
    let mut area = xsave_buffer(host.xsave_size.max(saved.len()))?;
    area.as_mut_slice().as_mut_bytes()[..extra.len()].copy_from_slice(extra);
    // SAFETY: the length field is left alone, and the buffer is as large as KVM asks for.
    unsafe {
        area.as_mut_fam_struct().xsave.region.as_mut_bytes().copy_from_slice(fixed);
        vcpu.set_xsave2(&area).doing("restore the FPU")
    }
}

#[cfg(test)]
mod tests {
    use kvm_bindings::KVM_MP_STATE_HALTED;

    use super::*;

    fn machine(host: &Host) -> (VmFd, [VcpuFd; 2]) {
        let vm = host.create_vm().unwrap();
        vm.create_irq_chip().unwrap();
        let vcpus = [0, 1].map(|id| vm.create_vcpu(id).unwrap());
        (vm, vcpus)
    }

    /// KVM reports a halted vCPU as running if a kick is pending.
    fn would_wake_from_a_halt(vcpu: &VcpuFd) -> bool {
        vcpu.set_mp_state(kvm_mp_state { mp_state: KVM_MP_STATE_HALTED }).unwrap();
        vcpu.get_mp_state().unwrap().mp_state == KVM_MP_STATE_RUNNABLE
    }

    #[test]
    #[ignore = "needs /dev/kvm"]
    fn a_spinlock_kick_that_comes_just_before_a_halt_reaches_the_child() {
        let host = Host::open().unwrap();
        let shown = cpu::for_guest(&host.cpu, None).unwrap();
        let cpuids = [0, 1].map(|id| cpu::of_vcpu(&shown, id));
        let (vm, source) = machine(&host);
        for (vcpu, cpuid) in source.iter().zip(&cpuids) {
            vcpu.set_cpuid2(&CpuId::from_entries(cpuid).unwrap()).unwrap();
            // A new vCPU gets no message before its LAPIC has been written.
            vcpu.set_lapic(&vcpu.get_lapic().unwrap()).unwrap();
            assert!(!would_wake_from_a_halt(vcpu));
            vcpu.set_mp_state(kvm_mp_state { mp_state: KVM_MP_STATE_RUNNABLE }).unwrap();
        }
        kick_from_halt(&vm, 1).unwrap();

        let saved = CpusState::save(&host, source.iter().collect(), &cpuids).unwrap();
        let (vm, child) = machine(&host);
        saved.restore_registers(&host, &child).unwrap();
        saved.restore_time(&host, &vm, &child.each_ref()).unwrap();

        assert!(would_wake_from_a_halt(&source[1]), "the source");
        assert!(would_wake_from_a_halt(&child[1]), "the child");
    }
}
