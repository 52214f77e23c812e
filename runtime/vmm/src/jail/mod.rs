//! What confines a VMM and its twin.
//!
//! They have no capabilities, and a seccomp filter leaves them no call that takes a path, makes a
//! socket or names another process. So all that they can reach is the descriptors that they are sent.
//! This needs no privilege and no namespace, and so is the same on every host.

mod calls;
#[cfg(test)]
mod tests;

use std::io;
use std::sync::LazyLock;

use rustix::thread::{
    CapabilitySet, CapabilitySets, remove_capability_from_bounding_set, set_capabilities,
};
use seccompiler::BpfProgram;

use crate::error::{Context, Result};

static VMM: LazyLock<BpfProgram> = LazyLock::new(calls::of_vmm);
static TWIN: LazyLock<BpfProgram> = LazyLock::new(calls::of_twin);

/// The part that VMMs inherit from their spawner.
pub(crate) fn prepare() -> io::Result<()> {
    LazyLock::force(&VMM);
    LazyLock::force(&TWIN);
    for capability in CapabilitySet::all().iter() {
        // An ordinary user may not do this, and has no need to.
        let _ = remove_capability_from_bounding_set(capability);
    }
    let none = CapabilitySet::empty();
    Ok(set_capabilities(
        None,
        CapabilitySets { effective: none, permitted: none, inheritable: none },
    )?)
}

/// Confines this thread, and all that it starts.
pub(crate) fn enter_as_vmm() -> Result<()> {
    let mut program = VMM.clone();
    for instruction in program.iter_mut().filter(|instruction| instruction.k == calls::OWN_PID) {
        instruction.k = std::process::id();
    }
    seccompiler::apply_filter(&program).doing("jail the VMM with seccomp")
}

pub(crate) fn enter_as_twin() -> Result<()> {
    seccompiler::apply_filter(&TWIN).doing("jail the twin with seccomp")
}

/// Whether this host can jail a VMM. It is tried on a thread that then ends.
pub fn check() -> Result<()> {
    let tried =
        std::thread::spawn(|| prepare().doing("drop capabilities").and_then(|()| enter_as_vmm()));
    tried.join().map_err(|_| "its thread crashed").doing("try the jail")?
}
