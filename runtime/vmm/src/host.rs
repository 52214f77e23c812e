//! What this host's KVM offers. Nothing about the CPU is assumed: it is all asked.

use kvm_bindings::{CpuId, KVM_CAP_PRE_FAULT_MEMORY, KVM_MAX_CPUID_ENTRIES};
use kvm_ioctls::{Cap, Kvm};

use crate::error::{Context, Result, VmmError};
use crate::vcpu::{cpuid, msr};

const NEEDED: [Cap; 8] = [
    Cap::Irqchip,
    Cap::Ioeventfd,
    Cap::ImmediateExit,
    Cap::AdjustClock,
    Cap::TscDeadlineTimer,
    Cap::VcpuEvents,
    Cap::Xsave,
    Cap::Xcrs,
];

pub struct Host {
    pub kvm: Kvm,
    /// The CPU that a new guest is shown.
    pub cpuid: CpuId,
    /// The MSRs to save.
    pub msrs: Vec<u32>,
    /// The size of the XSAVE area in bytes, or 0 if KVM has only the fixed 4 KiB one.
    pub xsave_size: usize,
    pub scales_tsc: bool,
    pub prefaults: bool,
}

impl Host {
    pub fn open() -> Result<Self> {
        let kvm = Kvm::new().doing("open /dev/kvm")?;
        if let Some(cap) = NEEDED.into_iter().find(|cap| !kvm.check_extension(*cap)) {
            return Err(VmmError::Incompatible(format!("this host's KVM lacks {cap:?}")));
        }
        let supported = kvm.get_supported_cpuid(KVM_MAX_CPUID_ENTRIES).doing("read CPUID")?;
        Ok(Self {
            cpuid: cpuid::for_guests(supported)?,
            msrs: msr::to_save(kvm.get_msr_index_list().doing("list MSRs")?.as_slice()),
            xsave_size: kvm.check_extension_int(Cap::Xsave2).max(0) as usize,
            scales_tsc: kvm.check_extension(Cap::TscControl),
            prefaults: kvm.check_extension_raw(KVM_CAP_PRE_FAULT_MEMORY.into()) > 0,
            kvm,
        })
    }
}
