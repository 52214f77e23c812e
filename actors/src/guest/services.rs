//! What all actors of a runtime use.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use offshoot_folder::Allowed;
use offshoot_net::Vault;
use offshoot_store::Store;
use offshoot_vmm::client::Spawner;
use tokio::sync::{Semaphore, watch};

use super::{Admission, LinkPool, Permit, VmmPool};
use crate::model::{Error, EventLog, Result};
use crate::records::Records;
use crate::support::Supervisor;

pub struct Services {
    pub supervisor: Supervisor,
    pub store: Store,
    pub records: Records,
    pub vault: Arc<Vault>,
    pub spawner: Arc<Spawner>,
    pub vmms: VmmPool,
    pub links: LinkPool,
    pub allowed: Arc<Allowed>,
    pub admission: Arc<Admission>,
    /// A permit for each BRANCH that may yet be in flight.
    pub branches: Arc<Semaphore>,
    /// Whether new sandboxes outlast the process.
    pub lasting: bool,
    pub default_ttl: Option<Duration>,
    pub events: EventLog,
    /// Each task of [`Self::write_to_the_end`] holds a receiver.
    pub writes: watch::Sender<()>,
    /// Each stop that is under way holds a receiver. Meanwhile no workspace gets a guest.
    pub stops: watch::Sender<()>,
    /// How many actors have crashed.
    pub crashes: AtomicU64,
}

impl Services {
    pub fn admit(&self, count: usize) -> Result<Vec<Permit>> {
        self.admission.admit(count, self.vmms.ready())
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
