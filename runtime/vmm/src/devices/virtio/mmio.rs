//! The virtio-mmio registers (Virtio 1.2, section 4.2.2).

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};

use kvm_ioctls::{IoEventAddress, NoDatamatch, VmFd};
use serde::{Deserialize, Serialize};
use virtio_queue::{Queue, QueueState, QueueT};
use vmm_sys_util::eventfd::{EFD_NONBLOCK, EventFd};

use super::{Device, Progress};
use crate::devices::IrqLine;
use crate::error::{Context, Result};
use crate::machine::GuestRam;
use crate::machine::layout::{VIRTIO_SLOT_LEN, VirtioSlot};

const MAGIC: u64 = 0x00;
const VERSION: u64 = 0x04;
const DEVICE_ID: u64 = 0x08;
const DEVICE_FEATURES: u64 = 0x10;
const DEVICE_FEATURES_SELECT: u64 = 0x14;
const DRIVER_FEATURES: u64 = 0x20;
const DRIVER_FEATURES_SELECT: u64 = 0x24;
const QUEUE_SELECT: u64 = 0x30;
const QUEUE_MAX_SIZE: u64 = 0x34;
const QUEUE_SET_SIZE: u64 = 0x38;
const QUEUE_READY: u64 = 0x44;
const QUEUE_NOTIFY: u64 = 0x50;
const INTERRUPT_STATUS: u64 = 0x60;
const INTERRUPT_ACK: u64 = 0x64;
const STATUS: u64 = 0x70;
const QUEUE_DESCRIPTORS: u64 = 0x80;
const QUEUE_AVAILABLE: u64 = 0x90;
const QUEUE_USED: u64 = 0xA0;
const CONFIG: u64 = 0x100;

const F_INDIRECT_DESCRIPTORS: u64 = 1 << 28;
const F_EVENT_INDEX: u64 = 1 << 29;
const F_VERSION_1: u64 = 1 << 32;
const STATUS_DRIVER_OK: u32 = 4;
const INTERRUPT_USED: u32 = 1;

/// Rung when the guest notifies any queue of the device in a slot.
pub struct Doorbell {
    slot: VirtioSlot,
    event: EventFd,
}

impl Doorbell {
    /// The vCPU's thread rings this one, which is slower for the guest and quicker to make.
    pub fn new(slot: VirtioSlot) -> Result<Self> {
        Ok(Self { slot, event: EventFd::new(EFD_NONBLOCK).doing("create an eventfd")? })
    }

    /// KVM rings this one.
    pub fn registered(vm: &VmFd, slot: VirtioSlot) -> Result<Self> {
        let doorbell = Self::new(slot)?;
        let address = IoEventAddress::Mmio(u64::from(slot.address) + QUEUE_NOTIFY);
        vm.register_ioevent(&doorbell.event, &address, NoDatamatch).doing("register a doorbell")?;
        Ok(doorbell)
    }
}

pub struct Transport<D> {
    address: u64,
    ram: GuestRam,
    irq: IrqLine,
    doorbell: EventFd,
    /// Outside the lock, so that a guest's interrupt handler does not wait for the host's disk.
    interrupts: AtomicU32,
    inner: Mutex<Inner<D>>,
}

