//! The work that gateways do unasked. Each kind is done by one of them at a time, and none depends on that.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use prometheus::{IntCounterVec, Opts};
use tokio::time::sleep;

use super::Cluster;
use crate::http::ApiError;

const STORE_EVERY: Duration = Duration::from_secs(10);
const SWEEP_EVERY: Duration = Duration::from_secs(1800);

/// Each count starts at zero, so that its first failure shows as a rise.
const WORKS: [&str; 7] = [
    "checkpoints",
    "eviction",
    "leases",
    "statuses",
    "stored-snapshots",
    "sweep",
    "tenants-and-secrets",
];

type Job = fn(Arc<Cluster>) -> BoxFuture<'static, Result<(), ApiError>>;

pub fn failure_counter() -> IntCounterVec {
    let options = Opts::new("offshoot_upkeep_failures_total", "Rounds of upkeep that have failed");
    let counter = IntCounterVec::new(options, &["work"]).expect("its name is valid");
    WORKS.iter().for_each(|work| counter.with_label_values(&[work]).reset());
    counter
}

impl Cluster {
    pub fn note_failure(&self, work: &str, why: impl std::fmt::Display) {
        tracing::warn!("the upkeep `{work}` is not complete: {why}");
        self.options.upkeep_failures.with_label_values(&[work]).inc();
    }

    pub fn start_upkeep(self: &Arc<Self>) {
        let start = |name, period, job: Job| {
            let work = Arc::clone(self).repeat(name, period, job);
            tokio::spawn(self.ended.clone().run_until_cancelled_owned(work));
        };
        start("eviction", self.options.keep_copies / 4, |it| Box::pin(it.evict_copies()));
        if self.store.is_some() {
            start("stored-snapshots", STORE_EVERY, |it| Box::pin(it.keep_tags_stored()));
            start("sweep", SWEEP_EVERY, |it| Box::pin(it.sweep_store()));
        }
        if self.restarts_store().is_some() {
            start("checkpoints", STORE_EVERY, |it| Box::pin(it.keep_checkpoints()));
        }
    }

    /// Runs `job` for the administrator and for each tenant.
    async fn repeat(self: Arc<Self>, name: &'static str, period: Duration, job: Job) -> Infallible {
        loop {
            sleep(period).await;
            let Some(_turn) = self.try_turn(name).await else { continue };
            for scope in self.scopes() {
                if let Err(error) = job(scope).await {
                    self.note_failure(name, error);
                }
            }
        }
    }
}
