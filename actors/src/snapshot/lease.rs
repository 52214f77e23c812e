//! A snapshot as its children map it.

use std::sync::Arc;

use offshoot_agent::frame;
use offshoot_store::{Contents, Record, View};

use super::write::Kept;
use crate::Error;
use crate::error::{Result, lift};
use crate::sandbox::Bequest;

/// How many mappings a child's RAM should be made of. Each slows every spawn and every pause.
const WANTED_MAPPINGS: usize = 2048;
/// Half of the default `vm.max_map_count`.
const MAX_MAPPINGS: usize = 32_768;

pub type Lease = Arc<Leased>;

/// Prepared once, and shared by all children.
pub struct Leased {
    pub contents: Contents,
    pub memory: View,
    pub disk: View,
    pub vcpus: u8,
    pub open_files: Bequest,
}

pub fn check_agent(record: &Record) -> Result<(), String> {
    match record.agent_protocol {
        ..=frame::VERSION => Ok(()),
        version => Err(format!("its agent speaks protocol {version}; upgrade Offshoot")),
    }
}

pub fn open(kept: &Kept) -> Result<Lease> {
    let record = kept.record();
    check_agent(record).map_err(Error::Storage)?;
    of(kept.contents()?, record.vcpus, kept.open_files())
}

pub fn of(contents: Contents, vcpus: u8, open_files: Bequest) -> Result<Lease> {
    let memory = contents.memory.view().map_err(lift)?.coarsened(WANTED_MAPPINGS, MAX_MAPPINGS);
    let memory =
        memory.map_err(|error| Error::Storage(format!("cannot merge its pages: {error}")))?;
    Ok(Arc::new(Leased {
        memory,
        disk: contents.disk.view().map_err(lift)?,
        contents,
        vcpus,
        open_files,
    }))
}
