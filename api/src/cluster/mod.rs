//! `offshoot gateway`: the daemon's APIs, over many daemons.
//!
//! A gateway keeps nothing that it cannot learn again from its nodes, so there can be many of them.
//! Its [`index`] only says where to try first. Each node checks that a request belongs to it.

mod claim;
mod compare;
mod dispatch;
mod e2b;
mod events;
mod forward;
mod index;
mod lists;
mod moves;
mod node;
mod nodes;
mod placement;
mod routes;
mod sandboxes;
#[cfg(test)]
mod simulation;
mod snapshots;
mod spawn;
mod tags;
mod watch;

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use futures_util::future::join_all;
use sha2::{Digest, Sha256};
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, oneshot};
use tokio::task::JoinSet;

use self::dispatch::Dispatcher;
use self::events::EventHub;
use self::index::{Index, NodeId};
use self::node::Node;
pub use self::node::NodeAddress;
use crate::Token;
use crate::gateway::{AuditLog, ConsoleFiles};
use crate::http::ApiError;
use crate::http::limits::Limits;
use crate::http::memory::Memory;
use crate::http::server::Server;
use crate::http::sign_in::SignIns;
use crate::tls::Identity;
use crate::types::ErrorCode;

pub struct ClusterGateway {
    pub nodes: Vec<NodeAddress>,
    /// The nodes have the same one.
    pub token: Token,
    pub tls: Option<Identity>,
    pub audit: Option<AuditLog>,
    pub max_requests: u32,
    /// A node that has not answered for this long is lost.
    pub node_timeout: Duration,
    pub console: ConsoleFiles,
}

#[derive(Debug, thiserror::Error)]
pub enum ClusterError {
    #[error("two nodes have the name or the URL {0}")]
    Duplicate(String),
    #[error("cannot set up TLS towards the nodes: {0}")]
    Tls(#[from] rustls::Error),
}

/// What all of a gateway's requests share.
struct Cluster {
    /// In the order of their names. A [`NodeId`] is a place in this list.
    nodes: Vec<Node>,
    index: Mutex<Index>,
    events: EventHub,
}

impl ClusterGateway {
    /// Calls `ready` once each node has been tried, and serves until `stop` is done.
    pub async fn serve(
        self,
        listener: TcpListener,
        ready: impl FnOnce(),
        stop: impl Future<Output = ()>,
    ) -> Result<(), ClusterError> {
        let Self { nodes, token, tls, audit, max_requests, node_timeout, console } = self;
        let cluster = Arc::new(Cluster::new(nodes, &token)?);
        let (mut tasks, mut tried) = (JoinSet::new(), Vec::new());
        for node in cluster.ids() {
            let (report, first_try) = oneshot::channel();
            tasks.spawn(watch::follow(Arc::clone(&cluster), node, node_timeout, report));
            tried.push(first_try);
        }
        join_all(tried).await;
        ready();

        let limits = Limits::new(max_requests as usize, max_requests as usize);
        let memory = Memory::new(std::env::temp_dir(), &limits);
        let dispatcher = Dispatcher {
            cluster: Arc::clone(&cluster),
            sign_ins: SignIns::new(Some(&token)),
            turns: Semaphore::new(max_requests as usize),
            serves_tls: tls.is_some(),
            token,
            audit,
            console,
        };
        let stop = async {
            stop.await;
            cluster.events.end();
        };
        Server { tls, limits, memory }.serve(listener, dispatcher, stop).await;
        Ok(())
    }
}

impl Cluster {
    fn new(mut addresses: Vec<NodeAddress>, token: &Token) -> Result<Self, ClusterError> {
        addresses.sort_by(|a, b| a.name.cmp(&b.name));
        let mut seen = HashSet::new();
        for text in addresses.iter().flat_map(|address| [&address.name, &address.url]) {
            if !seen.insert(text) {
                return Err(ClusterError::Duplicate(text.clone()));
            }
        }
        let tls = Arc::new(crate::tls::client_config()?);
        let nodes = Vec::from_iter(addresses.into_iter().map(|it| Node::new(it, token, &tls)));
        Ok(Self { index: Mutex::new(Index::new(nodes.len())), nodes, events: EventHub::new() })
    }

    fn index(&self) -> MutexGuard<'_, Index> {
        self.index.lock().unwrap()
    }

    fn ids(&self) -> std::ops::Range<NodeId> {
        0..self.nodes.len()
    }

    /// The nodes that are not lost.
    fn reachable(&self) -> Vec<NodeId> {
        let index = self.index();
        self.ids().filter(|node| index.is_up(*node)).collect()
    }

    fn ensure_up(&self, node: NodeId) -> Result<(), ApiError> {
        let error = self.index().nodes()[node].error.clone();
        error.map_or(Ok(()), |why| Err(ApiError::new(ErrorCode::NodeUnavailable, why)))
    }

    /// While a node is lost, nothing can be said not to exist.
    fn ensure_absent(&self, what: impl std::fmt::Display) -> Result<(), ApiError> {
        self.ids().try_for_each(|node| self.ensure_up(node)).map_err(|error| ApiError {
            message: format!("{what} is on no node that answers, and {error}"),
            ..error
        })
    }

    fn named(&self, name: &str) -> Result<NodeId, ApiError> {
        let found = self.nodes.binary_search_by(|node| node.name.as_str().cmp(name));
        found.map_err(|_| {
            ApiError::new(ErrorCode::NodeNotFound, format!("there is no node {name:?}"))
        })
    }

    /// Returns the node that stands for `key`. Gateways agree on it while they can reach the same nodes.
    fn home_of(&self, key: &str) -> Result<NodeId, ApiError> {
        self.by_hash(key, self.reachable())
    }

    fn by_hash(&self, key: &str, among: Vec<NodeId>) -> Result<NodeId, ApiError> {
        let rank = |node: &NodeId| Sha256::digest(format!("{} {key}", self.nodes[*node].name));
        among.into_iter().max_by_key(rank).ok_or_else(|| self.none_ready())
    }

    /// For a request that every node would answer alike.
    fn any_node(&self) -> Result<NodeId, ApiError> {
        fastrand::choice(self.reachable()).ok_or_else(|| self.none_ready())
    }

    fn none_ready(&self) -> ApiError {
        let why = "no node is ready: each is lost or draining; see `offshoot nodes`";
        ApiError::new(ErrorCode::NodeUnavailable, why)
    }

    /// Asks each node that is not lost.
    async fn ask_all<'a, T, F: Future<Output = T>>(
        &'a self,
        ask: impl Fn(&'a Node) -> F,
    ) -> Vec<(NodeId, T)> {
        let reachable = self.reachable();
        let answers = join_all(reachable.iter().map(|node| ask(&self.nodes[*node]))).await;
        reachable.into_iter().zip(answers).collect()
    }
}

/// Runs work that is finished even if its client hangs up.
async fn to_the_end<T: Send + 'static>(
    work: impl Future<Output = Result<T, ApiError>> + Send + 'static,
) -> Result<T, ApiError> {
    tokio::spawn(work).await.map_err(ApiError::internal)?
}

fn random_id() -> String {
    format!("{:016x}", fastrand::u64(..))
}
