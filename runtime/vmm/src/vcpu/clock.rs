//! The guest's time stamp counter. After a restore it goes on from where it stopped.

use std::time::SystemTime;

use kvm_bindings::{KVM_VCPU_TSC_CTRL, KVM_VCPU_TSC_OFFSET, KVMIO, kvm_device_attr};
use kvm_ioctls::VcpuFd;
use serde::{Deserialize, Serialize};
use vmm_sys_util::ioctl::ioctl_with_ref;
use vmm_sys_util::ioctl_iow_nr;

use super::msr;
use crate::cpu::TSC;
use crate::error::{Context, Result, VmmError};
use crate::host::Host;
use crate::protocol::Started;

// kvm-ioctls wraps these for vCPUs only on Arm.
ioctl_iow_nr!(KVM_SET_DEVICE_ATTR, KVMIO, 0xE1, kvm_device_attr);
ioctl_iow_nr!(KVM_GET_DEVICE_ATTR, KVMIO, 0xE2, kvm_device_attr);

/// How far the host's rate may be from the saved one where KVM cannot scale it. One host measures its
/// own rate a little differently at each boot. This is KVM's own bound, and half of what NTP corrects.
const TOLERANCE_PPM: u64 = 250;
/// An emulated host's rate is measured in a few milliseconds, on a machine that may be busy.
const EMULATED_TOLERANCE_PPM: u64 = 5000;
const FAR_MS: u64 = 3_600_000;

#[derive(Serialize, Deserialize)]
pub struct TscState {
    ticks: u64,
    khz: u32,
}

impl TscState {
    /// All vCPUs count in step, so one reading serves, if it is taken after they have all stopped.
    pub fn save(vcpu: &VcpuFd) -> Result<Self> {
        let Started { tsc, tsc_khz, .. } = read(vcpu)?;
        Ok(Self { ticks: tsc, khz: tsc_khz })
    }

    pub fn set_rate(&self, host: &Host, vcpus: &[&VcpuFd]) -> Result<()> {
        let khz = vcpus[0].get_tsc_khz().doing("read the TSC's rate")?;
        if khz != self.khz && host.scales_tsc {
            vcpus.iter().try_for_each(|v| v.set_tsc_khz(self.khz)).doing("set the TSC's rate")?;
        } else if !is_near(self.khz, khz, host.is_emulated) {
            return Err(VmmError::Incompatible(format!(
                "the snapshot's TSC runs at {} kHz, and this host can only run it at {khz} kHz; \
                 build it again here, or use a host whose CPU can scale the TSC",
                self.khz
            )));
        }

        Ok(())
    }

    pub fn restore(&self, host: &Host, vcpus: &[&VcpuFd]) -> Result<()> {
        self.set_rate(host, vcpus)?;
        // Before Linux 6.7, KVM takes a write within a second of the counter as a wish to keep it,
        // and a young guest's would start again from zero. So the counter is first moved far away.
        let far = self.ticks.wrapping_add(FAR_MS * u64::from(self.khz));
        msr::write(vcpus[0], &[(TSC, far), (TSC, self.ticks)])?;
        let mut offset = 0;
        let has_offsets =
            vcpus.len() > 1 && tsc_offset(vcpus[0], KVM_GET_DEVICE_ATTR(), &mut offset);
        for vcpu in &vcpus[1..] {
            // Before Linux 5.16 there are no offsets. KVM then lines up writes that come within a
            // second of each other, which a starved host can miss.
            if !(has_offsets && tsc_offset(vcpu, KVM_SET_DEVICE_ATTR(), &mut offset)) {
                msr::write(vcpu, &[(TSC, self.ticks)])?;
            }
        }
        Ok(())
    }
}

fn is_near(saved_khz: u32, khz: u32, is_emulated: bool) -> bool {
    let ppm = if is_emulated { EMULATED_TOLERANCE_PPM } else { TOLERANCE_PPM };
    u64::from(khz.abs_diff(saved_khz)) * 1_000_000 <= u64::from(saved_khz) * ppm
}

fn tsc_offset(vcpu: &VcpuFd, request: libc::c_ulong, offset: &mut u64) -> bool {
    let (attr, addr) = (KVM_VCPU_TSC_OFFSET.into(), &raw mut *offset as u64);
    let attribute = kvm_device_attr { flags: 0, group: KVM_VCPU_TSC_CTRL, attr, addr };
    // SAFETY: the kernel reads the attribute, and reads or writes the one `u64` that it points to.
    unsafe { ioctl_with_ref(vcpu, request, &attribute) == 0 }
}

/// The guest's counter and the host's date, now.
pub fn read(vcpu: &VcpuFd) -> Result<Started> {
    let tsc_khz = vcpu.get_tsc_khz().doing("read the TSC's rate")?;
    let tsc = msr::read_one(vcpu, TSC)?;
    Ok(Started {
        was_linked: false,
        ram_address: 0,
        since_epoch: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
        tsc,
        tsc_khz,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn on_hardware_a_rate_may_be_off_by_250_in_a_million() {
        let near = |khz, is_emulated| is_near(2_000_000, khz, is_emulated);
        assert!(near(2_000_500, false) && near(1_999_500, false) && near(2_010_000, true));
        assert!(!near(2_000_501, false) && !near(1_999_499, false) && !near(2_010_001, true));
    }
}
