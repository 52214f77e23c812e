//! `events`.

use std::io::{self, Write};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use offshoot_api::client::{Client, ClientError, EventStream};
use offshoot_api::types::Event;

use crate::connect::Daemon;
use crate::print::Printer;

const RECONNECT_PERIOD: Duration = Duration::from_secs(1);

/// Prints a line for each event until it is interrupted. It outlasts a restart of the daemon.
pub fn run(daemon: &Daemon, out: Printer) -> Result<()> {
    let client = daemon.connect()?;
    let mut stream = client.events(None)?;
    eprintln!("Following the events of {}", client.url());
    loop {
        for event in stream.by_ref().map_while(Result::ok) {
            let line = if out.json { serde_json::to_string(&event)? } else { describe(&event) };
            writeln!(io::stdout(), "{line}")?;
        }
        eprintln!("The connection has ended. Waiting for the daemon.");
        stream = reconnect(&client, stream.last_id())?;
    }
}

/// It starts no daemon, since that would undo an `offshoot stop`.
fn reconnect(client: &Client, last_id: Option<&str>) -> Result<EventStream, ClientError> {
    loop {
        thread::sleep(RECONNECT_PERIOD);
        if let outcome @ (Ok(_) | Err(ClientError::Refused { status: ..500, .. })) =
            client.events(last_id)
        {
            return outcome;
        }
    }
}

fn describe(event: &Event) -> String {
    let Event { kind, time_unix_ms, sandbox_id, tag, reason, error, count, .. } = event;
    let time = format!("{}.{:03}", time_unix_ms / 1000, time_unix_ms % 1000);
    let mut words = vec![time, kind.clone()];
    words.extend([sandbox_id, tag, reason].into_iter().flatten().cloned());
    // A guest has a say in this text, so it is quoted.
    words.extend(error.iter().map(|error| format!("{error:?}")));
    words.extend(count.iter().map(u64::to_string));
    words.join(" ")
}
