//! A stranger's image layer or kernel.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| offshoot_image::fuzz::archive(&offshoot_fuzz::sealed(
    bytes
)));
