//! A pack in parts, for a place that keeps each blob by itself and is not reached by this crate.

use std::collections::HashSet;
use std::io::{self, Read};

use offshoot_registry::Digest;

use crate::PackError;
use crate::head::Head;
use crate::stream::{Blob, copy, expect_end};

/// All of a pack but its blobs. The pack is its [encoding](Self::encode), and then its [blobs](Self::blobs).
#[derive(Debug, Clone)]
pub struct Outline(Head);

impl Outline {
    pub fn decode(mut bytes: &[u8]) -> Result<Self, PackError> {
        Head::read(&mut bytes).map(Self)
    }

    /// Reads a whole pack, and gives each blob to `put`. A blob that is wrong fails before its end.
    pub fn split(
        mut pack: impl Read,
        mut put: impl FnMut(&Digest, &mut dyn Read) -> io::Result<()>,
    ) -> Result<Self, PackError> {
        let head = Head::read(&mut pack)?;
        for entry in head.table.included() {
            let mut blob = Blob::new(&mut pack, entry);
            put(&entry.digest, &mut blob).map_err(PackError::writing)?;
            copy(blob, &mut io::sink())?;
        }
        expect_end(&mut pack).map(|()| Self(head))
    }

    /// All its layers, whether their blobs are in the pack or not.
    pub fn layers(&self) -> impl Iterator<Item = &Digest> {
        self.0.table.layers.iter().map(|entry| &entry.digest)
    }

    /// The outline of the same pack with all layers that are not in `held`. It adds those to `held`.
    pub fn without(&self, held: &mut HashSet<Digest>) -> Self {
        let thin = Self(self.0.without(|digest| held.contains(digest)));
        held.extend(self.layers().cloned());
        thin
    }

    pub fn encode(&self) -> Vec<u8> {
        self.0.encode()
    }

    /// The digest and the size of each blob that follows.
    pub fn blobs(&self) -> impl Iterator<Item = (&Digest, u64)> {
        self.0.table.included().map(|entry| (&entry.digest, entry.size))
    }
}
