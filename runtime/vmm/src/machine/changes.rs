//! Which pages of its RAM a guest has changed.
//!
//! There are two answers. Since the start, the written pages are those with a private copy, which
//! the kernel knows, and those that have lost one, which are listed here. Since the last capture, they
//! are in a log. That is kept only from the first capture on, since most guests never have one.

use kvm_ioctls::VmFd;

use super::Ram;
use crate::error::Result;
use crate::pages::{Pages, difference, union};

#[derive(Debug, Default, Clone)]
pub struct ChangedPages {
    pub written: Pages,
    /// The guest has said that it has no use for these.
    pub freed: Pages,
}

impl ChangedPages {
    fn note_written(&mut self, pages: &Pages) {
        self.written = union(&self.written, pages);
        self.freed = difference(&self.freed, pages);
    }

    fn note_freed(&mut self, pages: &Pages) {
        self.written = difference(&self.written, pages);
        self.freed = union(&self.freed, pages);
    }
}

#[derive(Default)]
pub struct Changes {
    /// Any page that has a private copy has been written too, even if it is listed as freed.
    pub since_start: ChangedPages,
    /// As of the last [`Self::read_log`].
    pub since_capture: Option<ChangedPages>,
}

impl Changes {
    /// Forgets what has changed since the last capture, and starts the log if there is none.
    pub fn restart_log(&mut self, ram: &Ram, vm: &VmFd) -> Result<()> {
        if self.since_capture.take().is_none() {
            ram.log_writes(vm)?;
        }
        ram.take_written(vm)?;
        self.since_capture = Some(ChangedPages::default());
        Ok(())
    }

    /// Returns the pages that have been written since the last call. After an error there is no log,
    /// since some of it may be lost.
    pub fn read_log(&mut self, ram: &Ram, vm: &VmFd) -> Result<Pages> {
        let Some(mut changed) = self.since_capture.take() else { return Ok(Pages::new()) };
        let written = ram.take_written(vm)?;
        changed.note_written(&written);
        self.since_capture = Some(changed);
        Ok(written)
    }

    /// These pages have lost their private copies, and kept their contents.
    pub fn note_shared(&mut self, pages: &Pages) {
        self.since_start.note_written(pages);
    }

    /// The log must not have been read since the guest got these pages back, or a write to one is forgotten.
    pub fn note_freed(&mut self, pages: &Pages) {
        self.since_start.note_freed(pages);
        self.since_capture.iter_mut().for_each(|changed| changed.note_freed(pages));
    }
}
