//! The one lifecycle of every sandbox. [`machine`] decides, and [`actor`] carries that out.

mod actor;
mod guest;
mod machine;
mod messages;
mod recovery;
mod view;

use std::sync::Arc;

use offshoot_store::Saved;
use tokio::sync::watch;

use self::actor::SandboxActor;
pub use self::actor::{Checkpoint, MoveMsg, MovedState};
pub use self::guest::{Connection, GuestMsg, GuestRef};
pub use self::machine::{Kind, Status};
pub use self::messages::{Notice, SandboxMsg, Waiter};
pub use self::recovery::recover;
pub use self::view::{LastUse, SandboxView};
use crate::guest::{Ancestors, OpenedAccess, Origin, Permit, ReadyGuest, Services, StartPoint};
use crate::model::{Error, Result, SandboxId};
use crate::records::Profile;
use crate::support::{Mailbox, Reply, Sender};

/// What a sandbox's actor starts with.
pub struct InitialState {
    profile: Arc<Profile>,
    status: Status,
    /// That of its record, or `None` if it has none yet.
    revision: Option<u64>,
    access: Option<OpenedAccess>,
    permit: Option<Permit>,
    guest: Option<Box<ReadyGuest>>,
    restart_point: Option<StartPoint>,
    saved: Option<Saved>,
    /// They are pinned.
    ancestors: Ancestors,
}

impl InitialState {
    /// For a sandbox that comes from another node. Its layers are durable, and its record is yet to be written.
    pub fn arriving(MovedState { profile, status, saved, ancestors }: MovedState) -> Self {
        saved.iter().for_each(Saved::pin);
        ancestors.iter().for_each(|ancestor| ancestor.pin());
        Self {
            profile,
            status,
            revision: Some(0),
            access: None,
            permit: None,
            guest: None,
            restart_point: None,
            saved,
            ancestors,
        }
    }

    /// For a sandbox that is about to be spawned.
    pub fn new(profile: Profile, access: OpenedAccess, permit: Permit) -> Self {
        Self {
            profile: Arc::new(profile),
            status: Status::New,
            revision: None,
            access: Some(access),
            permit: Some(permit),
            guest: None,
            restart_point: None,
            saved: None,
            ancestors: Vec::new(),
        }
    }
}

/// The address of a sandbox's actor.
#[derive(Debug, Clone)]
pub struct SandboxRef {
    pub id: SandboxId,
    pub mailbox: Mailbox<SandboxActor>,
    pub view: watch::Receiver<SandboxView>,
}

impl SandboxRef {
    pub fn new(services: &Arc<Services>, notify: &Sender<Notice>, initial: InitialState) -> Self {
        let id = initial.profile.id.clone();
        let (sender, view) = watch::channel(SandboxView {
            profile: Arc::clone(&initial.profile),
            status: initial.status.clone(),
            last_status: initial.status.clone(),
            is_claimed: initial.revision.is_some(),
            has_saved_state: initial.saved.is_some(),
            pid: initial.guest.as_ref().map(|guest| guest.vmm.pid()),
            network_error: None,
            last_use: LastUse::Unknown,
        });
        let needs_attention =
            !matches!(initial.status, Status::New | Status::Suspended | Status::Stopped);
        let mailbox = Mailbox::new(&services.supervisor, |myself| {
            SandboxActor::new(myself, services, notify, sender, initial)
        });
        if needs_attention {
            mailbox.send(SandboxMsg::Recovered);
        }
        Self { id, mailbox, view }
    }

    pub fn profile(&self) -> Arc<Profile> {
        Arc::clone(&self.view.borrow().profile)
    }

    pub fn status(&self) -> Status {
        self.view.borrow().status.clone()
    }

    pub async fn ask<T>(&self, make: impl FnOnce(Reply<Result<T>>) -> SandboxMsg) -> Result<T> {
        self.mailbox.ask(make).await.ok_or_else(|| self.not_found())?
    }

    /// Asks for a change of status. Returns false if there was nothing to do.
    pub async fn change(&self, kind: Kind, origin: Option<Origin>) -> Result<bool> {
        self.ask(|reply| SandboxMsg::Request(kind, Waiter::Change(origin, reply))).await
    }

    /// Returns the error for a message that its closed mailbox has dropped.
    pub fn not_found(&self) -> Error {
        let view = self.view.borrow();
        // Nobody knows the id before the claim, so only a shutdown can have ended it by then.
        match view.status == Status::Left || !view.is_claimed {
            true => Error::ShutDown,
            false => Error::SandboxNotFound(self.id.clone()),
        }
    }
}
