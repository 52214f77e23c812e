//! The start of a pack: all of a snapshot but its layers.

use std::collections::HashSet;
use std::io::Read;
use std::sync::Arc;

use offshoot_registry::Digest;
use offshoot_store::{PAGE, Record, Tag};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::blob::{EXTENT_LEN, MASK_LEN};
use crate::{PackError, limits};

const MAGIC: &[u8] = b"offshoot-pack ";
const VERSION: u32 = 1;
const ZSTD_MAGIC: &[u8] = &[0x28, 0xB5, 0x2F, 0xFD];
const DIGEST_LEN: usize = 64;
/// With its first line, its two lengths and its digest.
pub const MAX_LEN: u64 = limits::TABLE_BYTES + limits::MACHINE_BYTES + 128;

#[derive(Debug, Clone)]
pub struct Head {
    pub table: Table,
    pub machine: Arc<[u8]>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Table {
    pub tag: Tag,
    pub record: Record,
    pub memory: Shape,
    pub disk: Shape,
    /// Each once, in the order of their blobs.
    pub layers: Vec<Entry>,
    /// The layers that have no blob in this pack.
    pub left_out: Vec<Digest>,
}

/// A stack, the bottom layer first.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Shape {
    pub pages: u64,
    pub layers: Vec<Digest>,
    /// How many of them are an image's.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub image_layers: usize,
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

/// A layer's blob, and what it unpacks to.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub digest: Digest,
    pub size: u64,
    pub extents: u64,
    /// The pages of those extents that are not zero extents.
    pub stored: u64,
    /// Those of them that are not zero.
    pub solid: u64,
}

impl Entry {
    /// The most bytes that the blob decompresses to.
    pub fn plain_bound(&self) -> u64 {
        self.extents * EXTENT_LEN as u64 + self.stored * MASK_LEN as u64 + self.solid * PAGE
    }
}

impl Table {
    pub fn included(&self) -> impl Iterator<Item = &Entry> {
        self.layers.iter().filter(|entry| !self.left_out.contains(&entry.digest))
    }

    /// The newest layer of its RAM.
    pub fn top(&self) -> Option<&Digest> {
        self.memory.layers.last()
    }

    /// The pages of the smallest stack that has this layer.
    pub fn room_for(&self, digest: &Digest) -> u64 {
        let stacks = [&self.memory, &self.disk].into_iter();
        stacks.filter(|stack| stack.layers.contains(digest)).map(|s| s.pages).min().unwrap_or(0)
    }

    /// Drops what means something only on the host that made the snapshot, and checks the rest.
    pub fn admitted(mut self) -> Result<Self, PackError> {
        // A stranger's pack must not grant itself folders or a network, or tie itself to a tag.
        self.record.settings = portable(&self.record.settings);
        self.record.chained = false;
        self.record.shared = false;
        self.record.revision = None;
        self.record.is_copy = false;

        let listed: HashSet<_> = self.layers.iter().map(|entry| &entry.digest).collect();
        let used: HashSet<_> = self.memory.layers.iter().chain(&self.disk.layers).collect();
        let known = self.left_out.iter().all(|digest| listed.contains(digest));
        if listed.len() != self.layers.len() || listed != used || !known {
            return Err(PackError::damaged("its list of layers does not match its stacks"));
        }
        if self.layers.iter().any(|entry| entry.size == 0) {
            return Err(PackError::damaged("one of its layers has no bytes"));
        }
        limits::check(&self)?;
        Ok(self)
    }
}

/// Returns the settings that travel with a snapshot: only that its egress was restricted, if it was.
/// Settings that are not understood count as a restriction.
fn portable(settings: &Value) -> Value {
    let is_public = match settings {
        Value::Null => true,
        Value::Object(settings) => settings.get("egress").is_none_or(|egress| egress == "public"),
        _ => false,
    };
    if is_public { Value::Null } else { json!({ "egress": "none" }) }
}

impl Head {
    /// The head of the same snapshot's pack without the layers that `leave` picks.
    pub fn without(&self, leave: impl Fn(&Digest) -> bool) -> Self {
        let digests = self.table.layers.iter().map(|entry| &entry.digest);
        let left_out = digests.filter(|digest| leave(digest)).cloned().collect();
        Self { table: Table { left_out, ..self.table.clone() }, machine: self.machine.clone() }
    }

    /// The bytes of the blobs that follow.
    pub fn blobs_len(&self) -> u64 {
        self.table.included().map(|entry| entry.size).sum()
    }

    pub fn encode(&self) -> Vec<u8> {
        let table = serde_json::to_vec(&self.table).expect("a table has only text and numbers");
        let lens = [table.len(), self.machine.len()].map(|len| (len as u32).to_le_bytes());
        let version = format!("{VERSION}\n");
        let mut bytes =
            [MAGIC, version.as_bytes(), lens.as_flattened(), &table, &self.machine].concat();
        let digest = Digest::of(&bytes);
        bytes.extend(digest.hex().as_bytes());
        bytes
    }

    /// Reads no byte past the head.
    pub fn read(input: &mut impl Read) -> Result<Self, PackError> {
        let mut bytes = first_line(input)?;
        let mut lens = [[0; 4]; 2];
        input.read_exact(lens.as_flattened_mut()).map_err(PackError::reading)?;
        bytes.extend(lens.as_flattened());
        let [table_len, machine_len] = lens.map(|len| u32::from_le_bytes(len) as usize);
        limits::at_most("bytes in its table", table_len as u64, limits::TABLE_BYTES)?;
        limits::at_most("bytes of machine state", machine_len as u64, limits::MACHINE_BYTES)?;

        let table_at = bytes.len();
        bytes.resize(table_at + table_len + machine_len + DIGEST_LEN, 0);
        input.read_exact(&mut bytes[table_at..]).map_err(PackError::reading)?;
        let (covered, digest) = bytes.split_at(bytes.len() - DIGEST_LEN);
        if Digest::of(covered).hex().as_bytes() != digest {
            return Err(PackError::damaged("the digest of its head does not match"));
        }
        let (table, machine) = covered[table_at..].split_at(table_len);
        let table: Table = serde_json::from_slice(table).map_err(PackError::damaged)?;
        Ok(Self { table: table.admitted()?, machine: machine.into() })
    }
}

fn first_line(input: &mut impl Read) -> Result<Vec<u8>, PackError> {
    let mut line = Vec::new();
    let mut more = |line: &mut Vec<u8>, len| {
        input.by_ref().take(len).read_to_end(line).map_err(PackError::reading)
    };
    more(&mut line, MAGIC.len() as u64)?;
    if line != MAGIC {
        return Err(if line.starts_with(ZSTD_MAGIC) {
            PackError::Forkd
        } else {
            PackError::NotAPack
        });
    }
    while !line.ends_with(b"\n") && line.len() < 2 * MAGIC.len() && more(&mut line, 1)? > 0 {}
    let version = str::from_utf8(&line[MAGIC.len()..]).ok();
    match version.and_then(|version| version.strip_suffix('\n')?.parse().ok()) {
        Some(VERSION) => Ok(line),
        Some(found) if found > VERSION => Err(PackError::TooNew { found, known: VERSION }),
        _ => Err(PackError::damaged("it has no version")),
    }
}
