//! Gateways of the loadtest's own, and the chaos test of a cluster.

pub mod chaos;
mod client;
pub mod copies;
pub mod network;
mod wire;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Child;
use std::time::Duration;

use anyhow::Result;
use offshoot_api::client::Client;

use crate::daemon::{Setup, command, listen};
use crate::host::Host;

/// It is killed when it is dropped.
pub struct Gateway {
    pub client: Client,
    process: Child,
    token: String,
}

impl Gateway {
    /// `args` are its nodes, and then any other flags. A call that takes `time_limit` fails.
    pub fn start(host: &Host, token: &str, args: &[String], time_limit: Duration) -> Result<Self> {
        let setup = Setup { time_limit, ..setup_with_token(token)? };
        let mut gateway = command(&host.offshoot, setup.home.path());
        gateway.args(["gateway", "--bind", "127.0.0.1:0", "--token-file"]);
        gateway.arg(setup.home.path().join("token")).arg("--node").args(args);
        let (process, client) = listen(gateway, &setup)?;
        Ok(Self { client, process, token: token.into() })
    }

    pub fn client_without_timeout(&self) -> Client {
        Client::new(self.client.url(), Some(self.token.clone()))
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn setup_with_token(token: &str) -> Result<Setup> {
    let setup = Setup::temporary()?;
    let path = setup.home.path().join("token");
    fs::write(&path, token)?;
    fs::set_permissions(path, Permissions::from_mode(0o600))?;
    Ok(setup)
}
