//! The static executables that Offshoot carries inside itself, so that nothing has to be installed.

/// PID 1 of a guest.
pub static AGENT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/offshoot-agent"));

/// The process that VMMs are forked from.
pub static SPAWNER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/offshoot-spawner"));

/// PID 1 of the emulated host.
pub static EMULATE_INIT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/offshoot-emulate-init"));
