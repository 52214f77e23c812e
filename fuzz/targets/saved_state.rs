//! A snapshot's machine state.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| offshoot_vmm::fuzz::saved_state(bytes));
