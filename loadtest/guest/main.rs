//! The native rig's guest: just enough of the agent to be booted, refreshed and asked.
//!
//! It works in ring 3, which even a KVM without VT-x or AMD-V runs at full speed, and boots by Linux's
//! 64-bit protocol, so Firecracker runs it too. Its eval takes a number of MiB, adds one to a word in
//! each page of that much RAM, and gives how many evals it has done.

#![no_std]
#![no_main]

mod cpu;
mod vsock;

use vsock::{Packet, Vsock};

const PAGE: usize = 4096;
/// The RAM from here on is the evals'.
const SCRATCH: usize = 64 << 20;

/// The agent's protocol: its port for being ready, its frames' header, and its messages' numbers.
const READY_PORT: u32 = 1025;
const HEADER_LEN: usize = 6;
const EXEC: u8 = 3;
const EVAL: u8 = 4;
const DONE: &[u8] = &[1];
/// With status 1.
const EXITED: &[u8] = &[5, 2, 0, 0];
const EVALUATED: u8 = 6;

extern "C" fn main() -> ! {
    cpu::route_interrupts();
    let mut vsock = Vsock::find();
    vsock.dial(READY_PORT);
    let mut evals = 0;
    loop {
        while let Some(packet) = vsock.receive() {
            answer(&mut vsock, &packet, &mut evals);
        }
        vsock.flush();
        cpu::wait();
    }
}

/// A request comes whole, in one packet.
fn answer(vsock: &mut Vsock, packet: &Packet, evals: &mut u32) {
    let mut result = *b"\x06\x01\x040000\0\0\0\0";
    let reply = match packet.data.get(HEADER_LEN..) {
        Some([EVAL, len, code @ ..]) if code[0].is_ascii_digit() => {
            let digits = code.iter().take(usize::from(*len));
            dirty(digits.fold(0, |number, digit| number * 10 + usize::from(digit - b'0')));
            *evals += 1;
            result[0] = EVALUATED;
            for (place, digit) in (0..).zip(result[3..7].iter_mut().rev()) {
                *digit = b'0' + (*evals / 10u32.pow(place) % 10) as u8;
            }
            &result
        }
        Some([EXEC, ..]) => EXITED,
        _ => DONE,
    };
    vsock.reply(packet, &[&[1, 0, reply.len() as u8, 0, 0, 0], reply]);
}

fn dirty(mib: usize) {
    for address in (SCRATCH..SCRATCH + (mib << 20)).step_by(PAGE) {
        let word = address as *mut u64;
        // SAFETY: this RAM is mapped, and nothing else is in it.
        unsafe { word.write_volatile(word.read_volatile() + 1) };
    }
}

#[panic_handler]
fn crash(_: &core::panic::PanicInfo<'_>) -> ! {
    // SAFETY: this has no handler, so the machine ends.
    unsafe { core::arch::asm!("ud2", options(noreturn)) }
}
