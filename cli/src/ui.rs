//! `ui`, and the console's files.

use std::io::{self, IsTerminal};
use std::process::{Command, Stdio};

use anyhow::Result;
use offshoot_api::gateway::ConsoleFiles;
use offshoot_api::types::SignInRequest;
use serde_json::json;

use crate::connect::Daemon;
use crate::print::{Printer, lines};

pub const FILES: ConsoleFiles = include!(concat!(env!("OUT_DIR"), "/console.rs"));

pub fn run(daemon: &Daemon, opens: bool, out: Printer) -> Result<()> {
    let client = daemon.connect()?;
    let sign_in = client.sign_in(&SignInRequest { one_time: true, ttl_secs: None })?;
    // A browser sends no fragment, so the token is in no log.
    let url = format!("{}/ui/#token={}", client.url(), sign_in.token);
    out.result(&json!({ "url": url, "expires_at_unix": sign_in.expires_at_unix }), || {
        lines([&url])
    })?;
    // Without a screen, the opener would start a browser for the terminal, which uses the link up.
    let has_screen = ["DISPLAY", "WAYLAND_DISPLAY"].iter().any(|it| std::env::var_os(it).is_some());
    if opens && has_screen && io::stdout().is_terminal() {
        let mut opener = Command::new("xdg-open");
        opener.arg(&url).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        if let Err(error) = opener.spawn() {
            eprintln!("Open the link yourself, since xdg-open cannot be run: {error}");
        }
    }
    Ok(())
}
