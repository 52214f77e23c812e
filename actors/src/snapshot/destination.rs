//! A tag that is claimed before the slow work that fills it.

use std::time::SystemTime;

use offshoot_store::{Contents, Record};

use super::actor::SnapshotMsg;
use super::{Naming, Reservation};
use crate::error::{Result, lift};
use crate::mail::{blocking, unix_seconds};
use crate::root::Root;
use crate::{Error, Snapshot, Tag};

/// If it is dropped unused, the tag is as it was.
pub struct Destination {
    snapshot: Snapshot,
    /// `None` if the snapshot exists, and is to be replaced.
    reservation: Option<Reservation>,
}

impl Root {
    pub async fn destination(&self, tag: Tag, replace: bool) -> Result<Destination> {
        match self.reserve(Naming::Awaited(tag)).await {
            Err(Error::TagExists(tag)) if replace => {
                let snapshot = self.snapshot(&tag).await?;
                snapshot.check_written()?;
                Ok(Destination { snapshot, reservation: None })
            }
            reserved => {
                reserved.map(|(held, snapshot)| Destination { snapshot, reservation: Some(held) })
            }
        }
    }
}

impl Destination {
    /// Returns when the snapshot is durable.
    pub async fn store(self, record: Record, contents: Contents) -> Result<Snapshot> {
        let contents =
            blocking(move || contents.persist().map(|()| contents).map_err(lift)).await?;
        let Self { snapshot, reservation } = self;
        // In a task, so that a caller who gives up cannot abandon a tag that has been published.
        let stored = tokio::spawn(async move {
            let store =
                |reply| SnapshotMsg::Store(Box::new(record.clone()), contents.clone(), reply);
            snapshot.actor.ask(store).await.ok_or_else(|| snapshot.not_found())??;
            reservation.into_iter().for_each(Reservation::fulfil);
            Ok(snapshot)
        });
        stored.await.map_err(|_| Error::ShutDown)?
    }
}

impl Snapshot {
    /// Copies it to a new tag that has one layer of RAM and one of disk, and no parent. What its
    /// ancestors wrote and it overwrote is then held by them alone.
    pub async fn compact(&self, to: Tag) -> Result<Snapshot> {
        let from = self.tag();
        if from == to {
            return Err(Error::InvalidInput(format!(
                "cannot compact {from} to itself; give another tag"
            )));
        }
        let (record, Contents { memory, disk, machine }) = self.contents().await?;
        let destination = self.root.destination(to, false).await?;
        let compacted = self.root.with_store(move |store| {
            let memory = memory.compacted(store).map_err(lift)?;
            Ok(Contents { memory, disk: disk.compacted(store).map_err(lift)?, machine })
        });
        let Record { vcpus, agent_protocol, settings, .. } = record;
        let record = Record {
            created_at_unix: unix_seconds(SystemTime::now()),
            branched_from: Some(format!("compact:{from}")),
            vcpus,
            agent_protocol,
            settings,
            ..Record::default()
        };
        destination.store(record, compacted.await?).await
    }
}
