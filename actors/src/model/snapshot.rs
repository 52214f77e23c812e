use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use offshoot_store::{PAGE, Record};

use super::{Error, SandboxId, Tag};

/// How far a snapshot has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum SnapshotStatus {
    /// It is being built, or its source's changes are being written.
    Writing,
    /// It is durable, and children can start from it.
    Ready,
    /// It could not be written, or is damaged. [`SnapshotInfo::error`] says why.
    Failed,
}

/// What is known of a snapshot at one moment.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct SnapshotInfo {
    /// Its name.
    pub tag: Tag,
    /// The folder of its manifest.
    pub dir: PathBuf,
    /// How far it has come.
    pub status: SnapshotStatus,
    /// Why it has failed.
    pub error: Option<Error>,
    /// When it was taken.
    pub created_at: SystemTime,
    /// The guest's vCPUs, or 0 while that is not known.
    pub vcpus: u8,
    /// The size of the guest's RAM, or 0 while that is not known.
    pub memory_bytes: u64,
    /// The snapshot that its source was last branched to, or else started from.
    pub parent: Option<Tag>,
    /// Whether its parent was named with [`BranchOptions::parent`](crate::BranchOptions::parent).
    pub chained: bool,
    /// Its source, if it comes from a BRANCH, or `compact:TAG` if it is a compacted copy.
    pub branched_from: Option<SandboxId>,
    /// How long the guest stood still.
    pub pause: Option<Duration>,
    /// How long the changed RAM took to write, after the pause and before it was synced.
    pub diff_time: Option<Duration>,
    /// How much changed RAM was written.
    pub diff_bytes: Option<u64>,
    /// The words that it was packed with, or what it is for.
    pub description: Option<String>,
    /// Whether the administrator lets every tenant use it.
    pub shared: bool,
}

impl SnapshotInfo {
    pub(crate) fn new(tag: Tag, dir: PathBuf) -> Self {
        Self {
            tag,
            dir,
            status: SnapshotStatus::Writing,
            error: None,
            created_at: SystemTime::now(),
            vcpus: 0,
            memory_bytes: 0,
            parent: None,
            chained: false,
            branched_from: None,
            pause: None,
            diff_time: None,
            diff_bytes: None,
            description: None,
            shared: false,
        }
    }

    /// Whether `other` is the snapshot that it calls its parent, and not a later holder of the tag.
    pub(crate) fn names(&self, other: &Self) -> bool {
        self.parent.as_ref() == Some(&other.tag) && self.created_at >= other.created_at
    }

    pub(crate) fn describe(&mut self, record: &Record, memory_pages: u64) {
        self.created_at = SystemTime::UNIX_EPOCH + Duration::from_secs(record.created_at_unix);
        (self.vcpus, self.memory_bytes) = (record.vcpus, memory_pages * PAGE);
        (self.parent, self.chained) = (record.parent.clone(), record.chained);
        self.branched_from = record.branched_from.clone().map(SandboxId::from);
        self.pause = record.pause_us.map(Duration::from_micros);
        self.diff_time = record.diff_us.map(Duration::from_micros);
        self.diff_bytes = record.diff_bytes;
        self.description = record.description.clone();
        self.shared = record.shared;
    }
}
