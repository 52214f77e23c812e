//! The messages on a VMM's control socket.
//!
//! A VMM may be adopted by a later release. So after the start, never change or reorder what is here:
//! append variants, and raise [`VERSION`].

use std::time::Duration;

use offshoot_store::Extent;
use serde::{Deserialize, Serialize};

use crate::wire::{SentView, Slot};
use crate::working_set::Pages;

pub const VERSION: u32 = 4;
/// The first version that has [`Request::Trim`].
pub const TRIMS_SINCE: u32 = 2;
/// The first version that has [`Request::Hold`] and [`Request::Release`].
pub const HOLDS_SINCE: u32 = 3;
/// The first version that has [`Request::CaptureSinceLast`] and [`Request::Share`].
pub const LOGS_SINCE: u32 = 4;

/// The size of a machine.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    /// Of RAM.
    pub pages: u64,
    pub vcpus: u8,
}

/// What a new VMM is told: to build, to load and to run, in that order. The first error is its last
/// answer. It is never adopted before it runs, so these may change from one release to the next.
#[derive(Serialize, Deserialize)]
pub(crate) enum Setup {
    Build(Shape),
    Load {
        origin: Origin,
        disk: SentView,
        console: Slot,
    },
    /// Answered by [`Started`].
    Run(Run),
    /// It will have to wait for its next step. Answered once it has done those before.
    Wait,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Run {
    /// The empty file for the guest's own disk writes.
    pub private_disk: Slot,
    /// With this socket, the VMM outlasts its owner and waits there for the next.
    pub listener: Option<Slot>,
    pub limits: Limits,
    /// The VMM's own `statm`, if its memory is limited.
    pub statm: Option<Slot>,
    pub huge_pages: bool,
    /// The file of its [fence](crate::fence), if it has one.
    pub fence: Option<Slot>,
}

/// A guest that passes its memory or its disk is stopped, and one that passes its CPU is slowed.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Limits {
    pub memory_mib: Option<u64>,
    pub disk_mib: Option<u64>,
    /// Of one CPU.
    pub cpu_percent: Option<u32>,
}

/// A VMM's first message to a new owner.
#[derive(Serialize, Deserialize)]
pub(crate) struct Greeting {
    pub version: u32,
    pub console: Slot,
    pub last_freeze: Option<Freeze>,
}

/// The old owner may not have heard of it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Freeze {
    /// The owner's name for the file that has been written since.
    pub next_disk: String,
    pub extents: Vec<Extent>,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Origin {
    Boot {
        kernel: Slot,
        initramfs: Slot,
        cmdline: String,
        vcpus: u8,
        baseline: Option<u8>,
    },
    Restore {
        memory: SentView,
        #[serde(with = "serde_bytes")]
        saved: Vec<u8>,
        watched: Pages,
    },
}

/// What a running VMM can be asked.
#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    /// Join a stream to a vsock port of the guest. A refusal closes the stream.
    Connect { port: u32, stream: Slot },
    /// Pause, save, fork a twin and resume. The parent is the RAM as of the start or of any capture.
    /// Answered by [`Event::Captured`].
    Capture(Capture),
    /// Read the frozen part of the disk through this view from now on.
    Rebase(SentView),
    /// Use this TAP. Without one, drop the frames that wait, and ask again at the next.
    Plug(Option<Slot>),
    /// For a VMM whose pid is not known.
    Quit,
    /// Give back the prefaulted pages that are still the same as the snapshot's.
    Trim,
    /// Stop the vCPUs, and leave them stopped through any capture. A new owner releases them.
    Hold,
    /// Undo [`Request::Hold`].
    Release,
    /// Like [`Request::Capture`], where the parent is the RAM as of the last capture that was asked for.
    CaptureSinceLast(Capture),
    /// Read the pages that have not changed since the last capture through this view, which holds the
    /// RAM as of that capture, and drop their private copies. Only the files that are marked are used.
    Share { layers: SentView, usable: Vec<bool> },
    /// Answered by [`Event::DiskListed`].
    ListDisk,
}

/// The twin writes to `layer` what differs from `parent`, and reports on `report`.
#[derive(Serialize, Deserialize)]
pub(crate) struct Capture {
    pub parent: SentView,
    pub layer: Slot,
    pub report: Slot,
    pub next_disk: (String, Slot),
}

/// A twin first sends the address of its RAM, and waits for the list of its private pages there. It
/// sends this instead if it needs none.
pub(crate) const NO_ADDRESS: u64 = u64::MAX;

/// The spawner's answer on a new control socket: the VMM's pid, or why there is none.
pub(crate) type Hello = Result<u32, String>;

/// The answer to [`Setup::Run`]: the host's date and the guest's counter at one instant.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Started {
    pub since_epoch: Duration,
    pub tsc: u64,
    pub tsc_khz: u32,
    /// Whether the guest was saved from a VMM that had had a TAP.
    pub was_linked: bool,
    /// In the VMM's process.
    pub ram_address: u64,
}

/// What a running VMM reports.
#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    /// The guest tried to connect to this vsock port of the host. Only the first try is reported.
    Dialed(u32),
    /// The guest has a frame to send, or its TAP has broken. Frames wait for the answer.
    WantsTap,
    /// After an error, the guest runs on as if it had not been asked.
    Captured(Result<Captured, String>),
    /// The guest has ended, for this reason. The process exits.
    Stopped(String),
    /// The extents of the private disk, which the guest may go on writing.
    DiskListed(Vec<Extent>),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Captured {
    pub pause: Duration,
    #[serde(with = "serde_bytes")]
    pub machine: Vec<u8>,
    /// The extents of the private disk, if it was written, and so was frozen and replaced.
    pub disk: Option<Vec<Extent>>,
}

/// What a twin reports when its layer is complete.
#[derive(Debug, Serialize, Deserialize)]
pub struct Written {
    pub extents: Vec<Extent>,
    pub took: Duration,
}
