//! The guest's devices, and which of them a port or an address belongs to.
//!
//! All that comes from the guest is untrusted. An access that fits no device is ignored.

mod serial;
pub mod virtio;

use std::fs::File;
use std::sync::Arc;

use kvm_ioctls::VmFd;
use offshoot_store::PrivateDisk;
use serde::{Deserialize, Serialize};

use self::serial::{Serial, SerialState};
use self::virtio::balloon::Balloon;
use self::virtio::block::Block;
use self::virtio::mmio::{Doorbell, Transport, TransportState};
use self::virtio::net::Net;
use self::virtio::vsock::{Vsock, VsockState};
use crate::error::{Context, Result};
use crate::machine::GuestRam;
use crate::machine::layout::{self, SERIAL_PORT, SLEEP_PORT, SLEEP_TYPE_OFF};

/// In ACPI's sleep control register, the type is in bits 2 to 4, and bit 5 enters it.
const POWER_OFF: u8 = 1 << 5 | SLEEP_TYPE_OFF << 2;

/// An edge-triggered interrupt line.
///
/// Raising it by an ioctl, not through an irqfd, means that it has reached the LAPIC on return.
/// None can be on its way when the machine is saved.
#[derive(Clone)]
pub struct IrqLine {
    vm: Arc<VmFd>,
    irq: u32,
}

impl IrqLine {
    fn raise(&self) {
        // This fails only on a VM without an irqchip.
        let _ = self.vm.set_irq_line(self.irq, true);
        let _ = self.vm.set_irq_line(self.irq, false);
    }
}

pub enum PortEffect {
    None,
    PowerOff,
}

/// The part of the devices that KVM has to know of. It is made before the irqchip, after which each
/// would wait for SRCU.
pub struct Doorbells([Doorbell; 4]);

impl Doorbells {
    pub fn register(vm: &VmFd) -> Result<Self> {
        let busy = |slot| Doorbell::registered(vm, slot);
        let balloon = Doorbell::new(layout::BALLOON)?;
        Ok(Self([busy(layout::BLOCK)?, busy(layout::VSOCK)?, busy(layout::NET)?, balloon]))
    }
}

pub struct Devices {
    serial: Serial,
    pub block: Transport<Block>,
    pub vsock: Transport<Vsock>,
    pub net: Transport<Net>,
    /// The guest of an earlier release does not know of it.
    pub balloon: Transport<Balloon>,
}

#[derive(Serialize, Deserialize)]
pub struct DevicesState {
    serial: SerialState,
    block: TransportState,
    vsock: (TransportState, VsockState),
    net: TransportState,
    pub was_linked: bool,
}

impl Devices {
    pub fn new(
        vm: &Arc<VmFd>,
        ram: &GuestRam,
        Doorbells([block, vsock, net, balloon]): Doorbells,
        disk: PrivateDisk,
        console: File,
    ) -> Result<Self> {
        Ok(Self {
            serial: Serial::new(IrqLine { vm: Arc::clone(vm), irq: layout::SERIAL_IRQ }, console),
            block: Transport::new(vm, block, ram, Block::new(disk))?,
            vsock: Transport::new(vm, vsock, ram, Vsock::new().doing("create the vsock device")?)?,
            net: Transport::new(vm, net, ram, Net::default())?,
            balloon: Transport::new(vm, balloon, ram, Balloon)?,
        })
    }

    pub fn save(&self) -> Result<DevicesState> {
        Ok(DevicesState {
            serial: self.serial.save().doing("save the console")?,
            block: self.block.save(),
            vsock: (self.vsock.save(), self.vsock.with(|vsock| vsock.save())),
            net: self.net.save(),
            was_linked: self.net.with(|net| net.was_linked),
        })
    }

    pub fn restore(&self, state: DevicesState, balloon: Option<TransportState>) -> Result<()> {
        self.serial.restore(state.serial).doing("restore the console")?;
        self.block.restore(state.block)?;
        self.vsock.with(|vsock| vsock.restore(state.vsock.1));
        self.vsock.restore(state.vsock.0)?;
        self.net.restore(state.net)?;
        balloon.map_or(Ok(()), |state| self.balloon.restore(state))
    }

    pub fn read_mmio(&self, address: u64, data: &mut [u8]) {
        data.fill(0);
        if let Some(offset) = self.block.offset_of(address) {
            self.block.read(offset, data);
        } else if let Some(offset) = self.vsock.offset_of(address) {
            self.vsock.read(offset, data);
        } else if let Some(offset) = self.net.offset_of(address) {
            self.net.read(offset, data);
        } else if let Some(offset) = self.balloon.offset_of(address) {
            self.balloon.read(offset, data);
        }
    }

    pub fn write_mmio(&self, address: u64, data: &[u8]) {
        if let Some(offset) = self.block.offset_of(address) {
            self.block.write(offset, data);
        } else if let Some(offset) = self.vsock.offset_of(address) {
            self.vsock.write(offset, data);
        } else if let Some(offset) = self.net.offset_of(address) {
            self.net.write(offset, data);
        } else if let Some(offset) = self.balloon.offset_of(address) {
            self.balloon.write(offset, data);
        }
    }

    pub fn read_port(&self, port: u16, data: &mut [u8]) {
        match (port.wrapping_sub(SERIAL_PORT), data) {
            (register @ 0..8, [byte]) => *byte = self.serial.read(register as u8),
            // As on a bus where nothing answers.
            (_, data) => data.fill(0xFF),
        }
    }

    pub fn write_port(&self, port: u16, data: &[u8]) -> PortEffect {
        match (port.wrapping_sub(SERIAL_PORT), data) {
            (register @ 0..8, &[byte]) => self.serial.write(register as u8, byte),
            (_, &[POWER_OFF]) if port == SLEEP_PORT => return PortEffect::PowerOff,
            _ => {}
        }
        PortEffect::None
    }
}
