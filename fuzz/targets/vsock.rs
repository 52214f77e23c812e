//! A guest's vsock packets.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| offshoot_vmm::fuzz::vsock(bytes));
