//! Saving and restoring model-specific registers.

use std::ops::RangeInclusive;

use kvm_bindings::{KVM_MAX_MSR_ENTRIES, Msrs, kvm_msr_entry};
use kvm_ioctls::VcpuFd;

use crate::error::{Context, Result};

pub const TSC: u32 = 0x10;
const MISC_ENABLE: u32 = 0x1A0;
const MTRR_DEFAULT_TYPE: u32 = 0x2FF;
const TSC_DEADLINE: u32 = 0x6E0;

/// KVM emulates the MTRRs, but leaves them out of its list.
const MTRRS: [RangeInclusive<u32>; 5] =
    [0x200..=0x20F, 0x250..=0x250, 0x258..=0x259, 0x268..=0x26F, 0x2FF..=0x2FF];
/// The TSC is restored for all vCPUs at once. The others are of VMX and Hyper-V, which no guest sees.
const NOT_SAVED: [RangeInclusive<u32>; 3] = [TSC..=TSC, 0x480..=0x493, 0x4000_0000..=0x4000_01FF];

const FAST_STRINGS: u64 = 1;
const MTRRS_ON_WRITE_BACK: u64 = 1 << 11 | 6;

/// A register's number and value.
pub type Msr = (u32, u64);

/// The registers to save, in the order in which they must be restored.
pub fn to_save(listed: &[u32]) -> Vec<u32> {
    let mut indices: Vec<_> = listed.iter().copied().chain(MTRRS.into_iter().flatten()).collect();
    indices.retain(|index| !NOT_SAVED.iter().any(|range| range.contains(index)));
    // Writing the deadline arms the timer, by whatever the other registers say at that moment.
    indices.sort_by_key(|&index| (index == TSC_DEADLINE, index));
    indices.dedup();
    indices
}

/// What firmware would have set.
pub fn set_up_for_boot(vcpu: &VcpuFd) -> Result<()> {
    let misc = read_one(vcpu, MISC_ENABLE)? | FAST_STRINGS;
    write(vcpu, &[(MISC_ENABLE, misc), (MTRR_DEFAULT_TYPE, MTRRS_ON_WRITE_BACK)])
}

fn batch(msrs: impl Iterator<Item = Msr>) -> Result<Msrs> {
    let entry = |(index, data)| kvm_msr_entry { index, data, ..Default::default() };
    let entries: Vec<_> = msrs.take(KVM_MAX_MSR_ENTRIES - 1).map(entry).collect();
    Msrs::from_entries(&entries).doing("list MSRs")
}

/// KVM's list is for all guests. It stops at a register that this guest's CPU does not have.
pub fn read(vcpu: &VcpuFd, mut indices: &[u32]) -> Result<Vec<Msr>> {
    let mut values = Vec::with_capacity(indices.len());
    while !indices.is_empty() {
        let mut msrs = batch(indices.iter().map(|&index| (index, 0)))?;
        let done = vcpu.get_msrs(&mut msrs).doing("read MSRs")?;
        values.extend(msrs.as_slice()[..done].iter().map(|entry| (entry.index, entry.data)));
        indices = &indices[(done + 1).min(msrs.as_slice().len())..];
    }
    Ok(values)
}

pub fn read_one(vcpu: &VcpuFd, index: u32) -> Result<u64> {
    let value = read(vcpu, &[index])?.pop().map(|(_, value)| value);
    value.ok_or_else(|| format!("KVM refuses {index:#x}")).doing("read an MSR")
}

/// KVM refuses writes to some registers that it lets be read. That is an error unless the register
/// already has the value.
pub fn write(vcpu: &VcpuFd, mut values: &[Msr]) -> Result<()> {
    while !values.is_empty() {
        let msrs = batch(values.iter().copied())?;
        let mut done = vcpu.set_msrs(&msrs).doing("write MSRs")?;
        if done < msrs.as_slice().len() {
            let (index, value) = values[done];
            if read_one(vcpu, index)? != value {
                return Err(format!("KVM refuses {value:#x} for {index:#x}")).doing("write an MSR");
            }
            done += 1;
        }
        values = &values[done..];
    }
    Ok(())
}
