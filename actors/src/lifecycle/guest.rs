//! A sandbox's running guest: its VMM, its link, its mounts and its layers.
//!
//! A wake or a rollback gives a sandbox another guest. Messages name the one that they are for, so
//! that none that comes late reaches its successor.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use offshoot_net::Traffic;
use offshoot_store::Stack;
use offshoot_vmm::client::Vmm;
use offshoot_vmm::protocol::Event;
use ractor::ActorRef;

use super::{SandboxActor, SandboxMsg};
use crate::capture::{CaptureEvent, CaptureRequest, GuestLayers, PreparedPause};
use crate::guest::{
    Activity, CallKind, Channel, LinkMsg, Mounts, OpenCall, ReadyGuest, Services, Share,
};
use crate::model::{Error, Result};
use crate::records::{GuestRecord, SocketFile};
use crate::support::{Mailbox, OwnedTask, Reply, discard};

/// A guest that has had no call for this long gives back the memory that it can. Its next call then
/// takes those page faults again.
const TRIM_AFTER: Duration = Duration::from_secs(15);
/// The same before its first call, for which that memory was made ready. A client that works its
/// way through a large batch takes a while to reach the last.
const FIRST_TRIM_AFTER: Duration = Duration::from_secs(120);

/// What a running guest is told.
pub enum GuestMsg {
    /// A connection whose call ended cleanly, for the next caller.
    ReturnChannel(Channel),
    /// A connection to this very guest, to find out whether it is alive.
    Probe(Reply<Result<Channel>>),
    /// From a save, once the open calls have had their time.
    RequestCapture(CaptureRequest),
    Vmm(Event),
    Capture(CaptureEvent),
    Trim,
    Linked(ActorRef<LinkMsg>, Result<OwnedFd, String>),
    LinkEnded,
}

/// The address of one of a sandbox's guests.
#[derive(Debug, Clone)]
pub struct GuestRef {
    pub(super) sandbox: Mailbox<SandboxActor>,
    pub(super) number: u64,
}

impl GuestRef {
    pub fn send(&self, message: GuestMsg) {
        self.sandbox.send(SandboxMsg::Guest(self.number, message));
    }
}

/// A connection to a guest's agent, for one call.
pub struct Connection {
    pub channel: Channel,
    pub open: OpenCall,
    pub guest: GuestRef,
}

pub struct Guest {
    pub address: GuestRef,
    pub vmm: Vmm,
    pub layers: GuestLayers,
    pub mounts: Mounts,
    pub activity: Activity,
    pub link_actor: Option<ActorRef<LinkMsg>>,
    pub memory_share: Option<Share>,
    /// Where its VMM waits for the next runtime.
    socket: Option<SocketFile>,
    spare_channel: Option<Channel>,
    /// Holds the link, from the guest's first frame on.
    link: Option<OwnedTask>,
    trim_timer: Option<OwnedTask>,
    _events: OwnedTask,
}

impl Guest {
    pub fn new(services: &Arc<Services>, ready: ReadyGuest, address: GuestRef) -> Box<Self> {
        let ReadyGuest {
            mut vmm,
            mut events,
            socket,
            channel,
            mounts,
            point,
            private_disk,
            parent,
            memory_share,
            ancestors: _,
        } = ready;
        let mib = (point.contents.memory.pages() * offshoot_store::PAGE) >> 20;
        let adopted = || Some(services.tenancy.as_ref()?.memory_mib.take_anyway(mib));
        let memory_share = memory_share.or_else(adopted);
        vmm.set_kill_on_drop(true);
        let myself = address.clone();
        let _events = OwnedTask::spawn(async move {
            loop {
                let event = events.next().await;
                let is_last = matches!(event, Event::Stopped(_));
                myself.send(GuestMsg::Vmm(event));
                if is_last {
                    return;
                }
            }
        });
        let myself = address.clone();
        let report = Arc::new(move |event| myself.send(GuestMsg::Capture(event)));
        Box::new(Self {
            layers: GuestLayers::new(Arc::clone(services), report, point, private_disk, parent),
            address,
            vmm,
            mounts,
            activity: Activity::new(),
            link_actor: None,
            memory_share,
            socket,
            spare_channel: channel,
            link: None,
            trim_timer: None,
            _events,
        })
    }

    /// Also returns the disk that the record names. It has no record if its VMM ends with this process.
    pub fn describe(&self, pause: Option<&PreparedPause>) -> Option<(GuestRecord, Stack)> {
        let socket = self.socket.as_ref()?.name.clone();
        Some((self.layers.describe(self.vmm.pid(), socket, pause), self.layers.disk().clone()))
    }

    /// Its client has it from now on.
    pub fn hand_over(&mut self) {
        self.activity.touch();
        self.trim_after(FIRST_TRIM_AFTER);
    }

    fn trim_after(&mut self, wait: Duration) {
        let myself = self.address.clone();
        self.trim_timer = Some(OwnedTask::after(wait, move || myself.send(GuestMsg::Trim)));
    }

    pub fn connect(&mut self, kind: CallKind) -> Result<Connection> {
        let open = self.activity.open(kind)?;
        self.trim_after(TRIM_AFTER);
        let channel = self.spare_channel.take().map_or_else(|| self.open_channel(), Ok)?;
        Ok(Connection { channel, open, guest: self.address.clone() })
    }

    pub fn open_channel(&self) -> Result<Channel> {
        Channel::open(&self.vmm, self.layers.agent_protocol)
    }

    pub fn keep_spare(&mut self, channel: Channel) {
        self.spare_channel.get_or_insert(channel);
    }

    pub fn capture(&mut self, request: CaptureRequest) {
        self.layers.enqueue(request);
        self.layers.advance(&self.vmm);
    }

    /// Lets it run on after a suspend that has failed.
    pub fn release(&self) {
        self.vmm.release();
    }

    /// Asks the VMM for the pause of the next capture.
    pub fn pause(&mut self, prepared: Result<Box<PreparedPause>>) {
        if prepared.is_ok() {
            // The VMM of an earlier release lets its guest run on after the capture.
            if self.layers.next_holds_guest() && !self.vmm.hold() {
                self.activity.cut();
            }
            self.mounts.before_pause();
        }
        self.layers.pause(&self.vmm, prepared);
    }

    pub fn has_link(&self) -> bool {
        self.link.is_some()
    }

    /// If the link ends, the guest's next frame asks for another.
    pub fn attach_link(&mut self, services: &Services, traffic: Traffic) {
        let Some(link) = services.links.take() else { return };
        let (myself, activity) = (self.address.clone(), self.activity.clone());
        let on_connect = Arc::new(move || Box::new(activity.open(CallKind::Outbound)) as Box<_>);
        self.link = Some(OwnedTask::spawn(async move {
            let tap = link.attach(traffic, on_connect).await;
            let is_attached = tap.is_ok();
            myself.send(GuestMsg::Linked(link.address(), tap));
            if is_attached {
                link.ended().await;
                myself.send(GuestMsg::LinkEnded);
            }
        }));
    }

    /// Gives back all that it held. `why` is for its open calls, and those who wait for a capture.
    pub async fn end(mut self: Box<Self>, why: Error) {
        self.layers.abandon(&why);
        self.activity.end(why);
        self.vmm.kill().await;
        discard(self).await;
    }
}
