//! The tools for a diff and a merge. The model reads the comments.

use std::io::Read;

use offshoot_api::types::{ChangesQuery, MergeRequest};
use rmcp::handler::server::wrapper::Parameters;
use rmcp::model::CallToolResult;
use rmcp::{tool, tool_router};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::arguments::Page;
use super::{Server, replies};

#[derive(Deserialize, JsonSchema)]
pub struct Diff {
    sandbox_id: String,
    /// Another sandbox's id, or a snapshot's tag. By default it is the state that the sandbox started from.
    against: Option<String>,
    /// Only this file, or what is under this folder.
    path: Option<String>,
    /// Give the changed lines as a patch, in place of the list.
    #[serde(default)]
    patch: bool,
    #[serde(flatten)]
    page: Page,
}

#[derive(Deserialize, JsonSchema)]
pub struct Merge {
    /// The sandbox that is changed.
    sandbox_id: String,
    /// The id or the tag of the relative whose changes it gets, such as one of its forks.
    from: String,
    /// Only this file, or what is under this folder.
    path: Option<String>,
    /// Tell what would change or conflict, and change nothing.
    #[serde(default)]
    dry_run: bool,
}

#[tool_router(router = compare_tools, vis = "pub")]
impl Server {
    /// List the files that a sandbox has added, modified or deleted, anywhere on its disk.
    #[tool(annotations(read_only_hint = true))]
    async fn diff_sandbox(&self, Parameters(it): Parameters<Diff>) -> CallToolResult {
        let query = ChangesQuery { path: it.path, against: it.against, format: None };
        self.call(move |client| {
            if !it.patch {
                return replies::page(&client.changes(&it.sandbox_id, &query)?, it.page.offset);
            }
            let mut patch = Vec::new();
            client.patch(&it.sandbox_id, &query)?.read_to_end(&mut patch)?;
            replies::of(json!({ "patch": String::from_utf8_lossy(&patch) }))
        })
        .await
    }

    /// Bring a relative's changes to files into a sandbox, and list what changed there. Edits to different lines combine. On a conflict nothing changes, and the error names the paths. Memory is not merged.
    #[tool]
    async fn merge_sandbox(&self, Parameters(it): Parameters<Merge>) -> CallToolResult {
        let Merge { sandbox_id, from, path, dry_run } = it;
        let request = MergeRequest { from, path, dry_run };
        self.call(move |client| replies::of(client.merge(&sandbox_id, &request)?.applied)).await
    }
}
