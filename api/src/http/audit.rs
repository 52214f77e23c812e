//! One JSON line for each request. It has no query, body or token, where secrets may be.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Instant, SystemTime};

use offshoot::Tag;

/// A log that has grown past this is moved to `NAME.old`.
const MAX_LEN: u64 = 64 << 20;
const MAX_FIELD_CHARS: usize = 256;
/// For a client that hung up before its reply, as nginx has it.
const HUNG_UP: u16 = 499;

pub struct AuditLog {
    path: Option<PathBuf>,
    file: Mutex<File>,
}

impl AuditLog {
    pub fn open(path: &Path) -> io::Result<Self> {
        let log = Self { path: Some(path.into()), file: append(path)?.into() };
        log.rotate(&mut log.file.lock().unwrap())?;
        Ok(log)
    }

    /// It is never moved aside.
    pub fn to(file: File) -> Self {
        Self { path: None, file: file.into() }
    }

    pub fn into_file(self) -> File {
        self.file.into_inner().unwrap()
    }

    fn rotate(&self, file: &mut File) -> io::Result<()> {
        if let Some(path) = &self.path
            && file.metadata()?.len() > MAX_LEN
        {
            fs::rename(path, path.with_added_extension("old"))?;
            *file = append(path)?;
        }
        Ok(())
    }

    fn write(&self, line: &str) -> io::Result<()> {
        let mut file = self.file.lock().unwrap();
        file.write_all(line.as_bytes())?;
        self.rotate(&mut file)
    }
}

fn append(path: &Path) -> io::Result<File> {
    File::options().append(true).create(true).mode(0o600).open(path)
}

/// Its line is written when it is dropped, so a request that is given up has one too.
pub struct Audited<'a> {
    log: &'a AuditLog,
    fields: [String; 3],
    began: Instant,
    pub status: u16,
    pub tenant: Option<Tag>,
}

impl<'a> Audited<'a> {
    pub fn begin(log: &'a AuditLog, method: &str, path: &str, agent: &str) -> Self {
        let fields = [method, path, agent].map(|text| text.chars().take(MAX_FIELD_CHARS).collect());
        Self { log, fields, began: Instant::now(), status: HUNG_UP, tenant: None }
    }
}

impl Drop for Audited<'_> {
    fn drop(&mut self) {
        let [method, path, ua] = &self.fields;
        let (ts, latency_us) = (
            humantime::format_rfc3339_millis(SystemTime::now()).to_string(),
            self.began.elapsed().as_micros() as u64,
        );
        let mut line = serde_json::json!({ "ts": ts, "method": method, "path": path, "status": self.status, "latency_us": latency_us, "ua": ua });
        if let Some(tenant) = &self.tenant {
            line["tenant"] = tenant.as_str().into();
        }
        if let Err(error) = self.log.write(&format!("{line}\n")) {
            tracing::warn!("cannot write the audit log: {error}");
        }
    }
}
