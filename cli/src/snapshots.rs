//! `images`, `branch` and `rmi`.

use std::time::Duration;

use anyhow::{Context, Result};
use offshoot::Tag;
use offshoot_api::types::{BranchRequest, DeleteQuery, Snapshot, SpawnRequest};

use crate::args::{Branch, Rmi};
use crate::connect::Daemon;
use crate::print::{Printer, age, lines, mib, table, time};
use crate::sandboxes::for_each;

pub fn list(daemon: &Daemon, out: Printer) -> Result<()> {
    let snapshots = daemon.connect()?.snapshots()?;
    let or_dash = |text: Option<String>| text.unwrap_or("-".into());
    let rows = snapshots.iter().map(|snapshot| {
        [
            snapshot.tag.clone(),
            snapshot.status.clone() + if snapshot.shared { ",shared" } else { "" },
            or_dash(snapshot.vcpus.map(|vcpus| vcpus.to_string())),
            or_dash(snapshot.memory_mib.map(|mib| format!("{mib} MiB"))),
            or_dash(snapshot.diff_physical_bytes.map(mib)),
            age(snapshot.created_at_unix),
            or_dash(snapshot.branched_from.clone()),
        ]
    });
    out.result(&snapshots, || {
        table(["TAG", "STATUS", "VCPUS", "RAM", "RAM WRITTEN", "AGE", "BRANCHED FROM"], rows)
    })?;
    snapshots
        .iter()
        .filter_map(|s| s.warning.as_ref())
        .for_each(|warning| eprintln!("warning: {warning}"));
    Ok(())
}

pub fn branch(daemon: &Daemon, args: Branch, out: Printer) -> Result<()> {
    let client = daemon.connect()?;
    let request = BranchRequest::new(args.tag.as_ref().map(Tag::as_str), !args.no_wait);
    let snapshot = client.branch(&args.id, &request)?;
    eprintln!("Branched {} to {}: {}", args.id, snapshot.tag, cost(&snapshot));
    let Some(count) = args.n else { return out.result(&snapshot, || lines([&snapshot.tag])) };

    let children = client.spawn(&SpawnRequest::new(Some(&snapshot.tag), count.into()));
    let children =
        children.with_context(|| format!("{} is saved, but has no children", snapshot.tag))?;
    let both = serde_json::json!({ "snapshot": snapshot, "sandboxes": children });
    out.result(&both, || lines(children.iter().map(|child| &child.id)))
}

/// What a BRANCH cost, in words.
pub fn cost(snapshot: &Snapshot) -> String {
    let pause = time(Duration::from_micros(snapshot.pause_us.unwrap_or(0)));
    match snapshot.diff_physical_bytes {
        Some(bytes) => format!("paused for {pause}, wrote {} of RAM", mib(bytes)),
        None => format!("paused for {pause}, still writing"),
    }
}

pub fn delete(daemon: &Daemon, args: Rmi, out: Printer) -> Result<()> {
    let (client, query) =
        (daemon.connect()?, DeleteQuery { cascade: args.cascade, force: args.force });
    let tags: Vec<_> = args.tags.iter().map(Tag::to_string).collect();
    for_each(&tags, out, |tag| client.delete_snapshot(tag, &query))
}
