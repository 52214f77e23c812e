//! A tag that is claimed before the slow work that fills it.

use std::sync::Arc;

use offshoot_store::{Contents, Record};
use tokio::sync::watch;

use super::actor::SnapshotMsg;
use super::{Presence, SnapshotRef, SnapshotView};
use crate::capture::Capture;
use crate::guest::Services;
use crate::model::{Error, Event, Result, SnapshotStatus, lift};
use crate::support::blocking;

/// If it is dropped unfilled, the tag is as it was.
pub struct Destination {
    services: Arc<Services>,
    pub snapshot: SnapshotRef,
    /// Shows how the write goes. For a new tag it is the snapshot's own view.
    progress: watch::Sender<SnapshotView>,
    /// Whether a failure stays in the list, for a caller who does not wait.
    lists_failure: bool,
    /// Whether it is filled with another node's snapshot.
    is_copy: bool,
}

impl Destination {
    /// For a snapshot that has no contents yet.
    pub fn new(services: &Arc<Services>, snapshot: SnapshotRef) -> Self {
        let (services, progress) = (Arc::clone(services), snapshot.view.clone());
        Self { services, snapshot, progress, lists_failure: false, is_copy: false }
    }

    /// The snapshot keeps its old contents until the new ones are durable.
    pub fn replacing(services: &Arc<Services>, snapshot: SnapshotRef) -> Self {
        let progress = watch::Sender::new(SnapshotView::new(services, snapshot.tag()));
        Self {
            services: Arc::clone(services),
            snapshot,
            progress,
            lists_failure: false,
            is_copy: false,
        }
    }

    pub fn progress(&self) -> watch::Receiver<SnapshotView> {
        self.progress.subscribe()
    }

    /// Fills it in a task that a caller cannot give up, and returns when the snapshot is durable.
    pub async fn store(self, record: Record, contents: Contents) -> Result<SnapshotRef> {
        let services = Arc::clone(&self.services);
        services
            .write_to_the_end(async move {
                let stored = self.publish(record, contents).await;
                self.finish(stored)
            })
            .await
    }

    /// Like [`Self::store`], for a snapshot that another node has made.
    pub async fn store_copy(mut self, record: Record, contents: Contents) -> Result<SnapshotRef> {
        self.is_copy = true;
        self.store(record, contents).await
    }

    /// Fills it with a capture that has been asked for. With `is_polled`, a failure after the pause
    /// stays in the list until the tag is used again.
    pub async fn store_capture(
        mut self,
        capture: impl Future<Output = Result<Capture>>,
        is_polled: bool,
    ) -> Result<SnapshotRef> {
        let stored = async {
            let capture = capture.await?;
            self.lists_failure = is_polled;
            let (record, pages) = (&capture.record, capture.memory_pages());
            self.progress.send_modify(|view| view.info.describe(record, pages));
            let written = capture.write_for_sync(&self.services).await?;
            self.publish(written.record, written.contents).await?;
            written.report.count().await;
            Ok(())
        };
        let stored = stored.await;
        self.finish(stored)
    }

    async fn publish(&self, record: Record, contents: Contents) -> Result<()> {
        let (tenancy, is_copy) = (self.services.tenancy.clone(), self.is_copy);
        let contents = blocking(move || {
            let stacks = [&contents.memory, &contents.disk];
            match tenancy {
                // A drain must not fail for a tenant's quota.
                Some(tenancy) if is_copy => tenancy.store_anyway(&stacks),
                Some(tenancy) => tenancy.store(&stacks)?,
                None => {}
            }
            contents.persist().map(|()| contents).map_err(lift)
        });
        let contents = contents.await?;
        let message = if self.is_copy { SnapshotMsg::StoreCopy } else { SnapshotMsg::Store };
        let store = |reply| message(Box::new(record), contents, reply);
        let stored = self.snapshot.mailbox.ask(store).await;
        stored.ok_or_else(|| Error::SnapshotNotFound(self.snapshot.tag()))?
    }

    fn finish(self, stored: Result<()>) -> Result<SnapshotRef> {
        match &stored {
            Ok(()) => self.progress.send_modify(|view| view.info.status = SnapshotStatus::Ready),
            Err(error) => self.fail(error.clone()),
        }
        stored.map(|()| self.snapshot.clone())
    }

    fn fail(&self, error: Error) {
        if self.progress.borrow().info.status != SnapshotStatus::Writing {
            return;
        }
        let tag = self.snapshot.tag();
        if self.lists_failure {
            tracing::warn!("snapshot {tag} could not be written: {error}");
        }
        self.services.events.announce(Event::SnapshotFailed(tag));
        self.progress.send_modify(|view| {
            view.show_failed(error);
            view.presence = if self.lists_failure { Presence::Tombstone } else { Presence::Gone };
        });
        if self.progress.same_channel(&self.snapshot.view) {
            self.snapshot.mailbox.send(SnapshotMsg::Abandon);
        }
    }
}

impl Drop for Destination {
    fn drop(&mut self) {
        self.fail(Error::ShutDown);
    }
}
