//! `offshoot gateway`: the daemon's APIs, over many daemons.
//!
//! A gateway keeps nothing that it cannot learn again from its nodes, so there can be many of them.
//! Its [`index`] only says where to try first. Each node checks that a request belongs to it.

mod claim;
mod compare;
mod dispatch;
mod e2b;
mod events;
mod eviction;
mod forward;
mod index;
mod kubernetes;
mod lists;
mod members;
mod moves;
mod node;
mod nodes;
mod placement;
mod restarts;
mod routes;
mod sandboxes;
mod serve;
#[cfg(test)]
mod simulation;
mod snapshots;
mod spawn;
mod store;
mod stored_tags;
mod tags;
mod tenants;
mod upkeep;
mod usage;
mod watch;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, RwLock};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use offshoot::Tag;
use prometheus::IntCounterVec;
use rustls::ClientConfig;
use sha2::{Digest, Sha256};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use self::events::EventHub;
use self::index::{Index, NodeId};
use self::kubernetes::Kubernetes;
use self::node::Node;
pub use self::node::NodeAddress;
pub use self::serve::{ClusterError, ClusterGateway, Nodes};
use self::store::Store;
pub use self::store::StoreAddress;
use self::tenants::Tenancy;
use crate::Token;
use crate::http::ApiError;
use crate::types::ErrorCode;

/// As on a daemon, a tenant may have this part of the most requests in flight, besides the administrator's.
const REQUEST_DIVISOR: usize = 4;

/// What is the same for the administrator and for all tenants.
struct Options {
    token: Token,
    tls: Arc<ClientConfig>,
    max_requests: usize,
    node_timeout: Duration,
    keep_copies: Duration,
    kubernetes: Option<Arc<Kubernetes>>,
    upkeep_failures: IntCounterVec,
    /// Told whenever a node may have come back.
    changes: tokio::sync::watch::Sender<()>,
}

/// The nodes as one owner has them, who is the administrator or [a tenant](tenants).
struct Cluster {
    options: Arc<Options>,
    /// A [`NodeId`] is a place in this list, which only grows.
    nodes: boxcar::Vec<Node>,
    index: Mutex<Index>,
    events: EventHub,
    store: Option<Store>,
    /// One for each request that may be in flight.
    turns: Semaphore,
    /// Set in a tenant's cluster.
    tenancy: Option<Arc<Tenancy>>,
    /// Only the administrator's has any.
    tenants: RwLock<BTreeMap<Tag, Arc<Cluster>>>,
    /// Ends its tasks.
    ended: CancellationToken,
}

impl Cluster {
    fn new(
        options: Arc<Options>,
        store: Option<Store>,
        tenancy: Option<Arc<Tenancy>>,
    ) -> Arc<Self> {
        let divisor = if tenancy.is_some() { REQUEST_DIVISOR } else { 1 };
        Arc::new(Self {
            nodes: boxcar::Vec::new(),
            index: Mutex::default(),
            events: EventHub::new(),
            turns: Semaphore::new(options.max_requests.div_ceil(divisor)),
            tenants: RwLock::default(),
            ended: CancellationToken::new(),
            options,
            store,
            tenancy,
        })
    }

    fn end(&self) {
        self.events.end();
        self.ended.cancel();
    }

    fn index(&self) -> MutexGuard<'_, Index> {
        self.index.lock().unwrap()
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

    /// A node that has come back since `began` may have been left out of a question to all nodes.
    fn ensure_up_since(&self, node: NodeId, began: Instant) -> Result<(), ApiError> {
        self.ensure_up(node)?;
        if self.index().nodes()[node].came_at > began {
            let why = format!("node {} has only just come back; try again", self.nodes[node].name);
            return Err(ApiError::new(ErrorCode::NodeUnavailable, why));
        }
        Ok(())
    }

    /// Something can be said not to exist only if every node has been in reach since its search `began`.
    fn ensure_absent(&self, what: impl std::fmt::Display, began: Instant) -> Result<(), ApiError> {
        self.ids().try_for_each(|node| self.ensure_up_since(node, began)).map_err(|error| {
            ApiError { message: format!("{what} is on no node that answers, and {error}"), ..error }
        })
    }

    fn named(&self, name: &str) -> Result<NodeId, ApiError> {
        self.ids().find(|node| self.nodes[*node].name == name).ok_or_else(|| {
            ApiError::new(ErrorCode::NodeNotFound, format!("there is no node {name:?}"))
        })
    }

    /// Returns the node that stands for `key`. Gateways agree on it while they can reach the same nodes.
    fn home_of(&self, key: &str) -> Result<NodeId, ApiError> {
        let mut reachable = self.reachable();
        // A daemon that is being replaced is about to forget its claims and its notes.
        if reachable.iter().any(|node| !self.nodes[*node].member.is_replaced()) {
            reachable.retain(|node| !self.nodes[*node].member.is_replaced());
        }
        self.by_hash(key, reachable)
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
