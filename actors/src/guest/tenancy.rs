//! A tenant's limits at work. Its things have a root and a home of their own, so only these need a check.

use std::sync::{Arc, RwLock};
use std::time::{Duration, SystemTime};

use offshoot_folder::Allowed;
use offshoot_net::{Gate, Policy};
use offshoot_store::Stack;
use tokio::sync::Semaphore;

use super::quota::{Count, Share, Stored};
use super::start::{CPUS, STARTS_PER_CPU};
use crate::model::node::TenantUse;
use crate::model::{Error, IdSource, Result, Tag, TenantLimits};

pub struct Tenancy {
    pub name: Tag,
    limits: RwLock<Arc<TenantLimits>>,
    pub sandboxes: Count,
    pub memory_mib: Count,
    pub stored: Stored,
    /// What it takes on the other nodes of a cluster, by the last word of a gateway.
    elsewhere: RwLock<TenantUse>,
    /// However many spawns it sends, only so many guests start at once. Another tenant's do not queue behind them.
    pub starts: Semaphore,
    /// With one source for all, the gaps between its ids would tell of other tenants' spawns.
    pub ids: IdSource,
}

impl Tenancy {
    pub fn new(name: Tag, limits: TenantLimits) -> Arc<Self> {
        Arc::new(Self {
            name,
            limits: RwLock::new(Arc::new(limits)),
            sandboxes: Count::default(),
            memory_mib: Count::default(),
            stored: Stored::default(),
            elsewhere: RwLock::default(),
            starts: Semaphore::new(STARTS_PER_CPU * *CPUS),
            ids: IdSource::new(),
        })
    }

    pub fn limits(&self) -> Arc<TenantLimits> {
        Arc::clone(&self.limits.read().unwrap())
    }

    pub fn set_limits(&self, limits: TenantLimits) {
        *self.limits.write().unwrap() = Arc::new(limits);
    }

    pub fn used(&self) -> TenantUse {
        TenantUse {
            sandboxes: self.sandboxes.used(),
            memory_mib: self.memory_mib.used(),
            store_mib: self.stored.used_mib(),
        }
    }

    pub fn set_use_elsewhere(&self, used: TenantUse) {
        *self.elsewhere.write().unwrap() = used;
    }

    fn elsewhere(&self) -> TenantUse {
        *self.elsewhere.read().unwrap()
    }

    pub fn allowed(&self, host: &Allowed) -> Allowed {
        host.narrowed_to(&self.limits().folders)
    }

    /// The limit was checked when it was set. If it fails now, it allows nothing.
    pub fn narrow(&self, gate: &Gate) -> Gate {
        let widest = self.limits().egress.policy().ok().flatten();
        gate.within(widest.unwrap_or(Policy::Allow(Vec::new())))
    }

    pub fn admit(&self, count: usize) -> Result<Vec<Share>> {
        self.sandboxes.take(
            count,
            1,
            self.limits().sandboxes,
            self.elsewhere().sandboxes,
            "sandboxes",
        )
    }

    /// `freed_mib` is that of a guest which the new one replaces.
    pub fn take_memory(&self, count: usize, mib: u64, freed_mib: u64) -> Result<Vec<Share>> {
        let most = self.limits().memory_mib.map(|most| most.saturating_add(freed_mib));
        self.memory_mib.take(count, mib, most, self.elsewhere().memory_mib, "MiB of memory")
    }

    pub fn store(&self, stacks: &[&Stack]) -> Result<()> {
        self.stored.add(stacks, self.limits().store_mib, self.elsewhere().store_mib)
    }

    /// A suspend is never refused, since a tenant could then hold up a deadline, or the daemon's stop.
    pub fn store_anyway(&self, stacks: &[&Stack]) {
        let _ = self.stored.add(stacks, None, 0);
    }

    /// `None` is a request for no deadline.
    pub fn check_ttl(&self, ttl: Option<Duration>) -> Result<()> {
        match self.limits().max_ttl.filter(|most| ttl.is_none_or(|ttl| ttl > *most)) {
            None => Ok(()),
            Some(most) => Err(Error::InvalidInput(format!(
                "a sandbox of tenant {} needs a ttl of at most {} seconds",
                self.name,
                most.as_secs_f64()
            ))),
        }
    }

    pub fn bound_deadline(
        &self,
        deadline: Option<SystemTime>,
        now: SystemTime,
    ) -> Option<SystemTime> {
        let latest = self.limits().max_ttl.and_then(|most| now.checked_add(most));
        deadline.into_iter().chain(latest).min()
    }
}
