//! The block and network devices' queues.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| offshoot_vmm::fuzz::virtqueues(bytes));
