//! What is stored of a sandbox. Later releases read it, so only add fields, each with a default.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use offshoot_agent::frame;
use offshoot_store::{LayerId, SavedDescription, StackDescription};
use serde::{Deserialize, Serialize};

use crate::model::node::Movement;
use crate::model::{
    Access, Error, Lineage, Result, SandboxId, SandboxUpdate, SpawnOptions, StateOwner, Tag,
    WorkspaceName,
};

pub const VERSION: u32 = 2;

#[derive(Serialize, Deserialize)]
pub struct SandboxRecord {
    pub version: u32,
    /// Rises with each write.
    #[serde(default)]
    pub revision: u64,
    /// `guest` and `restart_point` name what is not synced, so they count only in this boot.
    pub boot_id: String,
    #[serde(flatten)]
    pub profile: Arc<Profile>,
    #[serde(default)]
    pub state: RecordedState,
    /// Why a sandbox that should run has no guest.
    pub error: Option<String>,
    pub guest: Option<GuestRecord>,
    #[serde(rename = "fallback")]
    pub restart_point: Option<RestartPointRecord>,
    /// The state of its last suspend.
    pub saved: Option<SavedDescription>,
    /// The names of the states that it has come from, with the oldest first.
    #[serde(default)]
    pub ancestors: Vec<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RecordedState {
    /// It has run since its last suspend. It has failed unless its guest is still there.
    #[default]
    Running,
    /// The saved state holds all that was ever acknowledged.
    Suspended,
    /// It is a workspace whose guest has been killed.
    Stopped,
}

/// A sandbox's identity and settings: all that does not depend on a guest.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Profile {
    pub id: SandboxId,
    pub snapshot_tag: Tag,
    pub created_at: SystemTime,
    pub branch_count: u64,
    pub restarts: u64,
    pub options: SpawnOptions,
    pub access: Access,
    pub deadline: Option<SystemTime>,
    pub parent_id: Option<SandboxId>,
    pub suspended_at: Option<SystemTime>,
    pub resumed_at: Option<SystemTime>,
    pub workspace: Option<WorkspaceName>,
    /// The tag that is reserved as a name for its saved state.
    pub state_tag: Option<Tag>,
    /// Whether a user has deleted that name since the last suspend.
    #[serde(default)]
    pub is_state_tag_deleted: bool,
    /// Why its record or its state is lost. It then stays as it is until it is deleted.
    pub damage: Option<String>,
    #[serde(default)]
    pub lineage: Lineage,
    /// While this is set, it cannot be seen or started here.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub movement: Option<Movement>,
    /// Whether its suspend is only for a move. Such a suspend and its wake leave its times as they are.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub resumes_after_move: bool,
}

#[derive(Serialize, Deserialize)]
pub struct GuestRecord {
    pub pid: u32,
    pub socket: String,
    pub vcpus: u8,
    #[serde(default = "first_protocol")]
    pub agent_protocol: u16,
    pub parent: Option<Tag>,
    /// The RAM at its start. Any BRANCH can build on that.
    pub memory: StackDescription,
    pub disk: StackDescription,
    pub private_disk: LayerId,
    /// The disk file that a requested pause starts. The VMM knows whether the pause came about.
    pub next_disk: Option<LayerId>,
}

#[derive(Serialize, Deserialize)]
pub struct RestartPointRecord {
    pub vcpus: u8,
    #[serde(default = "first_protocol")]
    pub agent_protocol: u16,
    pub memory: StackDescription,
    pub disk: StackDescription,
    pub machine: Arc<[u8]>,
}

fn first_protocol() -> u16 {
    frame::FIRST_VERSION
}

impl SandboxRecord {
    /// A record that has neither a guest nor a saved state.
    pub fn new(profile: Profile, state: RecordedState) -> Self {
        Self {
            version: VERSION,
            revision: 0,
            boot_id: String::new(),
            profile: Arc::new(profile),
            state,
            error: None,
            guest: None,
            restart_point: None,
            saved: None,
            ancestors: Vec::new(),
        }
    }

