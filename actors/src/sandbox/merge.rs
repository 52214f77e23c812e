//! Merging the layers of a guest that has been branched often, while it goes on being branched.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use offshoot_store::{Merged, Stack};

use super::guest::{GuestMsg, GuestRef};
use crate::root::Services;

/// A layer for each stack that wanted one.
pub struct Merges {
    pub memory: Option<Merged>,
    pub disk: Option<Merged>,
}

/// A merge on a thread of its own. Dropping this calls it off.
pub struct Merging(Arc<AtomicBool>);

impl Merging {
    /// Gives `None` if neither stack is deep.
    pub fn start(
        services: &Arc<Services>,
        memory: &Stack,
        disk: &Stack,
        guest: &GuestRef,
    ) -> Option<Self> {
        if !memory.wants_merge() && !disk.wants_merge() {
            return None;
        }
        let cancel = Arc::<AtomicBool>::default();
        let (stacks, cancelled) = ([memory.clone(), disk.clone()], Arc::clone(&cancel));
        let (services, guest) = (Arc::clone(services), guest.clone());
        tokio::task::spawn_blocking(move || {
            let [memory, disk] = stacks.map(|stack| {
                let merged = stack.merge(&services.store, &cancelled);
                merged.inspect_err(|error| tracing::warn!("cannot merge layers: {error}")).ok()?
            });
            guest.tell(GuestMsg::Merged(Merges { memory, disk }));
        });
        Some(Self(cancel))
    }
}

impl Drop for Merging {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}
