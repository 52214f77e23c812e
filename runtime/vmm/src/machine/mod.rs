//! A running machine, and how it gives memory back to the host.

mod acpi;
mod assembly;
mod boot;
mod capture;
mod changes;
pub mod layout;
mod prefault;
mod ram;
mod sharing;
mod state;

use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::time::Instant;

use kvm_ioctls::VmFd;
use offshoot_store::View;
use vmm_sys_util::eventfd::EventFd;

pub use self::assembly::{Built, Loaded};
pub use self::boot::Boot;
pub use self::capture::Changed;
use self::changes::Changes;
pub use self::ram::{GuestRam, Ram};
use self::sharing::{FirstMapping, Sharing};
pub use self::state::{MachineState, with_working_set};
use crate::cpu::Leaves;
use crate::devices::Devices;
use crate::devices::virtio::balloon::Balloon;
use crate::error::{Context, Result};
use crate::host::Host;
use crate::pages::{Pages, union};
use crate::vcpu::Vcpus;
use crate::working_set::WorkingSet;

/// Only the thread of the devices has it, so no device works during any of its methods.
pub struct Machine {
    host: &'static Host,
    vm: Arc<VmFd>,
    /// The vCPU threads use it until the process ends.
    ram: ManuallyDrop<Ram>,
    devices: Arc<Devices>,
    vcpus: Vcpus,
    cpuids: Vec<Leaves>,
    /// Its BRANCHes inherit this.
    working_set: WorkingSet,
    was_booted: bool,
    changes: Changes,
    first_mapping: FirstMapping,
    sharing: Option<Sharing>,
}

impl Machine {
    /// Stops the vCPUs until further notice, or lets them run again.
    pub fn set_held(&self, held: bool) -> Result<()> {
        self.vcpus.set_held(held)
    }

    /// Keeps the vCPUs out of the guest until then.
    pub fn rest_until(&self, end: Instant) -> Result<()> {
        self.vcpus.rest_until(end)
    }

    /// Shares those of the working set's pages again that are as they were at the start. About half are:
    /// they hold locks, counts and page tables.
    pub fn trim(&mut self) -> Result<()> {
        let _paused = self.vcpus.pause()?;
        // SAFETY: no vCPU runs, and no device.
        let shared = unsafe { self.ram.share_unchanged(&self.working_set.written) };
        self.changes.note_shared(&shared.doing("trim the RAM")?);
        Ok(())
    }

    /// Plans to map `layers`, which hold the RAM as of the last capture, over the pages that have not
    /// changed since. The next capture calls that off.
    pub fn start_sharing(&mut self, layers: View, usable: &[bool]) {
        self.sharing = Sharing::plan(&self.ram, &self.first_mapping, layers, usable).ok();
    }

    /// Takes one step of that. Returns whether there may be more. An error only ends the sharing.
    pub fn share(&mut self) -> bool {
        let Some(mut sharing) = self.sharing.take() else { return false };
        let Ok(paused) = self.vcpus.pause() else { return false };
        let _ = self.changes.read_log(&self.ram, &self.vm);
        let Some(changed) = &self.changes.since_capture else { return false };
        let mut shared = Pages::new();
        // SAFETY: no vCPU runs, and no device.
        let goes_on = unsafe { sharing.step(&mut self.ram, changed, &mut shared) }.unwrap_or(false);
        drop(paused);
        self.changes.note_shared(&shared);
        self.ram.close_unused_files();
        self.sharing = goes_on.then_some(sharing);
        goes_on
    }

    /// Gives the host the pages that the guest reports as free.
    pub fn serve_balloon(&mut self) {
        // The guest may write to a page again as soon as its report is answered.
        let _ = self.changes.read_log(&self.ram, &self.vm);
        let mut freed = Pages::new();
        let free = |pages| {
            // SAFETY: no device works, so only the guest could be using them.
            if unsafe { self.ram.free(&pages) }.is_ok() {
                freed.push(pages);
            }
        };
        self.devices.balloon.work_by(|_, queues, ram| Balloon::take_report(queues, ram, free));
        self.changes.note_freed(&union(&freed, &[]));
    }

    pub fn devices(&self) -> &Devices {
        &self.devices
    }

    /// Readable once the guest has ended.
    pub fn stop_event(&self) -> &EventFd {
        self.vcpus.stop_event()
    }

    pub fn stop_reason(&self) -> Option<String> {
        self.vcpus.stop_reason()
    }
}