    /// Stands in for a record that cannot be parsed, so that the user sees it and can delete it.
    pub fn damaged(id: SandboxId, why: String) -> Self {
        let tag = "unknown".parse().expect("this is a valid tag");
        let profile = Profile::new(id, tag, SpawnOptions::default(), Access::default());
        Self::new(Profile { damage: Some(why), ..profile }, RecordedState::Running)
    }

    /// The inner error says how the record is damaged. The outer one is for a record of a later release.
    pub fn parse(bytes: &[u8]) -> Result<Result<Self, serde_json::Error>> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }

        let parsed = serde_json::from_slice::<Self>(bytes);
        let version = match &parsed {
            Ok(record) => record.version,
            Err(_) => serde_json::from_slice(bytes).map_or(0, |found: Versioned| found.version),
        };
        if version > VERSION {
            return Err(Error::Busy(
                "this home has sandboxes of a newer release; use that release, or end them with it"
                    .into(),
            ));
        }
        Ok(parsed)
    }
}

impl Profile {
    pub fn new(id: SandboxId, snapshot_tag: Tag, options: SpawnOptions, access: Access) -> Self {
        let prefix = options.pause_policy.as_ref().and_then(|policy| policy.tag_prefix.as_ref());
        Self {
            state_tag: prefix.and_then(|prefix| format!("{prefix}{id}").parse().ok()),
            id,
            snapshot_tag,
            created_at: SystemTime::now(),
            branch_count: 0,
            restarts: 0,
            options,
            access,
            deadline: None,
            parent_id: None,
            suspended_at: None,
            resumed_at: None,
            workspace: None,
            is_state_tag_deleted: false,
            damage: None,
            lineage: Lineage::default(),
            movement: None,
            resumes_after_move: false,
        }
    }

    /// Gives it a name. Its time to live then starts anew at each wake.
    pub fn make_workspace(&mut self, workspace: WorkspaceName) {
        self.options.pause_policy.get_or_insert_default().ttl_after_wake = self.options.ttl;
        self.state_tag = Some(WorkspaceName::state_tag(&workspace.name));
        self.workspace = Some(workspace);
    }

    pub fn apply(&mut self, update: SandboxUpdate, is_suspended: bool, now: SystemTime) {
        if let Some(labels) = update.labels {
            self.options.labels = labels;
        }
        if let Some(ttl) = update.ttl {
            let wanted = Self::deadline(now, ttl);
            self.deadline = match update.only_extends {
                true => self.deadline.zip(wanted).map(|(old, new)| old.max(new)),
                false => wanted,
            };
        }
        if let Some((retention, policy)) = update.retention.zip(self.options.pause_policy.as_mut())
        {
            policy.retention = retention;
            if is_suspended {
                self.note_suspend(self.suspended_at.unwrap_or(now));
            }
        }
    }

    pub fn note_suspend(&mut self, now: SystemTime) {
        if self.resumes_after_move {
            return;
        }
        self.suspended_at = Some(now);
        if let Some(policy) = &self.options.pause_policy {
            self.deadline = Self::deadline(now, policy.retention);
        }
    }

    pub fn note_wake(&mut self, now: SystemTime) {
        if std::mem::take(&mut self.resumes_after_move) {
            return;
        }
        self.resumed_at = Some(now);
        if let Some(policy) = &self.options.pause_policy {
            self.deadline = Self::deadline(now, policy.ttl_after_wake);
        }
    }

    /// A time too far off to be written down never comes.
    pub fn deadline(from: SystemTime, left: Option<Duration>) -> Option<SystemTime> {
        from.checked_add(left?)
    }

    pub fn state_owner(&self) -> StateOwner {
        let workspace = self.workspace.as_ref().map(|workspace| workspace.name.clone());
        StateOwner { sandbox: self.id.clone(), workspace }
    }
}
