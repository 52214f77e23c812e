//! Debian's `docker-registry`, on loopback.

use std::fs;
use std::io::{self, BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

pub struct Registry {
    pub host: String,
    dir: TempDir,
    child: Child,
}

impl Registry {
    /// `more` is added to its configuration.
    pub fn start(more: &str) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let config = dir.path().join("config.yml");
        let storage = format!("storage: {{filesystem: {{rootdirectory: {:?}}}}}", dir.path());
        let log = "log: {accesslog: {disabled: true}}";
        fs::write(
            &config,
            format!("version: 0.1\n{log}\n{storage}\nhttp: {{addr: '127.0.0.1:0'}}\n{more}"),
        )
        .unwrap();
        let mut child = Command::new("docker-registry")
            .arg("serve")
            .arg(config)
            .stderr(Stdio::piped())
            .spawn()
            .expect("run `scripts/setup docker-registry`");
        let mut log = BufReader::new(child.stderr.take().unwrap());
        let host = (&mut log).lines().map(Result::unwrap).find_map(|line| {
            Some(line.split_once("listening on ")?.1.split(['"', ',']).next()?.to_owned())
        });
        std::thread::spawn(move || io::copy(&mut log, &mut io::sink()));
        Self { host: host.expect("docker-registry did not start"), dir, child }
    }

    /// Where it keeps a blob.
    pub fn blob_file(&self, hex: &str) -> PathBuf {
        self.dir.path().join(format!("docker/registry/v2/blobs/sha256/{}/{hex}/data", &hex[..2]))
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
