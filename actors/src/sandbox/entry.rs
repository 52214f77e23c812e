//! What the next runtime needs to adopt a sandbox. A later release reads it, so only add to it.

use std::sync::Arc;
use std::time::SystemTime;

use offshoot_store::{LayerId, StackDescription};
use serde::{Deserialize, Serialize};

use super::guest::Setting;
use crate::access::Access;
use crate::error::Result;
use crate::mail::blocking;
use crate::{Error, SpawnOptions, Tag};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Entry {
    version: u32,
    pub boot_id: String,
    pub id: String,
    pub snapshot_tag: Tag,
    pub created_at: SystemTime,
    pub branch_count: u64,
    pub restarts: u64,
    pub error: Option<String>,
    pub options: SpawnOptions,
    pub access: Access,
    pub deadline: Option<SystemTime>,
    pub guest: Option<GuestEntry>,
    pub fallback: Option<FallbackEntry>,
}

#[derive(Serialize, Deserialize)]
pub struct GuestEntry {
    pub pid: u32,
    pub socket: String,
    pub vcpus: u8,
    pub parent: Option<Tag>,
    /// The RAM at its start. Any BRANCH can build on that.
    pub memory: StackDescription,
    pub disk: StackDescription,
    pub private_disk: LayerId,
    /// Of a pause that has been asked for. The VMM knows whether it came about.
    pub next_disk: Option<LayerId>,
}

#[derive(Serialize, Deserialize)]
pub struct FallbackEntry {
    pub vcpus: u8,
    pub memory: StackDescription,
    pub disk: StackDescription,
    pub machine: Arc<[u8]>,
}

impl Entry {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }

        match serde_json::from_slice(bytes) {
            Ok(Versioned { version }) if version > VERSION => Err(Error::Busy(
                "this home has sandboxes of a newer release; end them with its `offshoot stop`"
                    .into(),
            )),
            _ => serde_json::from_slice(bytes).map_err(|error| Error::Storage(error.to_string())),
        }
    }
}

impl Setting {
    /// Until this has returned, every layer that the old entry names must be kept.
    pub async fn write_entry(&self, guest: Option<GuestEntry>) -> Result<()> {
        let Some(file) = self.entry.clone() else { return Ok(()) };
        let info = self.standing.borrow().info.clone();
        let fallback = self.fallback.as_ref().map(|fallback| FallbackEntry {
            vcpus: fallback.vcpus,
            memory: fallback.contents.memory.describe(),
            disk: fallback.contents.disk.describe(),
            machine: Arc::clone(&fallback.contents.machine),
        });
        let entry = Entry {
            version: VERSION,
            boot_id: self.nursery.services.ledger.boot_id.clone(),
            id: info.id.to_string(),
            snapshot_tag: info.snapshot_tag,
            created_at: info.created_at,
            branch_count: info.branch_count,
            restarts: info.restarts,
            error: info.error,
            options: self.options.clone(),
            access: self.grant.access.clone(),
            deadline: self.deadline,
            guest,
            fallback,
        };
        blocking(move || {
            file.write(
                &serde_json::to_vec(&entry).map_err(|error| Error::Storage(error.to_string()))?,
            )
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_of_version_1_is_read_and_a_newer_one_is_not_taken_for_damaged() {
        let entry = Entry::parse(include_bytes!("../../tests/fixtures/entry-v1.json")).unwrap();
        assert_eq!((entry.guest.unwrap().pid, entry.options.env["A"].as_str()), (77, "a"));
        assert!(matches!(Entry::parse(br#"{"version": 2}"#), Err(Error::Busy(_))));
    }
}
