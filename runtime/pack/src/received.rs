//! The layers that packs have brought, and that may belong to no tag.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, Weak};

use offshoot_registry::Digest;
use offshoot_store::{Layer, Store};

use crate::label::Label;

/// Sandboxes that come from one fork share layers that no tag has. This lets them go on sharing
/// those after a move. It keeps no layer alive.
#[derive(Default)]
pub struct Received(Mutex<Vec<Weak<Layer>>>);

impl Received {
    /// Like [`held`](crate::held), with these layers too.
    pub fn held(&self, store: &Store) -> HashSet<Digest> {
        self.with_those_of(store).iter().flat_map(|layer| Label::of(layer).digests()).collect()
    }

    pub(crate) fn add(&self, layer: &Arc<Layer>) {
        self.0.lock().unwrap().push(Arc::downgrade(layer));
    }

    pub(crate) fn with_those_of(&self, store: &Store) -> Vec<Arc<Layer>> {
        let mut received = self.0.lock().unwrap();
        received.retain(|layer| layer.strong_count() > 0);
        store.layers().into_iter().chain(received.iter().filter_map(Weak::upgrade)).collect()
    }
}
