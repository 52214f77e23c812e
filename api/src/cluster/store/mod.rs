//! The shared store, in S3 or in a folder. Only gateways reach it. `docs/formats.md` has its layout.

mod parcels;
mod sandboxes;
mod sweep;
mod tags;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::str::FromStr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ClientConfigKey, ObjectMeta, ObjectStore, ObjectStoreExt, RetryConfig};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;

pub use self::parcels::State;
pub use self::sandboxes::{Holder, Version};
pub use self::tags::StoredTag;
use crate::http::ApiError;

const FORMAT: u32 = 1;
const TENANTS: &str = "tenants";
const READS_AT_ONCE: usize = 16;

/// `s3://BUCKET/PREFIX` or `file:///FOLDER`, opened. S3's settings come from the `AWS_` variables.
#[derive(Clone)]
pub struct StoreAddress {
    objects: Arc<dyn ObjectStore>,
    pub(super) is_folder: bool,
}

impl FromStr for StoreAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let objects: object_store::Result<Arc<dyn ObjectStore>> = match text.split_once("://") {
            Some(("s3", rest)) => {
                let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
                open_bucket(bucket).map(|it| Arc::new(PrefixStore::new(it, prefix)) as _)
            }
            Some(("file", folder)) if std::path::Path::new(folder).is_dir() => {
                let opened = LocalFileSystem::new_with_prefix(folder);
                opened.map(|it| Arc::new(it.with_fsync(true)) as _)
            }
            Some(("file", folder)) => return Err(format!("{folder} is not a folder")),
            _ => return Err("a store is s3://BUCKET/PREFIX or file:///FOLDER".into()),
        };
        Ok(Self {
            objects: objects.map_err(|it| it.to_string())?,
            is_folder: text.starts_with("file"),
        })
    }
}

fn open_bucket(name: &str) -> object_store::Result<impl ObjectStore> {
    let retries = RetryConfig {
        max_retries: 4,
        retry_timeout: Duration::from_secs(20),
        ..Default::default()
    };
    // A layer may take long, so it is silence that ends a request.
    AmazonS3Builder::from_env()
        .with_bucket_name(name)
        .with_retry(retries)
        .with_config(AmazonS3ConfigKey::Client(ClientConfigKey::Timeout), "6h")
        .with_config(AmazonS3ConfigKey::Client(ClientConfigKey::ReadTimeout), "60s")
        .build()
}

/// The administrator's part of the store, or one tenant's.
pub struct Store {
    objects: Arc<dyn ObjectStore>,
    /// For each folder, those of its last listing.
    summaries: Mutex<HashMap<&'static str, Summaries>>,
    has_conditional_writes: OnceCell<()>,
}

/// What the store has of a snapshot or a sandbox.
#[derive(Serialize, Deserialize)]
pub struct Entry {
    pub format: u32,
    /// A snapshot's is empty.
    pub holder: Holder,
    pub state: Option<State>,
}

/// What is kept of an entry, so that a listing reads only those that have changed.
#[derive(Deserialize)]
struct Summary {
    holder: Holder,
    state: Option<Layers>,
}

/// By their entries' paths and ETags.
type Summaries = HashMap<(Path, String), Arc<Summary>>;

#[derive(Deserialize)]
struct Layers {
    layers: Vec<String>,
}

fn failed(error: impl std::fmt::Display) -> ApiError {
    ApiError::busy(format!("cannot use the shared store: {error}"))
}

fn unless_missing<T>(result: object_store::Result<T>) -> Result<Option<T>, ApiError> {
    match result {
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        result => result.map(Some).map_err(failed),
    }
}

fn age_secs(object: &ObjectMeta) -> u64 {
    SystemTime::from(object.last_modified).elapsed().unwrap_or_default().as_secs()
}

fn encode(value: &impl Serialize) -> object_store::PutPayload {
    serde_json::to_vec(value).expect("it has only text and numbers").into()
}

impl Store {
    pub fn open(address: StoreAddress) -> Self {
        Self::over(address.objects)
    }

    fn over(objects: Arc<dyn ObjectStore>) -> Self {
        Self { objects, summaries: Mutex::default(), has_conditional_writes: OnceCell::new() }
    }

    pub fn of_tenant(&self, uid: &str) -> Self {
        Self::over(Arc::new(PrefixStore::new(
            Arc::clone(&self.objects),
            Path::from_iter([TENANTS, uid]),
        )))
    }

    /// The uids of the tenants that have a part.
    pub async fn tenants(&self) -> Result<Vec<String>, ApiError> {
        let listed =
            self.objects.list_with_delimiter(Some(&TENANTS.into())).await.map_err(failed)?;
        Ok(listed.common_prefixes.iter().filter_map(|it| it.filename().map(String::from)).collect())
    }

    pub async fn clear(&self) -> Result<(), ApiError> {
        self.delete_all(
            self.list(Path::default()).await?.into_iter().map(|it| it.location).collect(),
        )
        .await
    }

    async fn list(&self, folder: impl Into<Path>) -> Result<Vec<ObjectMeta>, ApiError> {
        self.objects.list(Some(&folder.into())).try_collect().await.map_err(failed)
    }

    async fn delete_all(&self, paths: Vec<Path>) -> Result<(), ApiError> {
        for path in paths {
            unless_missing(self.objects.delete(&path).await)?;
        }
        Ok(())
    }

    async fn read<T: DeserializeOwned>(
        &self,
        path: &Path,
    ) -> Result<Option<(T, ObjectMeta)>, ApiError> {
        let Some(object) = unless_missing(self.objects.get(path).await)? else { return Ok(None) };
        let (meta, bytes) = (object.meta.clone(), object.bytes().await.map_err(failed)?);
        let value =
            serde_json::from_slice(&bytes).map_err(|error| failed(format!("{path}: {error}")))?;
        Ok(Some((value, meta)))
    }

    async fn read_entry(&self, path: &Path) -> Result<Option<(Entry, ObjectMeta)>, ApiError> {
        match self.read::<Entry>(path).await? {
            Some((entry, _)) if entry.format > FORMAT => {
                Err(failed(format!("{path} is of a newer release")))
            }
            found => Ok(found),
        }
    }

    /// Those of all entries in the folder. An empty object is none.
    async fn summaries(&self, folder: &'static str) -> Result<Vec<(Path, Arc<Summary>)>, ApiError> {
        let known = self.summaries.lock().unwrap().get(folder).cloned().unwrap_or_default();
        let (mut all, mut unknown) = (HashMap::new(), Vec::new());
        for object in self.list(folder).await?.into_iter().filter(|object| object.size > 0) {
            match object.e_tag.and_then(|it| known.get_key_value(&(object.location.clone(), it))) {
                Some((key, summary)) => drop(all.insert(key.clone(), Arc::clone(summary))),
                None => unknown.push(object.location),
            }
        }
        let reads = Vec::from_iter(unknown.iter().map(|path| self.read::<Summary>(path)));
        let read: Vec<_> = stream::iter(reads).buffered(READS_AT_ONCE).try_collect().await?;
        for (path, (summary, meta)) in
            unknown.into_iter().zip(read).filter_map(|(a, b)| Some((a, b?)))
        {
            all.insert((path, meta.e_tag.unwrap_or_default()), Arc::new(summary));
        }
        let found =
            all.iter().map(|((path, _), summary)| (path.clone(), Arc::clone(summary))).collect();
        self.summaries.lock().unwrap().insert(folder, all);
        Ok(found)
    }
}
