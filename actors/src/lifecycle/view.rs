//! What handles can see of a sandbox without asking its actor.

use std::sync::Arc;
use std::time::SystemTime;

use super::Status;
use crate::guest::Activity;
use crate::model::node::HeldSandbox;
use crate::model::{Restart, SandboxFilter, SandboxInfo, SandboxStatus, Tag};
use crate::records::Profile;

#[derive(Debug)]
pub struct SandboxView {
    pub profile: Arc<Profile>,
    pub status: Status,
    /// The same, but it stays as it was when the sandbox ends or is left.
    pub last_status: Status,
    /// Whether the spawn that asked for it has succeeded.
    pub is_claimed: bool,
    pub has_saved_state: bool,
    pub pid: Option<u32>,
    pub network_error: Option<String>,
    pub last_use: LastUse,
}

#[derive(Debug)]
pub enum LastUse {
    /// It has had no guest in this runtime.
    Unknown,
    Of(Activity),
    At(SystemTime),
}

impl SandboxView {
    pub fn last_used_at(&self) -> SystemTime {
        match &self.last_use {
            LastUse::Unknown => self.profile.suspended_at.unwrap_or(self.profile.created_at),
            LastUse::Of(activity) => activity.last_used_at(),
            LastUse::At(time) => *time,
        }
    }

    /// Whether its id leads to it.
    pub fn is_visible(&self) -> bool {
        self.exists() && public(&self.status) != SandboxStatus::Killed
    }

    /// Whether it belongs to this runtime. A workspace's name then leads to it.
    pub fn exists(&self) -> bool {
        self.is_claimed && self.status != Status::Ended && self.profile.movement.is_none()
    }

    pub fn held(&self) -> HeldSandbox {
        let Profile { id, snapshot_tag, movement, workspace, .. } = &*self.profile;
        let has_failed = matches!(self.status, Status::Failed(_));
        HeldSandbox {
            id: id.clone(),
            snapshot_tag: snapshot_tag.clone(),
            is_visible: self.is_visible(),
            has_state: !has_failed || self.has_saved_state || workspace.is_some(),
            movement: movement.clone(),
            resumes_after_move: self.profile.resumes_after_move,
            checkpoint: self.checkpoint_version(),
            is_fenced: false,
        }
    }

    /// Each BRANCH and fork changes its profile, and each wake its pid.
    fn checkpoint_version(&self) -> Option<u64> {
        (self.profile.options.restart == Restart::OnFailure).then(|| {
            let all = format!("{:?}", (&self.profile, &self.status, self.pid));
            xxhash_rust::xxh3::xxh3_64(all.as_bytes())
        })
    }

    pub fn matches(&self, filter: &SandboxFilter) -> bool {
        let options = &self.profile.options;
        let is_paused = self.status == Status::Suspended && options.pause_policy.is_some();
        self.is_visible()
            && (filter.includes_paused || !is_paused)
            && filter.status.is_none_or(|status| status == public(&self.status))
            && filter.labels.iter().all(|(name, value)| options.labels.get(name) == Some(value))
    }

    /// Returns the tag that names its saved state, while that is listed as a snapshot. Only a
    /// workspace keeps the name after a wake.
    pub fn listed_state_tag(&self) -> Option<&Tag> {
        let Profile { state_tag, workspace, is_state_tag_deleted, .. } = &*self.profile;
        let is_kept = match self.status {
            _ if self.profile.movement.is_some() => false,
            Status::Ended => false,
            Status::Suspended => true,
            _ => workspace.is_some(),
        };
        state_tag.as_ref().filter(|_| self.has_saved_state && is_kept && !is_state_tag_deleted)
    }

    pub fn info(&self) -> SandboxInfo {
        let Profile { options, access, .. } = &*self.profile;
        SandboxInfo {
            id: self.profile.id.clone(),
            snapshot_tag: self.profile.snapshot_tag.clone(),
            status: public(&self.status),
            last_status: public(&self.last_status),
            error: match &self.status {
                Status::Restarting(reason) | Status::Failed(reason) => Some(reason.clone()),
                _ => None,
            },
            created_at: self.profile.created_at,
            parent_id: self.profile.parent_id.clone(),
            expires_at: self.profile.deadline,
            idle_suspend: options.idle_suspend,
            suspended_at: self.profile.suspended_at,
            resumed_at: self.profile.resumed_at,
            pid: self.pid,
            branch_count: self.profile.branch_count,
            restarts: self.profile.restarts,
            labels: options.labels.clone(),
            memory_limit_mib: options.memory_limit_mib,
            disk_limit_mib: options.disk_limit_mib,
            cpu_limit_percent: options.cpu_limit_percent,
            egress: access.egress.clone(),
            bandwidth_mbps: access.bandwidth_mbps,
            secrets: access.secrets.clone(),
            network_error: self.network_error.clone(),
            mounts: access.mounts.clone(),
        }
    }
}

fn public(status: &Status) -> SandboxStatus {
    match status {
        Status::New | Status::Running => SandboxStatus::Running,
        Status::Suspended => SandboxStatus::Suspended,
        Status::Restarting(_) => SandboxStatus::Restarting,
        Status::Failed(_) => SandboxStatus::Failed,
        Status::Stopped | Status::Left | Status::Ended => SandboxStatus::Killed,
    }
}
