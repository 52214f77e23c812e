//! The snapshot's half of a BRANCH: from a captured guest to layers, and to a tag.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use offshoot_store::{Contents, Draft, PAGE, Published, Record, Stack};
use offshoot_vmm::client::Twin;
use tokio::sync::OwnedSemaphorePermit;

use super::actor::SnapshotMsg;
use super::address::Address;
use crate::error::{Result, lift};
use crate::mail::blocking;
use crate::root::Services;
use crate::sandbox::{Bequest, Settlement};
use crate::{Error, Tag};

/// The right to fill a new snapshot. If it is dropped unused, the snapshot goes away.
pub struct Reservation {
    snapshot: Option<Address>,
    /// Its place among the BRANCHes that may be in flight.
    pub turn: Option<OwnedSemaphorePermit>,
    /// `None` for the snapshot behind a `fork`.
    pub tag: Option<Tag>,
    /// Whether the user named the parent.
    pub chained: bool,
    /// What the snapshot's waiters are told if this is dropped.
    pub if_dropped: Error,
}

impl Reservation {
    pub(super) fn new(snapshot: Address, tag: Option<Tag>) -> Self {
        Self {
            snapshot: Some(snapshot),
            turn: None,
            tag,
            chained: false,
            if_dropped: Error::ShutDown,
        }
    }

    pub fn fill(mut self, capture: Capture) {
        let capture = Box::new(Capture { turn: self.turn.take(), ..capture });
        self.snapshot.take().map(|address| address.now().cast(SnapshotMsg::Fill(capture, address)));
    }

    /// The snapshot has got its contents in another way.
    pub(super) fn fulfil(mut self) {
        self.snapshot = None;
    }

    pub fn abandon(mut self, error: Error) {
        self.send(SnapshotMsg::Abandon(error));
    }

    fn send(&mut self, message: SnapshotMsg) {
        self.snapshot.take().map(|snapshot| snapshot.now().cast(message));
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.snapshot.iter().for_each(|address| address.given_up.store(true, Ordering::SeqCst));
        self.send(SnapshotMsg::Abandon(self.if_dropped.clone()));
    }
}

/// A guest at one instant. Its source already runs on.
pub struct Capture {
    pub record: Record,
    /// The RAM is still without the layer that the twin is writing.
    pub contents: Contents,
    pub twin: Twin,
    pub layer: Draft,
    pub source: Settlement,
    pub open_files: Bequest,
    pub turn: Option<OwnedSemaphorePermit>,
}

/// A complete snapshot.
#[derive(Clone)]
pub enum Kept {
    Published(Arc<Published>),
    Unnamed(Arc<(Record, Contents, Bequest)>),
}

impl Kept {
    pub fn is(&self, other: &Self) -> bool {
        std::ptr::eq(self.record(), other.record())
    }

    pub fn record(&self) -> &Record {
        match self {
            Self::Published(published) => &published.record,
            Self::Unnamed(unnamed) => &unnamed.0,
        }
    }

    /// A tag keeps none, since it would hold them open for good.
    pub fn open_files(&self) -> Bequest {
        match self {
            Self::Published(_) => Bequest::default(),
            Self::Unnamed(unnamed) => unnamed.2.clone(),
        }
    }

    pub fn contents(&self) -> Result<Contents> {
        match self {
            Self::Published(published) => published.contents().map_err(lift),
            Self::Unnamed(unnamed) => Ok(unnamed.1.clone()),
        }
    }
}

/// Waits for the twin, and publishes under `tag` if there is one. The source builds on the new layer
/// as soon as that is whole, so its next BRANCH does not wait for the disk.
pub async fn write(capture: Capture, tag: Option<Tag>, services: Arc<Services>) -> Result<Kept> {
    let Capture { mut record, contents, twin, layer, mut source, open_files, turn: _turn } =
        capture;
    let written = twin.written().await.map_err(|error| Error::Storage(error.to_string()))?;
    let stored = written.extents.iter().filter(|extent| extent.at.is_some());
    record.diff_bytes = Some(stored.map(|extent| extent.count.saturating_mul(PAGE)).sum());
    record.diff_us = Some(written.took.as_micros() as u64);

    let merger = Arc::clone(&services);
    let contents = blocking(move || {
        let Contents { mut memory, disk, machine } = contents;
        memory.push(layer.finish(written.extents));
        let bounded = |stack: Stack| stack.bounded(&merger.store).map_err(lift);
        Ok(Contents { memory: bounded(memory)?, disk: bounded(disk)?, machine })
    });
    let contents = contents.await?;
    source.build_on(contents.clone());

    let kept = match tag {
        Some(tag) => {
            let publish = move || services.store.publish(&tag, record, &contents).map_err(lift);
            Kept::Published(Arc::new(blocking(publish).await?))
        }
        None => Kept::Unnamed(Arc::new((record, contents, open_files))),
    };
    source.succeed().await;
    Ok(kept)
}
