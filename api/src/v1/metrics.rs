//! `/metrics`, for Prometheus.

use std::sync::Mutex;

use offshoot::{Event, Events, Runtime, SandboxStatus, Tag};
use prometheus::core::Collector;
use prometheus::{
    Histogram, HistogramOpts, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry,
    TEXT_FORMAT, TextEncoder, exponential_buckets,
};
use warp::Reply;
use warp::http::StatusCode;

use crate::http::{ApiError, Outcome};

pub struct Metrics {
    registry: Registry,
    events: Mutex<Events>,
    spawn: Histogram,
    pause: Histogram,
    failures: IntCounter,
    restarts: IntCounter,
    requests: IntCounterVec,
    tenant_requests: IntCounterVec,
}

fn add<M: Collector + Clone + 'static>(registry: &Registry, metric: prometheus::Result<M>) -> M {
    let added =
        metric.and_then(|metric| registry.register(Box::new(metric.clone())).map(|()| metric));
    added.expect("its name is valid and its own")
}

impl Metrics {
    pub fn new(runtime: &Runtime) -> Self {
        let registry = Registry::new();
        // From a quarter of a millisecond to about a minute.
        let times = |name, help| {
            let options = exponential_buckets(0.00025, 2.0, 19)
                .map(|buckets| HistogramOpts::new(name, help).buckets(buckets));
            add(&registry, options.and_then(Histogram::with_opts))
        };
        let count = |name, help| add(&registry, IntCounter::new(name, help));
        let build = Opts::new("forkd_build_info", "The daemon's version")
            .const_label("version", env!("CARGO_PKG_VERSION"));
        add(&registry, IntGauge::with_opts(build)).set(1);
        Self {
            events: runtime.subscribe().into(),
            spawn: times("offshoot_spawn_seconds", "From the request until a child runs"),
            pause: times("offshoot_branch_pause_seconds", "How long a source stands still"),
            failures: count("offshoot_sandbox_failures_total", "Guests that ended by themselves"),
            restarts: count("offshoot_sandbox_restarts_total", "Sandboxes that came back"),
            requests: add(
                &registry,
                IntCounterVec::new(
                    Opts::new("offshoot_http_requests_total", "Replies"),
                    &["status"],
                ),
            ),
            tenant_requests: add(
                &registry,
                IntCounterVec::new(
                    Opts::new("offshoot_tenant_http_requests_total", "Replies to tenants"),
                    &["tenant", "status"],
                ),
            ),
            registry,
        }
    }

    pub fn answered(&self, status: StatusCode) {
        self.requests.with_label_values(&[status.as_str()]).inc();
        self.catch_up();
    }

    pub fn answered_tenant(&self, name: &Tag, status: StatusCode) {
        self.tenant_requests.with_label_values(&[name.as_str(), status.as_str()]).inc();
    }

    /// Events come of requests, so reading them after each keeps up.
    fn catch_up(&self) {
        let mut events = self.events.lock().unwrap();
        while let Some(event) = events.try_next() {
            match event {
                Event::SandboxStarted { took, .. } => self.spawn.observe(took.as_secs_f64()),
                Event::Branched { pause, .. } => self.pause.observe(pause.as_secs_f64()),
                Event::SandboxFailed { .. } => self.failures.inc(),
                Event::SandboxRestarted(_) => self.restarts.inc(),
                _ => {}
            }
        }
    }

    pub async fn scrape(&self, runtime: &Runtime) -> Outcome {
        let (mut active, mut suspended, mut failed) = (0, 0, 0);
        for sandbox in runtime.all_sandboxes().await? {
            match sandbox.info().status {
                SandboxStatus::Suspended => suspended += 1,
                SandboxStatus::Failed => failed += 1,
                _ => active += 1,
            }
        }
        let (now, (ready, missing)) = (Registry::new(), runtime.pool_counts());
        for (name, help, value) in [
            ("forkd_snapshots_total", "Snapshots", runtime.snapshots().await?.len()),
            ("forkd_sandboxes_active", "Sandboxes that run or restart", active),
            (
                "forkd_branches_in_flight",
                "BRANCHes that wait or are written",
                runtime.branches_in_flight(),
            ),
            ("forkd_branch_concurrency_cap", "The most of those", runtime.config().max_branches),
            ("offshoot_sandboxes_suspended", "Sandboxes that are suspended", suspended),
            ("offshoot_sandboxes_failed", "Sandboxes that have failed", failed),
            ("offshoot_pool_ready", "VMMs that wait for a sandbox", ready),
            ("offshoot_pool_missing", "VMMs that the pool is yet to make", missing),
        ] {
            add(&now, IntGauge::new(name, help)).set(value as i64);
        }
        add_tenants(&now, runtime);
        self.catch_up();
        let text = TextEncoder.encode_to_string(&[now.gather(), self.registry.gather()].concat());
        let text = text.map_err(ApiError::internal)?;
        Ok(warp::reply::with_header(text, "content-type", TEXT_FORMAT).into_response())
    }
}

fn add_tenants(registry: &Registry, runtime: &Runtime) {
    let gauge = |name, help| {
        add(registry, IntGaugeVec::new(Opts::new(name, help), &["tenant", "resource"]))
    };
    let used = gauge("offshoot_tenant_used", "What a tenant takes");
    let quota = gauge("offshoot_tenant_quota", "The most that it may take");
    for info in runtime.tenants().iter().map(offshoot::Tenant::info) {
        for (resource, now, most) in [
            ("sandboxes", info.sandboxes, info.limits.sandboxes),
            ("memory_mib", info.memory_mib, info.limits.memory_mib),
            ("store_mib", info.store_mib, info.limits.store_mib),
        ] {
            let set = |gauge: &IntGaugeVec, value: u64| {
                let gauge = gauge.with_label_values(&[info.name.as_str(), resource]);
                gauge.set(value.try_into().unwrap_or(i64::MAX));
            };
            set(&used, now);
            most.into_iter().for_each(|most| set(&quota, most));
        }
    }
}
