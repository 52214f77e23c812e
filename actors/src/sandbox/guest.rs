//! A sandbox's running guest: its VMM, its link, its mounts and its BRANCHes.
//!
//! A rollback gives a sandbox another guest. Messages name the one that they are for, so that none
//! that comes late reaches its successor.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use offshoot_net::Gate;
use offshoot_store::{Contents, Stack};
use offshoot_vmm::client::Vmm;
use offshoot_vmm::protocol::Event;
use ractor::ActorRef;
use tokio::sync::watch;

use super::actor::SandboxMsg;
use super::branch::{Lineage, Source};
use super::channel::Channel;
use super::entry::GuestEntry;
use super::merge::Merges;
use super::mounts::Mounts;
use super::restart::Fallback;
use super::standing::Standing;
use super::start::Ready;
use crate::access::Grant;
use crate::error::Result;
use crate::ledger::Filed;
use crate::mail::{OwnedTask, Reply, discard};
use crate::root::{Nursery, Root, RootMsg};
use crate::snapshot::Reservation;
use crate::{Error, SpawnOptions};

/// A guest that has had no call for this long gives back the memory that it can. Its next call then
/// takes those page faults again.
const REST: Duration = Duration::from_secs(15);
/// The same before its first call, for which that memory was made ready. A client that works its
/// way through a large batch takes a while to reach the last.
const FIRST_REST: Duration = Duration::from_secs(120);

/// What a running guest is told.
pub enum GuestMsg {
    /// A connection whose call ended cleanly, for the next caller.
    Return(Channel),
    /// From the snapshot of the running BRANCH: its contents, or `None` if they were not written.
    Settled(Option<Contents>),
    /// From a snapshot that is complete.
    Branched(Reply<()>),
    /// From the guest's own tasks.
    Vmm(Event),
    PauseOverdue,
    Rested,
    Merged(Merges),
    Linked(Result<OwnedFd, String>),
    LinkEnded,
}

impl GuestMsg {
    pub fn changes_entry(&self) -> bool {
        matches!(
            self,
            Self::Settled(_) | Self::Branched(_) | Self::Merged(_) | Self::Vmm(Event::Captured(_))
        )
    }
}

/// The address of one of a sandbox's guests.
#[derive(Debug, Clone)]
pub struct GuestRef {
    pub actor: ActorRef<SandboxMsg>,
    pub incarnation: u64,
}

impl GuestRef {
    /// Gives false if the sandbox has gone.
    pub fn tell(&self, message: GuestMsg) -> bool {
        self.actor.cast(SandboxMsg::Guest(self.incarnation, message)).is_ok()
    }
}

/// What a guest has from its sandbox.
pub struct Setting {
    pub nursery: Nursery,
    pub grant: Grant,
    pub options: SpawnOptions,
    pub deadline: Option<SystemTime>,
    /// Only if it is to be restarted.
    pub fallback: Option<Fallback>,
    /// Only if it is to outlast the runtime.
    pub entry: Option<Arc<Filed>>,
    pub standing: watch::Sender<Standing>,
}

impl Setting {
    pub fn announce(&self, event: crate::Event) {
        self.nursery.services.announce(event);
    }
}

pub struct Guest {
    pub address: GuestRef,
    pub vmm: Vmm,
    /// Where its VMM waits for the next runtime.
    socket: Option<Filed>,
    idle: Option<Channel>,
    lineage: Lineage,
    mounts: Mounts,
    /// Holds the link, from the guest's first frame on.
    link: Option<OwnedTask>,
    rest: Option<OwnedTask>,
    _events: OwnedTask,
}

impl Guest {
    pub fn new(ready: Ready, address: GuestRef) -> Self {
        let Ready { vmm, mut events, socket, channel, lineage, mounts, .. } = ready;
        let myself = address.clone();
        let _events = OwnedTask::spawn(async move {
            loop {
                let event = events.next().await;
                let last = matches!(event, Event::Stopped(_));
                if !myself.tell(GuestMsg::Vmm(event)) || last {
                    return;
                }
            }
        });
        Self {
            address,
            vmm,
            socket,
            idle: channel,
            lineage,
            mounts,
            link: None,
            rest: None,
            _events,
        }
    }

