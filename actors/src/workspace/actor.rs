//! The actor that owns a workspace's record. It does one thing at a time, to its end.
//!
//! The saved state is an ordinary snapshot, whose description says whose it is. It is written before
//! the record and deleted before it, so a crash between the two loses nothing and leaves nothing.

use std::collections::BTreeMap;
use std::time::SystemTime;

use offshoot_store::{Record, StoreError, Workspace, WorkspaceStatus};
use ractor::{Actor, ActorProcessingErr, ActorRef};
use serde::Deserialize;
use tokio::sync::watch;
use xxhash_rust::xxh64::xxh64;

use crate::error::{Result, lift};
use crate::mail::{Reply, blocking, unix_seconds};
use crate::root::Nursery;
use crate::{Dependents, Error, Sandbox, SandboxId, Snapshot, SpawnOptions, Tag};

/// What a workspace can be asked.
pub enum WorkspaceMsg {
    Suspend(Reply<Result<()>>),
    /// Save its state, and let it run on.
    Save(Reply<Result<()>>),
    /// The first one creates the record. If that fails, the workspace goes away.
    Resume(Reply<Result<Sandbox>>),
    Delete(Reply<Result<()>>),
}

/// What handles can see without asking.
#[derive(Debug, Clone)]
pub struct Standing {
    pub record: Workspace,
    pub sandbox: Option<Sandbox>,
    pub error: Option<Error>,
    pub gone: bool,
}

impl Standing {
    /// Its sandbox may be among those that have been adopted.
    pub fn new(
        name: Tag,
        found: Result<Workspace, StoreError>,
        sandboxes: &BTreeMap<SandboxId, Sandbox>,
    ) -> Self {
        let (record, error) = match found {
            Ok(record) => (record, None),
            Err(error) => {
                (new_record(name.clone(), name, &SpawnOptions::default()), Some(lift(error)))
            }
        };
        let sandbox =
            record.settings["sandbox"].as_str().and_then(|id| sandboxes.get(&id.into())).cloned();
        Self { record, sandbox, error, gone: false }
    }

    pub fn is_new(&self) -> bool {
        self.record.id.is_empty() && self.error.is_none()
    }
}

/// It gets its id from its first sandbox.
pub fn new_record(name: Tag, source: Tag, options: &SpawnOptions) -> Workspace {
    let now = unix_seconds(SystemTime::now());
    Workspace {
        id: String::new(),
        name,
        source,
        state: None,
        status: WorkspaceStatus::Running,
        created_at_unix: now,
        last_active_unix: now,
        settings: serde_json::json!({ "options": options }),
    }
}

/// A name that would make the tag too long is cut, and its hash keeps it apart from others.
fn state_tag(name: &Tag) -> Result<Tag> {
    let hashed =
        || format!("ws-{:.38}-{:016x}-state", name.as_str(), xxh64(name.as_str().as_bytes(), 0));
    Ok(format!("ws-{name}-state").parse().or_else(|_| hashed().parse())?)
}

fn description(record: &Workspace) -> Option<String> {
    Some(format!("State of workspace {}", record.id))
}

pub struct State {
    nursery: Nursery,
    standing: watch::Sender<Standing>,
}

impl State {
    fn now(&self) -> Result<(Workspace, Option<Sandbox>)> {
        let Standing { record, sandbox, error, .. } = self.standing.borrow().clone();
        let sandbox = sandbox.filter(Sandbox::is_alive);
        error.map_or(Ok((record, sandbox)), Err)
    }

    /// A snapshot of someone else's that has the tag is an error.
    async fn saved_state(&self, record: &Workspace) -> Result<Option<Snapshot>> {
        let snapshot = match self.nursery.root.snapshot(&state_tag(&record.name)?).await {
            Err(Error::SnapshotNotFound(_)) => return Ok(None),
            found => found?,
        };
        let info = snapshot.info();
        let damaged = info.error.is_some() && record.state.is_some();
        if damaged || info.description == description(record) {
            Ok(Some(snapshot))
        } else {
            Err(Error::InvalidInput(format!(
                "workspace {} saves to the tag {}, which another snapshot has; use another name, or give that snapshot another tag",
                record.name, info.tag
            )))
        }
    }

    async fn write(&self, mut record: Workspace, sandbox: Option<Sandbox>) -> Result<()> {
        if let Some(settings) = record.settings.as_object_mut() {
            settings.insert(
                "sandbox".into(),
                sandbox.as_ref().map(|sandbox| sandbox.id().as_str()).into(),
            );
        }
        record.last_active_unix = unix_seconds(SystemTime::now());
        record.status =
            if sandbox.is_some() { WorkspaceStatus::Running } else { WorkspaceStatus::Suspended };
        self.write_record(record).await?;
        self.end_sandbox().await;
        self.standing.send_modify(|now| now.sandbox = sandbox);
        Ok(())
    }

