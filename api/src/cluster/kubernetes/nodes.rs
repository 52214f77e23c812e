//! The nodes: each that has a ready pod or a Lease. The Lease keeps a node in the cluster while its pod is
//! away, so that a new gateway does not take its sandboxes for gone.

use std::collections::{BTreeSet, HashMap};
use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::api::ListParams;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

use super::leases::{self, LABEL, holder_of, node_of, term_of};
use super::{Kubernetes, NODES_SERVICE, call, watch};
use crate::cluster::Cluster;
use crate::cluster::index::NodeId;
use crate::cluster::members::REPLACEMENT_LIMIT;
use crate::http::ApiError;

/// A guest may run for a moment past its lease, and no two clocks go quite alike.
const MARGIN: Duration = Duration::from_secs(3);
/// However much changes, Kubernetes is not asked more often than this.
const PAUSE: Duration = Duration::from_millis(200);

#[derive(Debug, PartialEq)]
struct Pod {
    uid: String,
    url: String,
    is_ready: bool,
    is_terminating: bool,
}

pub struct Nodes {
    kubernetes: Arc<Kubernetes>,
    cluster: Arc<Cluster>,
    pods: HashMap<String, Pod>,
    /// Each with the time at which this gateway first saw it so. No other clock is trusted.
    leases: HashMap<String, (Lease, Instant)>,
    /// What is being done for each node. One that is slow must not hold up the others' renewals.
    work: HashMap<NodeId, JoinHandle<()>>,
}

fn pods_of(slices: Vec<EndpointSlice>) -> HashMap<String, Pod> {
    let mut pods = Vec::new();
    for slice in slices {
        let Some(port) = slice.ports.iter().flatten().next() else { continue };
        let scheme = if port.name.as_deref() == Some("http") { "http" } else { "https" };
        pods.extend(slice.endpoints.iter().filter_map(|endpoint| {
            let address: IpAddr = endpoint.addresses.first()?.parse().ok()?;
            let conditions = endpoint.conditions.clone().unwrap_or_default();
            let pod = Pod {
                uid: endpoint.target_ref.as_ref()?.uid.clone()?,
                url: format!(
                    "{scheme}://{}",
                    SocketAddr::new(address, port.port?.try_into().ok()?)
                ),
                is_ready: conditions.ready.unwrap_or(true),
                is_terminating: conditions.terminating.unwrap_or(false),
            };
            Some((endpoint.node_name.clone()?, pod))
        }));
    }
    // Of a node's pods, the last in this order counts.
    pods.sort_by(|(_, a), (_, b)| (!a.is_terminating, &a.url).cmp(&(!b.is_terminating, &b.url)));
    pods.into_iter().collect()
}

impl Nodes {
    pub fn new(kubernetes: &Arc<Kubernetes>, cluster: &Arc<Cluster>) -> Self {
        let (kubernetes, cluster) = (Arc::clone(kubernetes), Arc::clone(cluster));
        Self {
            kubernetes,
            cluster,
            pods: HashMap::new(),
            leases: HashMap::new(),
            work: HashMap::new(),
        }
    }

    fn service() -> String {
        format!("kubernetes.io/service-name={NODES_SERVICE}")
    }

    pub async fn read(&mut self) -> Result<(), ApiError> {
        let [slices, leases] = [&Self::service(), LABEL].map(|it| ListParams::default().labels(it));
        let slices = call(self.kubernetes.endpoints.list(&slices)).await?;
        let leases = call(self.kubernetes.leases.list(&leases)).await?;
        self.pods = pods_of(slices.items);
        let old = std::mem::take(&mut self.leases);
        for lease in leases {
            let Some(name) = node_of(&lease) else { continue };
            let same = old.get(&name).filter(|(old, _)| {
                old.metadata.resource_version == lease.metadata.resource_version
            });
            let since = same.map_or_else(Instant::now, |(_, since)| *since);
            self.leases.insert(name, (lease, since));
        }
        Ok(())
    }

    /// Kubernetes has ended the pod that holds the lease. A machine that dies keeps its pod.
    fn is_replaced(&self, name: &str) -> bool {
        let holder = self.leases.get(name).and_then(|(lease, _)| holder_of(lease));
        holder.is_some_and(|holder| {
            self.pods.get(name).is_none_or(|pod| pod.is_terminating || pod.uid != holder)
        })
    }

