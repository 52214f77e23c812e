//! A gateway's start and end.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::net::TcpListener;

use super::dispatch::Dispatcher;
use super::kubernetes::Kubernetes;
use super::store::Store;
use super::{Cluster, NodeAddress, Options, StoreAddress, upkeep};
use crate::Token;
use crate::gateway::{AuditLog, ConsoleFiles};
use crate::http::limits::Limits;
use crate::http::memory::Memory;
use crate::http::server::Server;
use crate::http::sign_in::SignIns;
use crate::tls::Identity;

pub struct ClusterGateway {
    pub nodes: Nodes,
    pub store: Option<StoreAddress>,
    /// The nodes have the same one.
    pub token: Token,
    pub tls: Option<Identity>,
    pub audit: Option<AuditLog>,
    pub max_requests: u32,
    /// A node that has not answered for this long is lost.
    pub node_timeout: Duration,
    /// A copy of a snapshot that its node has not used for this long is deleted.
    pub keep_copies: Duration,
    pub console: ConsoleFiles,
}

pub enum Nodes {
    Listed(Vec<NodeAddress>),
    Kubernetes { lease_duration: Duration },
}

#[derive(Debug, thiserror::Error)]
pub enum ClusterError {
    #[error("two nodes have the name or the URL {0}")]
    Duplicate(String),
    #[error("cannot set up TLS towards the nodes: {0}")]
    Tls(#[from] rustls::Error),
    #[error("{0}; --kubernetes is for a gateway that the Helm chart has installed")]
    Kubernetes(String),
    #[error("with --kubernetes the store must be in S3, since a folder has no conditional writes")]
    Folder,
}

impl ClusterGateway {
    /// Calls `ready` once each node has been tried, and serves until `stop` is done.
    pub async fn serve(
        self,
        listener: TcpListener,
        ready: impl FnOnce(),
        stop: impl Future<Output = ()>,
    ) -> Result<(), ClusterError> {
        let cluster = self.start().await?;
        cluster.start_upkeep();
        ready();

        let Self { token, tls, audit, max_requests, console, .. } = self;
        let limits = Limits::new(max_requests as usize, max_requests as usize);
        let memory = Memory::new(std::env::temp_dir(), &limits);
        let dispatcher = Dispatcher {
            cluster: Arc::clone(&cluster),
            sign_ins: SignIns::new(Some(&token)),
            serves_tls: tls.is_some(),
            token,
            audit,
            console,
        };
        let stop = async {
            stop.await;
            cluster.scopes().iter().for_each(|scope| scope.events.end());
        };
        Server { tls, limits, memory }.serve(listener, dispatcher, stop).await;
        cluster.scopes().iter().for_each(|scope| scope.end());
        Ok(())
    }

    async fn start(&self) -> Result<Arc<Cluster>, ClusterError> {
        let addresses = match self.nodes {
            Nodes::Listed(ref addresses) => addresses,
            Nodes::Kubernetes { .. } if self.store.as_ref().is_some_and(|it| it.is_folder) => {
                return Err(ClusterError::Folder);
            }
            Nodes::Kubernetes { lease_duration } => {
                let unreached =
                    |error| ClusterError::Kubernetes(format!("cannot find Kubernetes: {error}"));
                let kubernetes =
                    Arc::new(Kubernetes::connect(lease_duration).await.map_err(unreached)?);
                let cluster = self.new_cluster(Some(Arc::clone(&kubernetes)))?;
                let started = kubernetes.start(&cluster).await;
                return started
                    .map(|()| cluster)
                    .map_err(|it| ClusterError::Kubernetes(it.message));
            }
        };
        let mut seen = HashSet::new();
        for text in addresses.iter().flat_map(|address| [&address.name, &address.url]) {
            if !seen.insert(text) {
                return Err(ClusterError::Duplicate(text.clone()));
            }
        }
        let cluster = self.new_cluster(None)?;
        let add = |it: &NodeAddress| cluster.set_member(&it.name, Some(it.url.clone()), false);
        join_all(addresses.iter().filter_map(add)).await;
        Ok(cluster)
    }

    fn new_cluster(
        &self,
        kubernetes: Option<Arc<Kubernetes>>,
    ) -> Result<Arc<Cluster>, ClusterError> {
        let options = Options {
            token: self.token.clone(),
            tls: Arc::new(crate::tls::client_config()?),
            max_requests: self.max_requests as usize,
            node_timeout: self.node_timeout,
            keep_copies: self.keep_copies,
            kubernetes,
            upkeep_failures: upkeep::failure_counter(),
            changes: Default::default(),
        };
        Ok(Cluster::new(Arc::new(options), self.store.clone().map(Store::open), None))
    }
}
