//! What all actors of a runtime use.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use offshoot_folder::Allowed;
use offshoot_net::Vault;
use offshoot_pack::Received;
use offshoot_store::{Published, Store};
use offshoot_vmm::client::Spawner;
use tokio::sync::{Semaphore, watch};

use super::{Admission, LinkPool, NodeFence, Permit, Tenancy, VmmPool};
use crate::model::{Error, EventLog, Restart, Result, SandboxId, SpawnOptions, Tag};
use crate::records::Records;
use crate::support::Supervisor;

pub type SharedSnapshots = BTreeMap<Tag, Arc<Published>>;

pub struct Services {
    /// Set in the runtime of a tenant.
    pub tenancy: Option<Arc<Tenancy>>,
    /// What the tenants of this runtime may use.
    pub shared: watch::Sender<SharedSnapshots>,
    pub supervisor: Supervisor,
    pub store: Store,
    pub received: Received,
    pub records: Records,
    pub vault: Arc<Vault>,
    pub spawner: Arc<Spawner>,
    pub vmms: VmmPool,
    pub links: LinkPool,
    /// Requests go by [`Self::allowed`].
    pub host_allowed: Arc<Allowed>,
    pub admission: Arc<Admission>,
    /// A permit for each BRANCH that may yet be in flight.
    pub branches: Arc<Semaphore>,
    /// A permit for each diff or merge that may run now. Each has two guests of its own.
    pub comparisons: Arc<Semaphore>,
    /// Whether new sandboxes outlast the process.
    pub lasting: bool,
    pub default_ttl: Option<Duration>,
    pub events: EventLog,
    /// Each task of [`Self::write_to_the_end`] holds a receiver.
    pub writes: watch::Sender<()>,
    /// Each stop that is under way holds a receiver. Meanwhile no workspace gets a guest.
    pub stops: watch::Sender<()>,
    /// Whether all sandboxes are being suspended for the runtime's end. None gets a guest then.
    pub is_leaving: AtomicBool,
    /// A tenant's runtime has the administrator's.
    pub fence: Option<Arc<NodeFence>>,
    /// How many actors have crashed.
    pub crashes: AtomicU64,
}

impl Services {
    pub fn admit(&self, count: usize) -> Result<Vec<Permit>> {
        let Some(tenancy) = &self.tenancy else {
            return self.admission.admit(count, self.vmms.ready());
        };
        // The quota comes first, so that a flood past it takes none of the host's room.
        let shares = tenancy.admit(count)?;
        // The host's own reason has the number of everyone's sandboxes.
        let full = |_| Error::Busy(format!("the host has no room for {count} more sandboxes"));
        let permits = self.admission.admit(count, self.vmms.ready()).map_err(full)?;
        Ok(permits.into_iter().zip(shares).map(|(permit, it)| permit.with(Some(it))).collect())
    }

    /// Counts a guest that runs already.
    pub fn admit_adopted(&self) -> Permit {
        let share = self.tenancy.as_ref().map(|tenancy| tenancy.sandboxes.take_anyway(1));
        self.admission.admit_adopted().with(share)
    }

    /// The fence that holds for a sandbox with these options.
    pub fn fence_for(&self, options: &SpawnOptions) -> Option<&NodeFence> {
        self.fence.as_deref().filter(|_| options.restart == Restart::OnFailure)
    }

    pub fn allowed(&self) -> Arc<Allowed> {
        let narrowed = self.tenancy.as_ref().map(|it| Arc::new(it.allowed(&self.host_allowed)));
        narrowed.unwrap_or_else(|| Arc::clone(&self.host_allowed))
    }

    pub fn new_id(&self) -> SandboxId {
        self.tenancy.as_ref().map_or_else(SandboxId::generate, |tenancy| tenancy.ids.next())
    }

    pub fn ensure_administrator(&self, to: &str) -> Result<()> {
        match self.tenancy {
            None => Ok(()),
            Some(_) => Err(Error::Forbidden(format!("only the administrator may {to}"))),
        }
    }

    /// Starts work that is finished even if its caller gives up, and returns a future of its result.
    pub fn run_to_the_end<T, F>(&self, work: F) -> impl Future<Output = Result<T>> + use<T, F>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let task = self.supervisor.tokio.spawn(work);
        async { task.await.map_err(|_| Error::ShutDown)? }
    }

    /// The same for work on the store, which a shutdown waits for. It must not ask the root.
    pub fn write_to_the_end<T, F>(&self, work: F) -> impl Future<Output = Result<T>> + use<T, F>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let in_flight = self.writes.subscribe();
        self.run_to_the_end(async move {
            let _in_flight = in_flight;
            work.await
        })
    }
}
