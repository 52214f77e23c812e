//! A snapshot or a sandbox on its way to another node: a line of JSON, and then a pack for each state.
//!
//! A pack carries no settings, since anyone may have made it. Nodes trust each other, so the line has those.

use std::collections::HashSet;
use std::io::{BufRead, BufReader, Read, Write};
use std::sync::Arc;

use offshoot_pack::{Incoming, Outgoing, PackError};
use offshoot_store::Record;
use serde::{Deserialize, Serialize};

use super::sandboxes::SandboxContents;
use crate::guest::Services;
use crate::handles::pack::check_runs;
use crate::model::node::{LeftOut, ParcelLine};
use crate::model::{Error, Result, Tag, lift};
use crate::support::blocking;

const MAX_LINE: u64 = 16 << 20;

/// What a parcel's states belong to.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Contents {
    Snapshot { tag: Tag, record: Box<Record> },
    Sandbox(Box<SandboxContents>),
}

pub type State = (Record, offshoot_store::Contents);

/// It keeps its layers until it is written.
pub struct Parcel {
    line: Vec<u8>,
    packs: Vec<Outgoing>,
}

/// A parcel whose layers are in the store. If it is dropped, the store is as it was.
pub struct Arrival {
    pub contents: Contents,
    pub states: Vec<State>,
}

impl Contents {
    /// The name that errors about its packs give.
    fn tag(&self) -> &Tag {
        match self {
            Self::Snapshot { tag, .. } => tag,
            Self::Sandbox(sandbox) => &sandbox.profile.snapshot_tag,
        }
    }

    /// A saved state's machine is kept beside its newest layer, so it can share that with no other.
    fn is_saved_state(&self, index: usize) -> bool {
        matches!(self, Self::Sandbox(sandbox) if sandbox.has_saved_state() && index == 0)
    }
}

impl Parcel {
    /// It blocks.
    pub(super) fn prepare(
        services: &Services,
        contents: Contents,
        states: &[State],
        left_out: &LeftOut,
    ) -> Result<Self> {
        let mut held: HashSet<_> =
            left_out.held.iter().filter_map(|digest| digest.parse().ok()).collect();
        let mut packs = Vec::new();
        for (index, (record, state)) in states.iter().enumerate() {
            let pack = Outgoing::prepare(&services.store, contents.tag(), record, state);
            let pack = pack.map_err(lift)?.without(&mut held, contents.is_saved_state(index));
            packs.push(if left_out.all { pack.without_layers() } else { pack });
        }
        let pack_sizes = packs.iter().map(Outgoing::size).collect();
        let line = ParcelLine { contents, pack_sizes, restart: None };
        let mut line = serde_json::to_vec(&line).map_err(|it| Error::Storage(it.to_string()))?;
        line.push(b'\n');
        Ok(Self { line, packs })
    }

    pub fn size(&self) -> u64 {
        self.line.len() as u64 + self.packs.iter().map(Outgoing::size).sum::<u64>()
    }

    /// `out` may block, since it is used on a thread of its own.
    pub async fn write_to(self, mut out: impl Write + Send + 'static) -> Result<()> {
        blocking(move || {
            out.write_all(&self.line).map_err(|error| Error::Storage(error.to_string()))?;
            self.packs.into_iter().try_for_each(|pack| pack.write(&mut out).map_err(lift))
        })
        .await
    }
}

impl Arrival {
    /// Returns `None` if the parcel leaves out a layer that is no longer here. It blocks.
    pub fn read(services: &Arc<Services>, input: impl Read) -> Result<Option<Self>> {
        let invalid = |why: String| Error::InvalidInput(format!("this is not a parcel: {why}"));
        let (mut input, mut line) = (BufReader::new(input), Vec::new());
        let read = input.by_ref().take(MAX_LINE).read_until(b'\n', &mut line);
        read.map_err(|error| invalid(error.to_string()))?;
        let ParcelLine::<Contents> { mut contents, pack_sizes, restart } =
            serde_json::from_slice(&line).map_err(|error| invalid(error.to_string()))?;
        if let (Contents::Sandbox(sandbox), Some(restart)) = (&mut contents, restart) {
            sandbox.restart_by(restart, services);
        }
        let mut states = Vec::new();
        for (index, size) in pack_sizes.into_iter().enumerate() {
            let pack = Incoming::open(input.by_ref().take(size)).map_err(lift)?;
            check_runs(&pack.header())?;
            let owns_top = contents.is_saved_state(index);
            match pack.read_beside(&services.store, &services.received, owns_top) {
                Ok(unpacked) => states.push((unpacked.record, unpacked.contents)),
                Err(PackError::MissingLayer(_)) => return Ok(None),
                Err(error) => return Err(lift(error)),
            }
        }
        Ok(Some(Self { contents, states }))
    }
}
