//! The administrator's shared snapshots, as a tenant's root has them.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use offshoot_store::{Published, Record};
use ractor::ActorRef;
use tokio::sync::watch;

use super::RootMsg;
use crate::guest::{Services, SharedSnapshots};
use crate::model::{Access, Tag, lift};
use crate::snapshot::{InitialState, SnapshotRef};
use crate::support::{OwnedTask, Sender, blocking};

pub struct Shared {
    services: Arc<Services>,
    offered: watch::Receiver<SharedSnapshots>,
    /// Each with the administrator's snapshot that it was linked from.
    linked: BTreeMap<Tag, (Weak<Published>, SnapshotRef)>,
    /// Has the root let go of a deleted snapshot's layers, without waiting for the tenant's next request.
    _follower: OwnedTask,
}

impl Shared {
    pub fn new(
        services: &Arc<Services>,
        mut offered: watch::Receiver<SharedSnapshots>,
        root: ActorRef<RootMsg>,
    ) -> Self {
        let mut changes = offered.clone();
        let _follower = OwnedTask::spawn(async move {
            while changes.changed().await.is_ok() {
                let _ = root.cast(RootMsg::SharedChanged);
            }
        });
        offered.mark_changed();
        Self { services: Arc::clone(services), offered, linked: BTreeMap::new(), _follower }
    }

    pub fn get(&self, tag: &Tag) -> Option<&SnapshotRef> {
        self.linked.get(tag).map(|(_, snapshot)| snapshot)
    }

    pub fn all(&self) -> impl Iterator<Item = &SnapshotRef> {
        self.linked.values().map(|(_, snapshot)| snapshot)
    }

    pub async fn catch_up(&mut self) {
        if !self.offered.has_changed().unwrap_or(false) {
            return;
        }
        let mut offered = self.offered.borrow_and_update().clone();
        let is_gone = |tag: &Tag, (source, _): &mut (Weak<Published>, SnapshotRef)| {
            offered.get(tag).is_none_or(|now| Arc::as_ptr(now) != source.as_ptr())
        };
        self.linked.extract_if(.., is_gone).for_each(|(_, (_, snapshot))| snapshot.close());
        offered.retain(|tag, _| !self.linked.contains_key(tag));
        for (tag, source) in offered {
            let (services, weak) = (Arc::clone(&self.services), Arc::downgrade(&source));
            let link =
                move || services.store.link(&source, for_tenant(&source.record)).map_err(lift);
            match blocking(link).await {
                Ok(linked) => {
                    let initial = InitialState::Stored(Ok(Arc::new(linked)));
                    let released: Sender<Tag> = Arc::new(drop);
                    let snapshot =
                        SnapshotRef::new(&self.services, &released, tag.clone(), initial);
                    self.linked.insert(tag, (weak, snapshot));
                }
                Err(error) => {
                    tracing::warn!("for now a tenant lacks the shared snapshot {tag}: {error}");
                    self.offered.mark_changed();
                }
            }
        }
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.all().for_each(SnapshotRef::close);
    }
}

/// It has none of its owner's mounts and secrets, and names none of its owner's other things.
fn for_tenant(record: &Record) -> Record {
    let Access { egress, bandwidth_mbps, .. } = Access::from_settings(&record.settings);
    Record {
        created_at_unix: record.created_at_unix,
        vcpus: record.vcpus,
        agent_protocol: record.agent_protocol,
        description: record.description.clone(),
        settings: Access { egress, bandwidth_mbps, ..Access::default() }.to_settings(),
        shared: true,
        lineage: record.lineage.last().into_iter().copied().collect(),
        ..Record::default()
    }
}
