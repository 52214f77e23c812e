//! The CPU that a guest is shown: what KVM supports, less what a snapshot could not carry.

use kvm_bindings::{CpuId, KVM_CPUID_FLAG_SIGNIFCANT_INDEX, kvm_cpuid_entry2};

use crate::error::{Context, Result, VmmError};

/// The CPUID of one vCPU.
pub type Leaves = Vec<kvm_cpuid_entry2>;

const FEATURES: u32 = 0x1;
const CACHES: u32 = 0x4;
const MORE_FEATURES: u32 = 0x7;
const TOPOLOGY: u32 = 0xB;
const XSAVE: u32 = 0xD;
const KVM_FEATURES: u32 = 0x4000_0001;
const AMD_FEATURES: u32 = 0x8000_0001;
const AMD_SIZES: u32 = 0x8000_0008;
/// Performance counters, the host's topology, SVM and memory encryption.
const HIDDEN_LEAVES: [u32; 9] = [
    0xA,
    TOPOLOGY,
    0x1F,
    0x8000_000A,
    0x8000_001D,
    0x8000_001E,
    0x8000_001F,
    0x8000_0022,
    0x8000_0026,
];

const fn bits(numbers: &[u32]) -> u32 {
    match numbers {
        [] => 0,
        [first, rest @ ..] => 1 << *first | bits(rest),
    }
}

/// Leaf 1, ECX.
const MWAIT_VMX_PDCM: u32 = bits(&[3, 5, 15]);
const TSC_DEADLINE_HYPERVISOR: u32 = bits(&[24, 31]);
/// Leaf 7, ECX and EDX: shadow stacks and branch tracking keep state that is not saved.
const SHADOW_STACK: u32 = bits(&[7]);
const BRANCH_TRACKING: u32 = bits(&[20]);
/// A task that waited for an asynchronous page fault at a BRANCH would wait for ever in a child.
const ASYNC_PAGE_FAULTS: u32 = bits(&[4, 10, 14]);
const SVM_TOPOLOGY_COUNTERS: u32 = bits(&[2, 22, 23]);

/// Each vCPU is a package with one core, which needs no knowledge of the vendor's topology leaves.
pub fn for_guests(mut cpuid: CpuId) -> Result<CpuId> {
    cpuid.retain(|entry| !HIDDEN_LEAVES.contains(&entry.function));
    for entry in cpuid.as_mut_slice() {
        match (entry.function, entry.index) {
            (FEATURES, _) => entry.ecx = entry.ecx & !MWAIT_VMX_PDCM | TSC_DEADLINE_HYPERVISOR,
            // The upper bits count the cores and threads that share the cache.
            (CACHES, _) => entry.eax &= 0x3FFF,
            (MORE_FEATURES, 0) => {
                entry.ecx &= !SHADOW_STACK;
                entry.edx &= !BRANCH_TRACKING;
            }
            (KVM_FEATURES, _) => entry.eax &= !ASYNC_PAGE_FAULTS,
            (AMD_FEATURES, _) => entry.ecx &= !SVM_TOPOLOGY_COUNTERS,
            (AMD_SIZES, _) => entry.ecx = 0,
            _ => {}
        }
    }
    // A level of threads and a level of cores, each with one member.
    for index in 0..2 {
        let (flags, ecx) = (KVM_CPUID_FLAG_SIGNIFCANT_INDEX, (index + 1) << 8 | index);
        let level = kvm_cpuid_entry2 {
            function: TOPOLOGY,
            index,
            flags,
            ebx: 1,
            ecx,
            ..Default::default()
        };
        cpuid.push(level).doing("describe the CPU")?;
    }
    Ok(cpuid)
}

pub fn of_vcpu(shared: &CpuId, id: u32) -> CpuId {
    let mut cpuid = shared.clone();
    for entry in cpuid.as_mut_slice() {
        match entry.function {
            FEATURES => entry.ebx = entry.ebx & 0xFFFF | 1 << 16 | id << 24,
            TOPOLOGY => entry.edx = id,
            _ => {}
        }
    }
    cpuid
}

/// Refuses a guest that was told of instructions which this host does not have.
pub fn check_supported(saved: &[kvm_cpuid_entry2], host: &[kvm_cpuid_entry2]) -> Result<()> {
    type Register = fn(&kvm_cpuid_entry2) -> u32;
    let read = |cpuid: &[kvm_cpuid_entry2], leaf, register: Register| {
        cpuid.iter().find(|entry| (entry.function, entry.index) == (leaf, 0)).map_or(0, register)
    };
    let refuse = |why| Err(VmmError::Incompatible(format!("the snapshot was made on a CPU {why}")));
    if read(saved, 0, |e| e.ebx) != read(host, 0, |e| e.ebx) {
        return refuse("of another vendor".into());
    }
    let features: [(u32, Register); 5] = [
        (FEATURES, |e| e.ecx),
        (MORE_FEATURES, |e| e.ebx),
        (MORE_FEATURES, |e| e.ecx),
        (XSAVE, |e| e.eax),
        (AMD_FEATURES, |e| e.ecx),
    ];
    for (leaf, register) in features {
        let missing = read(saved, leaf, register) & !read(host, leaf, register);
        if missing != 0 {
            return refuse(format!(
                "with features that this one lacks (CPUID {leaf:#x}: {missing:#x})"
            ));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_guest_moves_to_a_cpu_with_more_features_but_not_to_one_with_fewer() {
        let cpu = |ebx| [kvm_cpuid_entry2 { function: MORE_FEATURES, ebx, ..Default::default() }];
        assert!(check_supported(&cpu(0b01), &cpu(0b11)).is_ok());
        let error = check_supported(&cpu(0b11), &cpu(0b01)).unwrap_err().to_string();
        assert!(error.contains("lacks (CPUID 0x7: 0x2)"), "{error}");
    }
}
