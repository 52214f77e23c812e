//! A guest's SYN and its first bytes, on their way to a secret's host or to a proxy.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| offshoot_net::fuzz::opening(bytes));
