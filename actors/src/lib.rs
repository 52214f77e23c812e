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

mod access;
mod admission;
mod build;
mod config;
mod error;
mod events;
mod ledger;
mod link;
mod mail;
mod recipe;
mod root;
mod runtime;
mod sandbox;
mod snapshot;
mod workspace;

pub use access::{Egress, Mount};
pub use build::{BootOptions, BuildOptions};
pub use config::Config;
pub use error::Error;
pub use events::{Event, Events};
pub use offshoot_store::{InvalidTag, Tag};
pub use ractor;
pub use recipe::Recipe;
pub use runtime::{Runtime, check_jail, check_kvm};
pub use sandbox::{
    BranchOptions, Change, ChangeKind, Changes, Code, Command, Download, EvalEvent, Evaluating,
    Evaluation, Exit, FileInfo, FileKind, Files, JobInfo, Jobs, Output, Pong, Process,
    ProcessControl, ProcessEvent, ProcessInput, Restart, Sandbox, SandboxId, SandboxInfo,
    SandboxStatus, SpawnOptions, Tunnel, Upload,
};
pub use snapshot::{
    Dependents, Pack, Snapshot, SnapshotDetails, SnapshotInfo, SnapshotStatus, UnpackOptions,
};
pub use workspace::{Workspace, WorkspaceInfo, WorkspaceStatus};
