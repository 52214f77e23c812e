//! The whole machine but for its RAM and disk, as it is stored in a snapshot.
//!
//! The encoding is positional. A change to any type in it needs a new version, and code that still
//! reads the old ones.

use kvm_bindings::{
    KVM_IRQCHIP_IOAPIC, KVM_IRQCHIP_PIC_MASTER, KVM_IRQCHIP_PIC_SLAVE, kvm_clock_data, kvm_irqchip,
};
use kvm_ioctls::VmFd;
use serde::{Deserialize, Serialize};

use crate::devices::DevicesState;
use crate::devices::virtio::mmio::TransportState;
use crate::error::{Context, Result, VmmError};
use crate::vcpu::CpusState;
use crate::working_set::WorkingSet;

/// Version 1 ends before the working set, and version 2 before the balloon.
const VERSION: u8 = 3;

#[derive(Serialize, Deserialize)]
pub struct MachineState {
    pub cpus: CpusState,
    pub chips: ChipsState,
    pub devices: DevicesState,
    pub working_set: WorkingSet,
    pub balloon: Option<TransportState>,
}

/// A saved machine, with this working set for its children and theirs.
pub fn with_working_set(saved: &[u8], working_set: WorkingSet) -> Result<Vec<u8>> {
    MachineState { working_set, ..MachineState::decode(saved)? }.encode()
}

impl MachineState {
    pub fn encode(&self) -> Result<Vec<u8>> {
        postcard::to_extend(self, vec![VERSION]).doing("encode the machine's state")
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        match bytes.split_first() {
            Some((&VERSION, body)) => {
                postcard::from_bytes(body).doing("decode the machine's state")
            }
            Some((2, body)) => {
                let (cpus, chips, devices, working_set) =
                    postcard::from_bytes(body).doing("decode the machine's state")?;
                Ok(Self { cpus, chips, devices, working_set, balloon: None })
            }
            Some((1, body)) => {
                let (cpus, chips, devices) =
                    postcard::from_bytes(body).doing("decode the machine's state")?;
                Ok(Self { cpus, chips, devices, working_set: WorkingSet::default(), balloon: None })
            }
            Some((version, _)) => Err(VmmError::Incompatible(format!(
                "the machine's state has version {version}, and this release reads {VERSION}"
            ))),
            None => Err("it is empty").doing("decode the machine's state"),
        }
    }
}

/// What KVM emulates for the VM as a whole.
#[derive(Serialize, Deserialize)]
pub struct ChipsState {
    interrupt_controllers: [kvm_irqchip; 3],
    clock_ns: u64,
}

impl ChipsState {
    pub fn save(vm: &VmFd) -> Result<Self> {
        let mut chips = [KVM_IRQCHIP_PIC_MASTER, KVM_IRQCHIP_PIC_SLAVE, KVM_IRQCHIP_IOAPIC]
            .map(|chip_id| kvm_irqchip { chip_id, ..Default::default() });
        chips.iter_mut().try_for_each(|chip| vm.get_irqchip(chip)).doing("save the irqchip")?;
        let clock_ns = vm.get_clock().doing("save the clock")?.clock;
        Ok(Self { interrupt_controllers: chips, clock_ns })
    }

    pub fn restore(&self, vm: &VmFd) -> Result<()> {
        let chips = &self.interrupt_controllers;
        chips.iter().try_for_each(|chip| vm.set_irqchip(chip)).doing("restore the irqchip")?;
        // With no flags, the clock goes on from where it stopped: monotonic time does not leap.
        let clock = kvm_clock_data { clock: self.clock_ns, ..Default::default() };
        vm.set_clock(&clock).doing("restore the clock")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Saved from a warm guest of the python-numpy recipe.
    const VERSION_1: &[u8] = include_bytes!("../../tests/fixtures/machine-v1");

    #[test]
    fn a_state_of_version_1_is_read_in_full() {
        let again = MachineState::decode(VERSION_1).unwrap().encode().unwrap();
        assert!(again == [&[VERSION], &VERSION_1[1..], &[0, 0, 0]].concat());
    }

    #[test]
    fn a_state_of_version_2_is_read_in_full_with_its_working_set() {
        let set = WorkingSet { touched: vec![1..3, 7..8], written: vec![2..3, 7..8] };
        let version_2 = [&[2], &VERSION_1[1..], &[2, 1, 3, 7, 8, 2, 2, 3, 7, 8]].concat();

        let state = MachineState::decode(&version_2).unwrap();

        assert_eq!(state.working_set, set);
        assert!(state.encode().unwrap() == [&[VERSION], &version_2[1..], &[0]].concat());
        assert!(with_working_set(VERSION_1, set).unwrap() == state.encode().unwrap());
    }

    #[test]
    fn a_newer_or_a_cut_state_is_refused() {
        let newer = [&[VERSION + 1], &VERSION_1[1..]].concat();

        assert!(matches!(MachineState::decode(&newer), Err(VmmError::Incompatible(_))));
        assert!(MachineState::decode(&VERSION_1[..VERSION_1.len() - 1]).is_err());
    }
}
