//! Diff and merge.

use std::sync::Arc;

use offshoot_agent::protocol::{Request, compare};
use tokio::sync::OwnedSemaphorePermit;

use super::calls::checked_path;
use super::{Sandbox, Snapshot};
use crate::compare::{Agent, Comparison, Scope};
use crate::guest::{Ancestor, Ancestors, Lease, StartPoint};
use crate::model::{Difference, Error, Lineage, Mount, Result};

/// A sandbox or a snapshot, to compare with or to merge from.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Relative {
    /// As it is now.
    Sandbox(Sandbox),
    /// As it was saved.
    Snapshot(Snapshot),
}

impl From<&Sandbox> for Relative {
    fn from(sandbox: &Sandbox) -> Self {
        Self::Sandbox(sandbox.clone())
    }
}

impl From<&Snapshot> for Relative {
    fn from(snapshot: &Snapshot) -> Self {
        Self::Snapshot(snapshot.clone())
    }
}

/// What [`Sandbox::diff_with`] and [`Sandbox::patch`] compare.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct DiffOptions {
    path: Option<String>,
    against: Option<Relative>,
}

impl DiffOptions {
    /// Only this file, or what is under this folder. The default is `/`.
    pub fn path(self, path: impl Into<String>) -> Self {
        Self { path: Some(path.into()), ..self }
    }

    /// The state before. The default is the one that the sandbox started from, or was rolled back to.
    pub fn against(self, other: impl Into<Relative>) -> Self {
        Self { against: Some(other.into()), ..self }
    }
}

/// What [`Sandbox::merge_with`] takes, and whether it changes anything.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct MergeOptions {
    path: Option<String>,
    dry_run: bool,
}

impl MergeOptions {
    /// Only this file, or what is under this folder. The default is `/`.
    pub fn path(self, path: impl Into<String>) -> Self {
        Self { path: Some(path.into()), ..self }
    }

    /// Gives the same result or conflict, and changes nothing.
    pub fn dry_run(self, dry_run: bool) -> Self {
        Self { dry_run, ..self }
    }
}

impl Sandbox {
    /// The files that it has changed since it started, in the order of their paths. It stops only for
    /// a moment, as in a fork, and a suspended one is not woken.
    pub async fn diff(&self) -> Result<Vec<Difference>> {
        self.diff_with(DiffOptions::default()).await
    }

    /// Like [`Self::diff`], with options.
    pub async fn diff_with(&self, options: DiffOptions) -> Result<Vec<Difference>> {
        let comparison = self.compare(options).await?;
        let differences = comparison.differences();
        comparison.end().await;
        Ok(differences)
    }

    /// The same as a patch that `git apply` takes. Its paths are relative to the options' path.
    pub async fn patch(&self, options: DiffOptions) -> Result<Vec<u8>> {
        let mut comparison = self.compare(options).await?;
        let patch = comparison.patch().await;
        comparison.end().await;
        patch
    }

    /// Applies the changes that a relative has made to its files since their common ancestor, and returns
    /// what that changed here. It makes all of them, or none and gives [`Error::MergeConflict`].
    pub async fn merge(&self, from: impl Into<Relative>) -> Result<Vec<Difference>> {
        self.merge_with(from, MergeOptions::default()).await
    }

    /// Like [`Self::merge`], with options.
    pub async fn merge_with(
        &self,
        from: impl Into<Relative>,
        MergeOptions { path, dry_run }: MergeOptions,
    ) -> Result<Vec<Difference>> {
        let from = from.into();
        let (scope, turn) = (self.scope(path, Some(&from))?, self.turn().await?);
        let (theirs, ours) = (from.state().await?, self.inheritance().await?.1);
        let their_lineage =
            theirs.ancestors.last().map(|own| own.lineage.clone()).unwrap_or_default();
        let lineages = [&self.actor.profile().lineage, &their_lineage];
        let base = common_ancestor([&ours, &theirs.ancestors], lineages);
        let base = base.ok_or_else(|| {
            Error::InvalidInput(format!(
                "sandbox {} and {} have no common ancestor that either has kept",
                self.id(),
                from.name()
            ))
        })?;
        let mut comparison =
            self.start_comparison([base.lease().await?, theirs], &scope, turn).await?;
        let applied = self
            .converse(&any_request(), |channel| comparison.merge_into(Agent::new(channel), dry_run))
            .await;
        comparison.end().await;
        applied
    }

