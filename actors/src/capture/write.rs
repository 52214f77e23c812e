//! The second half of a capture: from a guest's twin to a layer.

use std::fs::File;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use offshoot_store::{Contents, Draft, PAGE, PartialChecksum, Record, Saved, Stack};
use offshoot_vmm::client::Twin;
use offshoot_vmm::protocol;

use super::CaptureEvent;
use crate::guest::{InheritedFiles, Services};
use crate::model::{Error, Result, lift};
use crate::support::{Sender, blocking};

/// How often the file of a layer that is being written is looked at.
const FOLLOW_PERIOD: Duration = Duration::from_millis(2);

/// A sandbox's memory and files at one instant.
pub struct Capture {
    pub record: Record,
    source: Source,
}

enum Source {
    Live(Box<LiveCapture>),
    Suspended(Saved),
}

pub struct LiveCapture {
    /// The RAM is still without the layer that the twin is writing.
    pub(super) contents: Contents,
    pub(super) twin: Twin,
    pub(super) layer: Draft,
    pub(super) open_files: InheritedFiles,
    pub(super) report: CaptureReport,
}

/// A capture whose layers are whole. They may not be durable yet.
pub struct Written {
    pub record: Record,
    pub contents: Contents,
    pub open_files: InheritedFiles,
    pub report: CaptureReport,
}

/// Tells the source how its capture goes on. Dropping it before the layer is whole reports a failure.
pub struct CaptureReport(Option<Progress>);

enum Progress {
    Writing(Sender<CaptureEvent>),
    Written(Sender<CaptureEvent>),
    /// Its layers were opened for this capture, and need not stay so.
    Borrowed(Saved),
}

impl CaptureReport {
    pub(super) fn new(source: Sender<CaptureEvent>) -> Self {
        Self(Some(Progress::Writing(source)))
    }

    fn written(&mut self, contents: Contents) {
        if let Some(Progress::Writing(source)) = self.0.take() {
            source(CaptureEvent::Written(Some(contents)));
            self.0 = Some(Progress::Written(source));
        }
    }

    /// Has the source count a BRANCH or a fork.
    pub async fn count(self) {
        if let Some(Progress::Written(source)) = &self.0 {
            let (reply, counted) = tokio::sync::oneshot::channel();
            source(CaptureEvent::Branched(reply));
            let _ = counted.await;
        }
    }
}

impl Drop for CaptureReport {
    fn drop(&mut self) {
        match &self.0 {
            Some(Progress::Writing(source)) => source(CaptureEvent::Written(None)),
            Some(Progress::Borrowed(saved)) => saved.close(),
            _ => {}
        }
    }
}

impl Capture {
    pub fn of_guest(record: Record, live: LiveCapture) -> Self {
        Self { record, source: Source::Live(Box::new(live)) }
    }

    pub fn of_suspended(record: Record, saved: Saved) -> Self {
        Self { record, source: Source::Suspended(saved) }
    }

    pub fn memory_pages(&self) -> u64 {
        match &self.source {
            Source::Live(live) => live.contents.memory.pages(),
            Source::Suspended(saved) => saved.published().memory.pages(),
        }
    }

    /// Waits for the twin. The source builds on the new layer as soon as that is whole, so its next
    /// capture does not wait for the disk.
    pub async fn write(self, services: &Arc<Services>) -> Result<Written> {
        self.write_layer(services, false).await
    }

    /// The same for a capture that is to be synced, which begins while the twin writes.
    pub async fn write_for_sync(self, services: &Arc<Services>) -> Result<Written> {
        self.write_layer(services, true).await
    }

    async fn write_layer(self, services: &Arc<Services>, follows: bool) -> Result<Written> {
        let Self { mut record, source } = self;
        let LiveCapture { contents, twin, layer, open_files, mut report } = match source {
            Source::Live(live) => *live,
            Source::Suspended(saved) => {
                let published = Arc::clone(saved.published());
                let contents = blocking(move || published.contents().map_err(lift)).await?;
                let report = CaptureReport(Some(Progress::Borrowed(saved)));
                return Ok(Written { record, contents, open_files: Default::default(), report });
            }
        };
        let (written, begun) = wait_for(twin, follows.then_some(&layer)).await?;
        let stored = written.extents.iter().filter(|extent| extent.at.is_some());
        record.diff_bytes = Some(stored.map(|extent| extent.count.saturating_mul(PAGE)).sum());
        record.diff_us = Some(written.took.as_micros() as u64);

        let services = Arc::clone(services);
        let contents = blocking(move || {
            let Contents { mut memory, disk, machine } = contents;
            let layer = layer.finish(written.extents);
            begun.into_iter().for_each(|begun| layer.set_partial_checksum(begun));
            memory.push(layer);
            let bounded = |stack: Stack| stack.bounded(&services.store).map_err(lift);
            Ok(Contents { memory: bounded(memory)?, disk: bounded(disk)?, machine })
        });
        let contents = contents.await?;
        report.written(contents.clone());
        Ok(Written { record, contents, open_files, report })
    }
}

async fn wait_for(
    twin: Twin,
    followed: Option<&Draft>,
) -> Result<(protocol::Written, Option<PartialChecksum>)> {
    let (writing, ended) = mpsc::channel::<()>();
    let written = async move {
        let _writing = writing;
        twin.written().await.map_err(|error| Error::Storage(error.to_string()))
    };
    let begun = async {
        let path = followed?.path().to_owned();
        let wait = move || ended.recv_timeout(FOLLOW_PERIOD) == Err(RecvTimeoutError::Timeout);
        let follow = move || PartialChecksum::follow(&File::open(path)?, wait);
        // The sync meets the same trouble, and reports it.
        blocking(move || Ok(follow().ok())).await.ok()?
    };
    let (written, begun) = tokio::join!(written, begun);
    Ok((written?, begun))
}
