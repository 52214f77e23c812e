//! The nodes of a cluster.

use ureq::http::Method;

use super::{Client, Result, escape};
use crate::types::{DrainReply, Node};

impl Client {
    pub fn nodes(&self) -> Result<Vec<Node>> {
        self.get("/v1/nodes")
    }

    pub fn drain(&self, name: &str) -> Result<DrainReply> {
        self.post(&drain_path(name), &())
    }

    pub fn undrain(&self, name: &str) -> Result<()> {
        self.succeed(Method::DELETE, &drain_path(name), &[]).map(drop)
    }
}

fn drain_path(name: &str) -> String {
    format!("/v1/nodes/{}/drain", escape(name))
}
