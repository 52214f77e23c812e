//! A 16550 serial port whose output goes to the console ring.

use std::convert::Infallible;
use std::fs::File;
use std::io::{self, Write};
use std::sync::Mutex;

use serde::{Deserialize, Serialize};
use vm_superio::serial::{NoEvents, SerialState as Registers};

use super::IrqLine;
use crate::console::{self, ConsoleWriter};

/// How much of its source's console a child starts with.
const INHERITED_BYTES: u64 = 8 << 10;

impl vm_superio::Trigger for IrqLine {
    type E = Infallible;

    fn trigger(&self) -> Result<(), Infallible> {
        self.raise();
        Ok(())
    }
}

pub struct Serial(Mutex<vm_superio::Serial<IrqLine, NoEvents, ConsoleWriter>>);

#[derive(Serialize, Deserialize)]
pub struct SerialState {
    #[serde(with = "SavedRegisters")]
    registers: Registers,
    #[serde(with = "serde_bytes")]
    history: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Registers")]
struct SavedRegisters {
    baud_divisor_low: u8,
    baud_divisor_high: u8,
    interrupt_enable: u8,
    interrupt_identification: u8,
    line_control: u8,
    line_status: u8,
    modem_control: u8,
    modem_status: u8,
    scratch: u8,
    in_buffer: Vec<u8>,
}

impl Serial {
    pub fn new(irq: IrqLine, console: File) -> Self {
        Self(Mutex::new(vm_superio::Serial::new(irq, ConsoleWriter::new(console))))
    }

    pub fn read(&self, register: u8) -> u8 {
        self.0.lock().unwrap().read(register)
    }

    pub fn write(&self, register: u8, byte: u8) {
        // A byte that the log has no room for is not worth stopping the guest.
        let _ = self.0.lock().unwrap().write(register, byte);
    }

    pub fn save(&self) -> io::Result<SerialState> {
        let port = self.0.lock().unwrap();
        let history = console::tail(port.writer().file(), INHERITED_BYTES)?;
        Ok(SerialState { registers: port.state(), history })
    }

    pub fn restore(&self, state: SerialState) -> io::Result<()> {
        let mut port = self.0.lock().unwrap();
        let mut console = ConsoleWriter::new(port.writer().file().try_clone()?);
        console.write_all(&state.history)?;
        let irq = port.interrupt_evt().clone();
        *port = vm_superio::Serial::from_state(&state.registers, irq, NoEvents, console)
            .map_err(io::Error::other)?;
        Ok(())
    }
}
