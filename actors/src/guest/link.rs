//! The actor that owns one TAP and its namespace, and the pool of those that are ready.
//!
//! ```text
//! Ready ──Attach──► Serving ──its sandbox lets go, or it breaks──► (ends)
//! ```
//!
//! A link serves one guest and is then destroyed, since its namespace remembers connections. The pool
//! makes a new one in its place.

use std::collections::VecDeque;
use std::os::fd::OwnedFd;
use std::sync::Mutex;

use offshoot_net::{Link, LinkError, OnConnect, Traffic};
use ractor::{Actor, ActorId, ActorProcessingErr, ActorRef};

use crate::support::{OwnedTask, Reply, Supervisor, ask};

const POOL_SIZE: usize = 4;
/// Most of a home's tenants are idle at any time.
const TENANTS_POOL_SIZE: usize = 1;

/// What a link can be asked.
pub enum LinkMsg {
    /// Serve a guest under this policy. Gives the TAP, or why there is none.
    Attach(Traffic, OnConnect, Reply<Result<OwnedFd, String>>),
    /// For a test of its supervision.
    Crash,
}

pub enum Phase {
    /// `None` if it could not be made. It is tried again when it is needed.
    Ready(Option<(Link, OwnedFd)>),
    Serving {
        _task: OwnedTask,
    },
}

pub struct LinkActor;

impl Actor for LinkActor {
    type Msg = LinkMsg;
    type State = Phase;
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<LinkMsg>, (): ()) -> Result<Phase, ActorProcessingErr> {
        Ok(Phase::Ready(Link::create().await.ok()))
    }

    async fn handle(
        &self,
        myself: ActorRef<LinkMsg>,
        message: LinkMsg,
        phase: &mut Phase,
    ) -> Result<(), ActorProcessingErr> {
        let LinkMsg::Attach(traffic, on_connect, reply) = message else {
            return Err("it was told to crash".into());
        };
        let Phase::Ready(ready) = phase else { return Ok(()) };
        let made = match ready.take() {
            Some(made) => Ok(made),
            None => Link::create().await,
        };
        let tap = made.map(|(link, tap)| {
            // The actor ends with its task, also if that panics.
            let owner = HeldLink(myself);
            let _task = OwnedTask::spawn(async move {
                let error = link.serve(traffic, on_connect).await;
                tracing::warn!("a link broke: {error}");
                drop(owner);
            });
            *phase = Phase::Serving { _task };
            tap
        });
        let _ = reply.send(tap.map_err(|error| explain(&error)));
        Ok(())
    }
}

fn explain(error: &LinkError) -> String {
    format!("{error}; to fix that: {}", error.fix())
}

/// Dropping this ends the link.
pub struct HeldLink(ActorRef<LinkMsg>);

impl HeldLink {
    pub async fn attach(&self, traffic: Traffic, on_connect: OnConnect) -> Result<OwnedFd, String> {
        let attached = ask(&self.0, |reply| LinkMsg::Attach(traffic, on_connect, reply)).await;
        attached.unwrap_or_else(|| Err("its link ended".into()))
    }

    pub fn address(&self) -> ActorRef<LinkMsg> {
        self.0.clone()
    }

    pub async fn ended(&self) {
        let _ = self.0.wait(None).await;
    }
}

impl Drop for HeldLink {
    fn drop(&mut self) {
        self.0.stop(None);
    }
}

pub struct LinkPool {
    supervisor: Supervisor,
    ready: Mutex<VecDeque<HeldLink>>,
}

impl LinkPool {
    pub fn new(supervisor: Supervisor, is_tenants: bool) -> Self {
        let size = if is_tenants { TENANTS_POOL_SIZE } else { POOL_SIZE };
        let ready = (0..size).filter_map(|_| supervisor.spawn(LinkActor, ())).map(HeldLink);
        Self { ready: Mutex::new(ready.collect()), supervisor }
    }

    /// Takes the oldest. In a burst it may still be being made, and its first message waits for that.
    pub fn take(&self) -> Option<HeldLink> {
        let mut ready = self.ready.lock().unwrap();
        let oldest = ready.pop_front()?;
        ready.extend(self.supervisor.spawn(LinkActor, ()).map(HeldLink));
        Some(oldest)
    }

    /// Replaces a link that has ended while it waited here.
    pub fn replace(&self, ended: ActorId) {
        let mut ready = self.ready.lock().unwrap();
        if let Some(index) = ready.iter().position(|link| link.0.get_id() == ended) {
            ready.remove(index);
            ready.extend(self.supervisor.spawn(LinkActor, ()).map(HeldLink));
        }
    }

    /// Ends the links that wait, and gives out no more.
    pub fn close(&self) {
        self.ready.lock().unwrap().clear();
    }
}
