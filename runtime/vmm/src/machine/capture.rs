//! Saving a machine that runs on.
//!
//! A guest that has changed little since its last capture has those pages copied: most of them while
//! it runs, and in the pause only those that it wrote meanwhile. For any other, the twin is forked in
//! the pause, and so gets the whole RAM as it is then.

use std::ops::Range;
use std::time::{Duration, Instant};

use offshoot_store::{Change, PAGE};
use vm_memory::{MmapRegion, VolatileMemory};

use super::changes::ChangedPages;
use super::state::ChipsState;
use super::{Machine, MachineState, Ram};
use crate::error::{Context, Result};
use crate::pages::{self, Pages, difference};
use crate::vcpu::{CpusState, Paused};

/// No more pages than this are copied, or than this share of the RAM. Devices wait meanwhile.
const MOST_COPIED: u64 = (32 << 20) / PAGE;
const MOST_COPIED_SHARE: u64 = 16;

/// Where a twin finds the changed pages.
pub enum Changed<'a> {
    /// In its own RAM. All of its private pages are changed too.
    SinceStart(&'a Ram, ChangedPages),
    /// In its own RAM.
    SinceCapture(&'a Ram, ChangedPages),
    /// A page that is in both copies is right in the late one.
    Copied { early: PageCopies, late: PageCopies, freed: Pages },
}

/// Some pages of a RAM, one after the other.
pub struct PageCopies {
    pages: Pages,
    /// A mapping of its own, which the allocator would keep.
    bytes: MmapRegion,
}

impl PageCopies {
    fn take(ram: &Ram, pages: Pages) -> Result<Self> {
        const COPY: &str = "copy the changed RAM";
        let len = (pages::count(&pages).max(1) * PAGE) as usize;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_POPULATE;
        let bytes = MmapRegion::build(None, len, libc::PROT_READ | libc::PROT_WRITE, flags);
        let (bytes, mut at) = (bytes.doing(COPY)?, 0);
        for pages in &pages {
            let from = ram.slice(pages).doing(COPY)?;
            from.copy_to_volatile_slice(bytes.get_slice(at, from.len()).doing(COPY)?);
            at += from.len();
        }
        Ok(Self { pages, bytes })
    }

    pub fn pages(&self) -> &Pages {
        &self.pages
    }

    /// Its pages, but for those in `stale`.
    pub fn changes(&self, stale: &[Range<u64>]) -> Vec<Change<'_>> {
        // SAFETY: the mapping lives as long as `self`, and has not been written since it was filled.
        let mut rest =
            unsafe { std::slice::from_raw_parts(self.bytes.as_ptr(), self.bytes.size()) };
        let mut changes = Vec::new();
        for pages in &self.pages {
            let offset = |page: u64| ((page - pages.start) * PAGE) as usize;
            for Range { start, end } in difference(std::slice::from_ref(pages), stale) {
                changes.push(Change::Written(start, &rest[offset(start)..offset(end)]));
            }
            rest = &rest[offset(pages.end)..];
        }
        changes
    }
}

impl Machine {
    /// Pauses the guest, saves it and resumes. Returns the state and the length of the pause.
    ///
    /// `fork_twin` is told of the changes since the last capture if `since_last` allows that and they are
    /// known, and else of those since the start. The devices must not work during the call.
    pub fn capture(
        &mut self,
        since_last: bool,
        fork_twin: impl FnOnce(Changed<'_>) -> Result<()>,
    ) -> Result<(Vec<u8>, Duration)> {
        self.sharing = None;
        let (state, pause) = if since_last && self.changes.since_capture.is_some() {
            self.capture_since_last(fork_twin)?
        } else {
            self.capture_since_start(fork_twin)?
        };
        Ok((state.encode()?, pause))
    }

    fn capture_since_start(
        &mut self,
        fork_twin: impl FnOnce(Changed<'_>) -> Result<()>,
    ) -> Result<(MachineState, Duration)> {
        // A guest that is held is being suspended, and one that was booted is being built. Neither is
        // likely to be captured again. Without a log, the next capture is only slower.
        if self.vcpus.is_held() || self.was_booted {
            self.changes.since_capture = None;
        } else {
            let _ = self.changes.restart_log(&self.ram, &self.vm);
        }
        self.ram.set_inherited(true)?;
        let changed = Changed::SinceStart(&self.ram, self.changes.since_start.clone());

        let asked = Instant::now();
        let paused = self.vcpus.pause()?;
        let state = self.save(&paused)?;
        fork_twin(changed)?;
        Ok((state, asked.elapsed()))
    }

    fn capture_since_last(
        &mut self,
        fork_twin: impl FnOnce(Changed<'_>) -> Result<()>,
    ) -> Result<(MachineState, Duration)> {
        let most = MOST_COPIED.max(self.ram.pages() / MOST_COPIED_SHARE);
        let is_few = |pages: &Pages| pages::count(pages) <= most;
        self.changes.read_log(&self.ram, &self.vm)?;
        let early = self.changes.since_capture.as_ref().map(|changed| changed.written.clone());
        let early = early.filter(is_few).and_then(|pages| PageCopies::take(&self.ram, pages).ok());

        let asked = Instant::now();
        let paused = self.vcpus.pause()?;
        let state = self.save(&paused)?;
        let late = self.changes.read_log(&self.ram, &self.vm)?;
        let changed = self.changes.since_capture.as_mut().map(std::mem::take).unwrap_or_default();
        let Some(early) = early.filter(|_| is_few(&late)) else {
            self.ram.set_inherited(true)?;
            fork_twin(Changed::SinceCapture(&self.ram, changed))?;
            return Ok((state, asked.elapsed()));
        };
        let late = PageCopies::take(&self.ram, late)?;
        let pause = asked.elapsed();
        drop(paused);

        self.ram.set_inherited(false)?;
        fork_twin(Changed::Copied { early, late, freed: changed.freed })?;
        Ok((state, pause))
    }

    fn save(&self, paused: &Paused<'_>) -> Result<MachineState> {
        Ok(MachineState {
            cpus: CpusState::save(self.host, paused.vcpus(), &self.cpuids)?,
            chips: ChipsState::save(&self.vm)?,
            devices: self.devices.save()?,
            working_set: self.working_set.clone(),
            balloon: Some(self.devices.balloon.save()),
        })
    }
}
