//! Where a snapshot's actor is, across its restarts.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use ractor::{ActorId, ActorRef};
use tokio::sync::watch;

use super::actor::{Seed, SnapshotActor, SnapshotMsg, Standing, State};
use crate::error::Result;
use crate::mail::{Reply, ask};
use crate::root::Nursery;

#[derive(Debug, Clone)]
pub struct Address {
    actors: watch::Receiver<ActorRef<SnapshotMsg>>,
    /// Set when its reservation is dropped, so that the tag is free before the actor hears of that.
    pub given_up: Arc<AtomicBool>,
}

/// What the supervisor keeps of an actor, to restart it.
pub struct Keeper {
    actor: watch::Sender<ActorRef<SnapshotMsg>>,
    standing: watch::Sender<Standing>,
}

impl Address {
    pub fn now(&self) -> ActorRef<SnapshotMsg> {
        self.actors.borrow().clone()
    }

    /// If the actor crashes first, its successor is asked. Gives `None` if the snapshot has gone.
    pub async fn ask<T>(&self, make: impl Fn(Reply<T>) -> SnapshotMsg) -> Option<T> {
        let mut actors = self.actors.clone();
        let actor = actors.borrow_and_update().clone();
        if let Some(answer) = ask(&actor, &make).await {
            return Some(answer);
        }
        actors.changed().await.ok()?;
        ask(&self.now(), make).await
    }
}

impl Keeper {
    pub fn start(nursery: &Nursery, standing: Standing, seed: Seed) -> Result<Self> {
        let standing = watch::Sender::new(standing);
        let state = State::new(Arc::clone(&nursery.services), standing.clone(), seed);
        Ok(Self { actor: watch::Sender::new(nursery.spawn(SnapshotActor, state)?), standing })
    }

    pub fn restart(&self, nursery: &Nursery) -> Result<()> {
        let state = State::new(Arc::clone(&nursery.services), self.standing.clone(), Seed::Crashed);
        self.actor.send_replace(nursery.spawn(SnapshotActor, state)?);
        Ok(())
    }

    pub fn actor_id(&self) -> ActorId {
        self.actor.borrow().get_id()
    }

    pub fn watch(&self) -> (Address, watch::Receiver<Standing>) {
        (
            Address { actors: self.actor.subscribe(), given_up: Arc::default() },
            self.standing.subscribe(),
        )
    }
}
