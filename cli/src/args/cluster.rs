//! The arguments of `gateway`.

use std::path::PathBuf;

use clap::{Args, value_parser};
use offshoot_api::DEFAULT_ADDRESS;
use offshoot_api::cluster::{NodeAddress, StoreAddress};

#[derive(Args)]
pub struct Gateway {
    /// The address to listen on
    #[arg(long, value_name = "ADDR", default_value = DEFAULT_ADDRESS)]
    pub bind: String,
    /// The file that holds the bearer token, which every node has too
    #[arg(long, value_name = "FILE")]
    pub token_file: PathBuf,
    /// A daemon. All gateways must give it the same name [default name: its host and port]
    #[arg(long, value_name = "[NAME=]URL", required_unless_present = "kubernetes", num_args = 1..)]
    pub node: Vec<NodeAddress>,
    /// Take the nodes, tenants and secrets from Kubernetes, as the Helm chart has them there
    #[arg(long, conflicts_with = "node")]
    pub kubernetes: bool,
    /// Keep named snapshots there too, so that they outlive their nodes: s3://BUCKET/PREFIX or file:///FOLDER
    #[arg(long, value_name = "URL")]
    pub store: Option<StoreAddress>,
    /// Serve HTTPS with this certificate chain, in PEM form
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// And this key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    /// A file that gets a JSON line for each request
    #[arg(long, value_name = "FILE")]
    pub audit_log: Option<PathBuf>,
    /// The most requests in flight
    #[arg(long, value_name = "N", default_value_t = 16_384, value_parser = value_parser!(u32).range(1..))]
    pub max_requests: u32,
    /// A node that has not answered for this many seconds is lost
    #[arg(long, value_name = "SECONDS", default_value_t = 15, value_parser = value_parser!(u16).range(1..))]
    pub node_timeout_secs: u16,
    /// How long a node's lease lasts in Kubernetes. After that, its sandboxes that have `restart` start elsewhere
    #[arg(long, value_name = "SECONDS", default_value_t = 40, value_parser = value_parser!(u16).range(5..))]
    pub lease_secs: u16,
    /// Delete a node's copy of a snapshot when it has not been used there for this many seconds
    #[arg(long, value_name = "SECONDS", default_value_t = 3600, value_parser = value_parser!(u32).range(1..))]
    pub keep_copies_secs: u32,
}