    pub fn describe(&self) -> Option<GuestEntry> {
        Some(self.lineage.describe(&self.vmm, self.socket.as_ref()?))
    }

    pub fn is_writing(&self) -> bool {
        self.lineage.is_writing()
    }

    pub fn disk(&self) -> Stack {
        self.lineage.disk().clone()
    }

    /// Its client has it from now on.
    pub fn hand_over(&mut self) {
        self.trim_after(FIRST_REST);
    }

    fn trim_after(&mut self, rest: Duration) {
        let myself = self.address.clone();
        self.rest = Some(OwnedTask::spawn(async move {
            tokio::time::sleep(rest).await;
            myself.tell(GuestMsg::Rested);
        }));
    }

    pub fn lend(&mut self) -> Result<(Channel, GuestRef)> {
        self.trim_after(REST);
        Ok((self.idle.take().map_or_else(|| Channel::open(&self.vmm), Ok)?, self.address.clone()))
    }

    pub async fn branch(&mut self, reservation: Reservation, setting: &Setting) {
        self.lineage.enqueue(reservation);
        self.advance(setting).await;
    }

    pub async fn handle(&mut self, message: GuestMsg, setting: &Setting) {
        let Self { address, vmm, socket, lineage, mounts, .. } = self;
        match message {
            GuestMsg::Return(channel) => drop(self.idle.get_or_insert(channel)),
            GuestMsg::PauseOverdue => lineage.overdue(),
            GuestMsg::Rested => vmm.trim(),
            GuestMsg::Vmm(Event::Captured(captured)) => {
                lineage.captured(&Source { address, vmm, socket, mounts, setting }, captured);
            }
            GuestMsg::Settled(contents) => {
                lineage.settled(&Source { address, vmm, socket, mounts, setting }, contents)
            }
            GuestMsg::Merged(merges) => lineage.merged(merges),
            GuestMsg::Branched(reply) => {
                setting.standing.send_modify(|now| now.info.branch_count += 1);
                let _ = reply.send(());
            }
            // Without a gate the VMM gets no answer, and the guest's frames stay in its own memory.
            GuestMsg::Vmm(Event::WantsTap) => {
                let hold = |gate| hold_link(setting.nursery.root.clone(), gate, address.clone());
                self.link = setting.grant.gate.clone().map(hold).map(OwnedTask::spawn);
            }
            GuestMsg::Linked(tap) => {
                setting.standing.send_modify(|Standing { info, .. }| {
                    let error = tap.as_ref().err().cloned();
                    if let Some(error) = error.as_ref().filter(|_| info.network_error.is_none()) {
                        tracing::warn!(sandbox = %info.id, "it has no network: {error}");
                    }
                    info.network_error = error;
                });
                vmm.plug(tap.ok());
            }
            GuestMsg::LinkEnded => vmm.plug(None),
            GuestMsg::Vmm(Event::Dialed(_) | Event::Stopped(_)) => {}
        }
        self.advance(setting).await;
    }

    async fn advance(&mut self, setting: &Setting) {
        let Self { address, vmm, socket, lineage, mounts, .. } = self;
        lineage.advance(&Source { address, vmm, socket, mounts, setting }).await;
    }

    /// Gives back all that it held. `why` is for those who wait for a BRANCH.
    pub async fn end(mut self: Box<Self>, why: &Error) {
        self.lineage.abandon(why);
        self.vmm.kill().await;
        discard(self).await;
    }
}

/// If the link ends, the guest's next frame asks for another.
async fn hold_link(root: Root, gate: Gate, guest: GuestRef) {
    let Ok(Ok(link)) = root.ask(RootMsg::Link).await else { return };
    let tap = link.attach(gate).await;
    let attached = tap.is_ok();
    if guest.tell(GuestMsg::Linked(tap)) && attached {
        link.ended().await;
        guest.tell(GuestMsg::LinkEnded);
    }
}
