//! What confines a VMM and its twin.
//!
//! They have no capabilities, and a seccomp filter leaves them no call that takes a path, makes a
//! socket or names another process. So all that they can reach is the descriptors that they are sent.
//! This needs no privilege and no namespace, and so is the same on every host.
//!
//! Behind that stands a second wall where the host allows it: empty namespaces, Landlock, and a bound on
//! their number.

mod calls;
pub(crate) mod cgroup;
mod domain;
mod ioctls;
pub(crate) mod namespaces;
#[cfg(test)]
mod tests;
#[cfg(test)]
mod wall_tests;
mod walls;

use std::io;
use std::sync::LazyLock;

use rustix::thread::{
    CapabilitySet, CapabilitySets, remove_capability_from_bounding_set, set_capabilities,
};
use seccompiler::BpfProgram;

pub(crate) use self::domain::Domain;
pub use self::walls::{MissingWall, missing_walls};
use crate::error::{Context, Result};

static TWIN: LazyLock<BpfProgram> = LazyLock::new(calls::of_twin);

/// Confines this thread, and all that it starts.
pub(crate) fn enter() -> Result<()> {
    LazyLock::force(&TWIN);
    drop_capabilities().doing("drop capabilities")?;
    seccompiler::apply_filter(&calls::of_vmm()).doing("jail the VMM with seccomp")
}

fn drop_capabilities() -> io::Result<()> {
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

pub(crate) fn enter_as_twin() -> Result<()> {
    seccompiler::apply_filter(&TWIN).doing("jail the twin with seccomp")
}

/// Whether this host can jail a VMM. It is tried on a thread that then ends.
pub fn check() -> Result<()> {
    std::thread::spawn(enter).join().map_err(|_| "its thread crashed").doing("try the jail")?
}
