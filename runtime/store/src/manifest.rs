//! The file that makes a tag: what is known of a snapshot, and what it is made of.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::envelope::Format;
use crate::{LayerId, StoreError, Tag};

const MANIFEST: Format = Format { kind: "snapshot", version: 1 };

/// What is known of a snapshot, apart from its contents.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub created_at_unix: u64,
    pub vcpus: u8,
    /// The version of the protocol that the agent inside speaks.
    pub agent_protocol: u16,
    /// The snapshot that the source was last branched to, or else started from.
    pub parent: Option<Tag>,
    /// Whether the user named `parent`, which then is not deleted by accident.
    pub chained: bool,
    /// The id of the source.
    pub branched_from: Option<String>,
    pub pause_us: Option<u64>,
    /// How long the changed RAM took to write, and its size.
    pub diff_us: Option<u64>,
    pub diff_bytes: Option<u64>,
    /// The user's words.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// The caller's own, such as what the source was allowed to reach. It never leaves this host.
    #[serde(default, skip_serializing_if = "serde_json::Value::is_null")]
    pub settings: serde_json::Value,
    /// Whether the home's tenants may use it. That never leaves this host either.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shared: bool,
    /// The runs of guests that led to it, each with the moment at which it left that run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lineage: Vec<(u64, u64)>,
    /// When the tag got these contents, in microseconds. Among the nodes of a cluster, the latest counts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<u64>,
    /// Whether it was made on another node of the cluster.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_copy: bool,
}

impl Record {
    /// A snapshot of an earlier release has only its time.
    pub fn revision(&self) -> u64 {
        self.revision.unwrap_or(self.created_at_unix.saturating_mul(1_000_000))
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub record: Record,
    pub memory: StackEntry,
    pub disk: StackEntry,
    pub machine_checksum: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct StackEntry {
    pub pages: u64,
    /// Each layer's name and the checksum of its index, the bottom one first.
    pub layers: Vec<(LayerId, u64)>,
    #[serde(default)]
    pub image_layers: usize,
}

impl Manifest {
    pub fn read(dir: &Path) -> Result<Self, StoreError> {
        let path = dir.join("manifest");
        serde_json::from_slice(&MANIFEST.read(&path, None)?)
            .map_err(|error| StoreError::damaged(&path, error))
    }

    pub fn fingerprint(&self) -> Vec<u8> {
        let stacks = [&self.memory, &self.disk].into_iter().flat_map(|stack| {
            let checksums = stack.layers.iter().map(|(_, checksum)| *checksum);
            [stack.pages, stack.layers.len() as u64].into_iter().chain(checksums)
        });
        stacks.chain([self.machine_checksum]).flat_map(u64::to_le_bytes).collect()
    }

    pub fn write(&self, dir: &Path) -> Result<(), StoreError> {
        let body = serde_json::to_vec_pretty(self).expect("a manifest has only text and numbers");
        MANIFEST.write(&dir.join("manifest"), &body).map(drop)
    }
}
