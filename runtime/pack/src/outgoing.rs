//! From a snapshot to a pack.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use offshoot_registry::Digest;
use offshoot_store::{Contents, Draft, Layer, Record, Stack, Store, Tag};

use crate::head::{Entry, Head, Shape, Table};
use crate::label::Label;
use crate::stream::{Blob, copy};
use crate::{PackError, blob, limits};

/// A pack that is ready to be written. It keeps its layers, even if their tag is removed.
pub struct Outgoing {
    head: Head,
    parts: Vec<Part>,
}

struct Part {
    layer: Arc<Layer>,
    entry: Entry,
    /// The blob, if it was just made to learn its digest, and there was room to keep it.
    spool: Option<(Draft, File)>,
}

impl Outgoing {
    /// Verifies the layers, and compresses those whose digests are not known yet.
    pub fn prepare(
        store: &Store,
        tag: &Tag,
        record: &Record,
        contents: &Contents,
    ) -> Result<Self, PackError> {
        let machine = Arc::clone(&contents.machine);
        limits::at_most("bytes of machine state", machine.len() as u64, limits::MACHINE_BYTES)?;
        let mut parts: Vec<Part> = Vec::new();
        let mut shape = |stack: &Stack| -> Result<Shape, PackError> {
            let mut layers = Vec::new();
            for layer in stack.layers() {
                let part = Part::new(store, layer, stack.pages())?;
                layers.push(part.entry.digest.clone());
                if parts.iter().all(|other| other.entry.digest != part.entry.digest) {
                    parts.push(part);
                }
            }
            Ok(Shape { pages: stack.pages(), layers, image_layers: stack.image_layers() })
        };
        let (memory, disk) = (shape(&contents.memory)?, shape(&contents.disk)?);
        let layers = parts.iter().map(|part| part.entry.clone()).collect();
        let (tag, record) = (tag.clone(), record.clone());
        let table = Table { tag, record, memory, disk, layers, left_out: Vec::new() }.admitted()?;
        Ok(Self { head: Head { table, machine }, parts })
    }

    /// Leaves out the layers that the receiver holds, and adds the others to `held`. With `keeps_top`,
    /// the newest layer of RAM goes in any case.
    pub fn without(mut self, held: &mut HashSet<Digest>, keeps_top: bool) -> Self {
        let kept = self.head.table.top().filter(|_| keeps_top).cloned();
        let is_left_out = |digest: &Digest| held.contains(digest) && kept.as_ref() != Some(digest);
        self.head = self.head.without(is_left_out);
        self.parts.retain(|part| !is_left_out(&part.entry.digest));
        held.extend(self.parts.iter().map(|part| part.entry.digest.clone()));
        self
    }

    /// Leaves out every layer.
    pub fn without_layers(self) -> Self {
        Self { head: self.head.without(|_| true), parts: Vec::new() }
    }

    /// How many bytes [`Outgoing::write`] writes.
    pub fn size(&self) -> u64 {
        self.head.encode().len() as u64 + self.head.blobs_len()
    }

    pub fn write(self, mut out: impl Write) -> Result<(), PackError> {
        out.write_all(&self.head.encode()).map_err(PackError::writing)?;
        for Part { layer, entry, spool } in self.parts {
            if let Some((_draft, file)) = spool {
                copy(Blob::new(file, &entry), &mut out)?;
            } else if blob::encode(&layer, &mut out)? != entry {
                Label::default().put_on(&layer);
                return Err(PackError::Changed(entry.digest));
            }
        }
        out.flush().map_err(PackError::writing)
    }
}

impl Part {
    fn new(store: &Store, layer: &Arc<Layer>, pages: u64) -> Result<Self, PackError> {
        let (file, _) = layer.open(pages)?;
        let (mut label, layer) = (Label::of(layer), Arc::clone(layer));
        if let Some((entry, _)) = label.packed.take().filter(|(_, by)| *by == blob::encoder()) {
            return Ok(Self { layer, entry, spool: None });
        }
        // A full disk is a reason to pack, so the spool is only a saving of time.
        let needed = file.metadata().map_or(u64::MAX, |file| file.blocks() * 512);
        let roomy = store.free_bytes().is_some_and(|free| free / 2 > needed);
        let spooled = || {
            let (draft, mut file) = store.draft().ok()?;
            let entry = blob::encode(&layer, &file).ok()?;
            file.rewind().ok().map(|()| (entry, Some((draft, file))))
        };
        let (entry, spool) = match roomy.then(spooled).flatten() {
            Some(spooled) => spooled,
            None => (blob::encode(&layer, io::sink())?, None),
        };
        Label { packed: Some((entry.clone(), blob::encoder())), ..label }.put_on(&layer);
        Ok(Self { layer, entry, spool })
    }
}
