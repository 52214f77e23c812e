//! A sandbox's network: its link, and changes of its policy.

use offshoot_net::{Gate, Secrets, Traffic};

use super::SandboxActor;
use crate::model::{Egress, NetworkUpdate, Result};

impl SandboxActor {
    /// Without a gate the VMM gets no answer, and the guest's frames stay in its own memory.
    pub(super) fn attach_link(&mut self) {
        let (gate, profile, services) = (self.gate(), self.profile(), &self.services);
        let (Some(gate), Some(guest)) = (gate, &mut self.guest) else { return };
        let traffic = self.traffic.get_or_insert_with(|| {
            let traffic =
                Traffic::new(gate, Secrets::new(&services.vault, &profile.access.secrets));
            traffic.set_bandwidth(profile.access.bandwidth_mbps);
            traffic
        });
        guest.attach_link(services, traffic.clone());
    }

    /// Returns whether the sandbox could reach anything before.
    pub(super) async fn set_network(&mut self, update: NetworkUpdate) -> Result<bool> {
        self.ensure_visible()?;
        let was_online = self.profile().access.egress != Egress::None;
        self.change_profile(|profile| profile.access.change_network(&update)).await?;
        self.apply_network();
        if let Some(guest) = self.guest.as_ref().filter(|it| !was_online && !it.has_link()) {
            // A frame that has been left waiting is dropped, so that the next one asks for a link.
            guest.vmm.plug(None);
        }
        Ok(was_online)
    }

    /// Brings the gate in line with the profile. A guest may have been started under an older one.
    pub(super) fn apply_network(&mut self) {
        let access = &self.profile().access;
        self.traffic.iter().for_each(|traffic| traffic.set_bandwidth(access.bandwidth_mbps));
        let Some(opened) = self.access.as_mut().filter(|it| it.access.egress != access.egress)
        else {
            return;
        };
        let old = self.traffic.as_ref().map(Traffic::gate).or(opened.gate.take());
        // The policy was checked when it was set. If it fails now, the network stays closed.
        opened.gate = access.egress.policy().ok().flatten().and_then(|policy| match old {
            Some(old) => Some(old.with_policy(policy)),
            None => Gate::new(policy).ok(),
        });
        opened.access.egress = access.egress.clone();
        self.put_gate_to_work();
    }

    pub(super) fn put_gate_to_work(&self) {
        self.traffic.iter().for_each(|traffic| traffic.set_gate(self.gate()));
    }

    /// Its own, within its tenant's limit.
    fn gate(&self) -> Option<Gate> {
        let own = self.access.as_ref()?.gate.as_ref()?;
        Some(self.services.tenancy.as_ref().map_or(own.clone(), |tenancy| tenancy.narrow(own)))
    }
}
