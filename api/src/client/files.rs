//! The client's calls on a sandbox's files.

use std::io::Read;

use super::{Client, Result, escape, sandbox_path};
use crate::types::FileInfo;

fn route(id: &str, name: &str, path: &str) -> String {
    sandbox_path(id, &format!("/{name}?path={}", escape(path)))
}

impl Client {
    pub fn stat(&self, id: &str, path: &str) -> Result<FileInfo> {
        self.get(&route(id, "files/stat", path))
    }

    pub fn list_files(&self, id: &str, dir: &str) -> Result<Vec<FileInfo>> {
        self.get(&route(id, "files/list", dir))
    }

    pub fn read_file(&self, id: &str, path: &str) -> Result<impl Read + use<>> {
        self.download(&route(id, "files", path))
    }

    pub fn write_file(&self, id: &str, path: &str, mut source: impl Read) -> Result<FileInfo> {
        self.upload("PUT", &route(id, "files", path), &mut source)
    }

    pub fn read_tar(&self, id: &str, path: &str) -> Result<impl Read + use<>> {
        self.download(&route(id, "archive", path))
    }

    pub fn write_tar(&self, id: &str, dir: &str, mut source: impl Read) -> Result<FileInfo> {
        self.upload("PUT", &route(id, "archive", dir), &mut source)
    }
}
