//! The files that describe the states which sandboxes have started from. Records name them, so the
//! children of one fork share a file.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Durability, Records, RestartPointRecord, list, path_of, remove, replace, sync_dir};
use crate::model::{Error, Lineage, Result};

#[derive(Serialize, Deserialize)]
pub struct AncestorRecord {
    /// Unless all of its layers are synced, it counts only in this boot.
    pub boot_id: String,
    pub lineage: Lineage,
    #[serde(flatten)]
    pub point: RestartPointRecord,
}

impl AncestorRecord {
    pub fn is_durable(&self) -> bool {
        self.point.memory.is_synced() && self.point.disk.is_synced()
    }
}

impl Records {
    /// Reads those that are named, and deletes the others. One that is lost costs only diffs and merges.
    pub fn load_ancestors(&self, named: &HashSet<&str>) -> Result<HashMap<String, AncestorRecord>> {
        let mut found = HashMap::new();
        for (name, path) in list(&self.ancestors)? {
            if !named.contains(name.as_str()) {
                remove(&path)?;
                continue;
            }
            let record = serde_json::from_slice::<AncestorRecord>(&super::read(&path)?).ok();
            let record = record.filter(|it| it.boot_id == self.boot_id || it.is_durable());
            found.extend(record.map(|record| (name.to_string(), record)));
        }
        Ok(found)
    }

    pub fn write_ancestor(
        &self,
        name: &str,
        record: &AncestorRecord,
        wanted: Durability,
    ) -> Result<()> {
        let bytes =
            serde_json::to_vec(record).map_err(|error| Error::Storage(error.to_string()))?;
        replace(&self.ancestor_path(name), &bytes, wanted)?;
        if wanted == Durability::Synced { sync_dir(&self.ancestors) } else { Ok(()) }
    }

    /// One that stays is deleted when the home is next opened.
    pub fn remove_ancestor(&self, name: &str) {
        let _ = fs::remove_file(self.ancestor_path(name));
    }

    fn ancestor_path(&self, name: &str) -> PathBuf {
        path_of(&self.ancestors, &name.into())
    }
}
