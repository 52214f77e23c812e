//! The digests of a layer, which the store keeps beside it.
//!
//! A digest is noted only after this host has hashed the blob itself, whether it made that from the
//! layer or the layer from that. So what a pack claims never names a layer.

use std::collections::HashSet;

use offshoot_registry::Digest;
use offshoot_store::{Layer, Store};
use serde::{Deserialize, Serialize};

use crate::head::Entry;

#[derive(Default, Serialize, Deserialize)]
pub struct Label {
    /// The blob that it was unpacked from. Another release may have made that.
    pub received: Option<Digest>,
    /// The blob that it packs to, and the encoder that made that.
    pub packed: Option<(Entry, String)>,
}

impl Label {
    pub fn of(layer: &Layer) -> Self {
        serde_json::from_slice(&layer.label()).unwrap_or_default()
    }

    pub fn put_on(&self, layer: &Layer) {
        layer.set_label(serde_json::to_vec(self).expect("a label has only text and numbers"));
    }

    pub fn digests(self) -> impl Iterator<Item = Digest> {
        self.received.into_iter().chain(self.packed.map(|(entry, _)| entry.digest))
    }
}

/// The layers that a pack for this store may leave out: those of its tags that have ever been
/// packed or unpacked. It reads no pages.
pub fn held(store: &Store) -> HashSet<Digest> {
    store.layers().iter().flat_map(|layer| Label::of(layer).digests()).collect()
}
