//! A node's tags, and their copies.

use offshoot_store::Record;

use super::parcel::{Contents, State};
use super::{Node, Parcel};
use crate::guest::Ancestor;
use crate::model::node::HeldTag;
use crate::model::{Error, Result, Tag, lift};
use crate::root::RootMsg;
use crate::support::blocking;

impl Node {
    pub async fn tags(&self) -> Result<Vec<HeldTag>> {
        let all = self.0.ask(RootMsg::Snapshots).await?;
        Ok(all.iter().map(|snapshot| snapshot.view.borrow().held()).collect())
    }

    pub async fn tag(&self, tag: &Tag) -> Result<Option<HeldTag>> {
        let found = self.0.ask(|reply| RootMsg::Snapshot(tag.clone(), reply)).await?;
        Ok(found.map(|snapshot| snapshot.view.borrow().held()))
    }

    /// Deletes the tag if it still has these contents, whatever depends on it.
    pub async fn delete_revision(&self, tag: &Tag, revision: u64) -> Result<()> {
        let deleted = async { self.0.snapshot(tag).await?.delete_revision(Some(revision)).await };
        match deleted.await {
            Err(Error::SnapshotNotFound(_)) => Ok(()),
            deleted => deleted,
        }
    }

    /// For a node that holds the layers in `held`.
    pub async fn copy_tag(&self, tag: Tag, held: Vec<String>) -> Result<Parcel> {
        let snapshot = self.0.snapshot(&tag).await?;
        if let Some(owner) = snapshot.owner() {
            return Err(owner.refusal(tag));
        }
        let (published, services) = (snapshot.published().await?, self.0.services()?);
        blocking(move || {
            // Children of the copy must count as relatives of those here.
            let lineage = Ancestor::lineage_of(&published).0;
            let record = Record { lineage, ..published.record.clone() };
            let state = (record.clone(), published.contents().map_err(lift)?);
            let contents = Contents::Snapshot { tag, record: record.into() };
            Parcel::prepare(&services, contents, &[state], &held)
        })
        .await
    }

    pub(super) async fn keep_copy(
        &self,
        tag: Tag,
        record: Record,
        states: Vec<State>,
    ) -> Result<()> {
        let Ok([(_, contents)]) = <[State; 1]>::try_from(states) else {
            return Err(Error::InvalidInput("a snapshot's parcel has one pack".into()));
        };
        self.0.claim_tag(tag, true).await?.store_copy(record, contents).await.map(drop)
    }
}
