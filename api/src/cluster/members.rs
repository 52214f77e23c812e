//! Which nodes a cluster has, and waiting for one whose daemon is being replaced.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};

use super::index::NodeId;
use super::node::Node;
use super::{Cluster, watch};

/// How long a daemon's successor may take, with the pull of its image. Then its node is simply lost.
pub const REPLACEMENT_LIMIT: Duration = Duration::from_secs(600);
/// How long this gateway may take to connect to a successor that another has found.
const CONNECT_LIMIT: Duration = Duration::from_secs(10);
/// How long one request waits for a successor.
const WAIT_LIMIT: Duration = Duration::from_secs(180);

/// What is the same of a node for the administrator and for all tenants.
pub struct Member {
    pub name: String,
    state: Mutex<State>,
}

struct State {
    url: Option<String>,
    is_listed: bool,
    is_replaced: bool,
    expected_until: Instant,
}

impl Member {
    pub fn new(name: String, url: Option<String>) -> Arc<Self> {
        let state =
            State { url, is_listed: true, is_replaced: false, expected_until: Instant::now() };
        Arc::new(Self { name, state: Mutex::new(state) })
    }

    pub fn url(&self) -> Option<String> {
        self.state.lock().unwrap().url.clone()
    }

    /// A node that has left keeps its [`NodeId`], in case it comes back.
    pub fn is_listed(&self) -> bool {
        self.state.lock().unwrap().is_listed
    }

    pub fn is_replaced(&self) -> bool {
        self.state.lock().unwrap().is_replaced
    }
}

impl Cluster {
    /// The nodes that belong to the cluster now.
    pub fn ids(&self) -> impl Iterator<Item = NodeId> {
        (0..self.nodes.count()).filter(|node| self.nodes[*node].member.is_listed())
    }

    /// Starts to follow it. The result ends once it has first answered, or has failed to.
    pub fn add_member(self: &Arc<Self>, member: &Arc<Member>) -> oneshot::Receiver<()> {
        let (report, tried) = oneshot::channel();
        self.index().add_node();
        let node = self.nodes.push(Node::new(
            member,
            &self.options,
            self.tenancy.clone(),
            self.nodes.count(),
        ));
        let follow = watch::follow(Arc::clone(self), node, report);
        tokio::spawn(self.ended.clone().run_until_cancelled_owned(follow));
        tried
    }

    /// Adds or changes a node, for the tenants too. Without a URL it has no daemon for now.
    pub fn set_member(
        self: &Arc<Self>,
        name: &str,
        url: Option<String>,
        is_replaced: bool,
    ) -> Option<oneshot::Receiver<()>> {
        let known = self.nodes.iter().find(|(_, node)| node.name == name);
        let member = known
            .map_or_else(|| Member::new(name.into(), url.clone()), |it| Arc::clone(&it.1.member));
        let has_moved = {
            let mut state = member.state.lock().unwrap();
            if std::mem::replace(&mut state.is_replaced, is_replaced) != is_replaced {
                state.expected_until =
                    Instant::now() + if is_replaced { REPLACEMENT_LIMIT } else { CONNECT_LIMIT };
            }
            state.is_listed = true;
            std::mem::replace(&mut state.url, url.clone()) != url
        };
        self.options.changes.send_replace(());
        let Some((node, _)) = known else {
            // No tenant may be added meanwhile, so that each has all nodes under the same ids.
            let tenants = self.tenants.read().unwrap();
            let tried = self.add_member(&member);
            tenants.values().for_each(|tenant| drop(tenant.add_member(&member)));
            return Some(tried);
        };
        if has_moved {
            self.disconnect(node);
        }
        None
    }

    /// What it held is forgotten.
    pub fn remove_member(self: &Arc<Self>, node: NodeId) {
        let mut state = self.nodes[node].member.state.lock().unwrap();
        *state = State {
            url: None,
            is_listed: false,
            is_replaced: false,
            expected_until: Instant::now(),
        };
        drop(state);
        tracing::info!("node {} has left the cluster", self.nodes[node].name);
        self.disconnect(node);
        for scope in self.scopes() {
            scope.index().note_sandboxes(node, std::iter::empty());
            scope.index().note_tags(node, Vec::new());
            scope.events.note_tags(node, &[]);
            scope.tenancy.iter().for_each(|tenancy| tenancy.usage.forget(node));
        }
    }

    /// Ends all that is in flight to it, for the tenants too.
    pub fn disconnect(self: &Arc<Self>, node: NodeId) {
        self.scopes().iter().filter_map(|scope| scope.nodes.get(node)).for_each(Node::disconnect);
    }

    /// Whether its daemon is being replaced, and its sandboxes are only suspended for that.
    pub fn is_expected(&self, node: NodeId) -> bool {
        let (is_replaced, until) = {
            let state = self.nodes[node].member.state.lock().unwrap();
            (state.is_replaced, state.expected_until)
        };
        Instant::now() < until && (is_replaced || !self.index().is_up(node))
    }

    /// Waits for those of these nodes that are expected. Returns whether there was any.
    pub async fn wait_for(&self, nodes: impl IntoIterator<Item = NodeId>) -> bool {
        let mut changes = self.options.changes.subscribe();
        let expected = Vec::from_iter(nodes.into_iter().filter(|node| self.is_expected(*node)));
        if expected.is_empty() {
            return false;
        }
        let wait = async {
            while expected.iter().any(|node| self.is_expected(*node)) {
                let _ = changes.changed().await;
            }
        };
        let _ = self.ended.run_until_cancelled(timeout(WAIT_LIMIT, wait)).await;
        true
    }

    /// For a cluster whose only node is being replaced.
    pub async fn wait_for_any(&self) {
        let serves = |node: NodeId| !self.is_expected(node) && self.index().is_up(node);
        if !self.ids().any(serves) {
            self.wait_for(self.ids().find(|node| self.is_expected(*node))).await;
        }
    }
}
