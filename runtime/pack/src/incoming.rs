//! From a pack to layers in a store.

use std::collections::HashMap;
use std::io::{self, Read};
use std::sync::Arc;

use offshoot_registry::Digest;
use offshoot_store::{Contents, Layer, PAGE, Record, Stack, Store, StoreError, Tag};

use crate::head::{Head, Table};
use crate::label::Label;
use crate::stream::{Blob, copy, expect_end};
use crate::{PackError, Received, blob};

/// A pack of which only the head has been read. That is verified, and within the limits.
pub struct Incoming<R> {
    input: R,
    head: Head,
}

/// What a pack says of its snapshot before any layer.
#[derive(Debug, Clone, Copy)]
pub struct Header<'a> {
    pub tag: &'a Tag,
    /// Its `settings` are null or `{"egress":"none"}`, and it is not `chained`.
    pub record: &'a Record,
    pub machine: &'a [u8],
    pub memory_pages: u64,
    pub disk_pages: u64,
}

/// Ready to be published. If it is dropped instead, the store is as it was.
#[derive(Debug)]
pub struct Unpacked {
    pub tag: Tag,
    pub record: Record,
    pub contents: Contents,
}

impl<R: Read> Incoming<R> {
    pub fn open(mut input: R) -> Result<Self, PackError> {
        Ok(Self { head: Head::read(&mut input)?, input })
    }

    pub fn header(&self) -> Header<'_> {
        let Head { table: Table { tag, record, memory, disk, .. }, machine } = &self.head;
        Header { tag, record, machine, memory_pages: memory.pages, disk_pages: disk.pages }
    }

    /// Reads the pack to its end. Layers that `store` holds are shared, and the others are made.
    pub fn read(self, store: &Store) -> Result<Unpacked, PackError> {
        self.read_beside(store, &Received::default(), false)
    }

    /// Like [`Self::read`], and it also shares and adds to the layers of `received`. With `owns_top`,
    /// the newest layer of RAM is made anew, as a saved state needs.
    pub fn read_beside(
        self,
        store: &Store,
        received: &Received,
        owns_top: bool,
    ) -> Result<Unpacked, PackError> {
        let Self { mut input, head: Head { table, machine } } = self;
        let mut layers = shared(received.with_those_of(store), &table)?;
        table.top().filter(|_| owns_top).map(|top| layers.remove(top));
        if let Some(missing) = table.left_out.iter().find(|digest| !layers.contains_key(digest)) {
            return Err(PackError::MissingLayer(missing.clone()));
        }
        let new = table.included().filter(|entry| !layers.contains_key(&entry.digest));
        let needed = new.map(|entry| entry.solid * PAGE).sum();
        if let Some(free) = store.free_bytes().filter(|&free| free < needed) {
            return Err(PackError::NoRoom { needed, free });
        }

        for entry in table.included() {
            if layers.contains_key(&entry.digest) {
                copy(Blob::new(&mut input, entry), &mut io::sink())?;
                continue;
            }
            let layer = blob::decode(store, &mut input, entry, table.room_for(&entry.digest))?;
            Label { received: Some(entry.digest.clone()), packed: None }.put_on(&layer);
            received.add(&layer);
            layers.insert(entry.digest.clone(), layer);
        }
        expect_end(&mut input)?;

        let [memory, disk] = [table.memory, table.disk].map(|shape| {
            let mut stack = Stack::zeros(shape.pages);
            shape.layers.iter().for_each(|digest| stack.push(Arc::clone(&layers[digest])));
            stack.set_image_layers(shape.image_layers);
            stack
        });
        let contents = Contents { memory, disk, machine };
        Ok(Unpacked { tag: table.tag, record: table.record, contents })
    }
}

/// The pack's layers that are whole among `held`.
fn shared(held: Vec<Arc<Layer>>, table: &Table) -> Result<HashMap<Digest, Arc<Layer>>, PackError> {
    let mut shared = HashMap::new();
    for layer in held {
        for digest in Label::of(&layer).digests() {
            let pages = table.room_for(&digest);
            let wanted = table.layers.iter().any(|entry| entry.digest == digest);
            if !wanted || shared.contains_key(&digest) {
                continue;
            }
            match layer.open(u64::MAX) {
                Ok((_, extents)) if extents.last().is_some_and(|last| last.pages().end > pages) => {
                    return Err(PackError::damaged(format!("layer {digest} is outside its stack")));
                }
                Ok(_) => drop(shared.insert(digest, Arc::clone(&layer))),
                // It is no longer held, so this pack or the next pull brings a good copy.
                Err(StoreError::Damaged { .. }) => Label::default().put_on(&layer),
                Err(StoreError::Io { error, .. }) if error.kind() == io::ErrorKind::NotFound => {
                    Label::default().put_on(&layer);
                }
                Err(error) => return Err(error.into()),
            }
        }
    }
    Ok(shared)
}
