//! `port-forward`.

use std::time::Duration;

use anyhow::{Context, Result};
use offshoot_api::client::{Client, ClientError};
use tokio::net::TcpListener;
use tokio::sync::mpsc;

use crate::args::{PortForward, Target};
use crate::connect::Daemon;
use crate::print::{Printer, lines};
use crate::work::find;

/// When descriptors have run out, trying to accept again at once would only spin.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(50);

pub fn run(daemon: &Daemon, args: &PortForward, out: Printer) -> Result<()> {
    let (client, id) = find(daemon, &Target { id: Some(args.id.clone()), child: None })?;
    client.sandbox(&id)?;
    serve(&client, &id, args, out)
}

/// Returns only when the sandbox or the daemon has gone.
#[tokio::main]
async fn serve(client: &Client, id: &str, args: &PortForward, out: Printer) -> Result<()> {
    let (report, mut failures) = mpsc::unbounded_channel();
    let mut forwards = Vec::new();
    for &(local, port) in &args.ports {
        let listener = TcpListener::bind((args.address, local)).await;
        let listener = listener
            .with_context(|| format!("cannot listen on port {local} of {}", args.address))?;
        forwards.push((listener.local_addr()?, port));
        let (client, id, report) = (client.clone(), id.to_owned(), report.clone());
        tokio::spawn(async move {
            loop {
                let Ok((stream, _)) = listener.accept().await else {
                    tokio::time::sleep(ACCEPT_BACKOFF).await;
                    continue;
                };
                let _ = stream.set_nodelay(true);
                let (client, id, report) = (client.clone(), id.clone(), report.clone());
                tokio::spawn(async move {
                    client.tunnel(&id, port, stream).await.map_err(|error| report.send(error))
                });
            }
        });
    }
    let listed: Vec<_> = forwards
        .iter()
        .map(|(local, port)| serde_json::json!({ "local": local, "port": port }))
        .collect();
    out.result(&listed, || {
        lines(forwards.iter().map(|(local, port)| format!("Forwarding from {local} -> {port}")))
    })?;

    while let Some(error) = failures.recv().await {
        match error {
            ClientError::Refused { status: 401 | 404, .. } | ClientError::NoDaemon { .. } => {
                return Err(error.into());
            }
            _ => eprintln!("warning: {error}"),
        }
    }
    Ok(())
}
