//! The arguments of `diff` and `merge`.

use clap::Args;

#[derive(Args)]
pub struct DiffFiles {
    /// The sandbox
    pub id: String,
    /// The sandbox or the snapshot to compare it with [default: the state that it started from]
    pub other: Option<String>,
    /// Only this file, or what is under this folder
    #[arg(long)]
    pub path: Option<String>,
    /// Print a patch that `git apply` takes. Its paths are relative to --path
    #[arg(long)]
    pub patch: bool,
}

#[derive(Args)]
pub struct Merge {
    /// The sandbox that is changed
    pub id: String,
    /// The sandbox or the snapshot whose changes it gets
    #[arg(long, value_name = "OTHER")]
    pub from: String,
    /// Only this file, or what is under this folder
    #[arg(long)]
    pub path: Option<String>,
    /// Show what would change or conflict, and change nothing
    #[arg(long)]
    pub dry_run: bool,
}
