//! `tree`, `snapshot-info` and `snapshot-compact`.

use anyhow::Result;
use offshoot::Tag;
use offshoot_api::types::Detail;

use crate::connect::Daemon;
use crate::print::{Printer, age, lines, mib, table};
use crate::progress::Progress;

pub fn tree(daemon: &Daemon, out: Printer) -> Result<()> {
    let all = daemon.connect()?.lineage()?;
    out.result(&all, || {
        let mut rows = Vec::new();
        for root in all.iter().filter(|detail| detail.origin_tag.is_none()) {
            draw(root, &all, ["", ""], &mut rows);
        }
        table(["TAG", "ONLY HERE", "IN ALL", "AGE", "STATUS"], rows.into_iter())
    })
}

/// The first of `margins` is for this snapshot's row, and the second for the rows under it.
fn draw(detail: &Detail, all: &[Detail], margins: [&str; 2], rows: &mut Vec<[String; 5]>) {
    let whole = detail.memory_physical_bytes + detail.disk_physical_bytes + detail.vmstate_bytes;
    rows.push([
        format!("{}{}", margins[0], detail.tag),
        mib(detail.exclusive_bytes),
        mib(whole),
        age(detail.created_at_unix),
        detail.status.clone(),
    ]);
    for branch in all.iter().filter(|other| detail.branches.contains(&other.tag)) {
        let last = detail.branches.last() == Some(&branch.tag);
        let parts = if last { ["└─ ", "   "] } else { ["├─ ", "│  "] };
        let [own, under] = parts.map(|part| format!("{}{part}", margins[1]));
        draw(branch, all, [&own, &under], rows);
    }
}

pub fn info(daemon: &Daemon, tag: &Tag, out: Printer) -> Result<()> {
    let detail = daemon.connect()?.detail(tag.as_str())?;
    let stored = |bytes, layers| format!("{} in {layers} layer(s)", mib(bytes));
    let fields = [
        ("tag", detail.tag.clone()),
        ("status", detail.status.clone()),
        // It may come from a stranger's pack.
        (
            "description",
            detail
                .description
                .iter()
                .flat_map(|text| text.chars())
                .filter(|c| !c.is_control())
                .collect(),
        ),
        ("dir", detail.dir.clone()),
        ("age", age(detail.created_at_unix)),
        ("RAM", mib(detail.memory_logical_bytes)),
        ("stored RAM", stored(detail.memory_physical_bytes, detail.memory_layers)),
        ("stored disk", stored(detail.disk_physical_bytes, detail.disk_layers)),
        ("only here", mib(detail.exclusive_bytes)),
        ("origin", detail.origin_tag.clone().unwrap_or_default()),
        ("branches", detail.branches.join(", ")),
        ("ancestors", detail.ancestors.join(", ")),
        ("dependents", detail.dependents.join(", ")),
    ];
    let fields = fields.iter().filter(|(_, value)| !value.is_empty());
    out.result(&detail, || lines(fields.map(|(name, value)| format!("{name:12} {value}"))))
}

pub fn compact(daemon: &Daemon, from: &Tag, to: &Tag, out: Printer) -> Result<()> {
    let (client, progress) = (daemon.connect()?, Progress::starting(&format!("Compacting {from}")));
    let snapshot = client.compact(from.as_str(), to.as_str())?;
    drop(progress);
    out.result(&snapshot, || lines([to]))
}
