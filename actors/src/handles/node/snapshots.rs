//! A node's tags, and their copies.

use offshoot_store::Record;

use super::parcel::{Contents, State};
use super::{Node, Parcel};
use crate::guest::Ancestor;
use crate::model::node::{HeldTag, LeftOut};
use crate::model::{Error, Result, Tag, lift};
use crate::root::RootMsg;
use crate::snapshot::SnapshotRef;
use crate::support::blocking;

impl Node {
    pub async fn tags(&self) -> Result<Vec<HeldTag>> {
        let all = self.0.ask(RootMsg::Snapshots).await?;
        Ok(all.iter().filter_map(|snapshot| self.own(snapshot)).collect())
    }

    pub async fn tag(&self, tag: &Tag) -> Result<Option<HeldTag>> {
        let found = self.0.ask(|reply| RootMsg::Snapshot(tag.clone(), reply)).await?;
        Ok(found.and_then(|snapshot| self.own(&snapshot)))
    }

    /// A tenant also sees the administrator's shared snapshots, which are not its node's to copy.
    fn own(&self, snapshot: &SnapshotRef) -> Option<HeldTag> {
        let is_tenants = self.0.services().is_ok_and(|services| services.tenancy.is_some());
        Some(snapshot.view.borrow().held()).filter(|held| !(is_tenants && held.is_shared))
    }

    /// Deletes the tag if it still has these contents, whatever depends on it.
    pub async fn delete_revision(&self, tag: &Tag, revision: u64) -> Result<()> {
        let deleted = async { self.0.snapshot(tag).await?.delete_revision(Some(revision)).await };
        match deleted.await {
            Err(Error::SnapshotNotFound(_)) => Ok(()),
            deleted => deleted,
        }
    }

    pub async fn copy_tag(&self, tag: Tag, left_out: LeftOut) -> Result<Parcel> {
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
            Parcel::prepare(&services, contents, &[state], &left_out)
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
