//! Between a node's parcel and the store, which keeps each layer once, under its digest.

use std::collections::HashSet;
use std::io::{self, BufRead, BufReader, Read};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures_util::future::try_join_all;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::buffered::BufWriter;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use offshoot::Tag;
use offshoot::node::{LeftOut, Move, ParcelLine};
use offshoot_pack::{Digest, Outline};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::runtime::Handle;
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::sweep::Protection;
use super::{Store, failed, unless_missing};
use crate::cluster::node::Node;
use crate::http::ApiError;
use crate::v1::node::CopyRequest;

pub const LAYERS: &str = "layers";
/// The second round only makes sure of the first. A third is for a state that has changed meanwhile.
const MAX_ROUNDS: usize = 4;

type Pieces = BoxStream<'static, io::Result<Bytes>>;

/// A parcel without its layers.
#[derive(Clone, Serialize, Deserialize)]
pub struct State {
    contents: Value,
    /// Each pack without its blobs, in base64.
    outlines: Vec<String>,
    pub layers: Vec<String>,
}

/// A state whose layers are in the store. No sweep takes them while this lives.
pub struct Upload {
    pub state: State,
    pub(super) _protection: Protection,
}

pub fn layer_path(digest: &str) -> Path {
    Path::from_iter([LAYERS, digest.rsplit(':').next().unwrap_or(digest)])
}

impl State {
    /// For a sandbox's.
    pub fn snapshot_tag(&self) -> Result<Tag, ApiError> {
        Tag::deserialize(&self.contents["sandbox"]["profile"]["snapshot_tag"]).map_err(failed)
    }

    /// A sandbox that has failed for good may have nothing to start from.
    pub fn can_start(&self) -> bool {
        !self.contents["sandbox"]["saved"].is_null()
    }

    #[cfg(test)]
    pub fn of_layers(layers: &[&str]) -> Self {
        Self {
            contents: Value::Null,
            outlines: Vec::new(),
            layers: layers.iter().map(|it| it.to_string()).collect(),
        }
    }
}

impl Store {
    /// Stores the layers of the parcel that `route` gives. Only those that the store lacks travel.
    pub async fn upload(&self, node: &Node, route: &str) -> Result<Upload, ApiError> {
        let mut left_out = LeftOut { held: Vec::new(), all: true };
        // The last round's layers stay protected while the next round's are stored.
        let mut _earlier = None;
        for _ in 0..MAX_ROUNDS {
            let parcel = node.open("POST", route, &CopyRequest { left_out, of: None }).await?;
            let input = SyncIoBridge::new(StreamReader::new(parcel.pieces().boxed()));
            let objects = Arc::clone(&self.objects);
            let state = tokio::task::spawn_blocking(move || take_apart(input, &objects));
            let state = state.await.map_err(ApiError::internal)?.map_err(failed)?;
            let protection = self.protect(&state.layers).await?;
            let held = try_join_all(Vec::from_iter(state.layers.iter().map(|it| self.if_held(it))))
                .await?;
            if held.iter().all(Option::is_some) {
                return Ok(Upload { state, _protection: protection });
            }
            left_out = LeftOut { held: held.into_iter().flatten().collect(), all: false };
            _earlier = Some(protection);
        }
        Err(failed("it does not keep the layers that it is given"))
    }

    async fn if_held(&self, digest: &str) -> Result<Option<String>, ApiError> {
        Ok(unless_missing(self.objects.head(&layer_path(digest)).await)?.map(|_| digest.into()))
    }

    /// Has the node take the state in, without the layers that it has. It checks the others itself.
    pub async fn deliver(
        &self,
        state: &State,
        restart: Option<&Move>,
        node: &Node,
    ) -> Result<(), ApiError> {
        let held: Vec<String> = node.get("layers".into()).await?;
        let held = held.iter().filter_map(|digest| digest.parse().ok()).collect();
        for held in [held, HashSet::new()] {
            if node.take_parcel(self.put_together(state, restart, held)?).await? {
                return Ok(());
            }
        }
        Err(ApiError::internal("a parcel that should be whole lacks a layer"))
    }

    pub(super) fn put_together(
        &self,
        state: &State,
        restart: Option<&Move>,
        mut held: HashSet<Digest>,
    ) -> Result<Pieces, ApiError> {
        let whole = |bytes: Vec<u8>| stream::iter([Ok(bytes.into())]).boxed();
        let (mut parts, mut pack_sizes) = (Vec::new(), Vec::new());
        for text in &state.outlines {
            let outline = Outline::decode(&BASE64_STANDARD.decode(text).map_err(failed)?);
            let outline = outline.map_err(failed)?.without(&mut held);
            let head = outline.encode();
            pack_sizes.push(head.len() as u64 + outline.blobs().map(|(_, size)| size).sum::<u64>());
            parts.push(whole(head));
            parts.extend(outline.blobs().map(|(digest, _)| self.read_layer(digest)));
        }
        let line = ParcelLine { contents: &state.contents, pack_sizes, restart: restart.cloned() };
        let line = serde_json::to_string(&line).map_err(ApiError::internal)? + "\n";
        Ok(whole(line.into()).chain(stream::iter(parts).flatten()).boxed())
    }

    fn read_layer(&self, digest: &Digest) -> Pieces {
        let (objects, path) = (Arc::clone(&self.objects), layer_path(&digest.to_string()));
        let opened = async move { objects.get(&path).await.map(|object| object.into_stream()) };
        stream::once(opened)
            .try_flatten()
            .map_err(|error| io::Error::other(failed(error).message))
            .boxed()
    }
}

/// Stores each blob of the parcel. It blocks.
fn take_apart(input: impl Read, objects: &Arc<dyn ObjectStore>) -> io::Result<State> {
    let (mut input, mut line) = (BufReader::new(input), Vec::new());
    input.read_until(b'\n', &mut line)?;
    let ParcelLine { contents, pack_sizes, .. } = serde_json::from_slice(&line)?;
    let mut state = State { contents, outlines: Vec::new(), layers: Vec::new() };
    for size in pack_sizes {
        let outline =
            Outline::split(input.by_ref().take(size), |digest, blob| put(objects, digest, blob))?;
        state.outlines.push(BASE64_STANDARD.encode(outline.encode()));
        state.layers.extend(outline.layers().map(Digest::to_string));
    }
    state.layers.sort();
    state.layers.dedup();
    Ok(state)
}

/// The object appears only if all of the blob has come, and was right.
fn put(objects: &Arc<dyn ObjectStore>, digest: &Digest, blob: &mut dyn Read) -> io::Result<()> {
    let writer = BufWriter::new(Arc::clone(objects), layer_path(&digest.to_string()));
    let mut writer = SyncIoBridge::new(writer.with_max_concurrency(2));
    if let Err(error) = io::copy(&mut BufReader::with_capacity(1 << 20, blob), &mut writer) {
        let _ = Handle::current().block_on(writer.into_inner().abort());
        return Err(error);
    }
    writer.shutdown()
}