    /// Gives the first tries of the nodes that are new.
    pub fn update_members(&self) -> Vec<oneshot::Receiver<()>> {
        let cluster = &self.cluster;
        let ready = self.pods.iter().filter(|(_, pod)| pod.is_ready).map(|(name, _)| name);
        let names = BTreeSet::from_iter(ready.chain(self.leases.keys()));
        for node in
            Vec::from_iter(cluster.ids().filter(|node| !names.contains(&cluster.nodes[*node].name)))
        {
            cluster.remove_member(node);
        }
        let url = |name: &String| self.pods.get(name).map(|pod| pod.url.clone());
        names
            .into_iter()
            .filter_map(|name| cluster.set_member(name, url(name), self.is_replaced(name)))
            .collect()
    }

    pub async fn follow(mut self) -> Infallible {
        let (kubernetes, service) = (Arc::clone(&self.kubernetes), Self::service());
        let look = async {
            loop {
                if let Err(error) = self.read().await {
                    self.cluster.note_failure("leases", error);
                    // Nobody could renew them meanwhile either.
                    self.leases.values_mut().for_each(|(_, since)| *since = Instant::now());
                }
                self.update_members();
                self.work.retain(|_, work| !work.is_finished());
                for node in
                    Vec::from_iter(self.cluster.ids().filter(|it| !self.work.contains_key(it)))
                {
                    self.work.extend(self.attend_to(node).map(|work| (node, work)));
                }
                sleep(PAUSE).await;
                let _ =
                    timeout(kubernetes.lease_duration / 10, kubernetes.nodes_changed.notified())
                        .await;
            }
        };
        tokio::select! {
            never = look => never,
            never = watch(&kubernetes.endpoints, &service, &kubernetes.nodes_changed) => never,
        }
    }

    /// Renews the lease of a node that answers, and ends that of one that has long been silent.
    fn attend_to(&self, node: NodeId) -> Option<JoinHandle<()>> {
        let (kubernetes, cluster) = (Arc::clone(&self.kubernetes), Arc::clone(&self.cluster));
        let name = &self.cluster.nodes[node].name;
        let (lease, since) = self.leases.get(name).cloned().unzip();
        let age = since.map_or(Duration::MAX, |since| since.elapsed());
        let view = cluster.index().nodes()[node].clone();
        if let Some(report) = view.report.filter(|_| view.error.is_none()) {
            let pod = self.pods.get(name)?.uid.clone();
            let is_settled = |it: &Lease| holder_of(it) == Some(&pod) && term_of(it) == report.term;
            let is_due =
                age > kubernetes.lease_duration / 4 || !lease.as_ref().is_some_and(is_settled);
            return is_due.then(|| {
                self.start(name, async move {
                    kubernetes.renew(&cluster, node, lease, pod, report).await
                })
            });
        }
        let (lease, is_replaced) = (lease?, self.is_replaced(name));
        let duration = leases::duration_of(&lease).max(kubernetes.lease_duration);
        let has_run_out = holder_of(&lease).is_none() || age > duration + MARGIN;
        let is_awaited = is_replaced && age < REPLACEMENT_LIMIT;
        has_run_out.then(|| {
            self.start(name, async move { kubernetes.end(&cluster, node, lease, is_awaited).await })
        })
    }

    fn start(
        &self,
        name: &str,
        work: impl Future<Output = Result<(), ApiError>> + Send + 'static,
    ) -> JoinHandle<()> {
        let (cluster, name) = (Arc::clone(&self.cluster), name.to_owned());
        tokio::spawn(async move {
            if let Err(error) = work.await {
                cluster.note_failure("leases", format_args!("node {name}: {error}"));
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_node_has_the_pod_that_is_not_ending_and_the_scheme_of_its_port() {
        let endpoint = |node: &str, address: &str, is_terminating: bool| {
            let conditions = json!({ "ready": !is_terminating, "terminating": is_terminating });
            json!({ "nodeName": node, "addresses": [address], "targetRef": { "uid": address }, "conditions": conditions })
        };
        let endpoints = [
            endpoint("a", "fd00::1", false),
            endpoint("a", "fd00::2", true),
            endpoint("b", "fd00::3", true),
        ];
        let slice = json!({ "addressType": "IPv6", "ports": [{ "name": "https", "port": 1 }], "endpoints": endpoints });

        let pods = pods_of(vec![serde_json::from_value(slice).unwrap()]);

        assert_eq!((pods["a"].url.as_str(), pods["a"].is_ready), ("https://[fd00::1]:1", true));
        assert!(pods["b"].is_terminating && pods.len() == 2);
    }
}
