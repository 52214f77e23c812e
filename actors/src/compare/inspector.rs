//! A guest that is started from a state only to say what its files are.
//!
//! It has no link and no mount, so the moment for which its programs run on reaches nothing.

use std::sync::Arc;

use offshoot_store::{Draft, Stack};
use offshoot_vmm::client::{Events, Launch, Vmm};
use offshoot_vmm::protocol::Event;
use offshoot_vmm::working_set::Pages;

use super::Agent;
use crate::guest::{Channel, Lease, RESTORE_LIMIT, Services, draft, in_time};
use crate::model::{Error, Result};

pub struct Inspector {
    pub agent: Agent,
    pub layout: Option<u64>,
    /// With all that its guest had not yet written.
    pub disk: Stack,
    vmm: Vmm,
    _events: Events,
}

impl Inspector {
    pub async fn start(services: &Arc<Services>, lease: Lease, hostname: &str) -> Result<Self> {
        let (private_disk, file) = draft(services).await?;
        let (vmm, mut events, _) = in_time(async {
            let built = services.spawner.fork().await?.build(lease.shape()).await?;
            lease.load_into(built, Pages::new()).await?.run(Launch::plain(file)).await
        })
        .await?;
        let mut agent = Agent::new(Channel::open(&vmm, lease.point.agent_protocol)?);
        let layout = agent.freeze(hostname).await?;
        let disk = whole_disk(&vmm, &mut events, lease.point.contents.disk.clone(), private_disk);
        let silent = |_| Error::Guest("a VMM did not list its disk in time".into());
        let disk = tokio::time::timeout(RESTORE_LIMIT, disk).await.map_err(silent)??;
        Ok(Self { agent, layout, disk, vmm, _events: events })
    }

    pub async fn end(self) {
        self.vmm.kill().await;
    }
}

async fn whole_disk(vmm: &Vmm, events: &mut Events, mut disk: Stack, top: Draft) -> Result<Stack> {
    vmm.list_disk();
    loop {
        match events.next().await {
            Event::DiskListed(extents) => {
                disk.push(top.finish(extents));
                return Ok(disk);
            }
            Event::Stopped(why) => {
                return Err(Error::Guest(format!("cannot compare a guest's files: {why}")));
            }
            _ => {}
        }
    }
}
