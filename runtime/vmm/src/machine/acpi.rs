//! The ACPI tables. Debian's kernel finds CPUs and virtio-mmio devices in no other way.

use acpi_tables::fadt::{FADTBuilder, Flags};
use acpi_tables::gas::{AccessSize, AddressSpace, GAS};
use acpi_tables::madt::{
    EnabledStatus, IoApic, LocalInterruptController, MADT, ProcessorLocalApic,
};
use acpi_tables::{Aml, aml, rsdp::Rsdp, sdt::Sdt, xsdt::XSDT};

use super::layout::{self, ACPI_TABLES, SERIAL_IRQ, SERIAL_PORT, SLEEP_PORT, VIRTIO_SLOT_LEN};

const OEM: [u8; 6] = *b"OFSHOT";
const OEM_TABLE: [u8; 8] = *b"OFFSHOOT";
/// `IAPC_BOOT_ARCH` flags. The flag for a keyboard controller is left clear.
const NO_VGA: u16 = 1 << 2;
const NO_CMOS_CLOCK: u16 = 1 << 5;

/// The bytes that go at [`ACPI_TABLES`]. The root pointer comes first.
pub fn tables(vcpus: u8) -> Vec<u8> {
    let mut bytes = vec![0; Rsdp::len()];
    let mut place = |table: &dyn Aml| {
        bytes.resize(bytes.len().next_multiple_of(16), 0);
        let address = ACPI_TABLES + bytes.len() as u64;
        table.to_aml_bytes(&mut bytes);
        address
    };

    let mut fadt = FADTBuilder::new(OEM, OEM_TABLE, 1).dsdt_64(place(&dsdt()));
    fadt = fadt.flag(Flags::HwReducedAcpi).flag(Flags::PwrButton).flag(Flags::SlpButton);
    fadt.iapc_boot_arch = (NO_VGA | NO_CMOS_CLOCK).into();
    let sleep = GAS::new(AddressSpace::SystemIo, 8, 0, AccessSize::ByteAccess, SLEEP_PORT.into());
    (fadt.sleep_control_reg, fadt.sleep_status_reg) = (sleep, sleep);

    let mut madt = MADT::new(OEM, OEM_TABLE, 1, LocalInterruptController::Address(layout::LAPIC));
    madt.add_structure(IoApic::new(0, layout::IOAPIC, 0));
    for id in 0..vcpus {
        madt.add_structure(ProcessorLocalApic::new(id, id, EnabledStatus::Enabled));
    }

    let mut xsdt = XSDT::new(OEM, OEM_TABLE, 1);
    xsdt.add_entry(place(&fadt.finalize()));
    xsdt.add_entry(place(&madt));
    let mut rsdp = Vec::new();
    Rsdp::new(OEM, place(&xsdt)).to_aml_bytes(&mut rsdp);
    bytes[..rsdp.len()].copy_from_slice(&rsdp);
    bytes
}

fn dsdt() -> Sdt {
    let mut code = Vec::new();
    let mut device = |name: &str, id: &dyn Aml, unit: u8, registers: &dyn Aml, irq: u32| {
        let edge = aml::Interrupt::new(true, true, false, false, irq);
        let resources = aml::ResourceTemplate::new(vec![registers, &edge]);
        let id = aml::Name::new("_HID".into(), id);
        let unit = aml::Name::new("_UID".into(), &unit);
        let resources = aml::Name::new("_CRS".into(), &resources);
        aml::Device::new(name.into(), vec![&id, &unit, &resources]).to_aml_bytes(&mut code);
    };
    let ports = aml::IO::new(SERIAL_PORT, SERIAL_PORT, 1, 8);
    device("_SB_.COM1", &aml::EISAName::new("PNP0501"), 0, &ports, SERIAL_IRQ);
    for (unit, slot) in (0..).zip([layout::BLOCK, layout::VSOCK, layout::NET, layout::BALLOON]) {
        let registers = aml::Memory32Fixed::new(true, slot.address, VIRTIO_SLOT_LEN);
        device(&format!("_SB_.VIO{unit}"), &"LNRO0005", unit, &registers, slot.irq);
    }
    let power_off = aml::Package::new(vec![&layout::SLEEP_TYPE_OFF]);
    aml::Name::new("_S5_".into(), &power_off).to_aml_bytes(&mut code);

    let mut dsdt = Sdt::new(*b"DSDT", 36, 6, OEM, OEM_TABLE, 1);
    dsdt.append_slice(&code);
    dsdt
}
