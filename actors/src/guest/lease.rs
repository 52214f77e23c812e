//! A saved guest as its children map it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use offshoot_agent::frame;
use offshoot_store::{Contents, Published, Record, View};
use offshoot_vmm::VmmError;
use offshoot_vmm::client::{Built, Loaded, Origin};
use offshoot_vmm::protocol::Shape;
use offshoot_vmm::working_set::Pages;

use super::{Ancestor, Ancestors, InheritedFiles};
use crate::model::{Error, Lineage, Result, lift};
use crate::records::RestartPointRecord;
use crate::support::blocking;

/// How many mappings a child's RAM should be made of. Each slows every spawn and every pause.
const WANTED_MAPPINGS: usize = 2048;
/// Half of the default `vm.max_map_count`.
const MAX_MAPPINGS: usize = 32_768;

/// A state that a guest can start from. It needs no tag.
#[derive(Clone)]
pub struct StartPoint {
    pub contents: Contents,
    pub vcpus: u8,
    /// The version of the protocol that the agent inside speaks.
    pub agent_protocol: u16,
}

pub type Lease = Arc<Leased>;

/// Is prepared once, and shared by all children.
pub struct Leased {
    pub point: StartPoint,
    pub memory: View,
    pub disk: View,
    pub open_files: InheritedFiles,
    /// What a sandbox that starts here keeps. The last is this very state.
    pub ancestors: Ancestors,
    /// How often its snapshot has given it out, which is once for a whole batch.
    requests: AtomicUsize,
}

impl Leased {
    pub fn shape(&self) -> Shape {
        Shape { pages: self.memory.map.pages(), vcpus: self.point.vcpus }
    }

    pub fn count_request(&self) {
        self.requests.fetch_add(1, Ordering::Relaxed);
    }

    /// Its snapshot has been deleted or replaced.
    pub fn retire(&self) {
        self.requests.store(0, Ordering::Relaxed);
    }

    /// Whether more children of it are to be expected.
    pub fn is_in_steady_use(&self) -> bool {
        self.requests.load(Ordering::Relaxed) > 1
    }

    /// It will be seen exactly which of the `watched` pages the guest touches.
    pub async fn load_into(&self, vmm: Built, watched: Pages) -> Result<Loaded, VmmError> {
        let (memory, saved) = (&self.memory, &self.point.contents.machine);
        vmm.load(Origin::Restore { memory, saved, watched }, &self.disk).await
    }
}

pub fn check_agent(record: &Record) -> Result<(), String> {
    match record.agent_protocol {
        ..=frame::VERSION => Ok(()),
        version => Err(format!("its agent speaks protocol {version}; upgrade Offshoot")),
    }
}

impl StartPoint {
    pub fn new(record: &Record, contents: Contents) -> Self {
        let agent_protocol = record.agent_protocol.max(frame::FIRST_VERSION);
        Self { contents, vcpus: record.vcpus, agent_protocol }
    }

    /// Leases what the store holds. Layers from an earlier run are verified first.
    pub async fn lease_stored(published: Arc<Published>) -> Result<Lease> {
        blocking(move || {
            check_agent(&published.record).map_err(Error::Storage)?;
            let point = Self::new(&published.record, published.contents().map_err(lift)?);
            let ancestors = Ancestor::after(&[], point.clone(), Ancestor::lineage_of(&published));
            point.open(InheritedFiles::default(), ancestors)
        })
        .await
    }

    /// For a guest that does not begin a sandbox.
    pub async fn lease(self) -> Result<Lease> {
        blocking(move || self.open(InheritedFiles::default(), Vec::new())).await
    }

    /// For the forks of a source that has these ancestors.
    pub async fn lease_fork(
        self,
        open_files: InheritedFiles,
        older: &Ancestors,
        lineage: Lineage,
    ) -> Result<Lease> {
        let ancestors = Ancestor::after(older, self.clone(), lineage);
        blocking(move || self.open(open_files, ancestors)).await
    }

    pub fn describe(&self) -> RestartPointRecord {
        RestartPointRecord {
            vcpus: self.vcpus,
            agent_protocol: self.agent_protocol,
            memory: self.contents.memory.describe(),
            disk: self.contents.disk.describe(),
            machine: Arc::clone(&self.contents.machine),
        }
    }

    fn open(self, open_files: InheritedFiles, ancestors: Ancestors) -> Result<Lease> {
        let memory = self.contents.memory.view().map_err(lift)?;
        let memory = memory.coarsened(WANTED_MAPPINGS, MAX_MAPPINGS);
        let memory =
            memory.map_err(|error| Error::Storage(format!("cannot merge its pages: {error}")))?;
        let disk = self.contents.disk.view().map_err(lift)?;
        Ok(Arc::new(Leased {
            point: self,
            memory,
            disk,
            open_files,
            ancestors,
            requests: 0.into(),
        }))
    }
}
