//! `fork()` for microVMs.
//!
//! Warm one Linux guest, fork children from it, and BRANCH a running one so that its children
//! inherit its memory and files. Every [`Snapshot`] and [`Sandbox`] is a handle to a supervised actor
//! of a [`Runtime`], which runs on the caller's tokio runtime.
//!
//! ```no_run
//! use offshoot::{Config, Recipe, Runtime};
//!
//! # async fn example() -> Result<(), offshoot::Error> {
//! let runtime = Runtime::start(Config::from_env()?).await?;
//! let python = runtime.build(&Recipe::find("python-numpy")?, "python".parse()?).await?;
//!
//! let source = python.spawn(1).await?.remove(0);
//! source.eval("x = np.arange(3)").await?;
//! for child in source.fork(10).await? {
//!     assert_eq!(child.eval("x.tolist()").await?.result.as_deref(), Some("[0, 1, 2]"));
//! }
//! runtime.shutdown().await;
//! # Ok(())
//! # }
//! ```
//!
//! Guests need KVM with hardware behind it, which [`check_kvm`] tests. Elsewhere, run the program
//! under `offshoot emulate`.

#![deny(missing_docs)]

// `docs/architecture.md` gives the order of these. Each imports only those before it.
mod capture;
mod compare;
mod guest;
mod handles;
mod lifecycle;
mod model;
mod records;
mod root;
mod snapshot;
mod support;

pub use handles::{
    BestOfOptions, BootOptions, BuildOptions, Change, ChangeKind, Changes, Dependents, DiffOptions,
    Download, EvalEvent, Evaluating, ExecEvent, Executing, Exit, FileInfo, FileKind, Files, Job,
    JobInfo, JobOutput, JobStatus, Jobs, MergeOptions, Pack, Process, ProcessControl, ProcessEvent,
    ProcessInput, Relative, Runtime, Sandbox, SecretInfo, SessionInfo, Snapshot, SnapshotDetails,
    Tenant, Tunnel, UnpackOptions, Upload, Usage, Winner, Workspace, check_jail, check_kvm,
};
#[doc(hidden)]
pub use model::PausePolicy;
pub use model::{
    BranchOptions, Code, Command, Config, ConnectionInfo, ConnectionStatus, Cpu, Difference,
    DifferenceKind, Egress, EndReason, Error, Evaluation, Event, EventRecord, Events, InvalidTag,
    KeyInfo, Mount, NetworkUpdate, Output, Pong, Recipe, RecipeOverrides, Restart, SandboxFilter,
    SandboxId, SandboxInfo, SandboxStatus, SandboxUpdate, SnapshotInfo, SnapshotStatus,
    SpawnOptions, Tag, TenantInfo, TenantLimits, WorkspaceInfo, WorkspaceStatus,
};
pub use ractor;

/// A runtime as a node of a cluster. It is for Offshoot's own gateway.
#[doc(hidden)]
pub mod node {
    pub use crate::handles::{Node, Parcel, clock_ms, new_authority_key, tag_of_pack};
    pub use crate::model::node::*;
}
