//! The public handles. Each call is a message to an actor, or a conversation with a guest's agent.

mod best_of;
mod branch;
mod build;
mod calls;
mod compare;
mod family;
mod network;
#[doc(hidden)]
mod node;
mod pack;
mod runtime;
mod sandbox;
mod secrets;
mod snapshot;
mod tenants;
mod usage;
mod workspace;

pub use self::best_of::{BestOfOptions, Winner};
pub use self::build::{BootOptions, BuildOptions};
pub use self::calls::{
    Change, ChangeKind, Changes, Download, EvalEvent, Evaluating, ExecEvent, Executing, Exit,
    FileInfo, FileKind, Files, Job, JobInfo, JobOutput, JobStatus, Jobs, Process, ProcessControl,
    ProcessEvent, ProcessInput, SessionInfo, Tunnel, Upload,
};
pub use self::compare::{DiffOptions, MergeOptions, Relative};
pub use self::family::{Dependents, SnapshotDetails};
pub use self::node::{Node, Parcel, clock_ms, new_authority_key, tag_of_pack};
pub use self::pack::{Pack, UnpackOptions};
pub use self::runtime::{Runtime, check_jail, check_kvm};
pub use self::sandbox::Sandbox;
pub use self::secrets::SecretInfo;
pub use self::snapshot::Snapshot;
pub use self::tenants::Tenant;
pub use self::usage::Usage;
pub use self::workspace::Workspace;
