//! What is measured: anything that starts children from a snapshot.

pub mod firecracker;
pub mod server;

use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Result, ensure};

pub trait Contender: Sync {
    fn name(&self) -> &'static str;

    /// Returns when it says that all of them run.
    fn spawn(&self, count: usize) -> Result<Children<'_>>;

    /// One child that can be branched.
    fn source(&self) -> Result<Box<dyn Child + '_>> {
        Ok(self.spawn(1)?.0.remove(0))
    }

    fn rollout(&self) -> Result<Box<dyn Rollout + '_>>;

    /// Waits for the work that it does in the background, which must not fall into another's turn.
    fn settle(&self) -> Result<()> {
        Ok(())
    }
}

/// A source whose state is kept at every step.
pub trait Rollout {
    fn source(&self) -> &dyn Child;

    /// Keeps the source's state, and starts children from it.
    fn step(&mut self, children: usize) -> Result<Children<'_>>;

    /// Puts the source back to the state of a step. They count from 0.
    fn roll_back(&mut self, step: usize) -> Result<()>;
}

/// Dropping it ends it, and waits until it has gone.
pub trait Child: Send + Sync {
    fn eval(&self, code: &str) -> Result<String>;

    /// Saves what has changed since the last time, durably.
    fn branch(&self) -> Result<Branched>;

    /// Of its VMM, if that is on this host.
    fn pid(&self) -> Option<u32>;

    fn expect(&self, code: &str, answer: &str) -> Result<()> {
        let result = self.eval(code)?;
        ensure!(result == answer, "{code} gave {result}, not {answer}");
        Ok(())
    }
}

pub struct Branched {
    pub pause: Duration,
    /// Of RAM.
    pub bytes: u64,
}

pub struct Children<'a>(pub Vec<Box<dyn Child + 'a>>);

impl Drop for Children<'_> {
    fn drop(&mut self) {
        // Ending a VM is mostly waiting.
        let _ = in_parallel(self.0.len().min(16), self.0.drain(..), |child| {
            drop(child);
            Ok(())
        });
    }
}

pub fn in_parallel<I, T: Send>(
    threads: usize,
    items: impl Iterator<Item = I> + Send,
    work: impl Fn(I) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let items = Mutex::new(items);
    let next = || items.lock().unwrap().next();
    let worker = || std::iter::from_fn(next).map(&work).collect::<Vec<_>>();
    std::thread::scope(|scope| {
        let others: Vec<_> = (1..threads).map(|_| scope.spawn(worker)).collect();
        let own = worker();
        let others = others.into_iter().flat_map(|other| other.join().expect("it does not panic"));
        own.into_iter().chain(others).collect()
    })
}
