use std::fmt::Display;

/// Why a VMM could not do something.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum VmmError {
    #[error("cannot {action}: {cause}")]
    Failed { action: &'static str, cause: String },
    /// The saved state is sound, but is not for this host or this release.
    #[error("{0}")]
    Incompatible(String),
    /// What the VMM process said, or that it ended without a word.
    #[error("{0}")]
    Stopped(String),
}

pub(crate) type Result<T> = std::result::Result<T, VmmError>;

pub(crate) trait Context<T> {
    /// Names what was being done, as in "cannot create the VM".
    fn doing(self, action: &'static str) -> Result<T>;
}

impl<T, E: Display> Context<T> for std::result::Result<T, E> {
    fn doing(self, action: &'static str) -> Result<T> {
        self.map_err(|cause| VmmError::Failed { action, cause: cause.to_string() })
    }
}
