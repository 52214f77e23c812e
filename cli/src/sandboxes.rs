//! `spawn`, `fork`, `rollback`, `ls`, `suspend`, `resume`, `update` and `kill`.

use std::time::Instant;

use anyhow::{Result, bail};
use offshoot::Tag;
use offshoot_api::client::{Client, ClientError};
use offshoot_api::types::{Sandbox, SandboxQuery, SpawnRequest, UpdateRequest};

use crate::args::{Children, Kill, Ls, Settings, Update};
use crate::connect::{Daemon, refuse_first_release};
use crate::print::{Printer, age, lines, table, time, time_left, warn};
use crate::progress::Progress;

/// Fewer than this start too quickly for a word about it.
const MANY: usize = 10;

/// Starts children of the sandbox `source`, or else of the snapshot `tag`.
pub fn start(
    daemon: &Daemon,
    source: Option<String>,
    tag: Option<Tag>,
    inherit: bool,
    children: Children,
    out: Printer,
) -> Result<()> {
    let request = SpawnRequest {
        n: children.n,
        inherit: inherit.then_some(true),
        ..request(tag.as_ref(), children.settings)
    };
    let (client, asked) = (daemon.connect()?, Instant::now());
    if request.inherit.is_some() || request.idle_suspend_secs.is_some() {
        refuse_first_release(&client, "--inherit and --idle-suspend-secs")?;
    }
    let progress = (children.n >= MANY)
        .then(|| Progress::starting(&format!("Starting {} sandboxes", children.n)));
    let started = source.map_or_else(|| client.spawn(&request), |id| client.fork(&id, &request))?;
    drop(progress);
    started.iter().take(1).for_each(|first| warn(&first.warnings));
    eprintln!("Started {} in {}", started.len(), time(asked.elapsed()));
    out.result(&started, || lines(started.iter().map(|sandbox| &sandbox.id)))
}

/// For one sandbox.
pub fn request(tag: Option<&Tag>, settings: Settings) -> SpawnRequest {
    SpawnRequest {
        network: Some(settings.network.into()),
        secrets: Some(settings.secret).filter(|names| settings.no_secrets || !names.is_empty()),
        mounts: Some(settings.mount).filter(|mounts| settings.no_mounts || !mounts.is_empty()),
        env: Some(settings.env.into_iter().collect()),
        labels: (!settings.label.is_empty()).then(|| settings.label.into_iter().collect()),
        ttl_secs: settings.ttl_secs,
        idle_suspend_secs: settings.idle_suspend_secs,
        reseed: Some(!settings.no_reseed),
        memory_limit_mib: settings.memory_limit_mib,
        disk_limit_mib: settings.disk_limit_mib,
        cpu_limit_percent: settings.cpu_limit_percent,
        hugepages: settings.hugepages,
        restart: settings.restart,
        ..SpawnRequest::new(tag.map(Tag::as_str), 1)
    }
}

pub fn rollback(daemon: &Daemon, id: &str, tag: &Tag, out: Printer) -> Result<()> {
    let sandbox = daemon.connect()?.rollback(id, tag.as_str())?;
    out.result(&sandbox, || format!("{id} is back at {tag}\n"))
}

pub fn suspend(daemon: &Daemon, ids: &[String], out: Printer) -> Result<()> {
    let client = daemon.connect()?;
    for_each(ids, out, |id| client.suspend(id).map(drop))
}

pub fn resume(daemon: &Daemon, ids: &[String], out: Printer) -> Result<()> {
    let client = daemon.connect()?;
    for_each(ids, out, |id| client.resume(id).map(drop))
}

pub fn update(daemon: &Daemon, args: Update, out: Printer) -> Result<()> {
    let Update { id, ttl_secs, no_ttl, label, no_labels } = args;
    let request = UpdateRequest {
        ttl_secs: (no_ttl || ttl_secs.is_some()).then_some(ttl_secs),
        labels: (no_labels || !label.is_empty()).then(|| label.into_iter().collect()),
    };
    let sandbox = daemon.connect()?.update(&id, &request)?;
    out.result(&sandbox, || lines([&sandbox.id]))
}

pub fn list(daemon: &Daemon, args: Ls, out: Printer) -> Result<()> {
    let query = SandboxQuery { status: args.status, usage: true, ..with_labels(&args.label) };
    let sandboxes = find(&daemon.connect()?, &query)?;
    let header =
        ["ID", "SNAPSHOT", "AGE", "BRANCHES", "IDLE", "TTL", "CPU", "MEMORY", "LABELS", "STATUS"];
    out.result(&sandboxes, || table(header, sandboxes.iter().map(row)))
}

fn row(sandbox: &Sandbox) -> [String; 10] {
    let usage = sandbox.usage.as_ref();
    let taken = usage.filter(|_| sandbox.pid.is_some());
    let labels = sandbox.labels.iter().map(|(name, value)| format!("{name}={value}"));
    // A label may hold a line break or a terminal's escape.
    let labels = labels.collect::<Vec<_>>().join(",").escape_debug().to_string();
    let status = &sandbox.status;
    [
        Some(sandbox.id.clone()),
        Some(sandbox.snapshot_tag.clone()),
        Some(age(sandbox.created_at_unix)),
        Some(sandbox.branch_count.to_string()),
        usage.map(|usage| age(usage.last_used_unix)),
        sandbox.expires_at_unix.map(time_left),
        taken.map(|taken| format!("{:.1}s", taken.cpu_ms as f64 / 1e3)),
        taken.map(|taken| format!("{}MiB", taken.memory_bytes.div_ceil(1 << 20))),
        Some(labels).filter(|labels| !labels.is_empty()),
        Some(sandbox.error.as_ref().map_or(status.clone(), |why| format!("{status}: {why}"))),
    ]
    .map(|cell| cell.unwrap_or("-".into()))
}

fn with_labels(labels: &[(String, String)]) -> SandboxQuery {
    let label = labels.iter().map(|(name, value)| format!("{name}={value}")).collect();
    SandboxQuery { label, ..SandboxQuery::default() }
}

fn find(client: &Client, query: &SandboxQuery) -> Result<Vec<Sandbox>> {
    if !query.label.is_empty() || query.status.is_some() {
        refuse_first_release(client, "--label and --status")?;
    }
    Ok(client.sandboxes_with(query)?)
}

pub fn kill(daemon: &Daemon, args: Kill, out: Printer) -> Result<()> {
    let client = daemon.connect()?;
    if !args.ids.is_empty() {
        return for_each(&args.ids, out, |id| client.kill(id));
    }
    let mut sandboxes = find(&client, &with_labels(&args.label))?;
    sandboxes
        .retain(|sandbox| args.tag.as_ref().is_none_or(|tag| tag.as_str() == sandbox.snapshot_tag));
    let ids: Vec<_> = sandboxes.into_iter().map(|sandbox| sandbox.id).collect();
    for_each(&ids, out, |id| match client.kill(id) {
        // It has ended since it was listed.
        Err(ClientError::Refused { status: 404, .. }) => Ok(()),
        other => other,
    })
}

/// Acts on every name even if some fail, and prints those that did not.
pub fn for_each(
    names: &[String],
    out: Printer,
    act: impl Fn(&str) -> Result<(), ClientError>,
) -> Result<()> {
    let (mut done, mut failures) = (Vec::new(), Vec::new());
    for name in names {
        match act(name) {
            Ok(()) => done.push(name),
            Err(error) => failures.push(error.to_string()),
        }
    }
    out.result(&done, || lines(&done))?;
    failures.dedup();
    if !failures.is_empty() {
        bail!(failures.join("\nerror: "));
    }
    Ok(())
}
