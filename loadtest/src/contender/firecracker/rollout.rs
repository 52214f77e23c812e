//! A rollout with as little copying as Firecracker allows.
//!
//! A restore needs the whole RAM in one file. There is one such file, which always has the newest
//! state, so a step's children must end before the next step. The first diff is written straight into
//! it. Each later one is copied into it, and the bytes that it covers are kept in memory for a rollback.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;
use tempfile::TempDir;

use super::{Firecracker, Restored};
use crate::contender::{Child, Children, Rollout, in_parallel};
use crate::daemon::succeed;

pub struct InPlace<'a> {
    firecracker: &'a Firecracker,
    source: Restored,
    dir: TempDir,
    /// For each step, the offsets and the old bytes of what it changed in the file.
    undo: Vec<Vec<(u64, Vec<u8>)>>,
}

impl<'a> InPlace<'a> {
    pub fn new(firecracker: &'a Firecracker) -> Result<Self> {
        let (source, dir) = (firecracker.restore(true)?, tempfile::tempdir()?);
        let rollout = Self { firecracker, source, dir, undo: Vec::new() };
        succeed(Command::new("cp").arg(firecracker.path("memory")).arg(rollout.memory()))?;
        File::open(rollout.memory())?.sync_all()?;
        Ok(rollout)
    }

    fn memory(&self) -> PathBuf {
        self.dir.path().join("memory")
    }

    fn state(&self, step: usize) -> PathBuf {
        self.dir.path().join(format!("state-{step}"))
    }

    fn save(&self, step: usize) -> Result<Vec<(u64, Vec<u8>)>> {
        if step == 0 {
            return self.source.save_diff(&self.state(step), &self.memory()).map(|_| Vec::new());
        }
        let path = self.dir.path().join("diff");
        self.source.save_diff(&self.state(step), &path)?;
        let diff = File::open(&path)?;
        let memory = File::options().read(true).write(true).open(self.memory())?;
        let (mut undo, mut end) = (Vec::new(), 0);
        loop {
            let start = match seek(&diff, SeekFrom::Data(end)) {
                Err(Errno::NXIO) => break,
                found => found?,
            };
            end = seek(&diff, SeekFrom::Hole(start))?;
            let mut new = vec![0; (end - start) as usize];
            let mut old = new.clone();
            diff.read_exact_at(&mut new, start)?;
            memory.read_exact_at(&mut old, start)?;
            memory.write_all_at(&new, start)?;
            undo.push((start, old));
        }
        fs::remove_file(path)?;
        Ok(undo)
    }
}

impl Rollout for InPlace<'_> {
    fn source(&self) -> &dyn Child {
        &self.source
    }

    fn step(&mut self, children: usize) -> Result<Children<'_>> {
        let step = self.undo.len();
        self.undo.push(self.save(step)?);
        let (firecracker, state, memory) = (self.firecracker, self.state(step), self.memory());
        let restore = |_| Ok(Box::new(firecracker.load(&state, &memory, false)?) as _);
        in_parallel(firecracker.threads.min(children), 0..children, restore).map(Children)
    }

    fn roll_back(&mut self, step: usize) -> Result<()> {
        let memory = File::options().write(true).open(self.memory())?;
        for (at, old) in self.undo.drain(step + 1..).rev().flatten() {
            memory.write_all_at(&old, at)?;
        }
        self.source = self.firecracker.load(&self.state(step), &self.memory(), false)?;
        Ok(())
    }
}
