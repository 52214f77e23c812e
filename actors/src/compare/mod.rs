//! Comparing and merging the files of saved states.
//!
//! The daemon reads no file system. Each state is started as a guest that is then thrown away, and its
//! agent says what is there.

mod agent;
mod inspector;
mod merge;
mod patch;
mod walk;

use std::sync::Arc;

use offshoot_diff::{Changes, path};
use tokio::sync::OwnedSemaphorePermit;

pub use self::agent::Agent;
use self::inspector::Inspector;
use crate::guest::{Lease, Services};
use crate::model::{Difference, Error, Result, SandboxId};

/// What is compared.
pub struct Scope {
    /// Both guests take this sandbox's name.
    pub id: SandboxId,
    /// As a user gave it.
    pub path: String,
    /// Where host folders are mounted.
    pub left_out: Vec<String>,
}

/// Two states, and how they differ under a path.
pub struct Comparison {
    before: Inspector,
    after: Inspector,
    top: Vec<u8>,
    changes: Changes,
    _turn: OwnedSemaphorePermit,
}

impl Comparison {
    /// `turn` is one of [`Services::comparisons`].
    pub async fn new(
        services: &Arc<Services>,
        [before, after]: [Lease; 2],
        scope: &Scope,
        turn: OwnedSemaphorePermit,
    ) -> Result<Self> {
        let start = |lease| Inspector::start(services, lease, scope.id.as_str());
        let (mut before, mut after) = tokio::try_join!(start(before), start(after))?;
        let top = after.agent.resolve(&scope.path).await?;
        let is_mounted = |path: &[u8]| {
            scope.left_out.iter().any(|at| path::below(at.as_bytes(), path).is_some())
        };
        if is_mounted(&top) {
            let why = format!("{} is in a mount, which is not compared", scope.path);
            return Err(Error::InvalidInput(why));
        }
        let changes = walk::changes(&mut before, &mut after, &top, is_mounted).await?;
        Ok(Self { before, after, top, changes, _turn: turn })
    }

    pub fn differences(&self) -> Vec<Difference> {
        let changes = self.changes.iter();
        changes
            .map(|(path, it)| Difference::new(path, it.before.as_ref(), it.after.as_ref()))
            .collect()
    }

    /// Returns when its guests are gone.
    pub async fn end(self) {
        tokio::join!(self.before.end(), self.after.end());
    }
}
