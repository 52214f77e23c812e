//! The guest's physical address space, ports and interrupts. Snapshots depend on all of it.

pub const GDT: u64 = 0x500;
pub const BOOT_PARAMS: u64 = 0x7000;
pub const BOOT_STACK: u64 = 0x8FF0;
/// Three pages: the top, middle and bottom levels of the boot page table.
pub const PAGE_TABLES: u64 = 0x9000;
pub const CMDLINE: u64 = 0x2_0000;
/// From here to [`HIGH_MEMORY`] is the firmware's, by the PC's custom.
pub const FIRMWARE_AREA: u64 = 0x9_FC00;
pub const ACPI_TABLES: u64 = 0xE_0000;
pub const HIGH_MEMORY: u64 = 0x10_0000;

/// RAM stops at the start of the hole for devices, and goes on at its end.
pub const HOLE_START: u64 = 3 << 30;
pub const HOLE_END: u64 = 4 << 30;
pub const IOAPIC: u32 = 0xFEC0_0000;
pub const LAPIC: u32 = 0xFEE0_0000;
/// Three pages that KVM needs on Intel CPUs.
pub const KVM_TSS: usize = 0xFFFB_D000;

pub const SERIAL_PORT: u16 = 0x3F8;
pub const SERIAL_IRQ: u32 = 4;
/// ACPI's sleep control and status register, by which a guest powers off.
pub const SLEEP_PORT: u16 = 0x600;
pub const SLEEP_TYPE_OFF: u8 = 5;

/// Where a virtio-mmio device has its registers, and its interrupt.
#[derive(Clone, Copy)]
pub struct VirtioSlot {
    pub address: u32,
    pub irq: u32,
}

pub const VIRTIO_SLOT_LEN: u32 = 0x1000;
pub const BLOCK: VirtioSlot = VirtioSlot { address: 0xD000_0000, irq: 5 };
pub const VSOCK: VirtioSlot = VirtioSlot { address: 0xD000_1000, irq: 6 };
pub const NET: VirtioSlot = VirtioSlot { address: 0xD000_2000, irq: 7 };
pub const BALLOON: VirtioSlot = VirtioSlot { address: 0xD000_3000, irq: 8 };

/// Where an address of RAM lies in the RAM's mapping, which has no hole.
pub fn offset_in_ram(address: u64) -> u64 {
    if address < HOLE_END { address } else { address - (HOLE_END - HOLE_START) }
}
