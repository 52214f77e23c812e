//! The ioctls of KVM that the jail allows.
//!
//! Each is given whole, with its direction and size, because KVM uses some numbers twice.

use kvm_bindings::*;
use rustix::ioctl::Opcode;
use rustix::ioctl::opcode::{none, read, read_write, write};

const IO: u8 = KVMIO as u8;

#[rustfmt::skip]
pub const KVM: &[Opcode] = &[
    // Running a vCPU, and interrupting it.
    none(IO, 0x80),                                     // RUN
    write::<kvm_irq_level>(IO, 0x61),                   // IRQ_LINE
    write::<kvm_msi>(IO, 0xA5),                         // SIGNAL_MSI
    // Making the VM, its memory, its irqchip, its doorbells and its vCPUs.
    none(IO, 0x01),                                     // CREATE_VM
    none(IO, 0x03),                                     // CHECK_EXTENSION
    none(IO, 0x04),                                     // GET_VCPU_MMAP_SIZE
    none(IO, 0x41),                                     // CREATE_VCPU
    write::<kvm_userspace_memory_region>(IO, 0x46),     // SET_USER_MEMORY_REGION
    none(IO, 0x47),                                     // SET_TSS_ADDR
    none(IO, 0x60),                                     // CREATE_IRQCHIP
    write::<kvm_ioeventfd>(IO, 0x79),                   // IOEVENTFD
    read_write::<kvm_pre_fault_memory>(IO, 0xD5),       // PRE_FAULT_MEMORY
    write::<kvm_dirty_log>(IO, 0x42),                   // GET_DIRTY_LOG
    // The state of the irqchip and the clocks.
    read_write::<kvm_irqchip>(IO, 0x62),                // GET_IRQCHIP
    read::<kvm_irqchip>(IO, 0x63),                      // SET_IRQCHIP
    write::<kvm_clock_data>(IO, 0x7B),                  // SET_CLOCK
    read::<kvm_clock_data>(IO, 0x7C),                   // GET_CLOCK
    none(IO, 0xA2),                                     // SET_TSC_KHZ
    none(IO, 0xA3),                                     // GET_TSC_KHZ
    write::<kvm_device_attr>(IO, 0xE1),                 // SET_DEVICE_ATTR
    write::<kvm_device_attr>(IO, 0xE2),                 // GET_DEVICE_ATTR
    // The state of a vCPU.
    read::<kvm_regs>(IO, 0x81),                         // GET_REGS
    write::<kvm_regs>(IO, 0x82),                        // SET_REGS
    read::<kvm_sregs>(IO, 0x83),                        // GET_SREGS
    write::<kvm_sregs>(IO, 0x84),                       // SET_SREGS
    read::<kvm_lapic_state>(IO, 0x8E),                  // GET_LAPIC
    write::<kvm_lapic_state>(IO, 0x8F),                 // SET_LAPIC
    read::<kvm_mp_state>(IO, 0x98),                     // GET_MP_STATE
    write::<kvm_mp_state>(IO, 0x99),                    // SET_MP_STATE
    read::<kvm_vcpu_events>(IO, 0x9F),                  // GET_VCPU_EVENTS
    write::<kvm_vcpu_events>(IO, 0xA0),                 // SET_VCPU_EVENTS
    read::<kvm_debugregs>(IO, 0xA1),                    // GET_DEBUGREGS
    write::<kvm_debugregs>(IO, 0xA2),                   // SET_DEBUGREGS
    read::<kvm_xsave>(IO, 0xA4),                        // GET_XSAVE
    write::<kvm_xsave>(IO, 0xA5),                       // SET_XSAVE
    read::<kvm_xcrs>(IO, 0xA6),                         // GET_XCRS
    write::<kvm_xcrs>(IO, 0xA7),                        // SET_XCRS
    read::<kvm_xsave>(IO, 0xCF),                        // GET_XSAVE2
    read_write::<kvm_msrs>(IO, 0x88),                   // GET_MSRS
    write::<kvm_msrs>(IO, 0x89),                        // SET_MSRS
    write::<kvm_cpuid2>(IO, 0x90),                      // SET_CPUID2
];
