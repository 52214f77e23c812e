use offshoot_image::{ImageError, RecipeError};
use offshoot_net::VaultError;
use offshoot_pack::PackError;
use offshoot_store::StoreError;
use offshoot_vmm::VmmError;

use super::{InvalidTag, SandboxId, Tag};

/// Why something could not be done. A command or an eval that fails inside a guest is no `Error`.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An argument is wrong, as the text says. Nothing was done.
    #[error("{0}")]
    InvalidInput(String),
    /// No snapshot has this tag.
    #[error("snapshot {0} not found")]
    SnapshotNotFound(Tag),
    /// No sandbox has this id, or it has been killed.
    #[error("sandbox {0} not found")]
    SandboxNotFound(SandboxId),
    /// No workspace has this name.
    #[error("workspace {0} not found")]
    WorkspaceNotFound(Tag),
    /// No secret has this name.
    #[error("secret {0:?} not found")]
    SecretNotFound(String),
    /// The guest of this snapshot would refuse the certificates that its secrets need.
    #[error(
        "the guest of {0} does not trust this home's authority, so it cannot have secrets; it was \
         built elsewhere or by an earlier release, so build it again here"
    )]
    AuthorityNotTrusted(Tag),
    /// No tenant has this name.
    #[error("tenant {0} not found")]
    TenantNotFound(Tag),
    /// The tenant's name is taken.
    #[error("tenant {0} already exists; delete it first, or use another name")]
    TenantExists(Tag),
    /// The tenant that was to be deleted still has something.
    #[error("tenant {0} has sandboxes, workspaces or snapshots; delete it with force to lose them")]
    TenantNotEmpty(Tag),
    /// A tenant may not do this, as the text says.
    #[error("{0}")]
    Forbidden(String),
    /// This would take a tenant past a quota, as the text says. Nothing was done.
    #[error("{0}")]
    QuotaExceeded(String),
    /// The workspace's name is taken.
    #[error("workspace {0} already exists; delete it first, or use another name")]
    WorkspaceExists(Tag),
    /// The tag names the saved state of a workspace, and cannot be overwritten or simply deleted.
    #[error(
        "the tag {tag} is for the state of workspace {workspace}; delete that, or use another tag"
    )]
    #[non_exhaustive]
    HoldsWorkspace {
        /// The tag that was to be overwritten or deleted.
        tag: Tag,
        /// The workspace's name.
        workspace: Tag,
    },
    /// The same for the saved state of a sandbox that is no workspace.
    #[error("the tag {tag} is for the state of sandbox {sandbox}; kill that, or use another tag")]
    #[non_exhaustive]
    HoldsSandbox {
        /// The tag that was to be overwritten or deleted.
        tag: Tag,
        /// The sandbox.
        sandbox: SandboxId,
    },
    /// The sandbox was suspended while the call ran, or is suspended and was not to be woken. What
    /// the call had begun in the guest goes on when the sandbox wakes.
    #[error("sandbox {0} has been suspended")]
    SandboxSuspended(SandboxId),
    /// The agent in the sandbox is older than the feature. The text says what to rebuild.
    #[error("{0}")]
    AgentTooOld(String),
    /// The user that a call acts as may not do this in the guest.
    #[error("{0}")]
    PermissionDenied(String),
    /// The sandbox has no such file or process, as the text says.
    #[error("{0}")]
    NotFound(String),
    /// Nothing in the sandbox listens on the port.
    #[error("nothing listens on port {port} of sandbox {id}")]
    #[non_exhaustive]
    PortClosed {
        /// The sandbox.
        id: SandboxId,
        /// The TCP port.
        port: u16,
    },
    /// The sandbox was rolled back while the call ran.
    #[error("sandbox {0} was rolled back during the call")]
    Interrupted(SandboxId),
    /// Both sides of a merge have changed these paths, in ways that do not combine. Nothing was changed.
    #[error("nothing was merged, because of conflicts in {}", first_of(conflicts))]
    #[non_exhaustive]
    MergeConflict {
        /// They are absolute, and in order.
        conflicts: Vec<String>,
    },
    /// The tag is taken.
    #[error("snapshot {0} already exists; delete it first, or use another tag")]
    TagExists(Tag),
    /// The snapshot is not complete yet.
    #[error("snapshot {0} is still being written; wait until it is ready")]
    StillWriting(Tag),
    /// Other snapshots name this one as their parent.
    #[error("snapshot {tag} is the parent of {}; delete with cascade or force", list(dependents))]
    #[non_exhaustive]
    HasDependents {
        /// The snapshot that was to be deleted.
        tag: Tag,
        /// Those that name it.
        dependents: Vec<Tag>,
    },
    /// The snapshot is damaged, or was never completed. The text says which, and why.
    #[error("{0}")]
    Unbootable(String),
    /// The sandbox's guest or VMM has ended. Its logs remain until it is killed.
    #[error("sandbox {id} has failed: {reason}")]
    #[non_exhaustive]
    SandboxFailed {
        /// The sandbox.
        id: SandboxId,
        /// How it ended.
        reason: String,
    },
    /// A guest could not be started or saved, or did not answer as it should.
    #[error("{0}")]
    Guest(String),
    /// The home could not be read or written. Its disk may be full.
    #[error("{0}")]
    Storage(String),
    /// An image could not be fetched or built.
    #[error("{0}")]
    Build(String),
    /// The host or the runtime is at a limit, as the text says. Nothing was done, and a later try may succeed.
    #[error("{0}")]
    Busy(String),
    /// This host cannot run guests.
    #[error("this host cannot run guests: {0}")]
    NoKvm(String),
    /// The runtime has been shut down or dropped.
    #[error("the runtime has shut down")]
    ShutDown,
}

