//! How much travels when a node that has a snapshot needs a BRANCH of it.

use std::io;

use anyhow::{Result, ensure};
use offshoot_api::types::{PackQuery, UnpackQuery};
use serde_json::json;

use super::wire::Wire;
use super::{Gateway, setup_with_token};
use crate::daemon::{Daemon, HANG, TAG};
use crate::host::Host;
use crate::report::{Report, Series};

const TOKEN: &str = "the-token-of-these-nodes";
const CHANGE: &str = "import os; kept = os.urandom(16 << 20)";

/// A drain copies each snapshot that the other node lacks, so it is what asks for the copies here.
pub fn measure(host: &Host, with_python: &Daemon, report: &mut Report) -> Result<()> {
    let start = || Daemon::start(host, None, setup_with_token(TOKEN)?);
    let (first, second) = (start()?, start()?);
    let (own, wire) = (&first.client, Wire::to(second.client.url())?);
    own.unpack(&UnpackQuery::default(), with_python.client.pack(TAG, &PackQuery::default())?)?;
    let nodes = [
        format!("first={}", own.url()),
        format!("second={}", wire.url),
        "--node-timeout-secs=600".into(),
    ];
    let gateway = Gateway::start(host, TOKEN, &nodes, HANG)?;
    gateway.client.drain("first")?;
    let source = own.spawn(&serde_json::from_value(json!({ "snapshot_tag": TAG }))?)?.remove(0).id;
    own.eval(&source, CHANGE, HANG.as_secs())?;
    own.branch(&source, &serde_json::from_value(json!({ "tag": "branch" }))?)?;
    own.kill(&source)?;

    let before = wire.bytes_to_node();
    gateway.client.drain("first")?;
    let fetched = wire.bytes_to_node() - before;

    ensure!(second.client.snapshots()?.len() == 2, "the BRANCH has not been copied");
    let pack_size = |tag: &str| {
        anyhow::Ok(io::copy(&mut own.pack(tag, &PackQuery::default())?, &mut io::sink())?)
    };
    let whole = pack_size("branch")?;
    let sizes =
        [("fetched", fetched), ("own layers", whole - pack_size(TAG)?), ("all layers", whole)];
    let series = sizes.map(|(of, bytes)| Series::new(of, vec![bytes as f64 / f64::from(1 << 20)]));
    report
        .compare("A BRANCH, to a node that has its base", "MiB", series.into())
        .at_most(1.05, "own layers");
    Ok(())
}
