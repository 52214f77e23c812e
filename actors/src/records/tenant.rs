//! A tenant's folder, which is a home of its own, and the record in it.

use std::fs::{self, DirBuilder, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::failed;
use crate::model::{Error, KeyInfo, Result, Tag, TenantLimits};

const TENANTS: &str = "tenants";
const RECORD: &str = "tenant.json";
/// A folder on its way in or out. No tenant can have this name.
const STAGED: &str = ".staged";
const VERSION: u32 = 1;

#[derive(Clone, Serialize, Deserialize)]
pub struct TenantRecord {
    version: u32,
    pub limits: TenantLimits,
    pub keys: Vec<KeyRecord>,
    /// That of the Kubernetes resource which it stands for, if any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uid: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct KeyRecord {
    #[serde(flatten)]
    pub info: KeyInfo,
    pub sha256: String,
}

impl TenantRecord {
    pub fn new(limits: TenantLimits) -> Self {
        Self { version: VERSION, limits, keys: Vec::new(), uid: None }
    }
}

/// Calls that create or remove folders of one home must not overlap.
#[derive(Debug, Clone)]
pub struct TenantFolder(pub PathBuf);

impl TenantFolder {
    pub fn of(home: &Path, name: &Tag) -> Self {
        Self(home.join(TENANTS).join(name.as_str()))
    }

    /// The names of a home's tenants.
    pub fn list(home: &Path) -> Result<Vec<Tag>> {
        let dir = home.join(TENANTS);
        let _ = fs::remove_dir_all(dir.join(STAGED));
        let entries = match fs::read_dir(&dir) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.and_then(Iterator::collect::<Result<Vec<_>, _>>),
        };
        let entries = entries.map_err(failed("list", &dir))?;
        Ok(entries.iter().filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect())
    }

    /// After a crash, it is whole or absent.
    pub fn create(&self, record: &TenantRecord) -> Result<()> {
        let staged = self.cleared_stage();
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&staged.0);
        made.map_err(failed("create", &staged.0))?;
        staged.write(record)?;
        fs::rename(&staged.0, &self.0).map_err(failed("create", &self.0))?;
        self.0.ancestors().skip(1).take(2).try_for_each(sync)
    }

    pub fn remove(&self) -> Result<()> {
        let staged = self.cleared_stage();
        fs::rename(&self.0, &staged.0).map_err(failed("remove", &self.0))?;
        self.0.parent().map_or(Ok(()), sync)?;
        fs::remove_dir_all(&staged.0).map_err(failed("remove", &staged.0))
    }

    fn cleared_stage(&self) -> Self {
        let staged = self.0.with_file_name(STAGED);
        let _ = fs::remove_dir_all(&staged);
        Self(staged)
    }

    pub fn read(&self) -> Result<TenantRecord> {
        let path = self.0.join(RECORD);
        let bytes = fs::read(&path).map_err(failed("read", &path))?;
        let why = match serde_json::from_slice::<TenantRecord>(&bytes) {
            Ok(record) if record.version <= VERSION => return Ok(record),
            Ok(_) => "it is of a newer release".into(),
            Err(error) => error.to_string(),
        };
        Err(Error::Storage(format!("cannot read {}: {why}", path.display())))
    }

    /// Returns when the record is durable.
    pub fn write(&self, record: &TenantRecord) -> Result<()> {
        let path = self.0.join(RECORD);
        let write = || {
            let mut new = tempfile::NamedTempFile::new_in(&self.0)?;
            new.write_all(&serde_json::to_vec_pretty(record)?)?;
            new.as_file().sync_all()?;
            new.persist(&path).map(drop).map_err(Into::into)
        };
        write().map_err(failed("write", &path))?;
        sync(&self.0)
    }
}

fn sync(dir: &Path) -> Result<()> {
    File::open(dir).and_then(|dir| dir.sync_all()).map_err(failed("sync", dir))
}
