//! The states that a sandbox has come from, which it keeps for diffs and merges.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use offshoot_store::{Published, Stack};

use super::{Services, StartPoint};
use crate::model::{Lineage, Result, lift};
use crate::records::{AncestorRecord, Durability, Records};

/// Each may hold layers that its descendants have since merged away.
const MAX_ANCESTORS: usize = 8;

/// The oldest is first. A sandbox's last one is the state that it started from.
pub type Ancestors = Vec<Arc<Ancestor>>;

pub struct Ancestor {
    /// What records call it.
    pub name: String,
    pub point: StartPoint,
    pub lineage: Lineage,
    /// How many records name it. While any does, its file and its layers outlast the process.
    pins: AtomicUsize,
    /// How well its file will last, if it has one.
    written: Mutex<Option<Durability>>,
}

impl Ancestor {
    /// Returns `older` with a new state at the end.
    pub fn after(older: &[Arc<Self>], point: StartPoint, lineage: Lineage) -> Ancestors {
        let name = format!("{:016x}", RandomState::new().hash_one(SystemTime::now()));
        let new = Self { name, point, lineage, pins: 0.into(), written: Mutex::new(None) };
        let kept = &older[older.len().saturating_sub(MAX_ANCESTORS - 1)..];
        [kept, &[Arc::new(new)]].concat()
    }

    /// One whose file an earlier runtime has written.
    pub fn found(name: String, point: StartPoint, lineage: Lineage) -> Self {
        Self {
            name,
            point,
            lineage,
            pins: 0.into(),
            written: Mutex::new(Some(Durability::Unsynced)),
        }
    }

    /// A snapshot of an earlier release has no lineage, and stands for a timeline of its own.
    pub fn lineage_of(published: &Published) -> Lineage {
        match &published.record.lineage[..] {
            [] => Lineage(vec![(xxhash_rust::xxh64::xxh64(published.fingerprint(), 0), 0)]),
            recorded => Lineage(recorded.into()),
        }
    }

    pub fn stacks(&self) -> [&Stack; 2] {
        [&self.point.contents.memory, &self.point.contents.disk]
    }

    /// Call this before a record names it, and [`Self::settle`] afterwards.
    pub fn pin(&self) {
        self.pins.fetch_add(1, Ordering::SeqCst);
        self.stacks().into_iter().for_each(Stack::pin);
    }

    /// Returns whether that was the last pin.
    pub fn unpin(&self) -> bool {
        self.stacks().into_iter().for_each(Stack::unpin);
        self.pins.fetch_sub(1, Ordering::SeqCst) == 1
    }

    /// Whether it may have no file. This never waits.
    pub fn is_unsettled(&self) -> bool {
        self.written.try_lock().map_or(true, |written| written.is_none())
    }

    /// Writes its file if a record names it, and else removes that.
    pub fn settle(&self, records: &Records, wanted: Durability) {
        let mut written = self.written.lock().unwrap();
        if self.pins.load(Ordering::SeqCst) == 0 {
            written.take().into_iter().for_each(|_| records.remove_ancestor(&self.name));
        } else if *written != Some(wanted) && *written != Some(Durability::Synced) {
            let (boot_id, lineage) = (records.boot_id.clone(), self.lineage.clone());
            let record = AncestorRecord { boot_id, lineage, point: self.point.describe() };
            let lasts = if record.is_durable() { wanted } else { Durability::Unsynced };
            match records.write_ancestor(&self.name, &record, lasts) {
                Ok(()) => *written = Some(lasts),
                Err(error) => tracing::warn!("an ancestor may not outlast the daemon: {error}"),
            }
        }
    }

    /// For a suspend. Most of its layers are the sandbox's own too, and so are synced anyway.
    pub fn sync_layers(&self, services: &Services) -> Result<()> {
        services.tenancy.iter().for_each(|tenancy| tenancy.store_anyway(&self.stacks()));
        self.point.contents.persist().map_err(lift)
    }
}
