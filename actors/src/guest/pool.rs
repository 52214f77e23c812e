//! VMMs that are made before they are asked for.
//!
//! The pool mirrors the last few starts. For a start from a snapshot that is in steady use, it keeps a
//! VMM that has that snapshot loaded. For any other, such as a fork or a wake, it keeps one of the same
//! size. A VMM leaves the pool for one guest, and never comes back. None has run, or has a file in the home.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use offshoot_vmm::client::{Built, Loaded, Spawner};
use offshoot_vmm::protocol::Shape;
use offshoot_vmm::working_set::Pages;
use tokio::sync::Notify;

use super::Lease;
use super::admission::has_memory_for;
use super::lease::Leased;
use super::start::{CPUS, in_time};
use crate::support::{OwnedTask, discard};

/// The pool is emptied when nothing has started for this long.
const KEPT_FOR: Duration = Duration::from_secs(600);
/// A child's first call should have the CPU. So the pool waits this many times as long as the start took.
const WAIT_FACTOR: u32 = 2;
const LONGEST_WAIT: Duration = Duration::from_secs(1);

pub struct VmmPool {
    shared: Arc<Shared>,
    filler: Mutex<Option<OwnedTask>>,
}

struct Shared {
    spawner: Arc<Spawner>,
    size: usize,
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    /// What the last starts could have used, with the oldest first.
    wanted: VecDeque<Kind>,
    ready: Vec<(Kind, Spare)>,
    starts_in_flight: usize,
    last_start_took: Duration,
}

#[derive(Clone)]
struct Kind {
    shape: Shape,
    lease: Option<Weak<Leased>>,
}

impl PartialEq for Kind {
    fn eq(&self, other: &Self) -> bool {
        let lease = |kind: &Self| kind.lease.as_ref().map(Weak::as_ptr);
        self.shape == other.shape && lease(self) == lease(other)
    }
}

enum Spare {
    Built(Built),
    Loaded(Loaded),
}

impl Spare {
    async fn kill(&self) {
        match self {
            Self::Built(built) => built.kill().await,
            Self::Loaded(loaded) => loaded.kill().await,
        }
    }
}

/// A start that is under way. The pool leaves the CPUs to those.
pub struct Starting<'a>(&'a Shared, Instant);

impl Drop for Starting<'_> {
    fn drop(&mut self) {
        let mut state = self.0.state();
        state.starts_in_flight -= 1;
        state.last_start_took = self.1.elapsed();
        self.0.changed.notify_one();
    }
}

impl VmmPool {
    pub fn new(spawner: Arc<Spawner>, size: usize) -> Self {
        let shared =
            Arc::new(Shared { spawner, size, state: Mutex::default(), changed: Notify::new() });
        let filler = (size > 0).then(|| OwnedTask::spawn(Arc::clone(&shared).keep_full()));
        Self { shared, filler: Mutex::new(filler) }
    }

    pub fn begin_start(&self) -> Starting<'_> {
        self.shared.state().starts_in_flight += 1;
        Starting(&self.shared, Instant::now())
    }

    /// Returns a VMM of the pool's with this guest loaded, if it has one that suits.
    pub async fn take(&self, lease: &Lease) -> Option<Loaded> {
        let spare = self.shared.state().take(lease, self.shared.size)?;
        match spare {
            Spare::Loaded(loaded) => Some(loaded),
            Spare::Built(built) => in_time(lease.load_into(built, Pages::new())).await.ok(),
        }
    }

    /// Ends the VMMs that have this lease loaded, since they keep its layers on the disk.
    pub async fn forget(&self, lease: &Lease) {
        lease.retire();
        for kind in &mut self.shared.state().wanted {
            kind.lease.take_if(|other| other.as_ptr() == Arc::as_ptr(lease));
        }
        self.shared.end_unwanted().await;
        self.shared.changed.notify_one();
    }

    pub fn ready(&self) -> usize {
        self.shared.state().ready.len()
    }

    /// How many more VMMs it is going to make.
    pub fn missing(&self) -> usize {
        self.shared.state().missing().len()
    }

    /// Ends its VMMs, and makes no more.
    pub async fn close(&self) {
        let filler = self.filler.lock().unwrap().take();
        if let Some(filler) = filler {
            filler.cancel().await;
        }
        self.shared.state().wanted.clear();
        self.shared.end_unwanted().await;
    }

    /// The same, without waiting for the processes.
    pub fn abandon(&self) {
        self.filler.lock().unwrap().take();
        self.shared.state().ready.clear();
    }
}

