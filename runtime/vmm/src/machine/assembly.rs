//! Making a machine, in three steps. The first two can be done long before it is wanted.
//!
//! It is built for a size, loaded with a guest, and run. Only the last step starts the guest's clocks
//! and timers, so the guest cannot tell how long it has waited.

use std::fs::File;
use std::mem::ManuallyDrop;
use std::sync::Arc;

use kvm_bindings::CpuId;
use kvm_ioctls::{VcpuFd, VmFd};
use offshoot_store::{PrivateDisk, View};

use super::sharing::FirstMapping;
use super::{Boot, Changes, Machine, MachineState, Ram, layout, prefault};
use crate::MAX_VCPUS;
use crate::cpu::{self, Leaves};
use crate::devices::{Devices, Doorbells};
use crate::error::{Context, Result, VmmError};
use crate::host::Host;
use crate::pages::Pages;
use crate::protocol::{Shape, Started};
use crate::vcpu::{Vcpus, clock};
use crate::working_set::WorkingSet;

/// What a machine has from its first step on.
struct Board {
    host: &'static Host,
    vm: Arc<VmFd>,
    ram: ManuallyDrop<Ram>,
    doorbells: Doorbells,
}

/// A machine that has no guest.
pub struct Built {
    board: Board,
    vcpus: Vec<VcpuFd>,
}

/// A machine whose vCPUs have threads, and have not run yet.
pub struct Loaded {
    board: Board,
    vcpus: Vcpus,
    cpuids: Vec<Leaves>,
    /// A machine that is to boot has none.
    saved: Option<MachineState>,
}

impl Built {
    /// `vm` is a new one.
    pub fn new(host: &'static Host, vm: VmFd, Shape { pages, vcpus }: Shape) -> Result<Self> {
        if !(1..=MAX_VCPUS).contains(&vcpus) {
            return Err(VmmError::Incompatible(format!("a guest cannot have {vcpus} vCPUs")));
        }
        let ram = ManuallyDrop::new(Ram::new(pages)?);
        // Memory slots go in before the irqchip. After it, each waits milliseconds for SRCU.
        ram.register(&vm)?;
        vm.set_tss_address(layout::KVM_TSS).doing("place the TSS")?;
        let doorbells = Doorbells::register(&vm)?;
        vm.create_irq_chip().doing("create the irqchip")?;
        let vcpus = (0..vcpus).map(|id| vm.create_vcpu(id.into()).doing("create a vCPU"));
        let vcpus = vcpus.collect::<Result<_>>()?;
        Ok(Self { board: Board { host, vm: Arc::new(vm), ram, doorbells }, vcpus })
    }

    pub fn boot(self, boot: Boot) -> Result<Loaded> {
        let Self { board, vcpus } = self;
        board.ram.use_huge_pages();
        let shown = cpu::for_guest(&board.host.cpu, boot.baseline)?;
        let mut cpuids = Vec::new();
        for (id, vcpu) in (0..).zip(&vcpus) {
            let leaves = cpu::of_vcpu(&shown, id);
            let cpuid = CpuId::from_entries(&leaves).doing("describe the CPU")?;
            vcpu.set_cpuid2(&cpuid).doing("set CPUID")?;
            cpuids.push(leaves);
            crate::vcpu::msr::set_up_for_boot(vcpu)?;
        }
        boot.load(&board.ram, &vcpus[0])?;
        Ok(Loaded { board, vcpus: Vcpus::start_held(vcpus)?, cpuids, saved: None })
    }

    /// It will be seen exactly which of the `watched` pages the guest touches.
    pub fn restore(self, memory: View, saved: &[u8], watched: &Pages) -> Result<Loaded> {
        let Self { mut board, vcpus } = self;
        let mut state = MachineState::decode(saved)?;
        if state.cpus.count() != vcpus.len() {
            return Err("its record gives another number of vCPUs")
                .doing("use the machine's state");
        }
        board.ram.load(memory)?;
        let ram = &*board.ram;
        state.working_set = state.working_set.bounded(ram.pages());
        prefault::copy(ram, &state.working_set.written);
        prefault::isolate(ram, watched);
        state.cpus.restore_registers(board.host, &vcpus)?;
        if board.host.prefaults {
            prefault::map(ram, &vcpus[0], &state.working_set.touched);
        } else {
            prefault::read(ram, &state.working_set.touched);
        }
        let (vcpus, cpuids) = (Vcpus::start_held(vcpus)?, state.cpus.cpuids());
        Ok(Loaded { board, vcpus, cpuids, saved: Some(state) })
    }
}

impl Loaded {
    pub fn use_huge_pages(&self) {
        self.board.ram.use_huge_pages();
    }

    pub fn run(self, disk: PrivateDisk, console: File) -> Result<(Machine, Started)> {
        let Self { board: Board { host, vm, ram, doorbells }, vcpus, cpuids, saved } = self;
        let devices = Arc::new(Devices::new(&vm, ram.guest(), doorbells, disk, console)?);
        let was_booted = saved.is_none();
        let was_linked = saved.as_ref().is_some_and(|state| state.devices.was_linked);
        let mut working_set = WorkingSet::default();
        let started = vcpus.first_run(Arc::clone(&devices), |vcpus| {
            if let Some(state) = saved {
                state.cpus.restore_time(host, &vm, vcpus)?;
                state.chips.restore(&vm)?;
                // Last, because a device may raise an interrupt.
                devices.restore(state.devices, state.balloon)?;
                working_set = state.working_set;
            }
            clock::read(vcpus[0])
        })?;
        let started = Started { was_linked, ram_address: ram.address(), ..started };
        let machine = Machine {
            first_mapping: FirstMapping::of(&ram),
            changes: Changes::default(),
            sharing: None,
            host,
            vm,
            ram,
            devices,
            vcpus,
            cpuids,
            working_set,
            was_booted,
        };
        Ok((machine, started))
    }
}
