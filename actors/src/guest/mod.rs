//! Starting a guest and talking to it: its VMM, its agent, its link and its mounts.

mod access;
mod activity;
mod admission;
mod ancestor;
mod boot;
mod channel;
mod fence;
mod lease;
mod link;
mod mounts;
mod pool;
mod quota;
mod rehearsal;
pub mod secrets;
mod services;
mod start;
mod tenancy;

pub use self::access::OpenedAccess;
pub use self::activity::{Activity, CallKind, OpenCall};
pub use self::admission::{Admission, Permit};
pub use self::ancestor::{Ancestor, Ancestors};
pub use self::boot::{BootFiles, Root};
pub use self::channel::{
    Answer, CallError, Channel, OUTPUT_LIMIT, OutputCount, Receiver, Sender, within,
};
pub use self::fence::NodeFence;
pub use self::lease::{Lease, StartPoint, check_agent};
pub use self::link::{LinkMsg, LinkPool};
pub use self::mounts::{InheritedFiles, Mounts};
pub use self::pool::VmmPool;
pub use self::quota::Share;
pub use self::rehearsal::rehearse;
pub use self::services::{Services, SharedSnapshots};
pub use self::start::{
    Origin, Plan, RESTORE_LIMIT, ReadyGuest, console_end, draft, in_time, refresh_in_place, start,
};
pub use self::tenancy::Tenancy;
