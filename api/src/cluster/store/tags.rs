//! Snapshots in the store. Each revision is an object of its own, so none needs a conditional write.

use std::collections::HashMap;

use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStoreExt};
use offshoot::Tag;

use super::parcels::Upload;
use super::{Entry, FORMAT, Holder, State, Store, age_secs, encode, failed};
use crate::http::ApiError;

pub const TAGS: &str = "tags";
const DELETED: &str = ".deleted";

/// The latest counts, and of two of one revision the deletion.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct StoredTag {
    pub revision: u64,
    pub is_deleted: bool,
    pub age_secs: u64,
}

fn path(tag: &Tag, revision: u64, ending: &str) -> Path {
    Path::from_iter([TAGS, tag.as_str(), &format!("{revision}{ending}")])
}

fn parse(object: &ObjectMeta) -> Option<(Tag, StoredTag)> {
    let (tag, name) = (object.location.parts().nth(1)?, object.location.filename()?);
    let revision = name.trim_end_matches(DELETED).parse().ok()?;
    let stored =
        StoredTag { revision, is_deleted: name.ends_with(DELETED), age_secs: age_secs(object) };
    Some((tag.as_ref().parse().ok()?, stored))
}

impl Store {
    pub async fn tags(&self) -> Result<HashMap<Tag, StoredTag>, ApiError> {
        let mut all = Vec::from_iter(self.list(TAGS).await?.iter().filter_map(parse));
        all.sort();
        Ok(all.into_iter().collect())
    }

    pub async fn tag(&self, tag: &Tag) -> Result<Option<StoredTag>, ApiError> {
        let all = self.list(Path::from_iter([TAGS, tag.as_str()])).await?;
        Ok(all.iter().filter_map(parse).map(|(_, stored)| stored).max())
    }

    pub async fn state_of_tag(&self, tag: &Tag, revision: u64) -> Result<Option<State>, ApiError> {
        Ok(self.read_entry(&path(tag, revision, "")).await?.and_then(|(entry, _)| entry.state))
    }

    pub async fn put_tag(&self, tag: &Tag, revision: u64, upload: Upload) -> Result<(), ApiError> {
        let entry =
            Entry { format: FORMAT, holder: Holder::default(), state: Some(upload.state.clone()) };
        self.objects.put(&path(tag, revision, ""), encode(&entry)).await.map_err(failed)?;
        self.keep_latest(tag).await
    }

    /// It leaves a mark, so that neither a late upload nor a lost node's copy brings the snapshot back.
    pub async fn delete_tag(&self, tag: &Tag, revision: u64) -> Result<(), ApiError> {
        self.objects
            .put(&path(tag, revision, DELETED), Default::default())
            .await
            .map_err(failed)?;
        self.keep_latest(tag).await
    }

    /// Removes that mark.
    pub async fn forget_tag(&self, tag: &Tag, revision: u64) -> Result<(), ApiError> {
        self.keep_latest(tag).await?;
        self.delete_all(vec![path(tag, revision, DELETED)]).await
    }

    async fn keep_latest(&self, tag: &Tag) -> Result<(), ApiError> {
        let all = self.list(Path::from_iter([TAGS, tag.as_str()])).await?;
        let mut all =
            Vec::from_iter(all.into_iter().filter_map(|it| Some((parse(&it)?.1, it.location))));
        all.sort();
        all.pop();
        self.delete_all(all.into_iter().map(|(_, path)| path).collect()).await
    }
}
