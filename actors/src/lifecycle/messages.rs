//! What a sandbox's actor is sent, and what it tells the root.

use std::sync::Arc;

use offshoot_net::history::Entry;
use offshoot_store::{Published, Saved};
use offshoot_vmm::client::Console;

use super::{Connection, GuestMsg, Kind, MoveMsg};
use crate::capture::CaptureRequest;
use crate::guest::{Ancestors, CallKind, OpenedAccess, Origin, Plan, ReadyGuest};
use crate::model::{
    EndReason, Error, NetworkUpdate, Result, SandboxId, SandboxUpdate, StateOwner, Tag,
};
use crate::support::Reply;

pub enum SandboxMsg {
    /// For the state machine to decide.
    Request(Kind, Waiter),
    /// Its spawn has succeeded, so its time starts to run and it gets a record.
    Claim(Reply<Result<()>>),
    Update(SandboxUpdate, Reply<Result<()>>),
    /// Replies whether it could reach anything before.
    SetNetwork(NetworkUpdate, Reply<Result<bool>>),
    /// Its tenant's widest egress has changed.
    NarrowNetwork(Reply<()>),
    History(Reply<Vec<Entry>>),
    /// Stop listing the saved state under its tag.
    DeleteStateTag(Reply<Result<()>>),
    /// Replies when the process and the private disk are gone.
    Kill(EndReason, Reply<Result<()>>),
    /// The same, and a workspace goes too.
    Delete(Reply<Result<()>>),
    /// Give up what a failure holds, to make room for newer ones.
    Evict,
    /// Gives the opened network policy and mounts, which a fork shares, and its ancestors.
    Inheritance(Reply<(Option<OpenedAccess>, Ancestors)>),
    Console(Reply<Option<Console>>),
    Move(MoveMsg),
    /// For a test of supervision.
    CrashLink,
    /// The first message of a sandbox that an earlier runtime left with a guest.
    Recovered,
    /// For the guest that has this number.
    Guest(u64, GuestMsg),
    /// From the task of the transition that has this number.
    Prepared(u64, Result<Prepared>),
    Timer(Timer),
}

/// How the caller of a request is served or answered.
pub enum Waiter {
    Start(Arc<Plan>, Reply<Result<bool>>),
    /// The caller gets a connection and does its own talking, so calls run side by side.
    Call(CallKind, Reply<Result<Connection>>),
    Capture(CaptureRequest),
    /// With the snapshot for a rollback, or the source of a workspace that was never suspended.
    Change(Option<Origin>, Reply<Result<bool>>),
}

impl Waiter {
    pub fn answer(self, result: Result<bool>) {
        match (self, result) {
            (Self::Start(_, reply) | Self::Change(_, reply), result) => drop(reply.send(result)),
            (Self::Call(_, reply), Err(error)) => drop(reply.send(Err(error))),
            (Self::Capture(request), Err(error)) => drop(request.reply.send(Err(error))),
            (Self::Call(..) | Self::Capture(_), Ok(_)) => {}
        }
    }

    pub fn refuse(self, error: Error) {
        self.answer(Err(error));
    }
}

/// What the slow part of a transition has made.
pub enum Prepared {
    Guest(Box<ReadyGuest>, OpenedAccess),
    State(Saved),
}

#[derive(Clone, Copy)]
pub enum Timer {
    Deadline,
    Idle,
    Restart,
    /// A record that could not be written is to be tried again.
    Record,
}

pub enum Notice {
    Failed(SandboxId),
    Ended(SandboxId),
    /// This tag now names this saved state, or none.
    StateTag(Tag, StateOwner, Option<Arc<Published>>),
}
