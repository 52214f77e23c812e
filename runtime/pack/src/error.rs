use std::io;

use offshoot_registry::{Digest, RegistryError};
use offshoot_store::StoreError;

/// Why a snapshot could not be packed, unpacked or moved.
#[derive(Debug, thiserror::Error)]
pub enum PackError {
    #[error("this is not an Offshoot pack; make one with `offshoot pack`")]
    NotAPack,
    #[error(
        "this is a zstd archive, not an Offshoot pack. If it is a pack of forkd's, it holds \
         Firecracker's state, which Offshoot cannot run; build the snapshot again with Offshoot"
    )]
    Forkd,
    #[error(
        "the pack has format version {found}, and this release reads up to {known}; upgrade Offshoot"
    )]
    TooNew { found: u32, known: u32 },
    #[error("the pack is damaged: {0}; copy it or make it again")]
    Damaged(String),
    #[error("the pack is past a limit: it has {found} {what}, and the most is {most}")]
    Limit { what: &'static str, found: u64, most: u64 },
    #[error(
        "the pack needs {} MiB, and the store has {} MiB free; make room, or delete a snapshot",
        .needed.div_ceil(1 << 20),
        .free >> 20
    )]
    NoRoom { needed: u64, free: u64 },
    #[error("layer {0} is neither in the pack nor already here; pull the snapshot again")]
    MissingLayer(Digest),
    #[error("layer {0} no longer packs as it did before; try again")]
    Changed(Digest),
    #[error("cannot use {place} as a place for snapshots: {why}")]
    BadRemote { place: String, why: String },
    #[error("cannot {action} {url}: {problem}")]
    Http { action: &'static str, url: String, problem: String },
    #[error("cannot {action}: {error}")]
    Io { action: String, error: io::Error },
    #[error(transparent)]
    Registry(#[from] RegistryError),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl PackError {
    pub(crate) fn damaged(reason: impl ToString) -> Self {
        Self::Damaged(reason.to_string())
    }

    /// An error of ours that came up through a reader or a writer stays as it was.
    pub(crate) fn io(action: impl ToString) -> impl Fn(io::Error) -> Self {
        move |error| {
            error.downcast().unwrap_or_else(|error| Self::Io { action: action.to_string(), error })
        }
    }

    pub(crate) fn reading(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => Self::damaged("it ends too soon"),
            _ => Self::io("read the pack")(error),
        }
    }

    pub(crate) fn writing(error: io::Error) -> Self {
        Self::io("write the pack")(error)
    }
}

impl From<PackError> for io::Error {
    fn from(error: PackError) -> Self {
        Self::other(error)
    }
}
