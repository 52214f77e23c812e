//! `diff` and `merge`.

use std::io::{self, IsTerminal, Read, Write};

use anyhow::{Result, ensure};
use offshoot_api::types::{ChangesQuery, FileChange, MergeRequest};

use crate::args::{DiffFiles, Merge};
use crate::connect::Daemon;
use crate::print::{Printer, lines};

pub fn diff(daemon: &Daemon, args: DiffFiles, out: Printer) -> Result<()> {
    ensure!(!(args.patch && out.json), "a patch is not JSON; give --patch or --json");
    let (client, query) =
        (daemon.connect()?, ChangesQuery { path: args.path, against: args.other, format: None });
    if !args.patch {
        let changes = client.changes(&args.id, &query)?;
        return out.result(&changes, || list(&changes));
    }
    let mut patch = Vec::new();
    client.patch(&args.id, &query)?.read_to_end(&mut patch)?;
    if io::stdout().is_terminal() {
        patch = printable(&String::from_utf8_lossy(&patch), "\n\t").into();
    }
    Ok(io::stdout().write_all(&patch)?)
}

pub fn merge(
    daemon: &Daemon,
    Merge { id, from, path, dry_run }: Merge,
    out: Printer,
) -> Result<()> {
    let merged = daemon.connect()?.merge(&id, &MergeRequest { from, path, dry_run })?;
    out.result(&merged, || list(&merged.applied))
}

fn list(changes: &[FileChange]) -> String {
    lines(changes.iter().map(|FileChange { path, change, is_dir }| {
        let slash = if *is_dir && path != "/" { "/" } else { "" };
        format!("{change:8}  {}{slash}", printable(path, ""))
    }))
}

/// The guest chooses its names and texts, which may hold a terminal's escapes.
fn printable(text: &str, kept: &str) -> String {
    text.replace(|it: char| it.is_control() && !kept.contains(it), "\u{FFFD}")
}
