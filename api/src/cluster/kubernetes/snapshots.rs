//! The resource `Snapshot`: a tag that is built or pulled once, and is then kept on every node.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::SystemTime;

use futures_util::{StreamExt, stream};
use kube::ResourceExt;
use kube::api::{DynamicObject, ListParams, PostParams};
use offshoot::Tag;
use offshoot_pack::{PackError, Remote};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::task::JoinHandle;
use tokio::time::sleep;
use tokio_util::io::{ReaderStream, SyncIoBridge};

use super::status::{self, STATUS_EVERY, count_nodes};
use super::{Kubernetes, call, unless_conflict};
use crate::cluster::Cluster;
use crate::cluster::node::{Node, streamed};
use crate::http::ApiError;
use crate::http::spool::BLOCK;
use crate::types::BuildRequest;

const FINALIZER: &str = "offshoot.internal/snapshot";
/// How long after a failure the same source is tried again.
const RETRY_SECS: u64 = 60;
const COPIES_AT_ONCE: usize = 4;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Source {
    /// A place that `offshoot push` has written to.
    Pull(String),
    /// The text of a `recipe.toml`.
    Recipe(String),
}

#[derive(Deserialize)]
struct Spec {
    #[serde(flatten)]
    source: Source,
    #[serde(default)]
    shared: bool,
}

/// The part of the status that says what has been made.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Made {
    /// A hash of the source that was last tried.
    source: String,
    /// Empty if that has failed.
    revision: String,
    error: String,
    failed_at_unix: u64,
}

fn now_unix() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

impl Kubernetes {
    /// The tags that are to be on every node.
    pub async fn snapshot_tags(&self) -> Result<HashSet<Tag>, ApiError> {
        let all = call(self.snapshots.list_metadata(&ListParams::default())).await?;
        Ok(all.iter().filter_map(|resource| resource.name_any().parse().ok()).collect())
    }

    pub(super) async fn follow_snapshots(self: &Arc<Self>, cluster: &Arc<Cluster>) -> Infallible {
        let mut work = HashMap::<Tag, JoinHandle<()>>::new();
        loop {
            work.retain(|_, task| !task.is_finished());
            for tag in self.snapshot_tags().await.unwrap_or_default() {
                let (own, cluster) = (Arc::clone(self), Arc::clone(cluster));
                work.entry(tag.clone()).or_insert_with(|| {
                    tokio::spawn(async move {
                        if let Err(error) = own.keep_snapshot(&cluster, &tag).await {
                            cluster
                                .note_failure("statuses", format_args!("snapshot {tag}: {error}"));
                        }
                    })
                });
            }
            sleep(STATUS_EVERY).await;
        }
    }

    async fn keep_snapshot(&self, cluster: &Arc<Cluster>, tag: &Tag) -> Result<(), ApiError> {
        let turn = cluster.try_turn(&format!("resource:{tag}")).await;
        if turn.is_none() && cluster.any_node().is_ok() {
            return Ok(());
        }
        let Some(mut resource) = call(self.snapshots.get_opt(tag.as_str())).await? else {
            return Ok(());
        };
        let mut made = Made::deserialize(&resource.data["status"]["made"]).unwrap_or_default();
        let outcome = match turn {
            Some(_) => self.bring_about(cluster, tag, &mut resource, &mut made).await,
            None => Err(cluster.none_ready()),
        };
        let why = match outcome {
            Ok(false) => return Ok(()),
            Ok(true) => None,
            Err(error) => Some(("Failed", error.message)),
        };
        // What was made must be written down, or it would be made again.
        let generation = resource.metadata.generation;
        while !self.write_status(cluster, tag, &mut resource, &made, why.clone()).await? {
            let newer = call(self.snapshots.get_opt(tag.as_str())).await?;
            let Some(newer) = newer.filter(|it| it.metadata.generation == generation) else {
                break;
            };
            resource = newer;
        }
        Ok(())
    }

