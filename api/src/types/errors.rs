//! The body of an error, and its codes.

use std::fmt;

use schemars::JsonSchema;
use serde::de::value::{Error, StrDeserializer};
use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Problem {
    /// The cause, in words that may change.
    pub error: String,
    // It is text, so that a client can read the codes of a later daemon. The first release sent none.
    #[serde(default)]
    #[schemars(with = "ErrorCode", !default)]
    pub code: String,
    /// Linux's number for the error of the system call that failed, such as 2 for a missing file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub errno: Option<i32>,
    /// The paths of a `merge_conflict`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub conflicts: Option<Vec<String>>,
}

/// The kind of an error. A code never changes, and later releases may add codes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ErrorCode {
    InvalidInput,
    Unauthorized,
    Forbidden,
    PermissionDenied,
    SandboxNotFound,
    SnapshotNotFound,
    WorkspaceNotFound,
    NotFound,
    RouteNotFound,
    MethodNotAllowed,
    RequestTimeout,
    TagTaken,
    WorkspaceExists,
    TagHoldsState,
    SnapshotWriting,
    HasDependents,
    SnapshotUnbootable,
    PortClosed,
    Interrupted,
    SandboxSuspended,
    SandboxFailed,
    AgentTooOld,
    IdempotencyKeyReused,
    BodyTooLarge,
    UnsupportedMediaType,
    InvalidBody,
    BuildFailed,
    UpgradeRequired,
    GuestError,
    StorageError,
    Internal,
    Busy,
    NoKvm,
    ShuttingDown,
    SecretNotFound,
    AuthorityNotTrusted,
    TenantNotFound,
    TenantExists,
    TenantNotEmpty,
    QuotaExceeded,
    MergeConflict,
    NodeNotFound,
    NodeUnavailable,
}

impl ErrorCode {
    /// Reads a code such as `sandbox_not_found`.
    pub fn parse(code: &str) -> Option<Self> {
        Self::deserialize(StrDeserializer::<Error>::new(code)).ok()
    }

    /// The HTTP status that goes with it.
    pub fn status(self) -> u16 {
        match self {
            Self::InvalidInput => 400,
            Self::Unauthorized => 401,
            Self::Forbidden | Self::PermissionDenied => 403,
            Self::SandboxNotFound
            | Self::SnapshotNotFound
            | Self::WorkspaceNotFound
            | Self::SecretNotFound
            | Self::TenantNotFound
            | Self::NodeNotFound
            | Self::NotFound
            | Self::RouteNotFound => 404,
            Self::MethodNotAllowed => 405,
            Self::RequestTimeout => 408,
            Self::TagTaken
            | Self::WorkspaceExists
            | Self::TagHoldsState
            | Self::SnapshotWriting
            | Self::HasDependents
            | Self::SnapshotUnbootable
            | Self::PortClosed
            | Self::Interrupted
            | Self::SandboxSuspended
            | Self::SandboxFailed
            | Self::AgentTooOld
            | Self::AuthorityNotTrusted
            | Self::TenantExists
            | Self::TenantNotEmpty
            | Self::MergeConflict
            | Self::IdempotencyKeyReused => 409,
            Self::BodyTooLarge => 413,
            Self::UnsupportedMediaType => 415,
            Self::InvalidBody | Self::BuildFailed => 422,
            Self::UpgradeRequired => 426,
            Self::QuotaExceeded => 429,
            Self::GuestError | Self::StorageError | Self::Internal => 500,
            Self::Busy | Self::NoKvm | Self::ShuttingDown | Self::NodeUnavailable => 503,
        }
    }
}

impl fmt::Display for ErrorCode {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}
