//! Deleting the layers that no entry names.
//!
//! An upload leaves out the layers that the store has, so it must not cross a sweep of them. Each side
//! writes its list of layers first, and then reads the other's. So at least one of them sees the other.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};

use super::parcels::{LAYERS, layer_path};
use super::sandboxes::SANDBOXES;
use super::tags::TAGS;
use super::{Store, age_secs, encode, failed};
use crate::cluster::random_id;
use crate::http::ApiError;

const UPLOADS: &str = "uploads";
const SWEEPS: &str = "sweeps";
/// Past these ages, a list is taken to be that of a gateway that has died.
const UPLOAD_SECS: u64 = 24 * 3600;
const SWEEP_SECS: u64 = 600;

/// A list of layers in the store, which is removed when this is dropped.
pub struct Protection(Arc<dyn ObjectStore>, Path);

impl Drop for Protection {
    fn drop(&mut self) {
        let (objects, path) = (Arc::clone(&self.0), self.1.clone());
        tokio::spawn(async move { objects.delete(&path).await });
    }
}

impl Store {
    async fn put_list(
        &self,
        folder: &str,
        layers: impl Iterator<Item = Path>,
    ) -> Result<Protection, ApiError> {
        let list = Protection(Arc::clone(&self.objects), Path::from_iter([folder, &random_id()]));
        let layers = Vec::from_iter(layers.map(String::from));
        self.objects.put(&list.1, encode(&layers)).await.map_err(failed).map(|_| list)
    }

    async fn read_lists(&self, folder: &str, max_age_secs: u64) -> Result<HashSet<Path>, ApiError> {
        let mut layers = HashSet::new();
        for object in self.list(folder).await? {
            if age_secs(&object) > max_age_secs {
                self.delete_all(vec![object.location]).await?;
            } else if let Some((list, _)) = self.read::<Vec<String>>(&object.location).await? {
                layers.extend(list.into_iter().map(Path::from));
            }
        }
        Ok(layers)
    }

    /// Those of the layers that the store has from now on stay, until the result is dropped.
    pub(super) async fn protect(&self, digests: &[String]) -> Result<Protection, ApiError> {
        let paths = Vec::from_iter(digests.iter().map(|digest| layer_path(digest)));
        let protection = self.put_list(UPLOADS, paths.iter().cloned()).await?;
        let swept = self.read_lists(SWEEPS, SWEEP_SECS).await?;
        if paths.iter().any(|path| swept.contains(path)) {
            return Err(failed("one of these layers is being deleted there just now"));
        }
        Ok(protection)
    }

    /// An entry is written before its upload's list is removed, so the lists are read first.
    async fn needed(&self) -> Result<HashSet<Path>, ApiError> {
        let mut needed = self.read_lists(UPLOADS, UPLOAD_SECS).await?;
        for (_, summary) in [self.summaries(TAGS).await?, self.summaries(SANDBOXES).await?].concat()
        {
            needed.extend(summary.state.iter().flat_map(|it| &it.layers).map(|it| layer_path(it)));
        }
        Ok(needed)
    }

    pub async fn sweep(&self) -> Result<(), ApiError> {
        let mut unneeded =
            Vec::from_iter(self.list(LAYERS).await?.into_iter().map(|it| it.location));
        let needed = self.needed().await?;
        unneeded.retain(|path| !needed.contains(path));
        if unneeded.is_empty() {
            return Ok(());
        }
        let _list = self.put_list(SWEEPS, unneeded.iter().cloned()).await?;
        let sweep = async {
            let needed = self.needed().await?;
            unneeded.retain(|path| !needed.contains(path));
            self.delete_all(unneeded).await
        };
        // What is left by then waits for the next sweep.
        tokio::time::timeout(Duration::from_secs(SWEEP_SECS / 2), sweep).await.unwrap_or(Ok(()))
    }
}
