//! A RAM or a disk, as layers over zeros.

use std::sync::Arc;

use crate::writer::LayerWriter;
use crate::{Extent, Layer, PageMap, Store, StoreError, View};

/// The most layers in a snapshot's stack. Each costs a child a descriptor.
const MAX_DEPTH: usize = 32;

/// Layers, the bottom one first. A clone keeps them alive.
#[derive(Debug, Clone)]
pub struct Stack {
    pub(crate) pages: u64,
    pub(crate) layers: Vec<Arc<Layer>>,
}

impl Stack {
    pub fn zeros(pages: u64) -> Self {
        Self { pages, layers: Vec::new() }
    }

    pub fn pages(&self) -> u64 {
        self.pages
    }

    pub fn depth(&self) -> usize {
        self.layers.len()
    }

    /// False if a layer could not be synced. Such a stack can never be published.
    pub fn is_sound(&self) -> bool {
        self.layers.iter().all(|layer| layer.is_sound())
    }

    pub fn push(&mut self, layer: Arc<Layer>) {
        self.layers.push(layer);
    }

    /// Opens the layers. The first time after the store is opened, that reads and verifies them.
    pub fn view(&self) -> Result<View, StoreError> {
        let mut view = View::zeros(self.pages);
        for layer in &self.layers {
            let (file, extents) = layer.open(self.pages)?;
            view.push(file, &extents);
        }
        Ok(view)
    }

    /// The same pages. If the stack is too deep, all its layers but the bottom one become one.
    pub fn bounded(self, store: &Store) -> Result<Self, StoreError> {
        if self.depth() <= MAX_DEPTH || !self.is_sound() {
            return Ok(self);
        }
        // Zero extents hide what is below them too, so all extents count as having a place here.
        let mut covered = PageMap::zeros(self.pages);
        for layer in &self.layers[1..] {
            let (_, extents) = layer.open(self.pages)?;
            let in_place = |extent: &Extent| Extent { at: Some(extent.first), ..*extent };
            covered = covered.overlay(0, &extents.iter().map(in_place).collect::<Vec<_>>());
        }

        let view = self.view()?;
        let (draft, file) = store.draft()?;
        let mut writer = LayerWriter::new(&file, false);
        let extents = (covered.runs().iter().filter(|run| run.place.is_some()))
            .try_for_each(|run| {
                view.for_each_chunk(run.first..run.end(), |first, bytes| writer.put(first, bytes))
            })
            .and_then(|()| writer.finish())
            .map_err(StoreError::io("write", draft.path()))?;
        Ok(Self { pages: self.pages, layers: vec![self.layers[0].clone(), draft.finish(extents)] })
    }
}
