//! A sandbox's network, and secrets.

use ureq::http::Method;

use super::{Client, Result, escape, sandbox_path};
use crate::types::{Connection, Network, Sandbox, Secret, SecretRequest};

impl Client {
    pub fn set_network(&self, id: &str, network: &Network) -> Result<Sandbox> {
        self.exchange(Method::PUT, &sandbox_path(id, "/network"), network)
    }

    pub fn connections(&self, id: &str) -> Result<Vec<Connection>> {
        self.get(&sandbox_path(id, "/connections"))
    }

    pub fn secrets(&self) -> Result<Vec<Secret>> {
        self.get("/v1/secrets")
    }

    pub fn set_secret(&self, name: &str, request: &SecretRequest) -> Result<Secret> {
        self.exchange(Method::PUT, &format!("/v1/secrets/{}", escape(name)), request)
    }

    pub fn delete_secret(&self, name: &str) -> Result<()> {
        self.succeed(Method::DELETE, &format!("/v1/secrets/{}", escape(name)), &[]).map(drop)
    }
}
