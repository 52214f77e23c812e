//! A gateway in Kubernetes, which has the list of nodes, their leases, and what is to hold on all of them.
//!
//! Only gateways talk to it. So a daemon's pod, which has privileges and runs the guests, has no
//! credentials for it. The names here are those of the Helm chart, in the gateway's own namespace.

mod leases;
mod nodes;
mod routes;
mod settings;
mod snapshots;
mod status;

use std::convert::Infallible;
use std::fmt::Debug;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Node, Secret};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, WatchEvent, WatchParams};
use kube::{Api, Client};
use serde::de::DeserializeOwned;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};
use warp::http::StatusCode;

use super::Cluster;
use crate::http::ApiError;
use crate::types::ErrorCode;
use crate::v1::node::Settings;

const GROUP: &str = "offshoot.internal";
/// The daemons' Service, and the name in their certificate.
pub const NODES_SERVICE: &str = "offshoot-nodes";
const CALL_LIMIT: Duration = Duration::from_secs(10);
/// A watch that has gone silent is not noticed, so each ends after this long, and counts as a change.
const WATCH_LIMIT: Duration = Duration::from_secs(60);

pub struct Kubernetes {
    endpoints: Api<EndpointSlice>,
    leases: Api<Lease>,
    machines: Api<Node>,
    secrets: Api<Secret>,
    tenants: Api<DynamicObject>,
    snapshots: Api<DynamicObject>,
    lease_duration: Duration,
    /// Has the nodes and their leases looked at now.
    pub nodes_changed: Notify,
    /// The last that were read, and their digest.
    settings: Mutex<(Arc<Settings>, String)>,
    /// Held during a read of them. It has the start of the last one, and the error if that failed.
    reading: tokio::sync::Mutex<Option<(Instant, Option<String>)>>,
    /// Held while the gateway takes them up.
    adopting: tokio::sync::Mutex<()>,
}

fn resource(kind: &str) -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, "v1", kind))
}

/// Bounds a call. A conflict keeps its status, so that the caller can read the object again.
async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, ApiError> {
    let busy = |why: String| ApiError::busy(format!("cannot use Kubernetes: {why}"));
    match timeout(CALL_LIMIT, request).await {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(kube::Error::Api(refusal))) => Err(match refusal.code {
            409 => ApiError { status: StatusCode::CONFLICT, ..busy(refusal.message) },
            422 => ApiError::new(
                ErrorCode::InvalidInput,
                format!("Kubernetes refuses this: {}", refusal.message),
            ),
            _ => busy(refusal.message),
        }),
        Ok(Err(error)) => Err(busy(error.to_string())),
        Err(_) => Err(busy(format!("it has not answered for {CALL_LIMIT:?}"))),
    }
}

/// Gives `None` if another has written the object first.
fn unless_conflict<T>(written: Result<T, ApiError>) -> Result<Option<T>, ApiError> {
    match written {
        Err(error) if error.status == StatusCode::CONFLICT => Ok(None),
        written => written.map(Some),
    }
}

/// Tells `changed` whenever the objects that have these labels may have changed. A new watch begins with
/// all that there are, so nothing falls between two.
async fn watch<K: kube::Resource + Clone + DeserializeOwned + Debug + Send + 'static>(
    api: &Api<K>,
    labels: &str,
    changed: &Notify,
) -> Infallible {
    let params = WatchParams::default().labels(labels).disable_bookmarks();
    loop {
        let follow = async {
            let mut events = api.watch_metadata(&params, "0").await.ok()?.boxed();
            changed.notify_one();
            while !matches!(events.next().await?, Err(_) | Ok(WatchEvent::Error(_))) {
                changed.notify_one();
            }
            Some(())
        };
        if timeout(WATCH_LIMIT, follow).await.is_ok() {
            sleep(Duration::from_secs(1)).await;
        }
    }
}

impl Kubernetes {
    /// In a pod it uses the service account, and elsewhere the kubeconfig.
    pub async fn connect(lease_duration: Duration) -> Result<Self, kube::Error> {
        let client = Client::try_default().await?;
        let settings = Settings::default();
        let digest = settings.digest();
        Ok(Self {
            endpoints: Api::default_namespaced(client.clone()),
            leases: Api::default_namespaced(client.clone()),
            machines: Api::all(client.clone()),
            secrets: Api::default_namespaced(client.clone()),
            tenants: Api::default_namespaced_with(client.clone(), &resource("Tenant")),
            snapshots: Api::default_namespaced_with(client, &resource("Snapshot")),
            lease_duration,
            nodes_changed: Notify::new(),
            settings: Mutex::new((Arc::new(settings), digest)),
            reading: Default::default(),
            adopting: Default::default(),
        })
    }

    /// Returns once each node has been tried, and the tenants are served.
    pub async fn start(self: &Arc<Self>, cluster: &Arc<Cluster>) -> Result<(), ApiError> {
        self.read_settings().await?;
        let mut nodes = nodes::Nodes::new(self, cluster);
        nodes.read().await?;
        join_all(nodes.update_members()).await;
        self.adopt_settings(cluster).await;
        let (own, cluster) = (Arc::clone(self), Arc::clone(cluster));
        tokio::spawn(cluster.ended.clone().run_until_cancelled_owned(async move {
            tokio::join!(
                nodes.follow(),
                own.follow_settings(&cluster),
                own.follow_snapshots(&cluster),
                own.keep_tenant_statuses(&cluster)
            )
        }));
        Ok(())
    }
}
