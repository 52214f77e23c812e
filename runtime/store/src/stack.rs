//! A RAM or a disk, as layers over zeros.

use std::sync::Arc;

use crate::manifest::StackEntry;
use crate::{Layer, MAX_IMAGE_LAYERS, StoreError, View};

/// Layers, the bottom one first. A clone keeps them alive.
#[derive(Debug, Clone)]
pub struct Stack {
    pub(crate) pages: u64,
    pub(crate) layers: Vec<Arc<Layer>>,
    /// See [`Stack::image_layers`].
    pub(crate) image_layers: usize,
}

impl Stack {
    pub fn zeros(pages: u64) -> Self {
        Self { pages, layers: Vec::new(), image_layers: 0 }
    }

    pub fn pages(&self) -> u64 {
        self.pages
    }

    pub fn layers(&self) -> &[Arc<Layer>] {
        &self.layers
    }

    pub fn depth(&self) -> usize {
        self.layers.len()
    }

    /// How many of the bottom layers are an image's. Other images share those, so merges leave them.
    pub fn image_layers(&self) -> usize {
        self.image_layers
    }

    pub fn set_image_layers(&mut self, count: usize) {
        self.image_layers = count.min(self.depth()).min(MAX_IMAGE_LAYERS);
    }

    /// False if a layer could not be synced. Such a stack can never be published.
    pub fn is_sound(&self) -> bool {
        self.layers.iter().all(|layer| layer.is_sound())
    }

    pub fn push(&mut self, layer: Arc<Layer>) {
        self.layers.push(layer);
    }

    /// Syncs each layer that stores at least so many pages.
    pub fn sync_large_layers(&self, least: u64) -> Result<(), StoreError> {
        for layer in self.layers.iter().filter(|layer| !layer.is_synced()) {
            let (_, extents) = layer.open(self.pages)?;
            if extents.iter().map(|extent| extent.at.map_or(0, |_| extent.count)).sum::<u64>()
                >= least
            {
                layer.persist(self.pages)?;
            }
        }
        Ok(())
    }

    /// Makes the layers durable, but for their folder.
    pub(crate) fn persist(&self) -> Result<StackEntry, StoreError> {
        let entry = |layer: &Arc<Layer>| Ok((layer.id().clone(), layer.persist(self.pages)?));
        let layers = self.layers.iter().map(entry).collect::<Result<_, StoreError>>()?;
        Ok(StackEntry { pages: self.pages, layers, image_layers: self.image_layers })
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
}
