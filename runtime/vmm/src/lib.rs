//! The virtual machine monitor.
//!
//! Each guest runs in a process of its own, forked from the single-threaded [`spawner`]. That
//! process has a thread for each vCPU, and one more that serves the devices and the control socket.
//! The `client` feature adds the other end of that socket.

#[cfg(feature = "client")]
pub mod client;
mod console;
mod cpu;
mod cpu_timer;
mod devices;
mod error;
pub mod fence;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod host;
pub mod jail;
mod limits;
mod machine;
pub mod memory;
mod monitor;
mod owner;
mod pages;
pub mod probe;
pub mod protocol;
mod setup;
pub mod spawner;
mod timer;
mod twin;
mod vcpu;
mod wire;
pub mod working_set;

pub use error::VmmError;
pub use machine::with_working_set;

/// The most vCPUs that a guest can have.
pub const MAX_VCPUS: u8 = 8;
