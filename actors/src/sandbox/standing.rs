use crate::{Error, SandboxInfo, SandboxStatus};

/// What handles can see without asking.
#[derive(Debug)]
pub struct Standing {
    pub info: SandboxInfo,
    /// Whether the spawn that asked for it has succeeded.
    pub claimed: bool,
    /// How many guests it has had.
    pub incarnation: u64,
}

impl Standing {
    pub fn is_listed(&self) -> bool {
        self.claimed && self.info.status != SandboxStatus::Killed
    }

    /// Why it serves no more, if it does not.
    pub fn ending(&self) -> Option<Error> {
        let SandboxInfo { id, status, error, .. } = &self.info;
        match status {
            SandboxStatus::Running => None,
            SandboxStatus::Killed => Some(Error::SandboxNotFound(id.clone())),
            SandboxStatus::Failed | SandboxStatus::Restarting => Some(Error::SandboxFailed {
                id: id.clone(),
                reason: error.clone().unwrap_or_default(),
            }),
        }
    }

    /// The same for one of its guests.
    pub fn ending_of(&self, incarnation: u64) -> Option<Error> {
        self.ending().or_else(|| {
            (incarnation != self.incarnation).then(|| Error::Interrupted(self.info.id.clone()))
        })
    }
}
