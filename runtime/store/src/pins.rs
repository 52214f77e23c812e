//! Which layers each tag on the disk needs.

use std::collections::HashMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use crate::{Layer, LayerId, Tag};

/// Dropping this leaves the layers pinned, so their files outlive the process.
#[derive(Debug, Default)]
pub(crate) struct Pins(Mutex<HashMap<Tag, Vec<Pin>>>);

#[derive(Debug)]
struct Pin {
    layer: Arc<Layer>,
    /// False if the tag only may need the layer.
    named: bool,
}

impl Pins {
    pub fn add<'a>(&self, tag: &Tag, layers: impl Iterator<Item = &'a Arc<Layer>>, named: bool) {
        let pins = pin(layers, named);
        self.0.lock().unwrap().entry(tag.clone()).or_default().extend(pins);
    }

    /// From now on, `tag` needs only these.
    pub fn set<'a>(&self, tag: &Tag, layers: impl Iterator<Item = &'a Arc<Layer>>) {
        let pins = pin(layers, true);
        let mut tags = self.0.lock().unwrap();
        let old = if pins.is_empty() { tags.remove(tag) } else { tags.insert(tag.clone(), pins) };
        // This may delete large files.
        drop(tags);
        for Pin { layer, .. } in old.into_iter().flatten() {
            layer.files.pins.fetch_sub(1, Ordering::SeqCst);
        }
    }

    pub fn named(&self) -> Vec<Arc<Layer>> {
        let tags = self.0.lock().unwrap();
        let named = tags.values().flatten().filter(|pin| pin.named);
        let once: HashMap<&LayerId, _> = named.map(|pin| (pin.layer.id(), &pin.layer)).collect();
        once.into_values().cloned().collect()
    }
}

fn pin<'a>(layers: impl Iterator<Item = &'a Arc<Layer>>, named: bool) -> Vec<Pin> {
    let pin = |layer: &Arc<Layer>| {
        layer.files.pins.fetch_add(1, Ordering::SeqCst);
        Pin { layer: Arc::clone(layer), named }
    };
    layers.map(pin).collect()
}
