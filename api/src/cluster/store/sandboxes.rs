//! The entries of sandboxes that have `restart`. Every write is conditional.

use std::collections::{BTreeSet, HashMap};

use object_store::path::Path;
use object_store::{Error, ObjectStoreExt, PutMode, UpdateVersion};
use serde::{Deserialize, Serialize};

use super::{Entry, FORMAT, Store, encode, failed, unless_missing};
use crate::cluster::random_id;
use crate::http::ApiError;

pub const SANDBOXES: &str = "sandboxes";

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Holder {
    pub node: String,
    /// The id of the move that brought it there.
    pub moved_by: String,
    /// The lost nodes that it was restarted from, and that have not discarded their copies.
    pub taken_from: BTreeSet<String>,
    /// That of the entry's state, as its node counts.
    pub checkpoint: Option<u64>,
    /// An ETag may be a hash of the bytes, and each write must change it.
    write_id: String,
}

/// Which entry has been read, or that there was none.
pub struct Version(Option<UpdateVersion>);

fn path(id: &str) -> Path {
    Path::from_iter([SANDBOXES, id])
}

impl Entry {
    pub fn held_by(node: &str) -> Self {
        Self {
            format: FORMAT,
            holder: Holder { node: node.into(), ..Holder::default() },
            state: None,
        }
    }
}

impl Store {
    /// Who holds each sandbox.
    pub async fn holders(&self) -> Result<HashMap<String, Holder>, ApiError> {
        let all = self.summaries(SANDBOXES).await?.into_iter();
        Ok(all
            .filter_map(|(path, it)| Some((path.filename()?.into(), it.holder.clone())))
            .collect())
    }

    pub async fn sandbox(&self, id: &str) -> Result<(Option<Entry>, Version), ApiError> {
        let (entry, meta) = self.read_entry(&path(id)).await?.unzip();
        Ok((entry, Version(meta.map(|it| UpdateVersion { e_tag: it.e_tag, version: it.version }))))
    }

    /// Returns false if the entry has changed since it was read.
    pub async fn put_sandbox(
        &self,
        id: &str,
        entry: Entry,
        read: Version,
    ) -> Result<bool, ApiError> {
        self.put_if(&path(id), entry, read).await
    }

    async fn put_if(&self, path: &Path, mut entry: Entry, read: Version) -> Result<bool, ApiError> {
        entry.holder.write_id = random_id();
        let mode = read.0.map_or(PutMode::Create, PutMode::Update);
        match self.objects.put_opts(path, encode(&entry), mode.into()).await {
            Ok(_) => Ok(true),
            Err(Error::AlreadyExists { .. } | Error::Precondition { .. }) => Ok(false),
            Err(error) => Err(failed(error)),
        }
    }

    /// For a sandbox that has ended. Nothing else writes its entry, so a look at the version is enough.
    pub async fn delete_sandbox(&self, id: &str, read: Version) -> Result<(), ApiError> {
        let now = unless_missing(self.objects.head(&path(id)).await)?;
        if now.zip(read.0).is_some_and(|(now, read)| now.e_tag == read.e_tag) {
            self.delete_all(vec![path(id)]).await?;
        }
        Ok(())
    }

    /// Some servers ignore the condition of a write. With those, a sandbox could run twice.
    pub async fn ensure_conditional_writes(&self) -> Result<(), ApiError> {
        let check = async || {
            let (path, entry) = (Path::from_iter(["probes", &random_id()]), || Entry::held_by(""));
            let first = self.objects.put(&path, encode(&entry())).await.map_err(failed)?;
            let read = || Version(Some(first.clone().into()));
            let mut outcomes = Vec::new();
            for version in [Version(None), read(), read()] {
                outcomes.push(self.put_if(&path, entry(), version).await?);
            }
            self.delete_all(vec![path]).await?;
            match outcomes[..] {
                [false, true, false] => Ok(()),
                _ => Err(failed(
                    "it ignores If-Match or If-None-Match, so no sandbox is restarted from it",
                )),
            }
        };
        self.has_conditional_writes.get_or_try_init(check).await.copied()
    }
}
