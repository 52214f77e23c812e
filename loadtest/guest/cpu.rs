//! From the boot protocol's ring 0 to ring 3, and sleeping until an interrupt.

use core::arch::{asm, global_asm};

const IOAPIC: usize = 0xFEC0_0000;
const LAPIC_END_OF_INTERRUPT: usize = 0xFEE0_00B0;
const LAPIC_SPURIOUS: usize = 0xFEE0_00F0;
const LAPIC_ON: u32 = 1 << 8;
const VECTOR: u32 = 32;

global_asm!(
    include_str!("start.s"),
    main = sym crate::main,
    vector = const VECTOR,
    options(att_syntax)
);

pub fn write(address: usize, value: u32) {
    // SAFETY: callers name the registers of devices, and the first 4 GiB are mapped.
    unsafe { asm!("mov [{}], {:e}", in(reg) address, in(reg) value) };
}

pub fn read(address: usize) -> u32 {
    let value;
    // SAFETY: as above.
    unsafe { asm!("mov {:e}, [{}]", out(reg) value, in(reg) address) };
    value
}

/// Sends every line that a virtio device may have to the one vector.
pub fn route_interrupts() {
    write(LAPIC_SPURIOUS, LAPIC_ON | 0xFF);
    for line in 5..24 {
        write(IOAPIC, 0x10 + 2 * line);
        write(IOAPIC + 0x10, VECTOR);
    }
}

/// Returns when there has been an interrupt since the last call.
pub fn wait() {
    // SAFETY: ring 0 keeps all registers.
    unsafe { asm!("hlt") };
    write(LAPIC_END_OF_INTERRUPT, 0);
}
