//! When a source gives up its own copies of the pages that its layers hold.
//!
//! It waits a few seconds first. A page that the guest writes again meanwhile keeps its copy, since
//! sharing it would only cost the guest a fault.

use std::sync::Arc;
use std::time::Duration;

use offshoot_store::{PAGE, Stack};
use offshoot_vmm::client::Vmm;

use super::CaptureEvent;
use crate::model::lift;
use crate::support::{OwnedTask, Sender, blocking};

const WAIT: Duration = Duration::from_secs(5);
/// Only a layer that is synced is shared, since a failed write would otherwise harm the source. A
/// fork's is synced for that if it has this many pages.
const WORTH_A_SYNC: u64 = (8 << 20) / PAGE;

#[derive(Default)]
pub struct ShareTimer {
    waiting: Option<OwnedTask>,
    /// Whether the layers have changed during the wait.
    must_repeat: bool,
    is_due: bool,
}

impl ShareTimer {
    pub fn layers_changed(&mut self, memory: &Stack, report: &Sender<CaptureEvent>) {
        self.must_repeat = self.waiting.is_some();
        self.waiting.get_or_insert_with(|| {
            let (memory, report) = (memory.clone(), Arc::clone(report));
            OwnedTask::spawn(async move {
                tokio::time::sleep(WAIT).await;
                let sync = move || memory.sync_large_layers(WORTH_A_SYNC).map_err(lift);
                if let Err(error) = blocking(sync).await {
                    tracing::warn!("a source keeps its own copy of a layer: {error}");
                }
                report(CaptureEvent::ShareDue);
            })
        });
    }

    pub fn ring(&mut self, memory: &Stack, report: &Sender<CaptureEvent>) {
        self.waiting = None;
        self.is_due = true;
        if self.must_repeat {
            self.layers_changed(memory, report);
        }
    }

    /// `memory` must be the RAM as of the last capture that the VMM was asked for.
    pub fn share_if_due(&mut self, vmm: &Vmm, memory: &Stack) {
        if std::mem::take(&mut self.is_due)
            && let Ok(view) = memory.view()
        {
            vmm.share(&view, memory.layers().iter().map(|layer| layer.is_synced()).collect());
        }
    }
}
