//! The saved state of the vCPUs. The order of the calls matters, in both directions.

use kvm_bindings::{
    CpuId, Xsave, kvm_debugregs, kvm_lapic_state, kvm_mp_state, kvm_regs, kvm_sregs,
    kvm_vcpu_events, kvm_xcrs, kvm_xsave,
};
use kvm_ioctls::VcpuFd;
use serde::{Deserialize, Serialize};
use zerocopy::IntoBytes;

use super::clock::TscState;
use super::cpuid::{self, Leaves};
use super::msr::{self, Msr};
use crate::error::{Context, Result};
use crate::host::Host;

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

    /// Whether this host can run these vCPUs. `vcpu` is a new one, to try the TSC's rate on.
    pub fn check(&self, host: &Host, vcpu: VcpuFd) -> Result<()> {
        let first = self.vcpus.first().ok_or("it has no vCPU").doing("use the machine's state")?;
        cpuid::check_supported(&first.cpuid, host.cpuid.as_slice())?;
        self.tsc.set_rate(host, &[vcpu])
    }

    /// The LAPIC comes first, then the TSC, then the MSRs with the timer's deadline. In any other
    /// order KVM drops the deadline or measures it against the wrong counter.
    pub fn restore(&self, host: &Host, vcpus: &[VcpuFd]) -> Result<()> {
        cpuid::check_supported(&self.vcpus[0].cpuid, host.cpuid.as_slice())?;
        for (state, vcpu) in self.vcpus.iter().zip(vcpus) {
            state.restore_registers(host, vcpu)?;
        }
        self.tsc.restore(host, vcpus)?;
        for (state, vcpu) in self.vcpus.iter().zip(vcpus) {
            msr::write(vcpu, &state.msrs)?;
            // After the registers, since setting those clears a pending exception.
            vcpu.set_vcpu_events(&state.events).doing("restore pending events")?;
        }
        Ok(())
    }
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
            cpuid,
            regs: vcpu.get_regs().doing("save registers")?,
            sregs: vcpu.get_sregs().doing("save special registers")?,
            xsave: save_xsave(host, vcpu)?,
            xcrs: vcpu.get_xcrs().doing("save XCRs")?,
            debug_regs: vcpu.get_debug_regs().doing("save debug registers")?,
            // Before the LAPIC: a timer that fires in between is then saved twice, and not lost.
            msrs: msr::read(vcpu, &host.msrs)?,
            lapic: vcpu.get_lapic().doing("save the LAPIC")?,
            events: vcpu.get_vcpu_events().doing("save pending events")?,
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
        vcpu.set_debug_regs(&self.debug_regs).doing("restore debug registers")?;
        vcpu.set_lapic(&self.lapic).doing("restore the LAPIC")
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
