//! Trying something in several forks, and keeping the best.

use std::pin::pin;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use tokio::sync::oneshot;

use super::{MergeOptions, Sandbox};
use crate::lifecycle::SandboxMsg;
use crate::model::{Difference, Error, SpawnOptions};

/// How [`Sandbox::best_of`] runs its attempts, and what becomes of the winner.
#[derive(Debug, Clone)]
#[must_use]
pub struct BestOfOptions {
    concurrency: usize,
    fork: SpawnOptions,
    merge: Option<String>,
}

impl Default for BestOfOptions {
    fn default() -> Self {
        Self { concurrency: 8, fork: SpawnOptions::default(), merge: None }
    }
}

impl BestOfOptions {
    /// The most attempts at a time, 8 by default.
    pub fn concurrency(self, concurrency: usize) -> Self {
        Self { concurrency, ..self }
    }

    /// The forks' limits, labels and network.
    pub fn fork(self, fork: SpawnOptions) -> Self {
        Self { fork, ..self }
    }

    /// Merges the winner's changes under this path into the source, and kills the winner too.
    pub fn merge(self, path: impl Into<String>) -> Self {
        Self { merge: Some(path.into()), ..self }
    }
}

/// The attempt that had the highest score.
#[derive(Debug)]
#[non_exhaustive]
pub struct Winner<S> {
    /// Its number, from 0.
    pub index: usize,
    /// What it returned.
    pub score: S,
    /// Where its work is: its fork, or the source after a merge.
    pub sandbox: Sandbox,
    /// What a merge changed in the source.
    pub applied: Vec<Difference>,
}

/// Forks that are killed when this is dropped.
struct Forks(Vec<Sandbox>);

impl Drop for Forks {
    fn drop(&mut self) {
        for fork in &self.0 {
            fork.actor.mailbox.send(SandboxMsg::Delete(oneshot::channel().0));
        }
    }
}

impl Sandbox {
    /// Makes `count` forks, and runs `attempt` on each with its number. The highest score wins, and of
    /// equal ones the first. An attempt that returns `None` is out, and if all are, there is no winner.
    ///
    /// The other forks are killed. After an error, or if this future is dropped, all of them are.
    pub async fn best_of<S: PartialOrd, E: From<Error>, F>(
        &self,
        count: usize,
        options: BestOfOptions,
        attempt: impl Fn(Sandbox, usize) -> F,
    ) -> Result<Option<Winner<S>>, E>
    where
        F: Future<Output = Result<Option<S>, E>>,
    {
        let BestOfOptions { concurrency, fork, merge } = options;
        if concurrency == 0 {
            return Err(Error::InvalidInput("the concurrency must be at least 1".into()).into());
        }
        let mut forks = Forks(self.fork_with(count, fork).await?);
        let outcome = async {
            let Some((index, score)) = best(&forks.0, concurrency, attempt).await? else {
                return Ok(None);
            };
            let (mut sandbox, mut applied) = (forks.0[index].clone(), Vec::new());
            if let Some(path) = merge {
                applied = self.merge_with(&sandbox, MergeOptions::default().path(path)).await?;
                sandbox = self.clone();
            }
            Ok(Some(Winner { index, score, sandbox, applied }))
        };
        let outcome: Result<_, E> = outcome.await;
        let kept = outcome.iter().flatten().next().map(|winner| winner.sandbox.id().clone());
        let losers = forks.0.iter().filter(|fork| Some(fork.id()) != kept.as_ref());
        join_all(losers.map(Sandbox::kill)).await;
        forks.0.clear();
        outcome
    }
}

async fn best<S: PartialOrd, E, F: Future<Output = Result<Option<S>, E>>>(
    forks: &[Sandbox],
    concurrency: usize,
    attempt: impl Fn(Sandbox, usize) -> F,
) -> Result<Option<(usize, S)>, E> {
    let start = |index: usize| {
        let attempt = attempt(forks[index].clone(), index);
        async move { (index, attempt.await) }
    };
    let mut ended = pin!(stream::iter(0..forks.len()).map(start).buffer_unordered(concurrency));
    let mut best: Option<(usize, S)> = None;
    while let Some((index, score)) = ended.next().await {
        // NaN is out too.
        let Some(score) = score?.filter(|score| score.partial_cmp(score).is_some()) else {
            continue;
        };
        if best.as_ref().is_none_or(|(first, top)| score > *top || score == *top && index < *first)
        {
            best = Some((index, score));
        }
    }
    Ok(best)
}
