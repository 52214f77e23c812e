//! The end of a daemon whose guests cannot outlast it, as in a pod.

use std::sync::atomic::Ordering;

use futures_util::{StreamExt, stream};

use super::sandboxes::suspend_for_move;
use crate::handles::Runtime;
use crate::lifecycle::SandboxRef;
use crate::model::Error;
use crate::root::RootMsg;

const SUSPENDS_AT_ONCE: usize = 8;

impl Runtime {
    /// Suspends every sandbox, and ends. To the next runtime of the home, those that ran are in a
    /// move that has been undone, so a gateway wakes them. Returns how many could not be suspended.
    #[doc(hidden)]
    pub async fn suspend_all_and_end(&self) -> usize {
        let (tenants, mut all) = (self.tenants(), Vec::new());
        for runtime in tenants.iter().map(|tenant| tenant.runtime()).chain([self]) {
            if let Ok(services) = runtime.root().services() {
                services.is_leaving.store(true, Ordering::SeqCst);
                all.extend(runtime.root().ask(RootMsg::EverySandbox).await.unwrap_or_default());
            }
        }
        let suspends = Vec::from_iter(all.into_iter().map(suspend));
        let outcomes = stream::iter(suspends).buffer_unordered(SUSPENDS_AT_ONCE);
        let failures = outcomes.collect::<Vec<_>>().await.into_iter().filter(|ok| !ok).count();
        let _ = self.end(false).await;
        failures
    }
}

async fn suspend(sandbox: SandboxRef) -> bool {
    match suspend_for_move(&sandbox).await {
        Ok(()) | Err(Error::SandboxNotFound(_)) => true,
        // Its spawn fails, so nothing of it has been acknowledged.
        Err(_) if !sandbox.view.borrow().is_claimed => true,
        Err(error) => {
            tracing::error!(sandbox = %sandbox.id, "it cannot be suspended: {error}");
            false
        }
    }
}
