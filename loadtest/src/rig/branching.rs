//! BRANCH and fork of Linux guests.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::linux::{Linux, ask_numpy};
use super::{footprint, of_each, timed};
use crate::contender::firecracker::FIRECRACKER;
use crate::contender::server::{OFFSHOOT, Sandbox, Server};
use crate::contender::{Child, Contender};
use crate::daemon::MEMORY_MIB;
use crate::report::{Report, Series, in_turns, millis};

const MIB: f64 = (1 << 20) as f64;
const LARGE_MIB: u32 = 4096;
const DEPTH: u8 = 10;
/// The data hangs on a module, since forkd's eval keeps no names.
const HELD: &str = "int(numpy.held[-1])";

pub fn hold(child: &dyn Child, mib: u16, byte: u8) -> Result<()> {
    let code = format!("setattr(numpy, 'held', numpy.full({mib} << 20, {byte}, 'u1')) or {HELD}");
    child.expect(&code, &byte.to_string())
}

/// Writes to every page of what it holds.
fn change(child: &dyn Child, byte: u8) -> Result<()> {
    child.expect(&format!("numpy.held[4095::4096].fill({byte}) or {HELD}"), &byte.to_string())
}

impl Linux<'_> {
    pub fn pause(&self, report: &mut Report) -> Result<()> {
        let mib = self.options.dirty_mib;
        let take = |contender: &dyn Contender| {
            let source = contender.source()?;
            hold(&*source, mib, 1)?;
            change(&*source, 2)?;
            let (before, ()) = timed(|| change(&*source, 3))?;
            let (whole, branched) = timed(|| source.branch())?;
            ensure!(
                branched.bytes >= u64::from(mib) << 20,
                "the diff has only {} bytes",
                branched.bytes
            );
            let (after, ()) = timed(|| change(&*source, 4))?;
            Ok([millis(branched.pause), whole, (after - before) / f64::from(mib)])
        };
        let [pauses, whole, lost] = in_turns(self.options.rounds(1), of_each(self.all(), &take))?;
        report
            .compare(format!("BRANCH pause, {mib} MiB dirty"), "ms", pauses)
            .at_most(0.1, FIRECRACKER);
        report
            .compare("The same BRANCH, until it is durable", "ms", whole)
            .at_most(1.05, FIRECRACKER);
        report
            .compare("The source's page faults after it", "ms/MiB", lost)
            .at_most(1.05, FIRECRACKER);

        let few = mib.div_ceil(8);
        let take = |contender: &dyn Contender| {
            let source = contender.source()?;
            hold(&*source, few, 1)?;
            source.branch()?;
            change(&*source, 2)?;
            let (before, ()) = timed(|| change(&*source, 3))?;
            let (whole, branched) = timed(|| source.branch())?;
            let (after, ()) = timed(|| change(&*source, 4))?;
            Ok([millis(branched.pause), whole, (after - before) / f64::from(few)])
        };
        let [pauses, whole, lost] = in_turns(self.options.rounds(1), of_each(self.all(), &take))?;
        report.compare(format!("Pause of a later BRANCH, {few} MiB changed"), "ms", pauses);
        report.compare("That later BRANCH, until it is durable", "ms", whole);
        report.compare("The source's page faults after that", "ms/MiB", lost);
        Ok(())
    }

    pub fn large_guest(&self, report: &mut Report) -> Result<()> {
        self.daemon.build_python(LARGE_MIB, "large")?;
        let large = self.offshoot.of("large");
        let take = |server: &Server| {
            let source = server.source()?;
            ask_numpy(&*source)?;
            Ok([millis(source.branch()?.pause)])
        };
        let small = format!("{MEMORY_MIB} MiB");
        let takes = [
            large.take(format!("{LARGE_MIB} MiB"), || take(&large)),
            large.take(&small, || take(&self.offshoot)),
        ];
        let [pauses] = in_turns(self.options.rounds(5), takes)?;
        report.compare("Pause of an idle guest, by its RAM", "ms", pauses).at_most(1.5, &small);
        Ok(self.offshoot.client.delete_snapshot("large", &Default::default())?)
    }

    pub fn fork(&self, report: &mut Report) -> Result<()> {
        let fork = |source: &Sandbox<'_>, byte: u8| {
            let (took, child) =
                timed(|| source.fork().and_then(|child| ask_numpy(&child).map(|()| child)))?;
            child.expect(HELD, &byte.to_string()).map(|()| [took])
        };
        let first = || {
            let source = self.offshoot.spawn_one(Value::Null)?;
            hold(&source, 1, 7)?;
            self.offshoot.settle()?;
            fork(&source, 7)
        };
        let spawn = self.offshoot.take("spawn", || Ok([self.answered(&self.offshoot, 1)?.0]));
        let [times] = in_turns(self.options.rounds(5), [self.offshoot.take("fork", first), spawn])?;
        report.compare("To the child's answer, 1 MiB dirty", "ms", times);

        let (mib, old) = (self.options.written_mib, self.offshoot.spawn_one(Value::Null)?);
        hold(&old, mib, 1)?;
        fork(&old, 1)?;
        let mut byte = 1;
        let later = self.offshoot.take("later", || {
            byte = byte % 200 + 1;
            old.expect(
                &format!("numpy.held[-1 << 20:].fill({byte}) or {HELD}"),
                &byte.to_string(),
            )?;
            fork(&old, byte)
        });
        let [times] =
            in_turns(self.options.rounds(5), [later, self.offshoot.take("first", first)])?;
        let name = format!("A later fork, 1 MiB changed of {mib}, to its answer");
        report.compare(name, "ms", times).at_most(1.25, "first");
        Ok(())
    }

    pub fn chain(&self, report: &mut Report) -> Result<()> {
        let (source, store) =
            (self.offshoot.spawn_one(Value::Null)?, self.daemon.home().join("store"));
        let mut tenth = vec![Series::new(
            OFFSHOOT,
            vec![last_of_chain(&source, || footprint::disk_bytes(&store))?.0],
        )];
        // KVM's dirty log, by which Firecracker goes, says what has changed.
        if let Some(firecracker) = &self.firecracker {
            tenth.push(Series::new(
                FIRECRACKER,
                vec![last_of_chain(&*firecracker.source()?, || Ok(0))?.1],
            ));
        }
        let name = "Written by the tenth BRANCH, 1 MiB changed";
        report.compare(name, "MiB", tenth).at_most(1.0, FIRECRACKER);

        let tag = source.last_tag().context("there is no BRANCH")?;
        self.offshoot.client.compact(&tag, "flat")?;
        let [deep, flat] = [&tag, "flat"].map(|tag| self.offshoot.of(tag));
        let take = |server: &Server| {
            let (took, children) = self.answered(server, 1)?;
            children.0[0].expect(HELD, &DEPTH.to_string()).map(|()| [took])
        };
        take(&deep).and(take(&flat))?;
        let takes = [deep.take("ten deep", || take(&deep)), flat.take("flat", || take(&flat))];
        let [times] = in_turns(self.options.rounds(7), takes)?;
        report.compare("One child from a chain, to its answer", "ms", times).at_most(1.25, "flat");
        Ok(self.offshoot.client.delete_snapshot("flat", &Default::default())?)
    }
}

/// BRANCHes ten times. Gives the MiB by which the last raised `stored`, and those of its RAM.
fn last_of_chain(source: &dyn Child, stored: impl Fn() -> Result<u64>) -> Result<(f64, f64)> {
    let mut last = (0.0, 0.0);
    hold(source, 1, 0)?;
    for step in 1..=DEPTH {
        change(source, step)?;
        let (before, branched) = (stored()?, source.branch()?);
        last = (stored()?.saturating_sub(before) as f64 / MIB, branched.bytes as f64 / MIB);
    }
    Ok(last)
}
