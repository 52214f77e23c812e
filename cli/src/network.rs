//! `network`, `connections` and `secret`.

use std::env;
use std::io::{self, IsTerminal, Read};

use anyhow::{Context, Result, ensure};
use offshoot_api::types::{Connection, Secret, SecretRequest};

use crate::args::{NetworkFlags, SecretVerb};
use crate::connect::Daemon;
use crate::print::{Printer, age, lines, table};
use crate::sandboxes::for_each;

/// More than the daemon takes, which then names the limit.
const MOST_READ: u64 = 64 << 10;

pub fn set(daemon: &Daemon, id: &str, flags: NetworkFlags, out: Printer) -> Result<()> {
    let sandbox = daemon.connect()?.set_network(id, &flags.into())?;
    out.result(&sandbox, || lines([&sandbox.id]))
}

pub fn connections(daemon: &Daemon, id: &str, out: Printer) -> Result<()> {
    let connections = daemon.connect()?.connections(id)?;
    let header = ["AGE", "KIND", "HOST", "ADDRESS", "SENT", "RECEIVED", "SECRETS", "STATUS"];
    out.result(&connections, || table(header, connections.iter().map(row)))
}

fn row(it: &Connection) -> [String; 8] {
    let port = it.port.map(|port| format!(":{port}")).unwrap_or_default();
    [
        Some(age(it.at_unix)),
        Some(it.kind.clone()),
        it.host.clone(),
        it.address.as_ref().map(|address| format!("{address}{port}")),
        it.port.map(|_| it.sent_bytes.to_string()),
        it.port.map(|_| it.received_bytes.to_string()),
        Some(it.secrets.join(",")).filter(|names| !names.is_empty()),
        Some(it.error.as_ref().map_or(it.status.clone(), |why| format!("{}: {why}", it.status))),
    ]
    // The guest chooses its names, which may hold a line break or a terminal's escape.
    .map(|cell| cell.map_or("-".into(), |text| text.replace(char::is_control, "\u{FFFD}")))
}

pub fn secret(daemon: &Daemon, verb: SecretVerb, out: Printer) -> Result<()> {
    match verb {
        SecretVerb::Set { name, host: hosts, from_env } => {
            let value = if from_env { variable(&name) } else { standard_input() }?;
            let value = value.trim_start_matches('\u{FEFF}').trim().into();
            let secret = daemon.connect()?.set_secret(&name, &SecretRequest { value, hosts })?;
            out.result(&secret, || lines([&secret.name]))
        }
        SecretVerb::Ls => {
            let secrets = daemon.connect()?.secrets()?;
            let row = |it: &Secret| [it.name.clone(), age(it.updated_at_unix), it.hosts.join(",")];
            out.result(&secrets, || table(["NAME", "AGE", "HOSTS"], secrets.iter().map(row)))
        }
        SecretVerb::Rm { names } => {
            let client = daemon.connect()?;
            for_each(&names, out, |name| client.delete_secret(name))
        }
    }
}

/// The error of `env::var` would quote a value that is not UTF-8.
fn variable(name: &str) -> Result<String> {
    env::var(name).ok().with_context(|| format!("the variable {name} is not set, or is not UTF-8"))
}

fn standard_input() -> Result<String> {
    ensure!(!io::stdin().is_terminal(), "pipe the value in, or give --from-env");
    io::read_to_string(io::stdin().take(MOST_READ)).context("cannot read the value")
}