    async fn write_record(&self, record: Workspace) -> Result<()> {
        let services = self.nursery.services.clone();
        let record = blocking(move || {
            services.store.write_workspace(&record).map(|()| record).map_err(lift)
        })
        .await?;
        self.standing.send_modify(|now| now.record = record);
        Ok(())
    }

    async fn end_sandbox(&self) {
        let sandbox = self.standing.borrow().sandbox.clone();
        if let Some(sandbox) = sandbox {
            let _ = sandbox.kill().await;
        }
    }

    async fn suspend(&self) -> Result<()> {
        self.write(self.save().await?, None).await
    }

    /// Gives the record that names the state.
    async fn save(&self) -> Result<Workspace> {
        let (record, sandbox) = self.now()?;
        let sandbox = sandbox.ok_or_else(|| {
            Error::InvalidInput(format!("workspace {} is not running", record.name))
        })?;
        let (tag, saved) = (state_tag(&record.name)?, self.saved_state(&record).await?);
        let destination = self.nursery.root.destination(tag.clone(), saved.is_some()).await?;
        let (captured, contents) = sandbox.capture().await?;
        destination
            .store(Record { description: description(&record), ..captured }, contents)
            .await?;
        Ok(Workspace { state: Some(tag), ..record })
    }

    async fn resume(&self) -> Result<Sandbox> {
        let (mut record, None) = self.now()? else {
            let name = &self.standing.borrow().record.name;
            return Err(Error::InvalidInput(format!("workspace {name} is already running")));
        };
        let options = SpawnOptions::deserialize(&record.settings["options"]).map_err(|error| {
            Error::Storage(format!("cannot read the options of workspace {}: {error}", record.name))
        })?;
        let snapshot = match (self.saved_state(&record).await?, &record.state) {
            (Some(saved), _) => {
                record.state = Some(saved.tag());
                saved
            }
            // To start from the source again would hide the loss.
            (None, Some(tag)) => return Err(Error::SnapshotNotFound(tag.clone())),
            (None, None) => self.nursery.root.snapshot(&record.source).await?,
        };
        let sandbox = snapshot.spawn_with(1, options).await?.remove(0);
        if record.id.is_empty() {
            record.id = format!("ws-{}", sandbox.id());
        }
        if let Err(error) = self.write(record, Some(sandbox.clone())).await {
            let _ = sandbox.kill().await;
            return Err(error);
        }
        Ok(sandbox)
    }

    async fn delete(&self) -> Result<()> {
        let record = self.standing.borrow().record.clone();
        self.end_sandbox().await;
        if let Ok(Some(saved)) = self.saved_state(&record).await {
            saved.delete_with(Dependents::Keep).await?;
        }
        let services = self.nursery.services.clone();
        blocking(move || services.store.remove_workspace(&record.name).map_err(lift)).await
    }

    fn leave_if(&self, gone: bool, myself: &ActorRef<WorkspaceMsg>) {
        if gone {
            self.standing.send_modify(|now| now.gone = true);
            myself.stop(None);
        }
    }
}

pub struct WorkspaceActor;

impl Actor for WorkspaceActor {
    type Msg = WorkspaceMsg;
    type State = State;
    type Arguments = (Nursery, watch::Sender<Standing>);

    async fn pre_start(
        &self,
        _: ActorRef<WorkspaceMsg>,
        (nursery, standing): Self::Arguments,
    ) -> Result<State, ActorProcessingErr> {
        Ok(State { nursery, standing })
    }

    async fn handle(
        &self,
        myself: ActorRef<WorkspaceMsg>,
        message: WorkspaceMsg,
        state: &mut State,
    ) -> Result<(), ActorProcessingErr> {
        match message {
            WorkspaceMsg::Suspend(reply) => drop(reply.send(state.suspend().await)),
            WorkspaceMsg::Save(reply) => {
                let saved = async { state.write_record(state.save().await?).await };
                let _ = reply.send(saved.await);
            }
            WorkspaceMsg::Resume(reply) => {
                let resumed = state.resume().await;
                let unborn = state.standing.borrow().is_new();
                state.leave_if(unborn, &myself);
                let _ = reply.send(resumed);
            }
            WorkspaceMsg::Delete(reply) => {
                let deleted = state.delete().await;
                state.leave_if(deleted.is_ok(), &myself);
                let _ = reply.send(deleted);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_has_a_state_tag_of_its_own() {
        let of = |name: String| state_tag(&name.parse().unwrap()).unwrap();
        assert_eq!(of("dev".into()).as_str(), "ws-dev-state");
        assert_ne!(of("a".repeat(63) + "b"), of("a".repeat(64)));
    }
}