    async fn compare(&self, DiffOptions { path, against }: DiffOptions) -> Result<Comparison> {
        let (scope, turn) = (self.scope(path, against.as_ref())?, self.turn().await?);
        let before = async {
            match &against {
                Some(other) => other.state().await,
                None => self.start_point().await?.lease().await,
            }
        };
        let (before, after) = tokio::try_join!(before, self.lease_now())?;
        self.start_comparison([before, after], &scope, turn).await
    }

    async fn turn(&self) -> Result<OwnedSemaphorePermit> {
        let turns = Arc::clone(&self.root.services()?.comparisons);
        turns.acquire_owned().await.map_err(|_| Error::ShutDown)
    }

    fn scope(&self, path: Option<String>, other: Option<&Relative>) -> Result<Scope> {
        let mut mounts = self.actor.profile().access.mounts.clone();
        mounts.extend(other.into_iter().flat_map(Relative::mounts));
        let left_out = mounts.into_iter().map(|mount| mount.guest).collect();
        let path = checked_path(path.as_deref().unwrap_or("/"))?;
        Ok(Scope { id: self.id().clone(), path, left_out })
    }

    async fn start_point(&self) -> Result<StartPoint> {
        let ((_, ancestors), id) = (self.inheritance().await?, self.id());
        let timelines = &self.actor.profile().lineage.0;
        let before_own = timelines.len().checked_sub(2).map(|index| timelines[index]);
        let start = ancestors.last().filter(|start| start.lineage.0.last().copied() == before_own);
        let lost = || match self.info().error {
            Some(reason) => Error::SandboxFailed { id: id.clone(), reason },
            None => Error::InvalidInput(format!(
                "sandbox {id} has not kept the state that it started from; name a snapshot to compare with"
            )),
        };
        start.map(|start| start.point.clone()).ok_or_else(lost)
    }

    async fn start_comparison(
        &self,
        states: [Lease; 2],
        scope: &Scope,
        turn: OwnedSemaphorePermit,
    ) -> Result<Comparison> {
        for state in &states {
            self.ensure_agent_knows(&any_request(), state.point.agent_protocol)?;
        }
        Comparison::new(&self.root.services()?, states, scope, turn).await
    }
}

impl Relative {
    fn name(&self) -> String {
        match self {
            Self::Sandbox(sandbox) => format!("sandbox {}", sandbox.id()),
            Self::Snapshot(snapshot) => format!("snapshot {}", snapshot.tag()),
        }
    }

    fn mounts(&self) -> Vec<Mount> {
        match self {
            Self::Sandbox(sandbox) => sandbox.actor.profile().access.mounts.clone(),
            Self::Snapshot(snapshot) => snapshot.actor.view.borrow().access.mounts.clone(),
        }
    }

    async fn state(&self) -> Result<Lease> {
        match self {
            Self::Sandbox(sandbox) => sandbox.lease_now().await,
            Self::Snapshot(snapshot) => {
                snapshot.ensure_written()?;
                snapshot.actor.lease().await
            }
        }
    }
}

/// All of a comparison's requests need the same agent.
fn any_request() -> Request {
    Request::Compare(compare::Request::Read(Vec::new()))
}

/// The latest of the states that either has kept, and that both have come from.
fn common_ancestor(kept: [&Ancestors; 2], lineages: [&Lineage; 2]) -> Option<StartPoint> {
    let is_common =
        |it: &&Arc<Ancestor>| lineages.iter().all(|lineage| lineage.descends_from(&it.lineage));
    let common = kept.into_iter().flatten().filter(is_common);
    let latest = common.reduce(|a, b| if b.lineage.descends_from(&a.lineage) { b } else { a });
    latest.map(|latest| latest.point.clone())
}