struct Inner<D> {
    device: D,
    registers: Registers,
    queues: Vec<Queue>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Registers {
    status: u32,
    driver_features: u64,
    device_features_select: u32,
    driver_features_select: u32,
    queue_select: u32,
}

#[derive(Serialize, Deserialize)]
pub struct TransportState {
    registers: Registers,
    interrupts: u32,
    queues: Vec<SavedQueue>,
}

#[derive(Serialize, Deserialize)]
struct SavedQueue(#[serde(with = "QueueFields")] QueueState);

#[derive(Serialize, Deserialize)]
#[serde(remote = "QueueState")]
struct QueueFields {
    max_size: u16,
    next_avail: u16,
    next_used: u16,
    event_idx_enabled: bool,
    size: u16,
    ready: bool,
    desc_table: u64,
    avail_ring: u64,
    used_ring: u64,
}

impl<D: Device> Transport<D> {
    const FEATURES: u64 = D::FEATURES | F_INDIRECT_DESCRIPTORS | F_EVENT_INDEX | F_VERSION_1;

    pub fn new(vm: &Arc<VmFd>, doorbell: Doorbell, ram: &GuestRam, device: D) -> Result<Self> {
        let Doorbell { slot, event: doorbell } = doorbell;
        let queues = (0..D::QUEUES).map(|_| Queue::new(D::QUEUE_SIZE).doing("create a queue"));
        let inner = Inner {
            device,
            registers: Registers::default(),
            queues: queues.collect::<Result<_>>()?,
        };
        Ok(Self {
            address: slot.address.into(),
            ram: ram.clone(),
            irq: IrqLine { vm: Arc::clone(vm), irq: slot.irq },
            doorbell,
            interrupts: AtomicU32::new(0),
            inner: Mutex::new(inner),
        })
    }

    pub fn with<T>(&self, use_device: impl FnOnce(&mut D) -> T) -> T {
        use_device(&mut self.inner.lock().unwrap().device)
    }

    pub fn doorbell(&self) -> &EventFd {
        &self.doorbell
    }

    fn ring(&self) {
        let _ = self.doorbell.write(1);
    }

    /// Gives the device a turn, and interrupts the guest if it wants to hear of the results.
    pub fn work(&self) -> Progress {
        self.work_by(D::work)
    }

    /// The same, with another function in place of the device's own.
    pub fn work_by(
        &self,
        work: impl FnOnce(&mut D, &mut [Queue], &GuestRam) -> Progress,
    ) -> Progress {
        let _ = self.doorbell.read();
        let Inner { device, registers, queues } = &mut *self.inner.lock().unwrap();
        let usable = |queue: &Queue| queue.is_valid(&self.ram);
        if registers.status & STATUS_DRIVER_OK == 0 || !queues.iter().all(usable) {
            device.reset();
            return Progress::Idle;
        }
        let before: Vec<_> = queues.iter().map(Queue::next_used).collect();
        let progress = work(device, queues, &self.ram);

        let mut wanted = false;
        for (queue, before) in queues.iter_mut().zip(before) {
            wanted |=
                queue.next_used() != before && queue.needs_notification(&self.ram).unwrap_or(true);
        }
        if wanted {
            self.interrupts.fetch_or(INTERRUPT_USED, Ordering::SeqCst);
            self.irq.raise();
        }
        if progress == Progress::Unfinished {
            self.ring();
        }
        progress
    }

    pub fn offset_of(&self, address: u64) -> Option<u64> {
        address.checked_sub(self.address).filter(|offset| *offset < VIRTIO_SLOT_LEN.into())
    }

    pub fn read(&self, offset: u64, data: &mut [u8]) {
        if let Some(start) = offset.checked_sub(CONFIG) {
            let config = self.with(|device| device.config());
            data.iter_mut()
                .zip(config.iter().skip(start as usize))
                .for_each(|(to, from)| *to = *from);
        } else if let Ok(data) = <&mut [u8; 4]>::try_from(data) {
            *data = self.register(offset).to_le_bytes();
        }
    }

    fn register(&self, offset: u64) -> u32 {
        if offset == INTERRUPT_STATUS {
            return self.interrupts.load(Ordering::SeqCst);
        }
        let Inner { registers, queues, .. } = &*self.inner.lock().unwrap();
        let queue = queues.get(registers.queue_select as usize);
        match offset {
            MAGIC => u32::from_le_bytes(*b"virt"),
            VERSION => 2,
            DEVICE_ID => D::ID,
            DEVICE_FEATURES if registers.device_features_select < 2 => {
                (Self::FEATURES >> (32 * registers.device_features_select)) as u32
            }
            QUEUE_MAX_SIZE => queue.map_or(0, |queue| queue.max_size().into()),
            QUEUE_READY => queue.is_some_and(Queue::ready).into(),
            STATUS => registers.status,
            _ => 0,
        }
    }

    pub fn write(&self, offset: u64, data: &[u8]) {
        let Ok(value) = data.try_into().map(u32::from_le_bytes) else { return };
        if offset == INTERRUPT_ACK {
            self.interrupts.fetch_and(!value, Ordering::SeqCst);
            return;
        }
        let Inner { device, registers, queues } = &mut *self.inner.lock().unwrap();
        match offset {
            DEVICE_FEATURES_SELECT => registers.device_features_select = value,
            DRIVER_FEATURES_SELECT => registers.driver_features_select = value,
            DRIVER_FEATURES if registers.driver_features_select < 2 => {
                let offered = u64::from(value) << (32 * registers.driver_features_select);
                registers.driver_features |= offered & Self::FEATURES;
            }
            QUEUE_NOTIFY => self.ring(),
            QUEUE_SELECT => registers.queue_select = value,
            STATUS if value == 0 => {
                *registers = Registers::default();
                queues.iter_mut().for_each(Queue::reset);
                device.reset();
                self.interrupts.store(0, Ordering::SeqCst);
            }
            STATUS => {
                registers.status = value;
                let event_index = registers.driver_features & F_EVENT_INDEX != 0;
                queues.iter_mut().for_each(|queue| queue.set_event_idx(event_index));
                self.ring();
            }
            _ => {
                if let Some(queue) = queues.get_mut(registers.queue_select as usize) {
                    configure(queue, offset, value);
                }
            }
        }
    }

    pub fn save(&self) -> TransportState {
        let Inner { registers, queues, .. } = &*self.inner.lock().unwrap();
        TransportState {
            registers: *registers,
            interrupts: self.interrupts.load(Ordering::SeqCst),
            queues: queues.iter().map(|queue| SavedQueue(queue.state())).collect(),
        }
    }

    pub fn restore(&self, state: TransportState) -> Result<()> {
        if state.queues.len() != D::QUEUES {
            return Err("it has the wrong number of queues").doing("restore a device");
        }
        let queues =
            state.queues.into_iter().map(|saved| saved.0.try_into().doing("restore a queue"));
        let mut inner = self.inner.lock().unwrap();
        (inner.registers, inner.queues) = (state.registers, queues.collect::<Result<_>>()?);
        self.interrupts.store(state.interrupts, Ordering::SeqCst);
        // The doorbell is not part of the state. The guest may have rung it just before the pause.
        self.ring();
        Ok(())
    }
}

/// The queue refuses sizes and addresses that the specification forbids.
fn configure(queue: &mut Queue, offset: u64, value: u32) {
    let (low, high) = if offset & 4 == 0 { (Some(value), None) } else { (None, Some(value)) };
    match (offset, offset & !4) {
        (QUEUE_SET_SIZE, _) => queue.set_size(value as u16),
        (QUEUE_READY, _) => queue.set_ready(value == 1),
        (_, QUEUE_DESCRIPTORS) => queue.set_desc_table_address(low, high),
        (_, QUEUE_AVAILABLE) => queue.set_avail_ring_address(low, high),
        (_, QUEUE_USED) => queue.set_used_ring_address(low, high),
        _ => {}
    }
}