impl Error {
    /// For a gateway, which finds a snapshot's dependents on several nodes.
    #[doc(hidden)]
    pub fn has_dependents(tag: Tag, dependents: Vec<Tag>) -> Self {
        Self::HasDependents { tag, dependents }
    }

    /// Linux's number for the error of the system call that failed, such as 2 for a missing file.
    pub fn errno(&self) -> Option<i32> {
        let (Self::InvalidInput(why) | Self::NotFound(why) | Self::PermissionDenied(why)) = self
        else {
            return None;
        };
        // These variants hold only text, and every agent ends that as `std::io::Error` does.
        why.strip_suffix(')')?.rsplit_once("(os error ")?.1.parse().ok()
    }

    /// A name for the kind of error, which no later release changes.
    pub fn code(&self) -> &'static str {
        match self {
            Self::InvalidInput(_) => "invalid_input",
            Self::SnapshotNotFound(_) => "snapshot_not_found",
            Self::SandboxNotFound(_) => "sandbox_not_found",
            Self::WorkspaceNotFound(_) => "workspace_not_found",
            Self::SecretNotFound(_) => "secret_not_found",
            Self::AuthorityNotTrusted(_) => "authority_not_trusted",
            Self::TenantNotFound(_) => "tenant_not_found",
            Self::TenantExists(_) => "tenant_exists",
            Self::TenantNotEmpty(_) => "tenant_not_empty",
            Self::Forbidden(_) => "forbidden",
            Self::QuotaExceeded(_) => "quota_exceeded",
            Self::WorkspaceExists(_) => "workspace_exists",
            Self::HoldsWorkspace { .. } | Self::HoldsSandbox { .. } => "tag_holds_state",
            Self::SandboxSuspended(_) => "sandbox_suspended",
            Self::AgentTooOld(_) => "agent_too_old",
            Self::PermissionDenied(_) => "permission_denied",
            Self::NotFound(_) => "not_found",
            Self::PortClosed { .. } => "port_closed",
            Self::Interrupted(_) => "interrupted",
            Self::MergeConflict { .. } => "merge_conflict",
            Self::TagExists(_) => "tag_taken",
            Self::StillWriting(_) => "snapshot_writing",
            Self::HasDependents { .. } => "has_dependents",
            Self::Unbootable(_) => "snapshot_unbootable",
            Self::SandboxFailed { .. } => "sandbox_failed",
            Self::Guest(_) => "guest_error",
            Self::Storage(_) => "storage_error",
            Self::Build(_) => "build_failed",
            Self::Busy(_) => "busy",
            Self::NoKvm(_) => "no_kvm",
            Self::ShutDown => "shutting_down",
        }
    }
}

fn list(tags: &[Tag]) -> String {
    tags.iter().map(Tag::as_str).collect::<Vec<_>>().join(", ")
}

/// A guest chooses its paths, so they are quoted.
fn first_of(paths: &[String]) -> String {
    const SHOWN: usize = 20;
    let shown = Vec::from_iter(paths.iter().take(SHOWN).map(|path| format!("{path:?}"))).join(", ");
    match paths.len().saturating_sub(SHOWN) {
        0 => shown,
        rest => format!("{shown} and {rest} more"),
    }
}

impl From<InvalidTag> for Error {
    fn from(error: InvalidTag) -> Self {
        Self::InvalidInput(error.to_string())
    }
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// The errors of the crates below. It stands in for `From`, which would make their types public.
pub(crate) trait Cause: std::fmt::Display {
    fn kind(&self) -> fn(String) -> Error {
        Error::InvalidInput
    }
}

impl Cause for RecipeError {}
impl Cause for offshoot_net::InvalidRule {}
impl Cause for offshoot_net::InvalidSetting {}
impl Cause for offshoot_folder::PathError {}

impl Cause for StoreError {
    fn kind(&self) -> fn(String) -> Error {
        Error::Storage
    }
}

impl Cause for &StoreError {
    fn kind(&self) -> fn(String) -> Error {
        Error::Storage
    }
}

impl Cause for VaultError {
    fn kind(&self) -> fn(String) -> Error {
        if let Self::Invalid(_) = self { Error::InvalidInput } else { Error::Storage }
    }
}

impl Cause for VmmError {
    fn kind(&self) -> fn(String) -> Error {
        Error::Guest
    }
}

impl Cause for ImageError {
    fn kind(&self) -> fn(String) -> Error {
        if self.is_bad_input() { Error::InvalidInput } else { Error::Build }
    }
}

impl Cause for PackError {
    fn kind(&self) -> fn(String) -> Error {
        match self {
            Self::Store(_) | Self::Io { .. } | Self::Changed(_) => Error::Storage,
            _ => Error::InvalidInput,
        }
    }
}

pub(crate) fn lift<E: Cause>(cause: E) -> Error {
    cause.kind()(cause.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_errno_is_the_system_calls_and_not_a_part_of_a_path() {
        let failed = |cause: std::io::Error| {
            Error::InvalidInput(format!("cannot read /a (os error 1) in the sandbox: {cause}"))
        };

        assert_eq!(failed(std::io::Error::from_raw_os_error(21)).errno(), Some(21));
        assert_eq!(failed(std::io::Error::other("it is the root")).errno(), None);
    }
}
