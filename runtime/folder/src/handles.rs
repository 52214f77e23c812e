//! The files that a guest has open in a folder, and handing them on to its children.

use std::collections::HashMap;
use std::fs::File;
use std::sync::Arc;

use rustix::io::{Errno, Result};

/// Each is a descriptor of the daemon's.
const MAX_OPEN: usize = 1024;

/// With these, a child keeps even an open file that has lost its name.
#[derive(Clone, Default)]
pub struct OpenFiles(HashMap<u64, Arc<File>>);

pub(crate) struct Handles {
    open: OpenFiles,
    /// All that has been open at some moment since a pause was asked for, and so all that was open
    /// in the pause.
    bequest: Option<OpenFiles>,
}

impl Handles {
    pub fn new(inherited: OpenFiles) -> Self {
        Self { open: inherited, bequest: None }
    }

    pub fn get(&self, handle: u64) -> Result<Arc<File>> {
        self.open.0.get(&handle).cloned().ok_or(Errno::BADF)
    }

    pub fn check_room(&self) -> Result<()> {
        if self.open.0.len() < MAX_OPEN { Ok(()) } else { Err(Errno::MFILE) }
    }

    pub fn insert(&mut self, handle: u64, file: File) {
        let file = Arc::new(file);
        if let Some(OpenFiles(bequest)) =
            self.bequest.as_mut().filter(|files| files.0.len() < MAX_OPEN)
        {
            bequest.insert(handle, Arc::clone(&file));
        }
        self.open.0.insert(handle, file);
    }

    pub fn remove(&mut self, handle: u64) -> Option<Arc<File>> {
        self.open.0.remove(&handle)
    }

    pub fn before_pause(&mut self) {
        self.bequest = Some(self.open.clone());
    }

    pub fn after_pause(&mut self) -> OpenFiles {
        self.bequest.take().unwrap_or_default()
    }
}