impl State {
    /// Notes a start, and returns the VMM that suits it best.
    fn take(&mut self, lease: &Lease, size: usize) -> Option<Spare> {
        let loaded = Kind { shape: lease.shape(), lease: Some(Arc::downgrade(lease)) };
        let built = Kind { lease: None, ..loaded };
        self.wanted.push_back(if lease.is_in_steady_use() { &loaded } else { &built }.clone());
        if self.wanted.len() > size {
            self.wanted.pop_front();
        }
        let find = |kind| self.ready.iter().position(|(other, _)| other == kind);
        Some(self.ready.remove(find(&loaded).or_else(|| find(&built))?).1)
    }

    /// With the most recently wanted last.
    fn missing(&self) -> Vec<Kind> {
        let mut missing = Vec::from(self.wanted.clone());
        self.ready.iter().for_each(|(kind, _)| _ = cross_off(&mut missing, kind));
        missing
    }

    fn take_unwanted(&mut self) -> Vec<(Kind, Spare)> {
        for kind in &mut self.wanted {
            kind.lease.take_if(|lease| lease.strong_count() == 0);
        }
        let mut wanted = Vec::from(self.wanted.clone());
        self.ready.extract_if(.., |(kind, _)| !cross_off(&mut wanted, kind)).collect()
    }
}

/// Returns whether the list had such an entry.
fn cross_off(list: &mut Vec<Kind>, kind: &Kind) -> bool {
    list.iter().position(|other| other == kind).map(|index| list.remove(index)).is_some()
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    async fn keep_full(self: Arc<Self>) {
        loop {
            if tokio::time::timeout(KEPT_FOR, self.changed.notified()).await.is_err() {
                self.state().wanted.clear();
            }
            let wait = self.state().last_start_took * WAIT_FACTOR;
            tokio::time::sleep(wait.min(LONGEST_WAIT)).await;
            self.end_unwanted().await;
            while let Some(kind) = self.next_to_make() {
                match self.make(kind).await {
                    Some(made) => self.state().ready.push(made),
                    // A start that meets the same trouble will report it.
                    None => self.state().wanted.clear(),
                }
                self.end_unwanted().await;
            }
        }
    }

    fn next_to_make(&self) -> Option<Kind> {
        let state = self.state();
        state.missing().pop().filter(|_| state.starts_in_flight < CPUS.div_ceil(2))
    }

    async fn make(&self, kind: Kind) -> Option<(Kind, Spare)> {
        has_memory_for(self.size).then_some(())?;
        let lease = kind.lease.as_ref().and_then(Weak::upgrade);
        let kind = Kind { lease: kind.lease.filter(|_| lease.is_some()), ..kind };
        let made = in_time(async {
            let mut built = self.spawner.fork().await?.build(kind.shape).await?;
            let Some(lease) = &lease else {
                return built.set_aside().await.map(|()| Spare::Built(built));
            };
            let mut loaded = lease.load_into(built, Pages::new()).await?;
            loaded.set_aside().await.map(|()| Spare::Loaded(loaded))
        });
        let made = made.await.inspect_err(|error| tracing::debug!("the pool stays empty: {error}"));
        if let Some(last) = lease.and_then(Arc::into_inner) {
            discard(last).await;
        }
        Some((kind, made.ok()?))
    }

    async fn end_unwanted(&self) {
        let unwanted = self.state().take_unwanted();
        join_all(unwanted.iter().map(|(_, spare)| spare.kill())).await;
    }
}
