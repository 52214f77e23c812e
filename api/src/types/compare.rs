//! The queries and bodies of a diff and a merge.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct ChangesQuery {
    /// Only this file, or what is under this folder. The default is `/`.
    pub path: Option<String>,
    /// A sandbox's id or a tag. The default is the state that the sandbox started from.
    pub against: Option<String>,
    /// `patch` gives a patch that `git apply` takes, whose paths are relative to `path`.
    pub format: Option<ChangesFormat>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
pub enum ChangesFormat {
    List,
    Patch,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct FileChange {
    pub path: String,
    /// A file is `modified` if its contents, type, permissions or owner differ.
    #[schemars(extend("enum" = ["added", "modified", "deleted"]))]
    pub change: String,
    pub is_dir: bool,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MergeRequest {
    /// The id or the tag of a relative.
    pub from: String,
    /// Only this file, or what is under this folder. The default is `/`.
    pub path: Option<String>,
    /// Gives the same reply, and changes nothing.
    #[serde(default)]
    pub dry_run: bool,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct MergeReply {
    /// What has changed in the sandbox.
    pub applied: Vec<FileChange>,
}
