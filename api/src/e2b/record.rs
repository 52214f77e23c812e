//! What is kept of each sandbox, as `e2b/ID.json` in the home. A later release reads it, so only add.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use offshoot::{SandboxId, SpawnOptions, Tag};
use serde::{Deserialize, Serialize};

use super::access::random;

/// Marks the runtime's sandboxes that should have a record.
pub const LABEL: &str = "offshoot.e2b";
pub const PAUSED_PREFIX: &str = "e2b-paused-";

#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    /// Its first sandbox's id, and then a secret: whoever knows this reaches the guest's ports.
    pub id: String,
    /// The runtime's sandbox. Each resume brings a new one.
    pub sandbox: String,
    pub state: State,
    pub started_at: SystemTime,
    /// When it times out, or when it was paused.
    pub end_at: SystemTime,
    pub access_token: String,
    pub traffic_token: String,
    /// Those of its sandboxes that snapshots have been taken of.
    pub branched: BTreeSet<String>,
    /// The key that it was created with, and a digest of that request.
    pub idempotency: Option<(String, String)>,
    pub terms: Terms,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Running,
    Paused,
    /// Never stored.
    Ended,
}

/// What its forks inherit.
#[derive(Clone, Serialize, Deserialize)]
pub struct Terms {
    pub template: String,
    pub metadata: BTreeMap<String, String>,
    pub vcpus: u8,
    pub memory_mib: u64,
    pub pause_on_timeout: bool,
    pub auto_resume: bool,
    /// How long it may stay paused, in seconds.
    pub retention: Option<u32>,
    /// Whether its ports need the traffic token.
    pub private: bool,
    pub internet: Option<bool>,
}

impl Terms {
    pub fn options(&self) -> SpawnOptions {
        let label = |options: SpawnOptions, (name, value)| options.label(name, value);
        self.metadata.iter().fold(SpawnOptions::default().label(LABEL, "true"), label)
    }
}

pub fn after(seconds: u32) -> SystemTime {
    SystemTime::now() + Duration::from_secs(seconds.into())
}

impl Record {
    pub fn new(sandbox: &SandboxId, terms: Terms, timeout: u32) -> Self {
        Self {
            id: format!("{sandbox}-{}", random::<12>()),
            sandbox: sandbox.to_string(),
            state: State::Running,
            started_at: SystemTime::now(),
            end_at: after(timeout),
            access_token: random::<32>(),
            traffic_token: random::<32>(),
            branched: BTreeSet::new(),
            idempotency: None,
            terms,
        }
    }

    /// When it is next to be paused or ended.
    pub fn deadline(&self) -> Option<SystemTime> {
        match self.state {
            State::Running => Some(self.end_at),
            State::Paused => self
                .terms
                .retention
                .map(|seconds| self.end_at + Duration::from_secs(seconds.into())),
            State::Ended => None,
        }
    }

    /// The snapshot that it is paused to.
    pub fn paused_tag(&self) -> Result<Tag, offshoot::InvalidTag> {
        format!("{PAUSED_PREFIX}{}", first_sandbox(&self.id)).parse()
    }

    pub fn store(&self, dir: &Path) -> io::Result<()> {
        let path = dir.join(format!("{}.json", self.id));
        if self.state == State::Ended {
            return fs::remove_file(path).or_else(ignore_missing);
        }
        DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
        let partial = path.with_extension("partial");
        let mut file =
            File::options().write(true).create(true).truncate(true).mode(0o600).open(&partial)?;
        file.write_all(&serde_json::to_vec(self)?)?;
        file.sync_all()?;
        fs::rename(partial, path)?;
        File::open(dir)?.sync_all()
    }

    /// One that cannot be read is logged, and left as it is.
    pub fn load_all(dir: &Path) -> Vec<Option<Self>> {
        let read = |path: PathBuf| {
            let record = fs::read(&path).and_then(|bytes| Ok(serde_json::from_slice(&bytes)?));
            record
                .inspect_err(|error| tracing::warn!("cannot read {}: {error}", path.display()))
                .ok()
        };
        let paths = fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
        paths.filter(|path| path.extension() == Some("json".as_ref())).map(read).collect()
    }
}

/// An id without its secret.
pub fn first_sandbox(id: &str) -> &str {
    id.rsplit_once('-').map_or(id, |(sandbox, _)| sandbox)
}

fn ignore_missing(error: io::Error) -> io::Result<()> {
    if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) }
}