    /// Returns false if there is no status to write.
    async fn bring_about(
        &self,
        cluster: &Arc<Cluster>,
        tag: &Tag,
        resource: &mut DynamicObject,
        made: &mut Made,
    ) -> Result<bool, ApiError> {
        let (is_deleted, is_ours) = (
            resource.metadata.deletion_timestamp.is_some(),
            resource.finalizers().iter().any(|it| it == FINALIZER),
        );
        if is_deleted == is_ours {
            if is_deleted {
                cluster.delete_everywhere(vec![tag.clone()]).await?;
            }
            resource.finalizers_mut().retain(|other| other != FINALIZER);
            resource.finalizers_mut().extend((!is_deleted).then(|| FINALIZER.into()));
            let written =
                call(self.snapshots.replace(tag.as_str(), &PostParams::default(), resource)).await;
            let Some(written) = unless_conflict(written)? else { return Ok(false) };
            *resource = written;
        }
        if is_deleted {
            return Ok(false);
        }
        let spec = Spec::deserialize(&resource.data["spec"]).map_err(ApiError::invalid_body)?;
        let source = format!("{:x}", Sha256::digest(json!(spec.source).to_string()));
        let is_as_made =
            |made: &Made| made.source == source && made.revision == revision_of(cluster, tag);
        if !is_as_made(made) || made.revision.is_empty() {
            cluster.find(tag).await?;
        }
        if made.source == source
            && !made.error.is_empty()
            && now_unix() < made.failed_at_unix + RETRY_SECS
        {
            return Err(ApiError::busy(made.error.clone()));
        }
        if !is_as_made(made) || made.revision.is_empty() {
            let making = Some(("Making", "it is being built or pulled".into()));
            *made = Made { source, ..Made::default() };
            if !self.write_status(cluster, tag, resource, made, making).await? {
                return Ok(false);
            }
            if let Err(error) = make(cluster, tag, spec.source).await {
                made.error = String::from_iter(error.message.chars().take(4096));
                made.failed_at_unix = now_unix();
                return Err(error);
            }
            made.revision = revision_of(cluster, tag);
        }
        if cluster.known_holders(tag).latest().is_some_and(|held| held.is_shared != spec.shared) {
            let shared = cluster.share(tag, spec.shared).await;
            made.revision = revision_of(cluster, tag);
            shared?;
        }
        let copies =
            Vec::from_iter(cluster.reachable().into_iter().map(|node| cluster.bring(tag, node)));
        let copies: Vec<_> = stream::iter(copies).buffer_unordered(COPIES_AT_ONCE).collect().await;
        copies.into_iter().collect::<Result<(), _>>().map(|()| true)
    }

    async fn write_status(
        &self,
        cluster: &Cluster,
        tag: &Tag,
        resource: &mut DynamicObject,
        made: &Made,
        failure: Option<status::NotReady>,
    ) -> Result<bool, ApiError> {
        let (holders, is_as_made) =
            (cluster.known_holders(tag), made.revision == revision_of(cluster, tag));
        let (mut shown, why): (Value, _) =
            count_nodes(cluster, |node| is_as_made && holders.current.contains(&node));
        shown["made"] = json!(made);
        status::write(&self.snapshots, resource, shown, failure.or(why)).await
    }
}

/// By the index. It is empty if there is no such snapshot.
fn revision_of(cluster: &Cluster, tag: &Tag) -> String {
    let revision = cluster.known_holders(tag).latest().and_then(|held| held.revision);
    revision.map(|revision| revision.to_string()).unwrap_or_default()
}

/// It takes the place of any snapshot that has the tag.
async fn make(cluster: &Arc<Cluster>, tag: &Tag, source: Source) -> Result<(), ApiError> {
    let builder = cluster.builder_of(tag).await?;
    let node = &cluster.nodes[builder];
    match source {
        Source::Pull(place) => pull(node, tag, &place).await?,
        Source::Recipe(recipe) => {
            let tag = tag.to_string();
            let request = BuildRequest {
                tag,
                recipe,
                cpu: None,
                image: None,
                detect_python: false,
                force: true,
            };
            node.send_json("POST", "/v1/builds", &request).await?;
        }
    }
    cluster.settle(tag, builder).await
}

/// Only the layers that the node lacks are fetched.
async fn pull(node: &Node, tag: &Tag, place: &str) -> Result<(), ApiError> {
    let remote =
        place.parse::<Remote>().map_err(|error| ApiError::invalid_input(error.to_string()))?;
    if remote.is_file() {
        return Err(ApiError::invalid_input(
            "`pull` is a registry's reference or a URL, and not a file",
        ));
    }
    let held: Vec<String> = node.ask("GET", "/v1/layers".into()).await?.json().await?;
    let held = held.iter().filter_map(|digest| digest.parse().ok()).collect();
    let (input, output) = tokio::io::duplex(4 * BLOCK);
    let input = SyncIoBridge::new(input);
    let pulled =
        tokio::task::spawn_blocking(move || offshoot_pack::pull(&remote, &held, input, |_, _| ()));
    let request = node.own_request("POST", &format!("/v1/packs?force=true&tag={tag}"));
    let unpacked = async {
        node.send(request, streamed(ReaderStream::with_capacity(output, BLOCK)))
            .await?
            .accepted()
            .await
    };
    let (unpacked, pulled) = (unpacked.await, pulled.await.map_err(ApiError::internal)?);
    match pulled {
        // The node has stopped reading, and knows why.
        Err(PackError::Io { error, .. }) if error.kind() == io::ErrorKind::BrokenPipe => {
            unpacked.map(drop)
        }
        Err(error) => Err(ApiError::busy(error.to_string())),
        Ok(_) => unpacked.map(drop),
    }
}
