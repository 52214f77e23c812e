//! `nodes` and `drain`.

use anyhow::Result;
use offshoot_api::types::Node;

use crate::connect::Daemon;
use crate::print::{Printer, lines, table};

pub fn nodes(daemon: &Daemon, out: Printer) -> Result<()> {
    let nodes = daemon.connect()?.nodes()?;
    let row = |node: &Node| {
        let used = node.memory_mib.saturating_sub(node.available_memory_mib);
        [
            node.name.clone(),
            format!("{} of {}", node.sandboxes, node.max_sandboxes),
            format!("{used} of {}", node.memory_mib),
            node.error.as_ref().map_or(node.status.clone(), |why| format!("lost: {why}")),
        ]
    };
    out.result(&nodes, || {
        table(["NAME", "SANDBOXES", "MEMORY MIB", "STATUS"], nodes.iter().map(row))
    })
}

pub fn drain(daemon: &Daemon, name: &str, undoes: bool, out: Printer) -> Result<()> {
    let client = daemon.connect()?;
    if undoes {
        client.undrain(name)?;
        return out.result(&[name], || lines([name]));
    }
    let drained = client.drain(name)?;
    out.result(&drained, || lines(&drained.moved))
}
